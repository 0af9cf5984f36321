"""Chapter 2's equations, by exact algebra, by simulation and against statsmodels."""

from itertools import pairwise

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp

import mathlib as ml

# The Hald design with an intercept loses about four of a float's sixteen digits.
RTOL = 1e-8

X = sp.Matrix([[1, 2], [3, -1], [-2, 4], [-2, -5]])  # centred, with correlated columns
M = (X.T * X).inv() * X.T
ONES = sp.ones(4, 1)
y, noise = sp.Matrix(sp.symbols("y:4")), sp.Matrix(sp.symbols("e:4"))
beta, h = sp.Matrix(sp.symbols("b:2")), sp.Matrix(sp.symbols("h:2"))
alpha, s2 = sp.symbols("alpha s2")


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert (sp.Matrix([before]) - sp.Matrix([after])).expand().is_zero_matrix


def sum_squares(vector):
    return sum(v**2 for v in vector)


def centre_vector(vector):
    return vector - ONES * sum(vector) / 4


@pytest.mark.equation("ls-model-rows", "ls-model")
def test_centred_rows_equal_matrix_model():
    raw = X + ONES * sp.Matrix([[3, 7]])
    rows = [alpha + raw[i, 0] * beta[0] + raw[i, 1] * beta[1] + noise[i] for i in range(4)]
    assert_all_equal(centre_vector(sp.Matrix(rows)), X * beta + centre_vector(noise))
    assert_all_equal(M * centre_vector(noise), M * noise)


@pytest.mark.equation("ls-centring", "ls-intercept")
def test_centring_separates_intercept():
    means = sp.Matrix(sp.symbols("m:2"))
    e = y - (X + ONES * means.T) * beta
    offset = sum(e) / 4 - alpha
    rss = sum_squares(e - alpha * ONES)
    assert_all_equal(
        rss,
        sum_squares(centre_vector(e) + offset * ONES),
        sum_squares(centre_vector(e)) + 4 * offset**2,
    )
    assert_all_equal(sp.diff(rss, alpha).subs(alpha, sum(y) / 4 - means.dot(beta)), 0)
    assert_all_equal(centre_vector(e), centre_vector(y) - X * beta)


@pytest.mark.equation("ls-product", "ls-gram")
def test_gram_products_match_elementwise_sums():
    assert (np.array([[1, 1], [0, -1], [-1, 0]]) @ [2, 3]).tolist() == [5, -3, -2]
    assert_all_equal(
        X.T * X, sp.Matrix(2, 2, lambda j, m: sum(X[i, j] * X[i, m] for i in range(4)))
    )
    assert_all_equal(X.T * y, sp.Matrix([sum(X[i, j] * y[i] for i in range(4)) for j in range(2)]))


@pytest.mark.equation("ls-rss")
def test_sum_of_squares_expansion_holds_exactly():
    assert_all_equal(
        sum_squares(y - X * beta),
        (y - X * beta).T * (y - X * beta),
        (y.T - beta.T * X.T) * (y - X * beta),
        y.T * y - y.T * X * beta - beta.T * X.T * y + beta.T * X.T * X * beta,
        y.T * y - 2 * beta.T * X.T * y + beta.T * X.T * X * beta,
    )


@pytest.mark.equation("ls-normal-equations", "ls-estimate", "ls-minimum")
def test_normal_equations_give_minimum():
    gradient = [sp.diff(sum_squares(y - X * beta), b) for b in beta]
    minimiser = beta.subs(sp.solve(gradient, list(beta)))
    assert_all_equal(X.T * X * minimiser, X.T * y)
    assert_all_equal(minimiser, M * y)
    r = y - X * minimiser
    assert_all_equal(
        sum_squares(y - X * (minimiser + h)),
        (r - X * h).T * (r - X * h),
        r.T * r - 2 * h.T * X.T * r + (X * h).T * (X * h),
        sum_squares(r) + sum_squares(X * h),
    )


@pytest.mark.equation("ls-estimate", "ls-intercept", "ls-variance")
def test_least_squares_on_hald_matches_statsmodels():
    hald = ml.datasets.load("hald")
    raw, heat = hald[["x1", "x2", "x3", "x4"]].to_numpy(), hald["y"].to_numpy()
    reference = sm.OLS(heat, sm.add_constant(raw)).fit()
    centred = raw - raw.mean(axis=0)
    inverse = np.linalg.inv(centred.T @ centred)
    slopes = inverse @ centred.T @ (heat - heat.mean())
    intercept = heat.mean() - raw.mean(axis=0) @ slopes
    np.testing.assert_allclose([intercept, *slopes], reference.params, rtol=RTOL)
    np.testing.assert_allclose(reference.scale * inverse, reference.cov_params()[1:, 1:], rtol=RTOL)


@pytest.mark.equation("ls-error", "ls-variance")
def test_estimator_error_and_variance_hold_exactly():
    inverse = (X.T * X).inv()
    assert_all_equal(M * (X * beta + noise), M * X * beta + M * noise, beta + M * noise)
    assert_all_equal(
        M * (s2 * sp.eye(4)) * M.T, s2 * M * M.T, s2 * inverse * X.T * X * inverse, s2 * inverse
    )


@pytest.mark.equation("ls-variance", "ls-two-inverse", "ls-inflation")
@pytest.mark.parametrize("r", [-0.97, 0, 0.9])
def test_variance_inflation_matches_simulation(r):
    size, sigma, draw_count = 10, 2, 50_000
    u, v = np.array([1, 1, -1, -1]) / 2, np.array([1, -1, 1, -1]) / 2
    design = np.sqrt(size) * np.column_stack([u, r * u + np.sqrt(1 - r**2) * v])
    gram = size * np.array([[1, r], [r, 1]])
    inverse = np.array([[1, -r], [-r, 1]]) / (size * (1 - r**2))
    np.testing.assert_allclose(design.T @ design, gram, atol=RTOL)
    np.testing.assert_allclose(gram @ inverse, np.eye(2), atol=RTOL)

    responses = 5 + design @ [1, -2] + np.random.default_rng(0).normal(0, sigma, (draw_count, 4))
    slopes = np.linalg.lstsq(sm.add_constant(design), responses.T, rcond=None)[0][1:]
    variance = sigma**2 / size / (1 - r**2)
    tolerance = 5 * variance * np.sqrt(2 / draw_count)  # five Monte Carlo standard errors
    np.testing.assert_allclose(np.cov(slopes), sigma**2 * inverse, atol=tolerance)
    np.testing.assert_allclose(slopes.var(axis=1), variance, atol=tolerance)


@pytest.mark.equation("ls-hat", "ls-projection", "ls-hat-trace")
def test_hat_matrix_is_projection_with_trace_p():
    hat = X * M
    rss = sum_squares(y - X * beta)
    minimiser = sp.solve([sp.diff(rss, b) for b in beta], list(beta))
    assert_all_equal(hat * y, X * beta.subs(minimiser))
    assert_all_equal(hat * hat, X * M * X * M, hat, hat.T)
    assert hat.trace() == (M * X).trace() == sp.eye(2).trace() == X.cols


def test_leverage_equals_hat_diagonal_plus_intercept_term():
    design = sm.add_constant(np.array(X, dtype=float))
    leverages = [
        sm.OLS(unit_response, design).fit().fittedvalues @ unit_response
        for unit_response in np.eye(4)
    ]
    np.testing.assert_allclose(leverages, np.diag(np.array(X * M, dtype=float)) + 1 / 4, rtol=RTOL)
