"""Chapter 6: the error of ridge over repeated experiments, and principal components.

Algebra is checked exactly in SymPy, and matrix identities at 1e-7, far above rounding.
Simulations are compared at four Monte Carlo errors.
"""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

K, SIGMA, TRUTH = 1.7, 1.3, np.array([2, -1.0])
X = stats.zscore(np.array([[1, 20], [2, 10], [4, 50], [5, 30], [8, 90], [3, 70], [6, 40]]), ddof=1)
N, P = X.shape
A = X.T @ X + K * np.eye(P)
U, D, WT = np.linalg.svd(X, full_matrices=False)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-7)


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert sp.simplify(before - after) == 0


def assert_mean(draws, expected):
    assert np.all(abs(draws.mean(axis=0) - expected) < 4 * stats.sem(draws))


def simulate_responses(seed):
    """Return responses of shape (repeats, N), with a non-zero intercept."""
    return np.random.default_rng(seed).normal(3 + X @ TRUTH, SIGMA, (100_000, N))


def fit_ridge(responses):
    """Return intercepts and slopes by augmented least squares, using neither A nor X's SVD."""
    rows = np.block([[np.ones((N, 1)), X], [np.zeros((P, 1)), np.sqrt(K) * np.eye(P)]])
    coefficients = responses @ np.linalg.pinv(rows)[:, :N].T
    return coefficients[:, 0], coefficients[:, 1:]


def fit_principal_components(responses, m):
    directions = np.linalg.eigh(np.cov(X.T)).eigenvectors[:, ::-1][:, :m]
    rows = np.column_stack([np.ones(N), X @ directions])
    return (responses @ np.linalg.pinv(rows).T)[:, 1:] @ directions.T


@pytest.mark.slow
@pytest.mark.equation("bias-decomposition")
def test_mean_square_error_equals_variance_plus_squared_bias():
    t, beta = sp.symbols("t beta", real=True)

    def compute_mean(f):  # over a skewed distribution, so that no symmetry helps
        return sp.integrate(sp.expand(f * 3 * t**2), (t, 0, 1))

    m = compute_mean(t)
    assert_all_equal(
        compute_mean((t - beta) ** 2),
        compute_mean(((t - m) + (m - beta)) ** 2),
        compute_mean((t - m) ** 2) + (m - beta) ** 2 + 2 * (m - beta) * compute_mean(t - m),
        compute_mean(t**2) - m**2 + (m - beta) ** 2,
    )


@pytest.mark.equation("bias-moments")
def test_ridge_mean_and_covariance_match_simulation():
    _, slopes = fit_ridge(simulate_responses(1))
    inverse = np.linalg.inv(A)
    mean = TRUTH - K * inverse @ TRUTH
    assert_close(inverse @ X.T @ X @ TRUTH, mean)
    assert_close(inverse @ (A - K * np.eye(P)) @ TRUTH, mean)
    assert_mean(slopes, mean)
    covariance = SIGMA**2 * inverse @ X.T @ X @ inverse
    assert_close(inverse @ X.T @ (SIGMA**2 * np.eye(N)) @ X @ inverse, covariance)
    deviations = slopes - mean
    assert_mean(deviations[:, :, None] * deviations[:, None, :], covariance)


@pytest.mark.equation("bias-longest")
def test_first_principal_direction_maximises_variance():
    angles = np.radians(np.arange(180))
    for v in np.column_stack([np.cos(angles), np.sin(angles)]):
        c, sum_of_squares = WT @ v, (N - 1) * np.var(X @ v, ddof=1)
        assert_close(
            [np.sum((U @ (D * c)) ** 2), c @ np.diag(D**2) @ c, np.sum(D**2 * c**2)], sum_of_squares
        )
        assert_close(D[0] ** 2 * np.sum(c**2), D[0] ** 2)
        assert sum_of_squares <= D[0] ** 2 * (1 + 1e-12)  # rounding
    assert_allclose(np.cov((X @ WT.T).T), np.diag(D**2) / (N - 1), atol=1e-12)


@pytest.mark.equation("sure-error", "sure-mse")
def test_ridge_bias_and_variance_match_simulation():
    truth, sigma, repeats = np.array([2, -1.0]), 1.3, 100_000
    noise = np.random.default_rng(0).normal(0, sigma, (repeats, N))
    responses = X @ truth + noise
    errors = np.linalg.solve(A, X.T @ responses.T).T - truth
    U, d, Wt = np.linalg.svd(X, full_matrices=False)
    b, denominator = Wt @ truth, d**2 + K
    for line in (
        d * (responses @ U) / denominator - b,
        (d**2 * b + d * (noise @ U)) / denominator - b,
        -K * b / denominator + d * (noise @ U) / denominator,
    ):
        assert_allclose(line, errors @ Wt.T, atol=1e-12)  # rounding
    squares = np.sum(errors**2, axis=1)
    formula = np.sum(K**2 * b**2 / denominator**2) + np.sum(sigma**2 * d**2 / denominator**2)
    assert abs(squares.mean() - formula) < 4 * stats.sem(squares)


@pytest.mark.equation("sure-average-error")
def test_error_averaged_over_prior_equals_posterior_variance():
    k, d, s = sp.symbols("k d s", positive=True)
    denominator = d**2 + k
    assert_all_equal(
        (k**2 * (s / k) + s * d**2) / denominator**2,
        s * (k + d**2) / denominator**2,
        s / denominator,
    )
    _, d, Wt = np.linalg.svd(X)
    assert_close(np.diag(Wt @ np.linalg.inv(A) @ Wt.T), 1 / (d**2 + K))


@pytest.mark.equation("bias-derivative")
def test_error_derivative_in_one_direction_matches_sympy():
    k, d, b, s = sp.symbols("k d b s", positive=True)
    denominator = d**2 + k
    assert_all_equal(
        sp.diff((k**2 * b**2 + s * d**2) / denominator**2, k),
        2 * k * b**2 / denominator**2 - 2 * (k**2 * b**2 + s * d**2) / denominator**3,
        (2 * k * b**2 * denominator - 2 * k**2 * b**2 - 2 * s * d**2) / denominator**3,
        (2 * k * b**2 * d**2 - 2 * s * d**2) / denominator**3,
        2 * d**2 * (k * b**2 - s) / denominator**3,
    )


@pytest.mark.equation("bias-hoerl-kennard")
@pytest.mark.parametrize("size", [0.1, 1, 30])
def test_ridge_error_decreases_up_to_hoerl_kennard_limit(size):
    def compute_error(k, truth):
        estimator = np.linalg.solve(X.T @ X + k * np.eye(P), X.T)
        return np.sum((estimator @ X @ truth - truth) ** 2) + SIGMA**2 * np.sum(estimator**2)

    for truth in np.random.default_rng(2).normal(0, size, (20, P)):
        limit = SIGMA**2 / np.max((WT @ truth) ** 2)
        errors = [compute_error(k, truth) for k in np.linspace(0, limit, 12)]
        assert np.all(np.diff(errors) < 0)


@pytest.mark.equation("bias-prediction")
def test_prediction_error_matches_simulation():
    intercepts, slopes = fit_ridge(simulate_responses(3))
    prediction_errors = simulate_responses(4) - intercepts[:, None] - slopes @ X.T
    direction_errors = (K**2 * (WT @ TRUTH) ** 2 + SIGMA**2 * D**2) / (D**2 + K) ** 2
    assert_mean(
        np.mean(prediction_errors**2, axis=1),
        SIGMA**2 + SIGMA**2 / N + np.sum(D**2 * direction_errors) / N,
    )


@pytest.mark.equation("bias-pcr", "bias-pcr-mse")
@pytest.mark.parametrize("m", [1, 2])
def test_principal_component_regression_error_matches_simulation(m):
    responses = simulate_responses(5)
    slopes = fit_principal_components(responses, m)
    y, Z = responses[0] - responses[0].mean(), X @ WT.T
    for components in (Z.T @ y / np.sum(Z**2, axis=0), D * (U.T @ y) / D**2, U.T @ y / D):
        assert_close(components[:m] @ WT[:m], slopes[0])
    formula = np.sum((WT @ TRUTH)[m:] ** 2) + np.sum(SIGMA**2 / D[:m] ** 2)
    assert_mean(np.sum((slopes - TRUTH) ** 2, axis=1), formula)
