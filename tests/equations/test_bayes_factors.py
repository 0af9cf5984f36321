"""The equations of chapter 10, against numerical integration and SymPy."""

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp
from scipy import optimize, special, stats

V, SIGMA2 = 0.8, 0.5
X = np.array([-3.0, -1.0, 0.0, 1.0, 3.0]) / np.sqrt(5)  # standardised
Y = np.array([-0.9, 0.4, -0.3, 0.2, 0.6])  # centred
N = len(Y)
ESTIMATE = X @ Y / (X @ X)
S2 = SIGMA2 / (X @ X)
Z = ESTIMATE / np.sqrt(S2)
B = V / (V + S2)

# A step well below every posterior sd sums a normal density to rounding error.
AXIS, STEP = np.linspace(-8, 8, 321, retstep=True)
ZERO_INDEX = len(AXIS) // 2
ROUNDING = 1e-9


def compute_normal_pdf(x, mean, variance):
    return stats.norm.pdf(x, mean, np.sqrt(variance))


def compute_likelihood(slope, intercept=0.0):
    means = np.multiply.outer(slope, X) + np.expand_dims(intercept, -1)
    return compute_normal_pdf(Y, means, SIGMA2).prod(axis=-1)


MARGINAL = compute_likelihood(AXIS) @ compute_normal_pdf(AXIS, 0, V) * STEP
BAYES_FACTOR = MARGINAL / compute_likelihood(0.0)


@pytest.mark.equation("bf-odds")
def test_posterior_odds_match_simulated_models():
    rng = np.random.default_rng(0)
    is_larger_model = rng.random(200_000) < 0.3
    heads = rng.binomial(4, np.where(is_larger_model, rng.random(is_larger_model.size), 0.5))
    larger_count, null_count = (
        np.sum(is_larger_model & (heads == 4)),
        np.sum(~is_larger_model & (heads == 4)),
    )
    factor = stats.betabinom.pmf(4, 4, 1, 1) / stats.binom.pmf(4, 4, 0.5)
    relative_error = np.sqrt(
        1 / larger_count + 1 / null_count
    )  # the relative standard error of a ratio of counts
    assert larger_count / null_count == pytest.approx(0.3 / 0.7 * factor, rel=4 * relative_error)


@pytest.mark.equation("bf-slope", "bf-lindley")
def test_bayes_factor_for_one_slope_matches_integration():
    root = np.sqrt(S2 / (S2 + V))
    lines = [
        compute_normal_pdf(ESTIMATE, 0, S2 + V) / compute_normal_pdf(ESTIMATE, 0, S2),
        root * np.exp(ESTIMATE**2 / (2 * S2) - ESTIMATE**2 / (2 * (S2 + V))),
        root * np.exp(ESTIMATE**2 / (2 * S2) * V / (S2 + V)),
        np.exp(B * Z**2 / 2) / np.sqrt(1 + V / S2),
        np.exp(B * Z**2 / 2) / np.sqrt(1 + (N - 1) * V / SIGMA2),
    ]
    np.testing.assert_allclose(lines, BAYES_FACTOR, rtol=ROUNDING)
    assert np.exp(Z**2 / 2) / np.sqrt(1 + (N - 1) * V / SIGMA2) > BAYES_FACTOR


@pytest.mark.equation("bf-lindley")
def test_bayes_factor_tends_to_zero_as_sample_or_slab_grows():
    z, nu, slab_variance, sigma2 = sp.symbols("z nu V sigma2", positive=True)
    bound = sp.exp(z**2 / 2) / sp.sqrt(1 + nu * slab_variance / sigma2)
    assert sp.limit(bound, nu, sp.oo) == 0
    assert sp.limit(bound, slab_variance, sp.oo) == 0


@pytest.mark.equation("bf-identity")
@pytest.mark.parametrize("slope", [-1.0, 0.0, 0.7])
def test_marginal_likelihood_identity_holds_at_any_slope(slope):
    ratio = compute_normal_pdf(slope, 0, V) / compute_normal_pdf(slope, B * ESTIMATE, B * S2)
    assert compute_likelihood(slope) * ratio == pytest.approx(MARGINAL, rel=ROUNDING)


@pytest.mark.equation("bf-occam")
def test_occam_factor_equals_marginal_over_peak_likelihood():
    peak = B * ESTIMATE
    tail = np.exp(-(peak**2) / (2 * V))
    lines = [
        compute_normal_pdf(peak, 0, V) / compute_normal_pdf(peak, peak, B * S2),
        tail / np.sqrt(2 * np.pi * V) * np.sqrt(2 * np.pi * B * S2),
        np.sqrt(B * S2 / V) * tail,
    ]
    np.testing.assert_allclose(lines, MARGINAL / compute_likelihood(peak), rtol=ROUNDING)


@pytest.mark.equation("bf-savage-dickey", "bf-savage-dickey-proof")
def test_savage_dickey_ratio_holds_with_dependent_nuisance_parameter():
    slopes, intercepts = AXIS[:, None], AXIS[None, :]
    joint = (
        compute_likelihood(slopes, intercepts)
        * compute_normal_pdf(slopes, 0, V)
        * compute_normal_pdf(intercepts, 0.3 + slopes, 0.6)
    )
    marginal = joint.sum() * STEP**2
    posterior_at_zero = joint[ZERO_INDEX].sum() * STEP / marginal
    null = stats.multivariate_normal(np.full(N, 0.3), SIGMA2 * np.eye(N) + 0.6).pdf(Y)
    lines = [
        compute_likelihood(0.0, AXIS) @ compute_normal_pdf(AXIS, 0.3, 0.6) * STEP,
        posterior_at_zero * marginal / compute_normal_pdf(0, 0, V),
    ]
    np.testing.assert_allclose(lines, null, rtol=ROUNDING)
    assert posterior_at_zero / compute_normal_pdf(0, 0, V) == pytest.approx(
        null / marginal, rel=ROUNDING
    )


PROBABILITIES = np.array([0.2, 0.3, 0.5])  # of three outcomes, so two free parameters
CURVATURE = np.diag(1 / PROBABILITIES[:2]) + 1 / PROBABILITIES[2]
DIRICHLET = np.array([2.0, 3.0, 2.0])


@pytest.mark.equation("bf-quadratic")
def test_quadratic_approximation_has_third_order_error():
    def compute_error(step):
        displacement = step * np.array([1.0, 0.5])
        change = PROBABILITIES @ np.log1p(
            np.append(displacement, -displacement.sum()) / PROBABILITIES
        )
        return change + displacement @ CURVATURE @ displacement / 2

    assert compute_error(2e-4) / compute_error(1e-4) == pytest.approx(
        8, rel=0.01
    )  # the next order adds 0.1%


@pytest.mark.equation("bf-laplace", "bf-large-n", "bf-bic")
def test_laplace_approximation_converges_and_bic_differs_by_constant():
    """Counts of three outcomes under a Dirichlet prior have an exact marginal likelihood."""

    def compute_log_beta(a):
        return special.gammaln(a).sum() - special.gammaln(a.sum())

    prior = stats.dirichlet.pdf(PROBABILITIES, DIRICHLET)
    omitted_terms = np.log(np.linalg.det(CURVATURE)) - 2 * np.log(prior) - 2 * np.log(2 * np.pi)
    errors = []
    for n in [1e3, 1e4, 1e5]:
        exact = compute_log_beta(DIRICHLET + n * PROBABILITIES) - compute_log_beta(DIRICHLET)
        max_log_likelihood = n * PROBABILITIES @ np.log(PROBABILITIES)
        laplace = max_log_likelihood + np.log(
            prior * 2 * np.pi / np.sqrt(np.linalg.det(n * CURVATURE))
        )
        bic = -2 * max_log_likelihood + 2 * np.log(n)
        assert bic + omitted_terms == pytest.approx(-2 * laplace, abs=ROUNDING)
        errors.append(laplace - exact)
    # The error is of order 1/n, up to terms about a hundredth as large at n = 1000.
    np.testing.assert_allclose(np.divide(errors[:-1], errors[1:]), 10, rtol=0.02)


@pytest.mark.equation("bf-regression", "bf-bic")
def test_regression_deviance_matches_numerical_minimum():
    def compute_deviance(phi):
        return -2 * stats.norm.logpdf(Y, phi[0] + phi[1] * X, np.exp(phi[2])).sum()

    min_deviance = optimize.minimize(compute_deviance, np.zeros(3)).fun
    fit = sm.OLS(Y, sm.add_constant(X)).fit()
    variance = fit.ssr / N
    lines = [
        N * np.log(2 * np.pi * variance) + fit.ssr / variance,
        N * np.log(2 * np.pi * fit.ssr / N) + N,
        N * np.log(fit.ssr / N) + N * np.log(2 * np.pi) + N,
        fit.bic - 2 * np.log(N),  # statsmodels does not count the noise
    ]
    np.testing.assert_allclose(
        lines, min_deviance, rtol=1e-8
    )  # the optimiser stops at a gradient of 1e-5


@pytest.mark.equation("bf-improper")
@pytest.mark.parametrize("height", [0.01, 1.0, 30.0])
def test_bayes_factor_with_flat_slope_prior_scales_with_its_height(height):
    lines = [
        height / compute_normal_pdf(ESTIMATE, 0, S2),
        height * np.sqrt(2 * np.pi * S2) * np.exp(Z**2 / 2),
    ]
    summed = height * compute_likelihood(AXIS).sum() * STEP / compute_likelihood(0.0)
    np.testing.assert_allclose(lines, summed, rtol=ROUNDING)


@pytest.mark.equation("bf-shared")
def test_bayes_factor_with_shared_flat_prior_is_limit_of_proper_priors():
    """The column is not centred, so that the intercept's prior matters until it is wide."""
    column = X + 0.5
    full, null = SIGMA2 * np.eye(N) + V * np.outer(column, column), SIGMA2 * np.eye(N)
    flat = [stats.multivariate_normal(cov=M).pdf(Y - AXIS[:, None]).sum() for M in (full, null)]
    wide = [stats.multivariate_normal(cov=M + 1e6).pdf(Y) for M in (full, null)]
    assert flat[0] / flat[1] == pytest.approx(wide[0] / wide[1], rel=1e-6)  # of order 1/W
