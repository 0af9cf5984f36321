"""The ridge path, its criteria, and the search for the optimal k."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.ridge import DenseRidge, minimise_loss, simulate_regression
from scipy import integrate, stats
from sklearn.linear_model import RidgeCV

import mathlib as ml

ROUNDING = 1e-8  # the oracle solves normal equations whose condition number reaches 1e6
CRITERIA = ["loo", "gcv", "evidence"]
KS = [30, 0.01, 1, 1e4]
CEMENT = ml.datasets.load("hald").to_numpy(dtype=float)
DATA = {
    "hald": (CEMENT[:, :4], CEMENT[:, 4]),
    "tall": simulate_regression(30, 5),
    "square": simulate_regression(12, 11, seed=1),
    "wide": simulate_regression(20, 30, size=0.3, seed=3),
}


@pytest.fixture(params=DATA)
def data(request):
    return DATA[request.param]


def get_loss_function(oracle, criterion):
    if criterion == "evidence":
        return lambda k: -oracle.compute_log_evidence(k)
    return {"loo": oracle.compute_loo, "gcv": oracle.compute_gcv}[criterion]


@pytest.mark.parametrize(
    "options", [{}, {"standardize": False}, {"intercept": False}, {"prior_mean": 0.5}]
)
def test_ridge_path_matches_refitting(data, options):
    path, oracle = ml.ridge_path(*data, KS, **options), DenseRidge(*data, **options)
    assert path.coef.index.tolist() == KS
    assert_allclose(path.coef, [oracle.fit(k)[0] for k in KS], rtol=ROUNDING)
    assert_allclose(
        path.df,
        [oracle.compute_hat_matrix(k).trace() - oracle.intercept for k in KS],
        rtol=ROUNDING,
    )
    # At this k the slopes are 0 to within rounding, which is the null model.
    null_log_evidence = DenseRidge(*data, **options | {"prior_mean": 0}).compute_log_evidence(1e24)
    for name, offset in {"loo": 0, "gcv": 0, "log_evidence": null_log_evidence}.items():
        expected = [*map(getattr(oracle, f"compute_{name}"), KS)]
        assert_allclose(getattr(path, name) + offset, expected, rtol=ROUNDING)
        assert path.summary()[name].equals(getattr(path, name))


@pytest.mark.parametrize("shape", [(3000, 8), (40, 300)])
def test_ridge_path_loo_matches_scikit_learn(shape):
    (X, y), ks = simulate_regression(*shape), np.geomspace(0.1, 1e5, 100)
    scores = RidgeCV(ks, store_cv_results=True).fit(X, y).cv_results_.mean(axis=0)
    assert_allclose(ml.ridge_path(X, y, ks, standardize=False).loo, scores, rtol=ROUNDING)


def test_ridge_path_loo_weighted_matches_scikit_learn(data):
    weights = np.random.default_rng(0).uniform(0.2, 5, len(data[1]))
    scores = RidgeCV(KS, store_cv_results=True).fit(*data, weights).cv_results_.mean(axis=0)
    path = ml.ridge_path(*data, KS, standardize=False, weights=weights)
    assert_allclose(path.loo, scores, rtol=ROUNDING)


def test_ridge_path_loo_with_unit_leverage_row_matches_refitting():
    X, y = DATA["tall"]
    X = np.column_stack([X, np.arange(len(y)) == 0])
    loo, oracle = ml.ridge_path(X, y, [1, 1e-14, 0]).loo, DenseRidge(X, y)
    assert_allclose(loo[1], oracle.compute_loo(1), rtol=ROUNDING)
    assert_allclose(
        loo.iloc[1:], oracle.compute_loo(1e-6), rtol=1e-5
    )  # the limit, to within about k


def test_ridge_path_evidence_weighted_matches_quadrature():
    x, y, k = np.array([1.0, 2, 4, 7]), np.array([2.0, 1, 5, 6]), 3
    weights = np.array([1, 4, 0.5, 2])
    shape = np.diag(1 / weights) + np.outer(x, x) / k
    precision, constant = np.linalg.inv(shape), np.linalg.det(2 * np.pi * shape) ** -0.5

    def compute_density(angle, log_variance):
        # The intercept is written as a tangent, so that its range is finite.
        sd = np.exp(log_variance / 2)
        r = (y - 1) / sd - np.tan(angle)
        return constant * np.exp(-r @ precision @ r / 2) / sd**3 / np.cos(angle) ** 2

    total = integrate.dblquad(compute_density, -6, 20, -np.pi / 2, np.pi / 2, epsabs=1e-11)[0]
    path = ml.ridge_path(x, y, [k], standardize=False, weights=weights)
    # With no slope, the same integral is a gamma function of the weighted sum of squares.
    squares = weights @ (y - np.average(y, weights=weights)) ** 2
    null = math.gamma(1.5) * (np.pi * squares) ** -1.5 * np.sqrt(weights.prod() / weights.sum())
    assert_allclose(np.exp(path.log_evidence), total / null, rtol=1e-7)  # the integral's own error


def test_ridge_path_default_ks_span_all_degrees_of_freedom(data):
    df, (n, p) = ml.ridge_path(*data).df, data[0].shape
    assert df.is_monotonic_decreasing
    assert_allclose(df.iloc[[0, -1]] / min(n - 1, p), [1, 0], atol=0.01)


def test_ridge_path_is_independent_of_chunking():
    ks = np.geomspace(1e-3, 1e3, 2500)
    long, short = (ml.ridge_path(*DATA["hald"], grid).summary() for grid in (ks, ks[::833]))
    assert_allclose(long.iloc[::833], short, rtol=ROUNDING)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", CRITERIA)
def test_chosen_k_minimises_criterion(data, criterion):
    fit = ml.ridge(*data, k=criterion)
    # A minimum is flat, so an error of 1e-10 in the loss moves it by 1e-5.
    assert_allclose(
        fit.k, minimise_loss(get_loss_function(DenseRidge(*data), criterion), low=-8), rtol=1e-4
    )
    assert fit.summary().equals(ml.ridge(*data, k=fit.k).summary())


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("unit", [1e-20, 1e-6, 1e6, 1e20])
def test_chosen_k_scales_with_units(criterion, unit):
    X, y = DATA["hald"]
    k, scaled = (ml.ridge(X * u, y / u, k=criterion, standardize=False).k for u in (1, unit))
    assert_allclose(scaled, k * unit**2, rtol=1e-4)  # the minimum is flat


@pytest.mark.filterwarnings("ignore:k = .* was chosen")
@pytest.mark.parametrize("criterion", CRITERIA)
def test_chosen_k_with_local_optima_is_global_optimum(criterion):
    """Small designs in mixed units often have several local optima."""
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X, y = simulate_regression(
            rng.integers(5, 15), rng.integers(1, 20), rng.choice([0, 1, 30]), seed
        )
        X *= 10 ** rng.uniform(-2, 2, X.shape[1])
        k = ml.ridge(X, y, k=criterion, standardize=False).k
        path = ml.ridge_path(
            X, y, [k or 1e-20, *np.geomspace(1e-14, 1e14, 2000)], standardize=False
        )
        loss = -path.log_evidence if criterion == "evidence" else np.log(getattr(path, criterion))
        assert loss.iloc[0] <= loss.min() + ROUNDING, seed


@pytest.mark.parametrize("criterion", CRITERIA)
def test_chosen_k_infinite_warns_and_gives_prior_mean(criterion):
    x, y = np.array([1, 1, -1, -1] * 2), np.array([1, -1, 1, -1] * 2) + 5
    with pytest.warns(UserWarning, match="k = inf .* every slope is at its prior mean"):
        fit = ml.ridge(x, y, k=criterion)
    assert (fit.k, fit.df, fit.coef.item()) == (np.inf, 0, 0)
    assert "end of its range" in repr(fit)
    expected = stats.t.interval(0.95, len(y) - 1, y.mean(), stats.sem(y))
    assert_allclose(fit.predict_interval([3], of="mean"), [expected], rtol=ROUNDING)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_chosen_k_zero_on_wide_data_warns_and_interpolates(criterion):
    X = simulate_regression(10, 24)[0]
    Z = stats.zscore(X, ddof=1)
    y = np.linalg.svd(Z)[0][:, 0]  # all signal, along the strongest direction
    with pytest.warns(UserWarning, match="k = 0 .* nothing is shrunk"):
        fit = ml.ridge(X, y, k=criterion)
    assert fit.k == 0
    assert "flat" not in repr(fit)
    minimum_norm = np.linalg.lstsq(Z, y)[0] / X.std(axis=0, ddof=1)
    assert_allclose(fit.coef, minimum_norm, rtol=1e-6)  # the limit is taken at k under 1e-6 d²
    assert_allclose(fit.sd, ml.ridge(X, y, k=1e-12).sd, rtol=1e-6)
