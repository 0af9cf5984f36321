"""Chapter 1's equations, by exact algebra and by numerical integration."""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats

X = np.array([-2, -1, 0, 1, 2])
Y = np.array([6, 9, 10, 11, 14])
SIGMA = 2
# Far above quadrature's error on these smooth curves, far below any mistake in a formula.
RTOL = 1e-7

alpha, beta, B, Sxy = sp.symbols("alpha beta B Sxy", real=True)
A, Sxx, k, s2 = sp.symbols("A Sxx k s2", positive=True)


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert sp.cancel(sp.expand(before - after)) == 0


def assert_proportional(before, after):
    """Check that the ratio of two positive functions does not depend on the slope."""
    assert sp.simplify(sp.diff(before, beta) / before - sp.diff(after, beta) / after) == 0


def build_normal_pdf(t, m, v):
    return sp.exp(-((t - m) ** 2) / (2 * v)) / sp.sqrt(2 * sp.pi * v)


def create_symbolic_data():
    """Return three symbolic points: centred x, y, the mean of y and centred y."""
    x1, x2, *y = sp.symbols("x1 x2 y1 y2 y3", real=True)
    mean = sum(y) / 3
    return sp.Matrix([x1, x2, -x1 - x2]), sp.Matrix(y), mean, sp.Matrix([v - mean for v in y])


def compute_integral(f):
    grid = np.linspace(-15, 15, 3001)
    return integrate.trapezoid(f(grid), grid)


def compute_joint(b, strength, intercept=10):
    likelihood = stats.norm.pdf(Y, intercept + np.outer(b, X), SIGMA).prod(axis=1)
    return likelihood * stats.norm.pdf(b, 0, SIGMA / np.sqrt(strength))


@pytest.mark.equation("slope-model")
def test_model_draws_are_independent_around_line():
    draws = 10 + 1.5 * X + np.random.default_rng(0).normal(0, SIGMA, (40_000, 5))
    # Five Monte Carlo standard errors: 0.01 for a mean, 0.03 for a variance.
    np.testing.assert_allclose(draws.mean(axis=0), [7, 8.5, 10, 11.5, 13], atol=0.05)
    np.testing.assert_allclose(np.cov(draws.T), 4 * np.eye(5), atol=0.15)


@pytest.mark.equation("slope-sums", "slope-least-squares")
def test_sums_and_least_squares_match_worked_example():
    z = Y - Y.mean()
    assert (X**2).tolist() == [4, 1, 0, 1, 4]
    assert (X * z).tolist() == [8, 1, 0, 1, 8]
    assert (z**2).tolist() == [16, 1, 0, 1, 16]
    assert (X @ X, X @ z, z @ z) == (10, 18, 34)
    np.testing.assert_allclose(np.polyfit(X, Y, 1), [18 / 10, 10], rtol=RTOL)


@pytest.mark.equation("slope-rss")
def test_sum_of_squares_separates_intercept():
    x, y, mean, z = create_symbolic_data()
    residuals, offset = z - beta * x, mean - alpha
    assert_all_equal(
        sum((v - alpha) ** 2 for v in y - beta * x),
        sum((v + offset) ** 2 for v in residuals),
        residuals.dot(residuals) + 3 * offset**2 + 2 * offset * sum(residuals),
        residuals.dot(residuals) + 3 * offset**2,
        z.dot(z) - 2 * x.dot(z) * beta + x.dot(x) * beta**2 + 3 * offset**2,
    )


@pytest.mark.equation("slope-square")
def test_completed_square_equals_quadratic():
    assert_all_equal(
        A * beta**2 - 2 * B * beta,
        A * (beta**2 - 2 * B / A * beta),
        A * (beta**2 - 2 * B / A * beta + B**2 / A**2) - B**2 / A,
        A * (beta - B / A) ** 2 - B**2 / A,
    )


@pytest.mark.equation("slope-bayes", "slope-proportional")
def test_bayes_rule_matches_joint_normal():
    covariance = SIGMA**2 / 2 * np.outer([1, *X], [1, *X]) + np.diag([0] + [SIGMA**2] * 5)
    evidence = stats.multivariate_normal.pdf(Y - 10, cov=covariance[1:, 1:])
    slopes = np.array([-1, 0.5, 2])
    joint_densities = [
        stats.multivariate_normal.pdf([b, *(Y - 10)], cov=covariance) for b in slopes
    ]
    posterior = stats.norm.pdf(slopes, 1.5, np.sqrt(1 / 3))
    np.testing.assert_allclose(compute_joint(slopes, 2), joint_densities, rtol=RTOL)
    np.testing.assert_allclose(posterior * evidence, joint_densities, rtol=RTOL)
    np.testing.assert_allclose(compute_integral(lambda b: compute_joint(b, 2)), evidence, rtol=RTOL)


@pytest.mark.equation("slope-normal", "slope-prior")
def test_normal_density_matches_scipy_and_prior_kernel():
    assert float(build_normal_pdf(1, 3, 5)) == pytest.approx(
        stats.norm.pdf(1, 3, np.sqrt(5)), rel=RTOL
    )
    assert_proportional(build_normal_pdf(beta, 0, s2 / k), sp.exp(-k * beta**2 / (2 * s2)))


@pytest.mark.equation("slope-likelihood")
def test_likelihood_forms_differ_by_constant():
    x, y, _, z = create_symbolic_data()
    residuals = [v - alpha for v in y - beta * x]
    log_density = sum(sp.log(build_normal_pdf(y[i], alpha + beta * x[i], s2)) for i in range(3))
    exponents = [
        sp.expand_log(log_density),
        sum(-(r**2) / (2 * s2) for r in residuals),
        -sum(r**2 for r in residuals) / (2 * s2),
        -(x.dot(x) * beta**2 - 2 * x.dot(z) * beta) / (2 * s2),
    ]
    assert_all_equal(*(sp.diff(e, beta) for e in exponents))


@pytest.mark.equation("slope-derivation")
def test_posterior_derivation_holds_exactly():
    a, b = Sxx + k, Sxy
    exponents = [
        -(Sxx * beta**2 - 2 * Sxy * beta) / (2 * s2) - k * beta**2 / (2 * s2),
        -((Sxx + k) * beta**2 - 2 * Sxy * beta) / (2 * s2),
        -(a * beta**2 - 2 * b * beta) / (2 * s2),
        -(a * (beta - b / a) ** 2 - b**2 / a) / (2 * s2),
    ]
    kernel_exponent = -a * (beta - b / a) ** 2 / (2 * s2)
    assert_all_equal(*exponents)
    assert_all_equal(sp.diff(exponents[-1], beta), sp.diff(kernel_exponent, beta))
    assert_all_equal(kernel_exponent, -((beta - b / a) ** 2) / (2 * s2 / a))


@pytest.mark.equation("slope-posterior", "slope-by-hand", "slope-shrinkage", "slope-precision")
@pytest.mark.parametrize("strength", [0.1, 2, 90])
@pytest.mark.parametrize("intercept", [7, 10])
def test_posterior_matches_integration(strength, intercept):
    evidence = compute_integral(lambda b: compute_joint(b, strength, intercept))

    def compute_density(b):
        return compute_joint(b, strength, intercept) / evidence

    mean = compute_integral(lambda b: b * compute_density(b))
    variance = compute_integral(lambda b: (b - mean) ** 2 * compute_density(b))
    points = np.array([0, 1, 2])
    expected = stats.norm(18 / (10 + strength), np.sqrt(4 / (10 + strength)))
    np.testing.assert_allclose(compute_density(points), expected.pdf(points), rtol=RTOL)
    assert mean == pytest.approx(10 / (10 + strength) * np.polyfit(X, Y, 1)[0], rel=RTOL)
    assert 1 / variance == pytest.approx(10 / SIGMA**2 + strength / SIGMA**2, rel=RTOL)


@pytest.mark.slow
@pytest.mark.equation("slope-loss")
def test_posterior_mean_minimises_expected_loss_for_skewed_posterior():
    b = sp.Symbol("b", real=True)

    def compute_expectation(f):  # over a gamma density, whose mode is 1
        return sp.integrate(sp.expand(f * beta * sp.exp(-beta)), (beta, 0, sp.oo))

    mean = compute_expectation(beta)
    loss = compute_expectation((beta - b) ** 2)
    assert_all_equal(
        loss,
        compute_expectation((beta - mean + mean - b) ** 2),
        compute_expectation((beta - mean) ** 2)
        + (mean - b) ** 2
        + 2 * (mean - b) * compute_expectation(beta - mean),
        sp.Rational(stats.gamma(2).var()) + (mean - b) ** 2,
    )
    assert sp.solve(sp.diff(loss, b), b) == [sp.Rational(stats.gamma(2).mean())]
