"""Ridge's accuracy on ill-conditioned problems, against mpmath and NIST's certified values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import nist
from oracles.ridge import simulate_regression, solve_by_qr, solve_with_mpmath
from scipy import linalg, stats

import mathlib as ml

EPSILON = np.finfo(float).eps
GRAM_TOLERANCE = 1e-11  # the Gram matrix is used only where it keeps about 12 digits


def simulate_with_condition_number(n, p, condition, seed=0):
    """Return a centred design with this condition number, and a noisy response."""
    rng, rank = np.random.default_rng(seed), min(n - 1, p)
    U = np.linalg.qr(np.column_stack([np.ones(n), rng.standard_normal((n, rank))]))[0][:, 1:]
    W = np.linalg.qr(rng.standard_normal((p, rank)))[0]
    X = U * np.geomspace(1, 1 / condition, rank) @ W.T
    return X, X @ rng.standard_normal(p) + 1e-3 * rng.standard_normal(n)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def recover_t_scales(fit, intervals):
    """Recover the scales of t distributions from their 95% intervals."""
    df = fit.n - 1 - (0 if fit.k else len(fit.coef))
    return np.diff(intervals)[:, 0] / (2 * stats.t.ppf(0.975, df))


@pytest.mark.slow
@pytest.mark.parametrize("condition", [10, 70, 150, 1e4, 1e7, 1e10])
@pytest.mark.parametrize(
    ("n", "p", "k"),
    [(30, 6, k) for k in (0, 1e-20, 1e-12, 1e-4)] + [(8, 14, k) for k in (1e-20, 1e-12, 1e-4)],
)
def test_ridge_ill_conditioned_is_as_accurate_as_qr(n, p, k, condition):
    errors, qr_errors = [], []
    for seed in range(3):  # one rounding error is too random to compare with another
        X, y = simulate_with_condition_number(n, p, condition, seed)
        expected, fit = solve_with_mpmath(X, y, k), ml.ridge(X, y, k=k)
        errors.append(compute_relative_error(fit.coef, expected["coef"]))
        qr_errors.append(compute_relative_error(solve_by_qr(X, y, k), expected["coef"]))
        # Rounding the data alone moves these by about the condition number times epsilon.
        rtol = max(GRAM_TOLERANCE, 100 * EPSILON * condition)
        assert_allclose(fit.sd / stats.t.std(n - 1 - (0 if k else p)), expected["scale"], rtol=rtol)
        assert_allclose(ml.ridge_path(X, y, [k]).loo, expected["loo"], rtol=rtol)
    assert max(errors) < max(10 * max(qr_errors), GRAM_TOLERANCE)  # within one digit


@pytest.mark.parametrize("condition", [70, 1e4, 1e7])
def test_ridge_averaged_over_tiny_k_matches_mpmath(condition):
    X, y = simulate_with_condition_number(20, 4, condition)
    y = X @ [1, -2, 3, 1] + 1e-7 * y + 1e-9 * np.sin(np.arange(20))
    fit = ml.ridge(X, y)
    assert fit.k < 1e-14
    posterior = fit.k_posterior
    expected = posterior.to_numpy() @ [solve_with_mpmath(X, y, k)["coef"] for k in posterior.index]
    assert compute_relative_error(fit.coef, expected) < 100 * EPSILON * condition


@pytest.mark.parametrize("shape", [(25, 6), (7, 12)])
@pytest.mark.parametrize("k", [1e-6, 1])
def test_ridge_badly_scaled_columns_matches_mpmath(shape, k):
    X, y = simulate_regression(*shape)
    X[:, :3] *= [1e8, 1e-8, 1e4]
    new = X[:2] + np.eye(shape[1])[-2:]
    expected, fit = solve_with_mpmath(X, y, k, False, new), ml.ridge(X, y, k=k, standardize=False)
    # After scaling its columns, the design is well conditioned.
    assert_allclose((fit.coef - expected["coef"]) / expected["scale"], 0, atol=GRAM_TOLERANCE)
    assert_allclose(recover_t_scales(fit, fit.interval()), expected["scale"], rtol=GRAM_TOLERANCE)
    assert_allclose(
        recover_t_scales(fit, fit.predict_interval(new, of="mean")),
        expected["new"],
        rtol=GRAM_TOLERANCE,
    )


@pytest.mark.parametrize("k", [1e-40, 1e-200, 1e-320])
def test_ridge_wide_with_vanishing_k_matches_limit(k):
    X, y = simulate_regression(7, 12)
    expected, fit = solve_with_mpmath(X, y, 1e-30), ml.ridge(X, y, k=k)
    assert_allclose(fit.coef, expected["coef"], rtol=GRAM_TOLERANCE)
    assert_allclose(recover_t_scales(fit, fit.interval()), expected["scale"], rtol=GRAM_TOLERANCE)


def test_ridge_duplicate_columns_with_tiny_k_matches_mpmath():
    X, y = simulate_regression(15, 4)
    X[:, 3] = X[:, 0]
    expected, fit = solve_with_mpmath(X, y, 1e-18), ml.ridge(X, y, k=1e-18)
    assert_allclose(fit.coef, expected["coef"], rtol=GRAM_TOLERANCE)
    assert_allclose(recover_t_scales(fit, fit.interval()), expected["scale"], rtol=GRAM_TOLERANCE)


@pytest.mark.parametrize("k", [0, 1])
def test_ridge_large_offset_matches_mpmath(k):
    X, y = simulate_regression(25, 4)
    X, y = X + 1e12, y + 1e12
    expected, fit = solve_with_mpmath(X, y, k), ml.ridge(X, y, k=k)
    assert_allclose(fit.coef, expected["coef"], rtol=GRAM_TOLERANCE)
    assert_allclose(recover_t_scales(fit, fit.interval()), expected["scale"], rtol=GRAM_TOLERANCE)


@pytest.mark.parametrize(("degree", "low", "high"), [(5, 0, 20), (10, -9, -3)])
@pytest.mark.parametrize("noise", [1e-3, 1e5])
def test_ridge_polynomial_design_is_as_accurate_as_qr(degree, low, high, noise):
    """These run where NIST's files are absent. Their designs follow Wampler's and Filippelli's."""
    X = np.linspace(low, high, 41)[:, None] ** np.arange(1, degree + 1)
    y = 1 + X.sum(axis=1) + noise * np.random.default_rng(0).standard_normal(len(X))
    expected = solve_with_mpmath(X, y, 0)["coef"]
    assert compute_relative_error(ml.ridge(X, y, k=0).coef, expected) < max(
        10 * compute_relative_error(solve_by_qr(X, y, 0), expected), GRAM_TOLERANCE
    )


@pytest.mark.skipif(not nist.DIRECTORY.is_dir(), reason=nist.MISSING_FILES_MESSAGE)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("name", nist.NAMES)
def test_ridge_k_zero_matches_nist_certified_values(name, standardize):
    X, y, intercept, estimates, errors = nist.load_dataset(name)
    fit = ml.ridge(X, y, k=0, intercept=intercept, standardize=standardize)
    actual = np.append(fit.intercept, fit.coef)[-len(estimates) :]
    assert nist.count_correct_digits(actual, estimates) >= 5.5
    width = 2 * stats.t.ppf(0.975, len(y) - len(estimates))
    assert (
        nist.count_correct_digits(np.diff(fit.interval())[:, 0] / width, errors[int(intercept) :])
        >= 5.5
    )


def test_ridge_lapack_failure_raises(monkeypatch):
    original = linalg.lapack.dgejsv
    monkeypatch.setattr(linalg.lapack, "dgejsv", lambda *a, **k: (*original(*a, **k)[:-1], 1))
    X = np.random.default_rng(0).standard_normal((20, 2)) * [1, 1e6]
    with pytest.raises(ValueError, match=r"dgejsv returned 1.*standardize=True"):
        ml.ridge(X, X[:, 0], k=1, standardize=False)
