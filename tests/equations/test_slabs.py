"""The equations of chapter 13, against numerical integration and SymPy."""

from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp
from scipy import integrate, stats

V, C, THETA, SIGMA2, G = 1.0, 0.1, 0.3, 0.7, 3.0
X = np.array([[-2.0, -1.0], [-1.0, -1.5], [0.0, 0.5], [1.0, 0.5], [2.0, 1.5]])
Y = np.array([-1.9, -0.4, -0.3, 1.2, 1.4])  # centred, like the columns of X
N, P = X.shape
NU, B = N - 1, G / (1 + G)

# A step well below every posterior sd sums a normal density to rounding error.
AXIS, STEP = np.linspace(-9, 9, 241, retstep=True)
BETAS = np.array(list(product(AXIS, AXIS)))
LIKELIHOOD = stats.norm.pdf(Y, BETAS @ X.T, np.sqrt(SIGMA2)).prod(axis=1)
ROUNDING = 1e-9
QUADRATURE = 1e-7  # quad aims at 1.5e-8


@pytest.mark.equation("priors-split")
def test_spike_convolved_with_sparse_part_is_slab():
    for beta in [0.0, 0.7, -2.0]:
        b = stats.norm.pdf(AXIS, 0, np.sqrt((1 - C) * V))
        convolved = stats.norm.pdf(beta - AXIS, 0, np.sqrt(C * V)) @ b * STEP
        assert convolved == pytest.approx(stats.norm.pdf(beta, 0, np.sqrt(V)), rel=ROUNDING)


@pytest.mark.equation("priors-ridge-part")
def test_posterior_mean_equals_sparse_fit_plus_ridge_on_residuals():
    noise = SIGMA2 * np.eye(N) + C * V * X @ X.T
    weights, means = [], []
    for delta in product([0, 1], repeat=P):
        sparse = (1 - C) * V * np.diag(delta)
        covariance = noise + X @ sparse @ X.T
        evidence = stats.multivariate_normal(cov=covariance).pdf(Y)
        weights.append(stats.bernoulli.pmf(delta, THETA).prod() * evidence)
        means.append(sparse @ X.T @ np.linalg.solve(covariance, Y))
    b = np.average(means, axis=0, weights=weights)
    mean = b + np.linalg.solve(X.T @ X + SIGMA2 / (C * V) * np.eye(P), X.T @ (Y - X @ b))

    slab, spike = (stats.norm.pdf(BETAS, 0, np.sqrt(v)) for v in (V, C * V))
    posterior = LIKELIHOOD * (THETA * slab + (1 - THETA) * spike).prod(axis=1)
    np.testing.assert_allclose(mean, posterior @ BETAS / posterior.sum(), rtol=ROUNDING)


@pytest.mark.equation("priors-ridge-steps")
def test_spike_part_mean_is_average_of_ridge_means():
    """One predictor, so that the grid can hold the joint posterior of r and b."""
    x, r, b = X[:, 0], AXIS[:, None], AXIS[None, :]
    sparse = THETA * stats.norm.pdf(b, 0, np.sqrt((1 - C) * V)) * STEP
    sparse[0, len(AXIS) // 2] += 1 - THETA  # the point mass
    likelihood = stats.norm.pdf(Y, (r + b)[..., None] * x, np.sqrt(SIGMA2)).prod(axis=-1)
    joint = likelihood * stats.norm.pdf(r, 0, np.sqrt(C * V)) * sparse
    joint /= joint.sum()
    b_marginal = joint.sum(axis=0)
    b_mean, A = b_marginal @ AXIS, x @ x + SIGMA2 / (C * V)

    given_b = (joint * r).sum(axis=0) / b_marginal
    ridge_means = (x @ Y - x @ x * AXIS) / A
    lines = [
        (joint * r).sum(),
        b_marginal @ given_b,
        b_marginal @ ridge_means,
        x @ (Y - x * b_mean) / A,
    ]
    np.testing.assert_allclose(b_mean + np.array(lines), (joint * (r + b)).sum(), rtol=ROUNDING)


@pytest.mark.equation("priors-rotate")
def test_rotated_rows_are_independent():
    U, d, _ = np.linalg.svd(X, full_matrices=False)
    loadings = U.T @ np.hstack([np.sqrt(SIGMA2) * np.eye(N), np.sqrt(C * V) * X])
    covariance = loadings @ loadings.T  # U'y is these loadings times standard normal draws
    noise = SIGMA2 * np.eye(N) + C * V * U @ np.diag(d**2) @ U.T
    for line in (U.T @ noise @ U, np.diag(SIGMA2 + C * V * d**2)):
        np.testing.assert_allclose(line, covariance, atol=ROUNDING)


@pytest.mark.equation("priors-noise")
def test_spikes_equal_correlated_noise():
    b = np.array([0.8, 0.0])
    integral = LIKELIHOOD @ stats.norm.pdf(BETAS, b, np.sqrt(C * V)).prod(axis=1) * STEP**2
    U, d, _ = np.linalg.svd(X, full_matrices=False)
    for spikes in (X @ X.T, U @ np.diag(d**2) @ U.T):
        normal = stats.multivariate_normal(X @ b, SIGMA2 * np.eye(N) + C * V * spikes)
        assert normal.pdf(Y) == pytest.approx(integral, rel=ROUNDING)


@pytest.mark.equation("priors-g", "priors-g-parts", "priors-g-posterior", "priors-g-determinant")
def test_g_prior_shrinks_least_squares_uniformly():
    ols = sm.OLS(Y, sm.add_constant(X)).fit()
    Lambda = G * SIGMA2 * np.linalg.inv(X.T @ X)
    np.testing.assert_allclose(Lambda, G * ols.cov_params(scale=SIGMA2)[1:, 1:], rtol=ROUNDING)

    posterior = LIKELIHOOD * stats.multivariate_normal(cov=Lambda).pdf(BETAS)
    mean = posterior @ BETAS / posterior.sum()
    A = SIGMA2 * np.linalg.inv(np.cov(BETAS.T, aweights=posterior, ddof=0))
    S = np.sum((Y - X @ mean) ** 2) + SIGMA2 * mean @ np.linalg.solve(Lambda, mean)
    for line in (X.T @ X + X.T @ X / G, X.T @ X / B):
        np.testing.assert_allclose(line, A, rtol=ROUNDING)
    covariance = np.cov(BETAS.T, aweights=posterior, ddof=0)
    np.testing.assert_allclose(B * SIGMA2 * np.linalg.inv(X.T @ X), covariance, rtol=ROUNDING)
    determinants = np.linalg.det(Lambda / SIGMA2) * np.linalg.det(A)
    for line in (Lambda / SIGMA2 @ A, G / B * np.eye(P)):
        assert np.linalg.det(line) == pytest.approx(determinants, rel=ROUNDING)
    assert determinants == pytest.approx((1 + G) ** P, rel=ROUNDING)
    for line in (B * np.linalg.solve(X.T @ X, X.T @ Y), B * ols.params[1:]):
        np.testing.assert_allclose(line, mean, rtol=ROUNDING)
    for line in (Y @ Y - B * Y @ X @ ols.params[1:], Y @ Y * (1 - B * ols.rsquared)):
        assert line == pytest.approx(S, rel=ROUNDING)


def integrate_evidence(columns):
    """Project out the intercept, and integrate the contrasts' normal density over σ²."""
    contrasts = np.linalg.svd(np.ones((1, N)))[2][1:]
    Z = contrasts @ X[:, columns]
    shape = np.eye(NU) + G * Z @ np.linalg.pinv(Z)

    def compute_density(v):
        return stats.multivariate_normal(cov=v * shape).pdf(contrasts @ Y) / v

    return integrate.quad(compute_density, 0, np.inf, epsabs=0)[0]


@pytest.mark.equation("priors-g-factor", "priors-g-integral")
@pytest.mark.parametrize("columns", [[0], [1], [0, 1]])
def test_g_prior_bayes_factor_matches_quadrature(columns):
    def compute_lines(size, R2):
        complexity_penalty, S = (1 + G) ** (-size / 2), Y @ Y * (1 - B * R2)
        integral = integrate.quad(lambda v: v ** (-NU / 2 - 1) * np.exp(-S / (2 * v)), 0, np.inf)[0]
        closed_form = float(sp.gamma(sp.Rational(NU, 2))) * (S / 2) ** (-NU / 2)
        assert integral == pytest.approx(closed_form, rel=QUADRATURE)
        return complexity_penalty * np.array([integral, closed_form, (1 - B * R2) ** (-NU / 2)])

    R2 = sm.OLS(Y, sm.add_constant(X[:, columns])).fit().rsquared
    expected = integrate_evidence(columns) / integrate_evidence([])
    np.testing.assert_allclose(
        compute_lines(len(columns), R2) / compute_lines(0, 0), expected, rtol=QUADRATURE
    )
    factor = (1 + G) ** (-len(columns) / 2) * (1 - G / (1 + G) * R2) ** (-NU / 2)
    assert factor == pytest.approx(expected, rel=QUADRATURE)


@pytest.mark.equation("priors-g-ceiling")
@pytest.mark.parametrize(("size", "nu"), [(1, 5), (2, 10), (4, 71)])
def test_g_prior_bayes_factor_is_finite_for_perfect_fit(size, nu):
    g, R2 = sp.symbols("g R2", positive=True)
    complexity_penalty, half = (1 + g) ** sp.Rational(-size, 2), sp.Rational(nu, 2)
    limit = sp.limit(complexity_penalty * (1 - g / (1 + g) * R2) ** -half, R2, 1, "-")
    lines = [
        complexity_penalty * (1 - g / (1 + g)) ** -half,
        complexity_penalty * (1 + g) ** half,
        (1 + g) ** sp.Rational(nu - size, 2),
    ]
    for line in lines:
        assert sp.simplify(line / limit) == 1


@pytest.mark.equation("priors-g-mixture")
def test_zellner_siow_mixture_equals_cauchy_slab():
    """With one predictor, integrate over the slope, and never over g."""
    x = X[:, 0]
    R2 = np.corrcoef(x, Y)[0, 1] ** 2

    def compute_g_integrand(g):
        factor = (1 + g) ** (-1 / 2) * (1 - g / (1 + g) * R2) ** (-NU / 2)
        return factor * stats.invgamma.pdf(g, 1 / 2, scale=N / 2)

    def compute_likelihood(sigma, beta):
        return sigma ** (-NU - 1) * np.exp(-np.sum((Y - x * beta) ** 2) / (2 * sigma**2))

    def compute_slab_integrand(sigma, beta):
        scale = sigma * np.sqrt(N / (x @ x))
        return compute_likelihood(sigma, beta) / (np.pi * scale * (1 + (beta / scale) ** 2))

    slab = integrate.dblquad(compute_slab_integrand, -np.inf, np.inf, 0, np.inf, epsabs=1e-10)[0]
    null = integrate.quad(compute_likelihood, 0, np.inf, args=(0,), epsabs=0)[0]
    assert integrate.quad(compute_g_integrand, 0, np.inf)[0] == pytest.approx(
        slab / null, rel=QUADRATURE
    )
