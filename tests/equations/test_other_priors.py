"""Chapter 16: the lasso, scale mixtures of normals and the horseshoe.

Algebra is checked exactly in SymPy. Integrals are accurate to 1e-8, and are compared at 1e-6.
Simulations are seeded, and must fall within four Monte Carlo errors.
"""

import ast
import json
from itertools import pairwise, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from numpy import exp, inf, pi, sqrt
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from sklearn.linear_model import ElasticNet, LassoLars

NOTEBOOK = Path(__file__).parents[2] / "chapters" / "16-other-priors.ipynb"
X = np.array([[1, 0.5], [-1, -1.2], [0.3, 0.9], [-0.3, -0.2]])
Y = np.array([2.9, -3.1, 0.4, -0.2])
SIGMA, RATE = 1.3, 0.7
SLOPES = np.random.default_rng(0).normal(size=(6, 2))


@pytest.fixture(scope="module")
def chapter():
    """The functions that the chapter defines, without running its other code."""
    names = {"np": np, "stats": stats}
    for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            for node in ast.parse("".join(cell["source"])).body:
                if isinstance(node, ast.FunctionDef):
                    exec(ast.unparse(node), names)
    return SimpleNamespace(**names)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


def compute_integral(function, low=0, high=inf):
    return integrate.quad(function, low, high, epsabs=1e-11)[0]


def integrate_real_line(function):
    return compute_integral(function, -inf, 0) + compute_integral(function)


def compute_normal_pdf(x, variance):
    return exp(-(x**2) / (2 * variance)) / sqrt(2 * pi * variance)


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert sp.simplify(before - after) == 0


def assert_proportional(*lines):
    for before, after in pairwise(lines):
        ratio = np.divide(before, after)
        assert_close(ratio / ratio[0], 1)


@pytest.mark.equation("other-laplace")
def test_laplace_density_and_moments_match_scipy():
    def compute_density(beta):
        return RATE / 2 * exp(-RATE * abs(beta))

    assert_close(compute_density(SLOPES), stats.laplace.pdf(SLOPES, scale=1 / RATE))
    assert_close(integrate_real_line(lambda beta: abs(beta) * compute_density(beta)), 1 / RATE)
    assert_close(integrate_real_line(lambda beta: beta**2 * compute_density(beta)), 2 / RATE**2)


@pytest.mark.equation("other-lasso", "other-map")
def test_laplace_posterior_is_exponential_of_lasso_criterion():
    likelihood = stats.norm.pdf(Y, SLOPES @ X.T, SIGMA).prod(axis=1)
    prior = stats.laplace.pdf(SLOPES, scale=1 / RATE).prod(axis=1)
    rss = np.sum((Y - SLOPES @ X.T) ** 2, axis=1)
    l1_norm = abs(SLOPES).sum(axis=1)
    assert_proportional(
        likelihood * prior,
        exp(-rss / (2 * SIGMA**2)) * exp(-RATE * abs(SLOPES)).prod(axis=1),
        exp(-rss / (2 * SIGMA**2) - RATE * l1_norm),
        exp(-(rss / 2 + RATE * SIGMA**2 * l1_norm) / SIGMA**2),
    )


@pytest.mark.equation("other-one-slope", "other-soft-proof")
def test_one_slope_lasso_completed_square_holds_exactly():
    beta, hat, t = sp.symbols("beta hat t", real=True)
    x = sp.Matrix(sp.symbols("x:2"))
    y = sp.Matrix(sp.symbols("y:2"))
    lam = t * x.dot(x)
    slope = x.dot(y) / x.dot(x)
    constant = (y.dot(y) - x.dot(y) * slope) / 2
    assert_all_equal(
        (y - x * beta).dot(y - x * beta) / 2 + lam * abs(beta),
        (x.dot(x) * beta**2 - 2 * x.dot(y) * beta + y.dot(y)) / 2 + lam * abs(beta),
        x.dot(x) * (beta - slope) ** 2 / 2 + lam * abs(beta) + constant,
        x.dot(x) * ((beta - slope) ** 2 / 2 + t * abs(beta)) + constant,
    )
    assert_all_equal(
        (beta - hat) ** 2 / 2 + t * beta,
        beta**2 / 2 - (hat - t) * beta + hat**2 / 2,
        (beta - (hat - t)) ** 2 / 2 + t * hat - t**2 / 2,
    )


@pytest.mark.equation("other-soft", "other-hard")
@pytest.mark.parametrize(
    ("estimate", "soft", "hard"),
    [(-4, -2.5, -4), (-1.4, 0, 0), (0, 0, 0), (1.4, 0, 0), (1.6, 0.1, 1.6)],
)
def test_thresholding_matches_grid_search(chapter, estimate, soft, hard):
    t = 1.5
    grid = np.arange(-500, 501) / 100
    squared_error = (grid - estimate) ** 2 / 2
    assert_close(grid[np.argmin(squared_error + t * abs(grid))], soft)
    assert_close(grid[np.argmin(squared_error + t**2 / 2 * (grid != 0))], hard)
    assert_close(chapter.soft(estimate, t), soft)


@pytest.mark.equation("other-coordinate", "other-lasso")
@pytest.mark.parametrize("lam", [0.1, 1, 5, 7])
def test_coordinate_descent_matches_least_angle_regression(chapter, lam):
    oracle = LassoLars(alpha=lam / len(Y), fit_intercept=False).fit(X, Y)
    assert_close(chapter.lasso(X, Y, lam), oracle.coef_)


@pytest.mark.equation("other-elastic")
@pytest.mark.parametrize(("lam", "k"), [(0.5, 2), (4, 0.3)])
def test_elastic_net_matches_sklearn(chapter, lam, k):
    oracle = ElasticNet(
        alpha=(lam + k) / len(Y), l1_ratio=lam / (lam + k), fit_intercept=False, tol=1e-12
    )
    assert_close(chapter.elastic_net(X, Y, lam, k), oracle.fit(X, Y).coef_)


@pytest.mark.equation("other-never-zero")
@pytest.mark.parametrize("estimate", [-2, 0.01, 0.8])
def test_laplace_posterior_mean_has_sign_of_estimate(estimate):
    def p(beta):
        return RATE / 2 * exp(-RATE * abs(beta))

    def q(beta):
        return compute_normal_pdf(estimate - beta, SIGMA**2)

    moment = integrate_real_line(lambda b: b * p(b) * q(b))
    assert_close(compute_integral(lambda b: b * (p(b) * q(b) - p(-b) * q(-b))), moment)
    assert_close(compute_integral(lambda b: b * p(b) * (q(b) - q(-b))), moment)
    assert np.sign(moment) == np.sign(estimate)

    # The last exercise's formula.
    evidence = integrate_real_line(lambda b: p(b) * q(b))
    positive = compute_integral(lambda b: p(b) * q(b)) / evidence
    assert_close(moment / evidence, estimate - RATE * SIGMA**2 * (2 * positive - 1))


@pytest.mark.equation("other-mixture", "other-t")
@pytest.mark.parametrize("nu", [1, 3])
def test_inverse_gamma_scale_mixture_is_student_t(nu):
    def compute_lines(b):
        return [
            compute_integral(
                lambda v: v**-0.5 * exp(-b * b / (2 * v)) * v ** (-nu / 2 - 1) * exp(-nu / 2 / v)
            ),
            compute_integral(lambda v: v ** (-(nu + 1) / 2 - 1) * exp(-(nu + b**2) / (2 * v))),
            (nu + b**2) ** (-(nu + 1) / 2),
            stats.t.pdf(b, nu),
        ]

    assert_proportional(*np.transpose([compute_lines(b) for b in [0, 0.5, 4]]))
    mixing = stats.invgamma(nu / 2, scale=nu / 2)
    assert_close(
        compute_integral(lambda v: compute_normal_pdf(2, v) * mixing.pdf(v)), stats.t.pdf(2, nu)
    )


@pytest.mark.equation("other-mixture", "other-exponential", "other-trick")
@pytest.mark.parametrize(("a", "b"), [(0.7, 2), (2, 0.3)])
def test_exponential_scale_mixture_is_laplace(a, b):
    def compute_kernel(w):
        return exp(-((a * w - b / w) ** 2) / 2)

    constant = a**2 / sqrt(2 * pi)
    j = compute_integral(compute_kernel)
    lines = [
        compute_integral(lambda v: compute_normal_pdf(b, v) * a**2 / 2 * exp(-(a**2) * v / 2)),
        constant * compute_integral(lambda w: exp(-(a**2 * w**2 + b**2 / w**2) / 2)),
        constant * exp(-a * b) * j,
    ]
    assert_close(lines, stats.laplace.pdf(b, scale=1 / a))
    assert_close(compute_integral(lambda w: compute_kernel(w) * b / (a * w**2)), j)
    assert_close(
        [2 * a * j, compute_integral(lambda w: compute_kernel(w) * (a + b / w**2))], sqrt(2 * pi)
    )


@pytest.mark.equation("other-mean", "other-weights")
@pytest.mark.parametrize("estimate", [0.5, 3])
def test_ridge_mixture_mean_matches_integral_over_slope(chapter, estimate):
    def compute_mean(prior, s):
        def compute_joint(beta):
            return compute_normal_pdf(estimate - beta, s**2) * prior(beta)

        return integrate_real_line(lambda beta: beta * compute_joint(beta)) / integrate_real_line(
            compute_joint
        )

    def compute_weight(v):
        return compute_normal_pdf(estimate, SIGMA**2 + v) * exp(-v / 2)

    fraction = compute_integral(
        lambda v: v / (v + SIGMA**2) * compute_weight(v)
    ) / compute_integral(compute_weight)
    assert_close(fraction * estimate, compute_mean(lambda beta: exp(-abs(beta)), SIGMA))

    v = exp(np.linspace(-30, 30, 241))
    fraction = chapter.kept(estimate, v, v * stats.invgamma.pdf(v, 3 / 2))
    assert_close(fraction * estimate, compute_mean(lambda beta: (2 + beta**2) ** -2, 1))


@pytest.mark.equation("other-horseshoe", "other-factor")
@pytest.mark.parametrize(("tau", "ell"), [(0.1, 0.5), (0.5, 1), (2, 3)])
def test_shrinkage_factor_density_matches_half_cauchy(tau, ell):
    s = 0.65
    u = SIGMA * tau / s
    v = SIGMA**2 * tau**2 * ell**2
    cdf = compute_integral(
        lambda B: u / (u**2 * (1 - B) + B) / (pi * sqrt(B * (1 - B))), 0, v / (v + s**2)
    )
    assert_close(
        [cdf, compute_integral(lambda x: 2 / (pi * (1 + x**2)), 0, ell)], stats.halfcauchy.cdf(ell)
    )


@pytest.mark.equation("other-jacobian", "other-factor-proof", "other-factor")
def test_shrinkage_factor_jacobian_holds_exactly():
    # Writing B through its odds tells SymPy that both B and 1 - B are positive.
    u, odds = sp.symbols("u odds", positive=True)
    B = odds / (1 + odds)
    complement = sp.factor(1 - B)
    ell = sp.sqrt(B / complement) / u
    assert_all_equal(u**2 * ell**2 / (1 + u**2 * ell**2), B)
    jacobian = 1 / (2 * u * complement * sp.sqrt(B * complement))
    assert_all_equal(
        ell.diff(odds) / B.diff(odds), sp.sqrt(complement / B) / (2 * u * complement**2), jacobian
    )
    density = 2 / sp.pi * u**2 * complement / (u**2 * complement + B)
    assert_all_equal(2 / (sp.pi * (1 + ell**2)), 2 / sp.pi / (1 + B / (u**2 * complement)), density)
    assert_all_equal(
        density * jacobian, u / (u**2 * complement + B) / (sp.pi * sp.sqrt(B * complement))
    )


@pytest.mark.equation("other-slopes")
def test_slope_conditional_is_proportional_to_joint():
    v = np.array([0.4, 3])
    A = X.T @ X + np.diag(SIGMA**2 / v)
    posterior = stats.multivariate_normal(np.linalg.solve(A, X.T @ Y), SIGMA**2 * np.linalg.inv(A))
    likelihood = stats.norm.pdf(Y, SLOPES @ X.T, SIGMA).prod(axis=1)
    assert_proportional(
        likelihood * compute_normal_pdf(SLOPES, v).prod(axis=1), posterior.pdf(SLOPES)
    )


@pytest.mark.equation("other-precision")
def test_precision_conditional_is_inverse_gaussian():
    a = RATE
    beta = -1.9
    m = a / abs(beta)
    h = np.geomspace(0.05, 5, 7)
    assert_proportional(
        compute_normal_pdf(beta, 1 / h) * stats.expon.pdf(1 / h, scale=2 / a**2) / h**2,
        h**0.5 * exp(-(beta**2) * h / 2) * exp(-(a**2) / (2 * h)) / h**2,
        h**-1.5 * exp(-(a**2) * (h**2 + m**2) / (2 * m**2 * h)),
        h**-1.5 * exp(-(a**2) * (h - m) ** 2 / (2 * m**2 * h)),
        stats.invgauss.pdf(h, m / a**2, scale=a**2),
    )


def compute_inverse_gamma_pdf(x, shape, rate):
    return stats.invgamma.pdf(x, shape, scale=rate)


@pytest.mark.equation("other-half-cauchy")
def test_inverse_gamma_mixture_is_half_cauchy():
    def compute_lines(z):
        return [
            compute_integral(
                lambda xi: xi**-0.5 * z**-1.5 * exp(-1 / (xi * z)) * xi**-1.5 * exp(-1 / xi)
            ),
            z**-1.5 * compute_integral(lambda xi: xi**-2 * exp(-(1 + 1 / z) / xi)),
            z**-1.5 / (1 + 1 / z),
            z**-0.5 / (1 + z),
            stats.halfcauchy.pdf(sqrt(z)) / (2 * sqrt(z)),
        ]

    assert_proportional(*np.transpose([compute_lines(z) for z in [0.2, 1, 9]]))
    mixed = compute_integral(
        lambda xi: compute_inverse_gamma_pdf(4, 0.5, 1 / xi) * compute_inverse_gamma_pdf(xi, 0.5, 1)
    )
    assert_close(mixed * 2 * 2, stats.halfcauchy.pdf(2))


@pytest.mark.equation("other-conditionals")
def test_horseshoe_conditionals_are_proportional_to_joint():
    beta = np.array([1.5, -0.4, 0.9])
    state = {"ell2": 0.6, "xi": 1.7, "tau2": 0.8, "zeta": 2.2}
    others = [2.5, 0.3]  # the other two squared local scales, whose priors are constant here

    def compute_joint(ell2, xi, tau2, zeta):
        slopes = compute_normal_pdf(beta, SIGMA**2 * tau2 * np.array([ell2, *others])).prod()
        local = compute_inverse_gamma_pdf(ell2, 0.5, 1 / xi) * compute_inverse_gamma_pdf(xi, 0.5, 1)
        return (
            slopes
            * local
            * compute_inverse_gamma_pdf(tau2, 0.5, 1 / zeta)
            * compute_inverse_gamma_pdf(zeta, 0.5, 1)
        )

    halves = beta**2 / (2 * SIGMA**2)
    conditionals = {
        "ell2": (1, 1 / state["xi"] + halves[0] / state["tau2"]),
        "tau2": ((len(beta) + 1) / 2, 1 / state["zeta"] + sum(halves / [state["ell2"], *others])),
        "xi": (1, 1 + 1 / state["ell2"]),
        "zeta": (1, 1 + 1 / state["tau2"]),
    }
    values = [0.3, 1, 2, 7]
    for name, (shape, rate) in conditionals.items():
        densities = [compute_joint(**state | {name: value}) for value in values]
        assert_proportional(densities, compute_inverse_gamma_pdf(values, shape, rate))


def assert_matches_posterior(draws, prior_draws):
    """Compare a chain with draws from the prior, weighted by the likelihood."""
    weights = exp(-np.sum((Y - prior_draws @ X.T) ** 2, axis=1) / (2 * SIGMA**2))
    weights /= weights.sum()
    for j, summary in product(range(2), [np.positive, np.square, lambda b: abs(b) < 0.3]):
        values = summary(prior_draws[:, j])
        expected = weights @ values
        batches = summary(draws[:, j]).reshape(40, -1).mean(axis=1)
        error = np.hypot(stats.sem(batches), np.linalg.norm(weights * (values - expected)))
        assert abs(batches.mean() - expected) < 4 * error


@pytest.mark.slow
@pytest.mark.equation("other-slopes", "other-precision")
def test_bayesian_lasso_sampler_matches_importance_sampling(chapter):
    rng = np.random.default_rng(1)
    draws = chapter.bayesian_lasso(X, Y, SIGMA, RATE, 8000, rng)
    assert_matches_posterior(draws, rng.laplace(scale=1 / RATE, size=(300_000, 2)))


@pytest.mark.slow
@pytest.mark.equation("other-horseshoe", "other-conditionals")
def test_horseshoe_sampler_matches_importance_sampling(chapter):
    rng = np.random.default_rng(2)
    draws = chapter.horseshoe(X, Y, SIGMA, 12_000, rng)
    tau = abs(rng.standard_cauchy((300_000, 1)))
    ell = abs(rng.standard_cauchy((300_000, 2)))
    assert_matches_posterior(draws, rng.normal(0, SIGMA * tau * ell))


@pytest.mark.equation("other-scaled-laplace", "other-noise")
def test_bayesian_lasso_conditionals_with_unknown_noise_match_joint():
    beta = SLOPES[0]
    strengths = np.array([0.4, 3])
    n, p = X.shape
    rss = np.sum((Y - X @ beta) ** 2)
    penalty = strengths @ beta**2
    mixing = stats.expon(scale=2 / RATE**2)
    mixed = compute_integral(lambda w: compute_normal_pdf(1.5, SIGMA**2 * w) * mixing.pdf(w))
    assert_close(mixed, RATE / (2 * SIGMA) * exp(-RATE * 1.5 / SIGMA))

    def compute_joint(variance):
        def compute_likelihood(intercept):
            return compute_normal_pdf(Y - intercept - X @ beta, variance).prod()

        return (
            integrate_real_line(compute_likelihood)
            * compute_normal_pdf(beta, variance / strengths).prod()
            / variance
        )

    v = np.array([2.0, 3, 5, 9])
    assert_proportional(
        [compute_joint(variance) for variance in v],
        exp(-rss / (2 * v)) / sqrt(v) ** (n - 1) * exp(-penalty / (2 * v)) / sqrt(v) ** p / v,
        v ** (-(n - 1 + p) / 2 - 1) * exp(-(rss + penalty) / (2 * v)),
        compute_inverse_gamma_pdf(v, (n - 1 + p) / 2, (rss + penalty) / 2),
    )
    k = np.geomspace(0.05, 5, 7)
    assert_proportional(
        compute_normal_pdf(1.5, SIGMA**2 / k) * mixing.pdf(1 / k) / k**2,
        stats.invgauss.pdf(k, RATE * SIGMA / 1.5 / RATE**2, scale=RATE**2),
    )


@pytest.mark.equation("other-one-peak")
def test_scaled_log_posterior_is_concave_after_reparametrisation():
    n, p = X.shape

    def compute_log_posterior(phi, psi):
        squared_error = np.sum((psi[:, None] * Y - phi @ X.T) ** 2, axis=1)
        return (n + p + 1) * np.log(psi) - squared_error / 2 - RATE * abs(phi).sum(axis=1)

    sigma = np.linspace(1, 3, len(SLOPES))
    # Integrating out the intercept multiplies the likelihood of centred data by sigma.
    likelihood = stats.norm.pdf(Y, SLOPES @ X.T, sigma[:, None]).prod(axis=1) * sigma
    prior = stats.laplace.pdf(SLOPES, scale=sigma[:, None] / RATE).prod(axis=1) / sigma**2
    assert_proportional(
        likelihood * prior, exp(compute_log_posterior(SLOPES / sigma[:, None], 1 / sigma))
    )

    rng = np.random.default_rng(3)
    phi = rng.normal(size=(2, 500, p))
    psi = rng.exponential(size=(2, 500))
    chord = (compute_log_posterior(phi[0], psi[0]) + compute_log_posterior(phi[1], psi[1])) / 2
    assert np.all(compute_log_posterior(phi.mean(axis=0), psi.mean(axis=0)) >= chord)


@pytest.mark.equation("other-mean-factor")
@pytest.mark.parametrize("u", [0.05, 0.6, 3])
def test_mean_shrinkage_factor_matches_quadrature(u):
    constant = 2 / pi / (1 - u**2)
    lines = [
        compute_integral(lambda ell: stats.halfcauchy.pdf(ell) / (1 + u**2 * ell**2)),
        constant * compute_integral(lambda ell: 1 / (1 + ell**2) - u**2 / (1 + u**2 * ell**2)),
        constant * (pi / 2 - u * pi / 2),
    ]
    assert_close(lines, 1 / (1 + u))


@pytest.mark.equation("other-global-scale")
def test_global_scale_gives_expected_degrees_of_freedom():
    n, p, expected = 100, 205, 5
    tau = expected / (p - expected) / sqrt(n)
    assert_close(
        p * compute_integral(lambda ell: stats.halfcauchy.pdf(ell) * n / (n + (tau * ell) ** -2)),
        expected,
    )


@pytest.mark.equation("other-regularised")
@pytest.mark.parametrize("ell", [0.3, 2, 1e4])
def test_regularised_variance_matches_product_of_normals(ell):
    horseshoe_variance = (SIGMA * 0.5 * ell) ** 2

    def compute_density(beta):
        return compute_normal_pdf(beta, horseshoe_variance) * compute_normal_pdf(beta, 4)

    variance = integrate_real_line(
        lambda beta: beta**2 * compute_density(beta)
    ) / integrate_real_line(compute_density)
    assert_close(1 / variance, 1 / horseshoe_variance + 1 / 4)


@pytest.mark.equation("other-leapfrog")
def test_leapfrog_follows_exact_path_and_is_reversible(chapter):
    # For N(0, 1) the exact path is a sine. The error is of the order of the step squared.
    end = chapter.leapfrog(0, 1, lambda beta: beta, 1e-3, 1000)
    assert_allclose(end, [np.sin(1), np.cos(1)], atol=1e-6)
    beta, m = chapter.leapfrog(0.4, 1, np.sinh, 0.3, 10)
    assert_close(chapter.leapfrog(beta, -m, np.sinh, 0.3, 10), [0.4, -1])


@pytest.mark.equation("other-non-centred")
@pytest.mark.parametrize("ell", [0.1, 2])
def test_non_centred_slope_has_horseshoe_conditional(ell):
    sd = SIGMA * 0.5 * ell
    for z in [0.2, 1.5]:
        assert_close(
            compute_integral(lambda beta: compute_normal_pdf(beta, sd**2), 0, sd * z),
            stats.norm.cdf(z) - 0.5,
        )


@pytest.mark.equation("other-mean-field")
def test_mean_field_variances_match_optimiser():
    A = X.T @ X + 0.5 * np.eye(2)
    mean = np.linalg.solve(A, X.T @ Y)
    posterior = stats.multivariate_normal(mean, SIGMA**2 * np.linalg.inv(A))
    # These four points average any quadratic exactly as two standard normals do.
    corners = np.array(list(product([-1, 1], repeat=2)))

    def compute_divergence(centre, sds):
        points = centre + corners * sds
        return np.mean(stats.norm.logpdf(points, centre, sds).sum(1) - posterior.logpdf(points))

    trials = exp(SLOPES)
    formula = np.sum(-np.log(trials) + np.diag(A) * trials**2 / (2 * SIGMA**2), axis=1)
    assert_close(np.ptp([compute_divergence(mean, sds) for sds in trials] - formula), 0)

    # The search stops when the derivatives are below 1e-5.
    optimum = optimize.minimize(lambda t: compute_divergence(t[:2], exp(t[2:])), np.zeros(4)).x
    assert_allclose(
        [*optimum[:2], *exp(2 * optimum[2:])], [*mean, *SIGMA**2 / np.diag(A)], atol=1e-4
    )
