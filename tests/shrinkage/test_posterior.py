"""The ridge posterior, for a given k and averaged over k, against dense formulas."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.ridge import DenseRidge, simulate_regression
from scipy import stats

import mathlib as ml

ROUNDING = 1e-9  # these designs are well conditioned, so this is generous
QUADRATURE = 1e-5  # the library refines its grid in log k until about this error is left
CEMENT = ml.datasets.load("hald").to_numpy(dtype=float)
HALD = CEMENT[:, :4], CEMENT[:, 4]


def duplicate_first_column(X, y):
    return np.column_stack([X, X[:, 0]]), y


DATA = {
    "hald": HALD,
    "no effects": simulate_regression(25, 3, size=0),
    "one predictor": simulate_regression(8, 1),
    "many rows": simulate_regression(400, 30),
    "square": simulate_regression(11, 10),
    "wide": simulate_regression(10, 24),
    "duplicate columns": duplicate_first_column(*simulate_regression(20, 2, size=3)),
}


@pytest.fixture(params=DATA)
def data(request):
    return DATA[request.param]


def build_new_rows(X):
    return np.vstack([X[0], X.mean(axis=0), 2 * X[1] - X[2, ::-1]])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("k", [0.03, 40])
def test_ridge_fixed_k_has_t_posterior(data, k, standardize, intercept):
    X, y = data
    gamma = np.linspace(-1, 2, X.shape[1])
    options = {"prior_mean": gamma, "standardize": standardize, "intercept": intercept}
    fit, oracle = ml.ridge(X, y, k=k, **options), DenseRidge(X, y, **options)
    identity, new = np.eye(oracle.p), build_new_rows(X)
    mean, scale = oracle.compute_t_parameters(k, identity)
    table = [mean, scale * stats.t.std(oracle.m), *oracle.compute_intervals(k, identity, 0.8).T]
    assert_allclose(fit.summary(0.8), np.transpose(table), rtol=ROUNDING)
    assert_allclose(fit.intercept, oracle.y_mean - oracle.centre @ mean, rtol=ROUNDING)
    assert_allclose(fit.predict(new), oracle.y_mean + (new - oracle.centre) @ mean, rtol=ROUNDING)
    for of, noise in (("mean", 0), ("observation", 1)):
        intervals = oracle.y_mean + oracle.compute_intervals(
            k, new - oracle.centre, 0.9, noise + intercept / len(y)
        )
        assert_allclose(fit.predict_interval(new, 0.9, of=of), intervals, rtol=ROUNDING)


def test_ridge_prior_mean_matches_both_textbook_forms():
    (X, y), gamma, k, sigma2 = HALD, np.array([1, 0.5, 0, -1]), 30, 7.3
    fit = ml.ridge(X, y, k=k, prior_mean=gamma, standardize=False, intercept=False)
    precision_form = np.linalg.solve(
        k * np.eye(4) / sigma2 + X.T @ X / sigma2, (k * gamma + X.T @ y) / sigma2
    )
    cancelled_form = np.linalg.solve(X.T @ X + k * np.eye(4), X.T @ y + k * gamma)
    assert_allclose([fit.coef] * 2, [precision_form, cancelled_form], rtol=ROUNDING)


@pytest.mark.parametrize("k", [1e16, 1e300, np.inf])
def test_ridge_huge_k_gives_prior_mean_and_unshrunk_intercept(k):
    X, y = HALD
    fit = ml.ridge(X, y, k=k, prior_mean={"x2": 0.7})
    assert_allclose(fit.coef, [0, 0.7, 0, 0], atol=ROUNDING)
    assert_allclose(fit.intercept, np.mean(y - 0.7 * X[:, 1]), rtol=ROUNDING)
    assert_allclose(fit.sigma, np.std(y - 0.7 * X[:, 1], ddof=1), rtol=ROUNDING)


def test_predict_interval_in_null_space_equals_prior():
    (X, y), k = DATA["wide"], 3
    fit = ml.ridge(X, y, k=k, prior_mean=0.4, standardize=False, intercept=False)
    null_vector = np.linalg.svd(X)[2][-1]
    prior = stats.t.interval(0.95, len(y), 0.4 * null_vector.sum(), fit.sigma / np.sqrt(k))
    assert_allclose(fit.predict_interval(null_vector, of="mean"), [prior], rtol=ROUNDING)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"prior_mean": 0.3, "intercept": False}])
def test_ridge_default_matches_quadrature_over_k(data, options):
    X, y = data
    fit, oracle = ml.ridge(X, y, **options), DenseRidge(X, y, **options)
    mean, covariance = oracle.compute_averaged_moments()
    assert_allclose((fit.coef - mean) / fit.sd, 0, atol=QUADRATURE)
    assert_allclose(fit.sd, np.sqrt(np.diag(covariance)), rtol=QUADRATURE)
    assert_allclose(
        oracle.average_over_k(lambda k: 1.0, below=fit.k), 0.5, atol=1e-3
    )  # interpolated
    assert_allclose(fit.k_posterior.sum(), 1, rtol=ROUNDING)


@pytest.mark.slow
def test_interval_default_matches_mixture_quantiles(data):
    X, y = data
    fit, oracle, new = ml.ridge(X, y), DenseRidge(X, y), build_new_rows(X)
    cases = [(fit.interval(level), level, np.eye(oracle.p), 0) for level in (0.5, 0.999)]
    for of, noise in (("mean", 0), ("observation", 1)):
        intervals = fit.predict_interval(new, of=of) - y.mean()
        cases.append((intervals, 0.95, new - oracle.centre, noise + 1 / len(y)))
    for intervals, level, rows, extra in cases:
        lower, upper = oracle.compute_averaged_cdf(intervals.to_numpy().T, rows, extra)
        assert_allclose([lower, 1 - upper], (1 - level) / 2, atol=QUADRATURE)


def test_df_default_is_averaged_over_k():
    oracle = DenseRidge(*HALD)
    expected = oracle.average_over_k(lambda k: oracle.compute_hat_matrix(k).trace() - 1)
    assert_allclose(ml.ridge(*HALD).df, expected, rtol=QUADRATURE)


def test_sd_only_duplicate_columns_is_infinite():
    """The difference of the two slopes keeps its prior, whose tails are as heavy as Cauchy's."""
    X, y = duplicate_first_column(*simulate_regression(20, 1, size=3))
    fit = ml.ridge(X, y)
    assert np.isinf(fit.sd).all()
    lower, upper = DenseRidge(X, y).compute_averaged_cdf(fit.interval().to_numpy().T, np.eye(2))
    assert_allclose([lower, 1 - upper], 0.025, atol=QUADRATURE)


def test_ridge_default_is_invariant_to_units(data):
    X, y = data
    units = np.geomspace(1e-30, 1e30, X.shape[1])
    fit, other = ml.ridge(X, y), ml.ridge(X * units, 1e20 * (y + 100))
    change = other.summary().mul(units / 1e20, axis=0) - fit.summary()
    assert_allclose(change.div(fit.sd, axis=0), 0, atol=QUADRATURE)


@pytest.mark.filterwarnings("ignore:k = 0 was chosen")
@pytest.mark.parametrize("k", [None, 0, "loo", "gcv", "evidence"])
def test_ridge_perfect_fit_interpolates(k):
    X, slopes = HALD[0], np.array([2, -1, 0, 0.5])
    fit = ml.ridge(X, 3 + X @ slopes, k=k)
    assert_allclose(
        fit.summary(), np.transpose([slopes, 0 * slopes, slopes, slopes]), atol=ROUNDING
    )
    assert_allclose(fit.intercept, 3, rtol=ROUNDING)


@pytest.mark.filterwarnings("ignore:k = .* was chosen")
@pytest.mark.parametrize("k", [None, 1, "loo", "gcv", "evidence"])
def test_ridge_constant_response_gives_zero_slopes(data, k):
    X, y = data
    fit = ml.ridge(X, np.full(len(y), 0.1), k=k)
    assert_allclose(fit.summary(), 0, atol=ROUNDING)
    assert_allclose(fit.predict_interval(X), 0.1, rtol=ROUNDING)


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("name", ["hald", "wide"])
def test_sample_matches_posterior_moments_and_intervals(name, k):
    (X, y), count = DATA[name], 40_000
    fit = ml.ridge(X, y, k=k, prior_mean=0.2, intercept=False)
    draws, new = fit.sample(count, rng=0), build_new_rows(X)
    assert draws.columns.equals(fit.coef.index)
    assert (abs(draws.mean() - fit.coef) < 4.5 * fit.sd / np.sqrt(count)).all()
    # The new rows mix the slopes, so they test the correlations too.
    values = np.column_stack([draws, draws.to_numpy() @ new.T])
    intervals = np.vstack([fit.interval(0.8), fit.predict_interval(new, 0.8, of="mean")])
    tail_fractions = [
        (values < intervals[:, 0]).mean(axis=0),
        (values > intervals[:, 1]).mean(axis=0),
    ]
    assert_allclose(
        tail_fractions, 0.1, atol=4.5 * np.sqrt(0.1 * 0.9 / count)
    )  # Monte Carlo errors


def test_sample_same_seed_gives_same_draws():
    fit = ml.ridge(*HALD)
    assert_array_equal(fit.sample(5, rng=1), fit.sample(5, rng=np.random.default_rng(1)))
    assert (fit.sample(5, rng=1) != fit.sample(5, rng=2)).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(13, 4), (10, 24)])
def test_interval_truth_from_prior_has_nominal_coverage(shape):
    """Then coverage is exactly the level, whatever the noise's sd."""
    rng, run_count, coverages = np.random.default_rng(0), 400, []
    X = stats.zscore(simulate_regression(*shape)[0], ddof=1)
    for _ in range(run_count):
        signal = 2 * rng.standard_cauchy()
        beta = signal * rng.standard_normal(shape[1]) / np.sqrt(shape[1])
        intervals = ml.ridge(X, X @ beta + rng.standard_normal(len(X))).interval(0.8)
        coverages.append(np.mean((intervals.lower < beta) & (beta < intervals.upper)))
    assert abs(np.mean(coverages) - 0.8) < 4 * stats.sem(coverages)


def test_predict_interval_all_rows_missing_is_nan():
    assert ml.ridge(*DATA["wide"]).predict_interval(np.full((2, 24), np.nan)).isna().all(axis=None)


def test_predict_interval_is_independent_of_row_count():
    X, y = simulate_regression(1500, 3)
    fit = ml.ridge(X[:20], y[:20])
    assert_allclose(fit.predict_interval(X)[::499], fit.predict_interval(X[::499]), rtol=ROUNDING)


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 1])
@pytest.mark.parametrize("shape", [(150, 12_000), (20_000, 50)])
def test_ridge_peak_memory_is_under_four_times_data(shape, k):
    X, y = simulate_regression(*shape, size=0.01)
    tracemalloc.start()
    ml.ridge(X, y, k=k).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes
