"""Chapter 5: the ridge posterior when the noise variance is unknown.

Algebra is checked exactly in SymPy. Quadrature is asked for 1e-10 and compared at 1e-7.
Simulations are compared at four Monte Carlo errors.
"""

from itertools import pairwise

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import mathlib as ml

K = 1.7
X = stats.zscore(np.array([[1, 20], [2, 10], [4, 50], [5, 30], [8, 90], [3, 70], [6, 40]]), ddof=1)
RESPONSE = np.array([3, 1, 6, 4, 9, 4, 7.0])
Y, (N, P) = RESPONSE - RESPONSE.mean(), X.shape
A, NU = X.T @ X + K * np.eye(P), N - 1
MEAN = np.linalg.solve(A, X.T @ Y)
S = np.sum((Y - X @ MEAN) ** 2) + K * MEAN @ MEAN
FIT = ml.ridge(X, RESPONSE, k=K)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-7)


def compute_integral(f, low=0, high=np.inf):
    return integrate.quad(f, low, high, epsabs=0, epsrel=1e-10)[0]


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert sp.simplify(before - after) == 0


def compute_marginal(sigma2):
    """Return p(y | σ²) by integrating the normal density of y over the intercept."""
    covariance = sigma2 * (np.eye(N) + X @ X.T / K)
    alphas, step = np.linspace(-10, 10, 81, retstep=True)
    sd = np.sqrt(sigma2 / N)
    shifted = RESPONSE - (RESPONSE.mean() + sd * alphas[:, None])
    return stats.multivariate_normal.pdf(shifted, cov=covariance).sum() * step * sd


@pytest.mark.equation("sure-prior")
def test_noise_prior_is_scale_invariant():
    v, a = sp.symbols("v a", positive=True)
    assert_all_equal(sp.integrate(1 / v, (v, a, 10 * a)), sp.log(10))


@pytest.mark.equation("sure-likelihood", "sure-joint")
@pytest.mark.parametrize("sigma2", [0.6, 3.0])
def test_likelihood_and_prior_constants_match_scipy(sigma2):
    beta, sd, two_pi = np.array([1.2, 0.4]), np.sqrt(sigma2), 2 * np.pi * sigma2
    likelihood = compute_integral(
        lambda alpha: stats.norm.pdf(RESPONSE, alpha + X @ beta, sd).prod(), -9, 19
    )
    rss = np.sum((Y - X @ beta) ** 2)
    assert_close(two_pi ** (-N / 2) * np.sqrt(two_pi / N) * np.exp(-rss / 2 / sigma2), likelihood)
    constant = N**-0.5 * two_pi ** (-NU / 2)
    assert_close(constant * np.exp(-rss / 2 / sigma2), likelihood)
    assert_close(
        constant * (K / two_pi) ** (P / 2) * np.exp(-(rss + K * beta @ beta) / 2 / sigma2),
        likelihood * stats.norm.pdf(beta, 0, sd / np.sqrt(K)).prod(),
    )


def build_slope_grid():
    """Return the grid of slopes, the RSS at each point, and the area of a cell."""
    # A step of 0.1 is well under a posterior sd, so sums are integrals up to rounding.
    axis = np.arange(-12, 14, 0.1)
    betas = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return betas, np.sum((Y - betas @ X.T) ** 2, axis=1), 0.1**2


@pytest.mark.equation("sure-integral", "sure-marginal")
@pytest.mark.parametrize("sigma2", [0.6, 3.0])
def test_marginal_likelihood_matches_integral_over_slopes(sigma2):
    betas, rss, cell_area = build_slope_grid()
    total = np.exp(-(rss + K * np.sum(betas**2, axis=1)) / 2 / sigma2).sum() * cell_area
    kernel, det, two_pi = np.exp(-S / 2 / sigma2), np.linalg.det, 2 * np.pi * sigma2
    squares = np.sum((betas - MEAN) @ A * (betas - MEAN), axis=1)
    assert_close(kernel * np.exp(-squares / 2 / sigma2).sum() * cell_area, total)
    assert_close(kernel * (2 * np.pi) ** (P / 2) * det(sigma2 * np.linalg.inv(A)) ** 0.5, total)
    assert_close(kernel * two_pi ** (P / 2) * det(A) ** -0.5, total)
    assert_close(
        N**-0.5 * K ** (P / 2) * det(A) ** -0.5 * two_pi ** (-NU / 2) * kernel,
        compute_marginal(sigma2),
    )


@pytest.mark.equation("sure-noise", "sure-recognise")
def test_noise_posterior_is_inverse_gamma():
    v = np.array([0.3, 1, 2.5, 9])
    product = np.array([compute_marginal(each) / each for each in v])
    posterior = product / compute_integral(lambda each: compute_marginal(each) / each)
    assert_close(stats.invgamma.pdf(v, NU / 2, scale=S / 2), posterior)
    for line in (v ** (-NU / 2) * np.exp(-S / 2 / v) / v, v ** (-NU / 2 - 1) * np.exp(-S / 2 / v)):
        assert_close(line / line[0], posterior / posterior[0])
    assert_close(FIT.sigma**2, S / NU)


@pytest.mark.equation("sure-t", "sure-t-derivation")
def test_normal_averaged_over_noise_is_student_t():
    m, v, noise, zs = 0.7, 0.4, stats.invgamma(NU / 2, scale=S / 2), np.array([0.7, -1, 2, 6])
    scale = np.sqrt(S / NU * v)

    def compute_lines(z):
        B = S + (z - m) ** 2 / v
        return [
            compute_integral(lambda s: stats.norm.pdf(z, m, np.sqrt(s * v)) * noise.pdf(s)),
            compute_integral(
                lambda s: s ** (-1.5 - NU / 2) * np.exp(-((z - m) ** 2) / 2 / s / v - S / 2 / s)
            ),
            compute_integral(lambda s: s ** (-(NU + 1) / 2 - 1) * np.exp(-B / 2 / s)),
            B ** (-(NU + 1) / 2),
            (1 + (z - m) ** 2 / (S * v)) ** (-(NU + 1) / 2),
            (1 + ((z - m) / scale) ** 2 / NU) ** (-(NU + 1) / 2),
        ]

    table, density = np.array([compute_lines(z) for z in zs]), stats.t.pdf(zs, NU, m, scale)
    assert_close(table[:, 0], density)
    for line in table.T:
        assert_close(line / line[0], density / density[0])


@pytest.mark.equation("sure-interval", "sure-variance")
def test_slope_interval_and_variance_match_student_t():
    noise = stats.invgamma(NU / 2, scale=S / 2)
    for j, v in enumerate(np.diag(np.linalg.inv(A))):
        limits = MEAN[j] + np.array([-1, 1]) * stats.t.ppf(0.975, NU) * np.sqrt(S / NU * v)
        assert_close(FIT.interval().iloc[j], limits)
        for limit, tail in zip(limits, [0.025, 0.975], strict=True):
            deviation = (limit - MEAN[j]) / np.sqrt(v)
            assert_close(
                compute_integral(
                    lambda s, deviation=deviation: (
                        stats.norm.cdf(deviation / np.sqrt(s)) * noise.pdf(s)
                    )
                ),
                tail,
            )
        lines = [v * compute_integral(lambda s: s * noise.pdf(s)), v * (S / 2) / (NU / 2 - 1)]
        lines += [NU / (NU - 2) * S / NU * v, FIT.sd.iloc[j] ** 2]
        assert_close(lines, stats.t.var(NU, scale=np.sqrt(S / NU * v)))


@pytest.mark.equation("sure-prediction")
def test_prediction_interval_matches_joint_posterior():
    new, ones = np.array([1.5, -0.8]), np.column_stack([np.ones(N), X])
    row, precision = np.append(1, new), ones.T @ ones + np.diag([0, K, K])
    centre = row @ np.linalg.solve(precision, ones.T @ RESPONSE)
    v = row @ np.linalg.solve(precision, row)
    assert_close(1 / N + new @ np.linalg.solve(A, new), v)
    for of, factor in [("mean", v), ("observation", v + 1)]:
        expected = stats.t.interval(0.9, NU, centre, np.sqrt(S / NU * factor))
        assert_close(FIT.predict_interval(new[None], 0.9, of=of).iloc[0], expected)


@pytest.mark.equation("sure-flat")
def test_flat_prior_removes_one_degree_of_freedom_per_slope():
    (_, rss, _), v = build_slope_grid(), np.array([0.5, 1, 2.5])
    posterior = np.array([np.exp(-rss / 2 / s).sum() * s ** (-(N - 1) / 2 - 1) for s in v])
    kernel = np.exp(-sm.OLS(Y, X).fit().ssr / 2 / v)
    for line in (
        v ** (-(N - 1) / 2) * v ** (P / 2) * kernel / v,
        v ** (-(N - 1 - P) / 2 - 1) * kernel,
    ):
        assert_close(line / line[0], posterior / posterior[0])


@pytest.mark.equation("sure-ratio")
def test_interval_width_ratio_as_k_tends_to_zero_matches_formula():
    hald = ml.datasets.load("hald")
    raw, heat = hald.drop(columns="y"), hald["y"]
    ols = sm.OLS(heat, sm.add_constant(raw)).fit().conf_int().to_numpy()[1:]
    assert_close(ml.ridge(raw, heat, k=0).interval(), ols)
    ratio = stats.t.ppf(0.975, 12) / stats.t.ppf(0.975, 8) * np.sqrt(8 / 12)
    assert_close(np.diff(ml.ridge(raw, heat, k=1e-12).interval()) / np.diff(ols), ratio)
    assert round(ratio, 5) == 0.77146


@pytest.mark.equation("sure-posterior-predictive", "sure-predictive-t")
def test_posterior_predictive_matches_simulation():
    new, observed = np.array([1.5, -0.8]), np.array([2.0, 5, 9])
    rng, draw_count = np.random.default_rng(0), 200_000
    sigmas = np.sqrt(stats.invgamma.rvs(NU / 2, scale=S / 2, size=draw_count, random_state=rng))
    slopes = MEAN + sigmas[:, None] * rng.multivariate_normal([0, 0], np.linalg.inv(A), draw_count)
    intercepts = rng.normal(RESPONSE.mean(), sigmas / np.sqrt(N))
    densities = stats.norm.pdf(observed[:, None], intercepts + slopes @ new, sigmas)
    scale = np.sqrt(S / NU * (1 + 1 / N + new @ np.linalg.solve(A, new)))
    formula = stats.t.pdf(observed, NU, RESPONSE.mean() + new @ MEAN, scale)
    assert np.all(abs(densities.mean(axis=1) - formula) < 4 * stats.sem(densities, axis=1))


# A generic normal-inverse-gamma prior, and the quantities of its posterior.
GAMMA, LAMBDA, A0, B0 = np.array([0.8, -0.5]), np.array([[0.9, 0.3], [0.3, 0.4]]), 2.5, 1.3
PRECISION = np.linalg.inv(LAMBDA)
NIG_A = X.T @ X + PRECISION
NIG_MEAN = np.linalg.solve(NIG_A, X.T @ Y + PRECISION @ GAMMA)
NIG_S = Y @ Y + GAMMA @ PRECISION @ GAMMA - NIG_MEAN @ NIG_A @ NIG_MEAN
AN, BN = A0 + NU / 2, B0 + NIG_S / 2
C = N**-0.5 * (2 * np.pi) ** (-NU / 2) * np.linalg.det(LAMBDA) ** -0.5
C0 = B0**A0 / special.gamma(A0)
EVIDENCE = C * np.linalg.det(NIG_A) ** -0.5 * C0 * special.gamma(AN) / BN**AN


def compute_nig_joint(beta, sigma2):
    """Return likelihood times prior from SciPy's densities, with the intercept summed out."""
    sd = np.sqrt(sigma2)
    steps, step = np.linspace(-10, 10, 81, retstep=True)
    alphas = RESPONSE.mean() + steps[:, None] * sd / np.sqrt(N)
    likelihood = stats.norm.pdf(RESPONSE, alphas + X @ beta, sd).prod(axis=1).sum()
    likelihood *= step * sd / np.sqrt(N)
    prior = stats.multivariate_normal.pdf(beta, GAMMA, sigma2 * LAMBDA)
    return likelihood * prior * stats.invgamma.pdf(sigma2, A0, scale=B0)


@pytest.mark.equation("sure-nig-prior", "sure-nig-parts", "sure-nig-posterior")
@pytest.mark.parametrize(("beta", "sigma2"), [([1, 0.5], 0.7), ([2, -1], 3), ([0, 1.5], 1.2)])
def test_normal_inverse_gamma_posterior_satisfies_bayes_rule(beta, sigma2):
    slopes = stats.multivariate_normal.pdf(beta, NIG_MEAN, sigma2 * np.linalg.inv(NIG_A))
    noise = stats.invgamma.pdf(sigma2, AN, scale=BN)
    assert_close(slopes * noise, compute_nig_joint(np.array(beta), sigma2) / EVIDENCE)


@pytest.mark.equation("sure-nig-marginal", "sure-prior-predictive")
def test_marginal_likelihood_equals_prior_predictive_density():
    shape = B0 / A0 * (np.eye(N) + X @ LAMBDA @ X.T)
    given_intercept = stats.multivariate_t(X @ GAMMA, shape, df=2 * A0)
    assert_close(
        EVIDENCE, compute_integral(lambda alpha: given_intercept.pdf(RESPONSE - alpha), -np.inf)
    )

    rng, draw_count = np.random.default_rng(1), 200_000
    sigmas = np.sqrt(stats.invgamma.rvs(A0, scale=B0, size=(draw_count, 1), random_state=rng))
    slopes = GAMMA + sigmas * rng.multivariate_normal([0, 0], LAMBDA, draw_count)
    likelihoods = stats.norm.pdf(Y, slopes @ X.T, sigmas).prod(axis=1)
    assert abs(likelihoods.mean() - given_intercept.pdf(Y)) < 4 * stats.sem(likelihoods)


@pytest.mark.equation("sure-nig-marginal")
def test_marginal_likelihood_without_intercept_is_multivariate_t():
    raw = X + 1
    a = raw.T @ raw + PRECISION
    mean = np.linalg.solve(a, raw.T @ RESPONSE + PRECISION @ GAMMA)
    squares = RESPONSE @ RESPONSE + GAMMA @ PRECISION @ GAMMA - mean @ a @ mean
    an, bn = A0 + N / 2, B0 + squares / 2
    constant = (2 * np.pi) ** (-N / 2) * np.linalg.det(LAMBDA @ a) ** -0.5
    shape = B0 / A0 * (np.eye(N) + raw @ LAMBDA @ raw.T)
    expected = stats.multivariate_t.pdf(RESPONSE, raw @ GAMMA, shape, df=2 * A0)
    assert_close(constant * C0 * special.gamma(an) / bn**an, expected)


@pytest.mark.equation("sure-nig-square")
def test_completed_square_holds_for_any_normal_prior():
    for b in np.random.default_rng(2).normal(size=(6, P)):
        constant = Y @ Y + GAMMA @ PRECISION @ GAMMA
        data, prior = b @ X.T @ X @ b - 2 * b @ X.T @ Y, b @ PRECISION @ (b - 2 * GAMMA)
        lines = [
            data + prior + constant,
            b @ NIG_A @ b - 2 * b @ (X.T @ Y + PRECISION @ GAMMA) + constant,
            b @ NIG_A @ b - 2 * b @ NIG_A @ NIG_MEAN + constant,
            b @ NIG_A @ b - 2 * b @ NIG_A @ NIG_MEAN + NIG_MEAN @ NIG_A @ NIG_MEAN + NIG_S,
            (b - NIG_MEAN) @ NIG_A @ (b - NIG_MEAN) + NIG_S,
        ]
        assert_close(lines, np.sum((Y - X @ b) ** 2) + (b - GAMMA) @ PRECISION @ (b - GAMMA))


@pytest.mark.equation("sure-nig-slopes-out", "sure-nig-noise")
@pytest.mark.parametrize("v", [0.6, 3.0])
def test_slope_integral_holds_for_any_normal_prior(v):
    given_intercept = stats.multivariate_normal(X @ GAMMA, v * (np.eye(N) + X @ LAMBDA @ X.T))
    expected = compute_integral(lambda alpha: given_intercept.pdf(RESPONSE - alpha), -9, 19)
    betas, rss, cell_area = build_slope_grid()
    penalty = np.sum((betas - GAMMA) @ PRECISION * (betas - GAMMA), axis=1)
    integral = np.exp(-(rss + penalty) / 2 / v).sum() * cell_area
    assert_close(C * v ** (-NU / 2) * (2 * np.pi * v) ** (-P / 2) * integral, expected)
    assert_close(
        np.exp(-NIG_S / 2 / v) * (2 * np.pi * v) ** (P / 2) / np.linalg.det(NIG_A) ** 0.5, integral
    )
    constant = C * np.linalg.det(NIG_A) ** -0.5
    given_noise = constant * v ** (-NU / 2) * np.exp(-NIG_S / 2 / v)
    assert_close(given_noise, expected)
    lines = [given_noise * C0 * v ** (-A0 - 1) * np.exp(-B0 / v)]
    lines += [constant * C0 * v ** (-AN - 1) * np.exp(-BN / v)]
    assert_close(lines, expected * stats.invgamma.pdf(v, A0, scale=B0))


@pytest.mark.equation("sure-nig-t")
def test_slope_posterior_is_multivariate_t():
    betas = np.array([[1, 0.5], [2, -1], [0, 1.5]])

    def compute_lines(beta):
        R = (beta - NIG_MEAN) @ NIG_A @ (beta - NIG_MEAN)
        return [
            compute_integral(lambda v: v ** (-P / 2 - AN - 1) * np.exp(-(BN + R / 2) / v)),
            (BN + R / 2) ** -(AN + P / 2),
            (1 + R / (2 * AN * (BN / AN))) ** (-(2 * AN + P) / 2),
        ]

    density = stats.multivariate_t.pdf(betas, NIG_MEAN, BN / AN * np.linalg.inv(NIG_A), df=2 * AN)
    assert_close(compute_integral(lambda v: compute_nig_joint(betas[0], v)) / EVIDENCE, density[0])
    for line in np.transpose([compute_lines(beta) for beta in betas]):
        assert_close(line / line[0], density / density[0])


@pytest.mark.equation("sure-g-mean")
def test_g_prior_shrinks_least_squares_uniformly():
    g, gram = 3.5, X.T @ X
    prior = g * np.linalg.inv(gram)
    conditional_mean = prior @ X.T @ np.linalg.solve(np.eye(N) + X @ prior @ X.T, Y)
    assert_close(np.linalg.solve(gram + gram / g, X.T @ Y), conditional_mean)
    assert_close(g / (1 + g) * np.linalg.solve(gram, X.T @ Y), conditional_mean)
    assert_close(g / (1 + g) * sm.OLS(Y, X).fit().params, conditional_mean)
