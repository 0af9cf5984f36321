"""Chapter 3: the ridge posterior when the noise variance is known.

Algebra is checked exactly in SymPy. Floating-point comparisons use well-conditioned problems, where
rounding stays far below the relative tolerance of 1e-9.
"""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mathlib as ml

K, SIGMA = 1.7, 1.3
RAW = np.array([[1, 20], [2, 10], [4, 50], [5, 30], [8, 90.0]])
RESPONSE = np.array([3, 1, 6, 4, 9.0])
X = stats.zscore(RAW, ddof=1)
Y = RESPONSE - RESPONSE.mean()
A = X.T @ X + K * np.eye(2)
MEAN = np.linalg.solve(A, X.T @ Y)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert all(sp.cancel(sp.expand(entry)) == 0 for entry in before - after)


def create_symbol_matrix(name, rows, columns=1):
    return sp.Matrix(rows, columns, sp.symbols(f"{name}:{rows * columns}"))


@pytest.mark.equation("ridge-model", "ridge-prior", "ridge-mean", "ridge-posterior")
def test_posterior_matches_integral_over_intercept_and_slopes():
    # The grid reaches over eight sds each way, at under half an sd a step: exact to rounding.
    axis = np.linspace(-8, 8, 81)
    alpha, b1, b2 = np.meshgrid(axis + 4, axis + 1, axis + 1, indexing="ij", sparse=True)
    density = stats.norm.pdf(b1, 0, SIGMA / K**0.5) * stats.norm.pdf(b2, 0, SIGMA / K**0.5)
    for row, value in zip(X, RESPONSE, strict=True):
        density = density * stats.norm.pdf(value, alpha + row[0] * b1 + row[1] * b2, SIGMA)
    points = np.array([grid.ravel() for grid in np.broadcast_arrays(alpha, b1, b2)])
    weights = density.ravel() / density.sum()
    covariance = np.cov(points, aweights=weights, ddof=0)
    assert_close(points @ weights, [RESPONSE.mean(), *MEAN])
    assert_close(covariance[1:, 1:], SIGMA**2 * np.linalg.inv(A))
    assert_close(covariance[0], [SIGMA**2 / len(Y), 0, 0])


@pytest.mark.equation("ridge-standardise", "ridge-units")
def test_standardised_fit_converts_to_original_units():
    s = RAW.std(axis=0, ddof=1)
    assert_close((RAW - RAW.mean(axis=0)) / s, X)
    assert_close(stats.zscore(RAW * [100, 0.3] + 7, ddof=1), X)
    intercept = RESPONSE.mean() - (MEAN / s) @ RAW.mean(axis=0)
    assert_close(intercept + RAW @ (MEAN / s), RESPONSE.mean() + X @ MEAN)
    fit = ml.ridge(RAW, RESPONSE, k=K)
    assert_close([fit.intercept, *fit.coef], [intercept, *(MEAN / s)])


@pytest.mark.equation("ridge-split")
def test_sum_of_squares_separates_intercept():
    alpha, one, y, b = (
        sp.Symbol("alpha"),
        sp.ones(3, 1),
        create_symbol_matrix("y", 3),
        create_symbol_matrix("b", 2),
    )
    x = (sp.eye(3) - sp.ones(3) / 3) * create_symbol_matrix("x", 3, 2)
    shift = sum(y) / 3 - alpha
    e = y - one * sum(y) / 3 - x * b
    residual, square = y - alpha * one - x * b, sp.Matrix([3 * shift**2])
    assert_all_equal(residual.T * residual, e.T * e + square)


@pytest.mark.equation("ridge-intercept")
def test_intercept_integral_matches_sympy():
    alpha, (n, variance) = sp.Symbol("alpha"), sp.symbols("n v", positive=True)
    integral = sp.integrate(sp.exp(-n * alpha**2 / (2 * variance)), (alpha, -sp.oo, sp.oo))
    assert sp.simplify(integral - sp.sqrt(2 * sp.pi * variance / n)) == 0


@pytest.mark.equation("ridge-bayes", "ridge-recognise")
def test_posterior_forms_are_proportional_to_joint():
    covariance = SIGMA**2 * np.linalg.inv(A)
    logs = []
    for b in np.random.default_rng(0).normal(size=(10, 2)):
        squares, penalty, deviation = np.sum((Y - X @ b) ** 2), K * b @ b, b - MEAN
        likelihood = stats.norm.logpdf(Y, X @ b, SIGMA).sum()
        logs.append(
            [
                likelihood + stats.norm.logpdf(b, 0, SIGMA / K**0.5).sum(),
                -squares / (2 * SIGMA**2) - penalty / (2 * SIGMA**2),
                -(squares + penalty) / (2 * SIGMA**2),
                -deviation @ A @ deviation / (2 * SIGMA**2),
                -deviation @ np.linalg.inv(covariance) @ deviation / 2,
                stats.multivariate_normal.logpdf(b, MEAN, covariance),
            ]
        )
    assert_close(np.ptp(np.diff(logs, axis=1), axis=0), 0)


@pytest.mark.equation("ridge-expand", "ridge-invertible")
def test_penalised_sum_of_squares_expands_to_positive_definite_form():
    k, x, y, b = (
        sp.Symbol("k"),
        create_symbol_matrix("x", 3, 2),
        create_symbol_matrix("y", 3),
        create_symbol_matrix("b", 2),
    )
    a = x.T * x + k * sp.eye(2)
    quadratic = b.T * x.T * x * b + k * b.T * b
    assert_all_equal(
        (y - x * b).T * (y - x * b) + k * b.T * b,
        y.T * y - y.T * x * b - b.T * x.T * y + quadratic,
        y.T * y - 2 * b.T * x.T * y + quadratic,
        y.T * y - 2 * b.T * x.T * y + b.T * a * b,
    )
    assert_all_equal(b.T * a * b, quadratic, (x * b).T * (x * b) + k * b.T * b)
    wide = np.random.default_rng(1).normal(size=(2, 6))
    assert_close(np.linalg.eigvalsh(wide.T @ wide + K * np.eye(6)).min(), K)


@pytest.mark.equation("ridge-square", "ridge-gap")
def test_completed_square_and_difference_from_least_squares_hold_exactly():
    k, y, b = sp.Symbol("k"), create_symbol_matrix("y", 3), create_symbol_matrix("b", 2)
    x = sp.Matrix([[1, 2], [3, -1], [-4, -1]])
    a = x.T * x + k * sp.eye(2)
    m, beta_hat = a.inv() * x.T * y, x.pinv() * y
    remainder = y.T * y - m.T * a * m
    assert_all_equal(
        (y - x * b).T * (y - x * b) + k * b.T * b,
        b.T * a * b - 2 * b.T * a * m + y.T * y,
        b.T * a * b - 2 * b.T * a * m + m.T * a * m + remainder,
        (b - m).T * a * (b - m) + remainder,
    )
    assert_all_equal(
        beta_hat - m,
        a.inv() * (a * beta_hat - x.T * y),
        a.inv() * (a - x.T * x) * beta_hat,
        k * a.inv() * beta_hat,
    )


@pytest.mark.equation("ridge-rotate", "ridge-svd", "ridge-df")
def test_svd_forms_match_posterior_mean_and_df():
    u, d, wt = np.linalg.svd(X, full_matrices=False)
    w, diagonal, middle = wt.T, np.diag(d), np.diag(1 / (d**2 + K))
    assert_close(w @ diagonal @ u.T @ u @ diagonal @ wt + K * np.eye(2), A)
    assert_close(w @ diagonal**2 @ wt + K * w @ wt, A)
    assert_close(w @ (diagonal**2 + K * np.eye(2)) @ wt, A)

    factor = d**2 / (d**2 + K)
    assert_close(w @ middle @ wt @ w @ diagonal @ u.T @ Y, MEAN)
    assert_close(w @ middle @ diagonal @ u.T @ Y, MEAN)
    assert_close(sum(d[i] / (d[i] ** 2 + K) * (u[:, i] @ Y) * w[:, i] for i in range(2)), MEAN)
    assert_close(sum(factor[i] * (u[:, i] @ Y) / d[i] * w[:, i] for i in range(2)), MEAN)

    df = np.trace(X @ np.linalg.solve(A, X.T))
    assert_close(np.trace(u @ diagonal @ middle @ diagonal @ u.T), df)
    assert_close(np.trace(diagonal @ middle @ diagonal), df)
    assert_close(factor.sum(), df)
    assert_close(ml.ridge(RAW, RESPONSE, k=K).df, df)


@pytest.mark.equation("ridge-penalty")
def test_penalised_minimum_equals_posterior_mean():
    optimum = optimize.minimize(lambda b: np.sum((Y - X @ b) ** 2) + K * b @ b, [0, 0])
    assert_allclose(optimum.x, MEAN, atol=1e-5)  # BFGS stops at a gradient of 1e-5
    assert_close(optimum.fun, Y @ Y - MEAN @ A @ MEAN)


@pytest.mark.equation("ridge-constraint")
def test_ridge_minimises_rss_within_its_norm():
    radius = np.linalg.norm(MEAN)
    angles = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    boundary = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    candidates = np.vstack([fraction * boundary for fraction in np.linspace(0, 1, 21)])

    def compute_rss(slopes):
        return ((Y - slopes @ X.T) ** 2).sum(axis=-1)

    def compute_objective(slopes):
        return compute_rss(slopes) + K * (slopes**2).sum(axis=-1)

    bound = compute_objective(candidates) - K * radius**2
    assert np.all(compute_rss(candidates) >= bound - 1e-11)  # equal on the boundary, up to rounding
    assert np.all(bound > compute_objective(MEAN) - K * radius**2)
    assert_close(compute_objective(MEAN) - K * radius**2, compute_rss(MEAN))
    step = radius * angles[1]
    assert np.linalg.norm(candidates[compute_rss(candidates).argmin()] - MEAN) < step


@pytest.mark.equation("ridge-length")
def test_ridge_norm_decreases_from_least_squares_to_zero():
    squared_values, directions = np.linalg.eigh(X.T @ X)
    components = directions.T @ np.linalg.lstsq(X, Y)[0]
    strengths = np.array([0, *np.geomspace(1e-3, 1e8, 23)])
    squared_norms = [np.sum(ml.ridge(X, Y, k=value).coef ** 2) for value in strengths]
    factors = squared_values / (squared_values + strengths[:, None])
    assert_close(squared_norms, factors**2 @ components**2)
    assert np.all(np.diff(squared_norms) < 0)
    assert_close(squared_norms[-1], 0)
