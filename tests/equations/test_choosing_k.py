"""Chapter 7: cross-validation, the evidence, and averaging over k.

Algebra is checked exactly in SymPy. Quadrature is asked for 1e-10 and compared at 1e-7, unless a
test gives another reason.
"""

from itertools import product

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import mathlib as ml

HALD = ml.datasets.load("hald")
X, RESPONSE = stats.zscore(HALD.drop(columns="y").to_numpy(), ddof=1), HALD["y"].to_numpy()
Y, (N, P) = RESPONSE - RESPONSE.mean(), X.shape
NU, D = N - 1, linalg.svdvals(X)
CONTRASTS = linalg.null_space(np.ones((1, N))).T  # these combinations of y have no intercept


def assert_close(actual, expected, rtol=1e-7):
    assert_allclose(actual, expected, rtol=rtol)


def compute_integral(f, low, high):
    return integrate.quad_vec(f, low, high, epsabs=0, epsrel=1e-10)[0]


def compute_posterior(k):
    """Return A, the posterior mean and the penalised sum of squares."""
    A = X.T @ X + k * np.eye(P)
    mean = np.linalg.solve(A, X.T @ Y)
    return A, mean, np.sum((Y - X @ mean) ** 2) + k * mean @ mean


def compute_evidence(k):
    C = special.gamma(NU / 2) / np.pi ** (NU / 2) / np.sqrt(N)
    return C * compute_posterior(k)[2] ** (-NU / 2) * np.sqrt(k / (D**2 + k)).prod()


def compute_fitted_values(response, k):
    return Ridge(alpha=k).fit(X, response).predict(X)


@pytest.mark.equation("choose-loo", "choose-shortcut")
@pytest.mark.parametrize("k", [0.01, 5.0])
def test_loo_shortcut_matches_refits(k):
    training_masks = ~np.eye(N, dtype=bool)
    loo_predictions = np.array(
        [Ridge(alpha=k).fit(X[r], RESPONSE[r]).predict(X[~r])[0] for r in training_masks]
    )
    h = 1 / N + np.diag(X @ np.linalg.solve(compute_posterior(k)[0], X.T))
    full = compute_fitted_values(RESPONSE, k)
    e, error = RESPONSE - full, RESPONSE - loo_predictions
    for i, training_mask in enumerate(training_masks):
        assert_close(compute_fitted_values(RESPONSE + ~training_mask, k)[i] - full[i], h[i])
        assert_close(
            compute_fitted_values(np.where(training_mask, RESPONSE, loo_predictions[i]), k)[i],
            loo_predictions[i],
        )
    assert_close(full + h * (loo_predictions - RESPONSE), loo_predictions)
    assert_close(e + h * error, error)
    assert_close((1 - h) * error, e)
    assert_close(e / (1 - h), error)
    assert_close(ml.ridge_path(X, RESPONSE, [k]).loo, np.mean(error**2))


@pytest.mark.equation("choose-gcv")
@pytest.mark.parametrize("k", [0.01, 5.0])
def test_gcv_equals_loo_with_mean_leverage(k):
    h, e = (
        np.diag(compute_fitted_values(np.eye(N), k)),
        RESPONSE - compute_fitted_values(RESPONSE, k),
    )
    expected = np.mean((e / (1 - h.mean())) ** 2)
    assert_close(e @ e / N / (1 - (1 + np.sum(D**2 / (D**2 + k))) / N) ** 2, expected)
    assert_close(ml.ridge_path(X, RESPONSE, [k]).gcv, expected)


@pytest.mark.equation("choose-evidence", "choose-integral")
@pytest.mark.parametrize("k", [0.01, 5.0])
def test_evidence_matches_integrated_density(k):
    # The flat prior integrates the last orthonormal combination, √n times the mean, to 1 / √n.
    shape = CONTRASTS @ (np.eye(N) + X @ X.T / k) @ CONTRASTS.T
    density = stats.multivariate_normal(cov=shape).pdf
    z = CONTRASTS @ RESPONSE
    expected = (
        compute_integral(lambda t: density(z / np.exp(t / 2)) * np.exp(-NU * t / 2), -5, 20)
        / N**0.5
    )

    A, _, S = compute_posterior(k)
    constant = k ** (P / 2) * np.linalg.det(A) ** -0.5 / (2 * np.pi) ** (NU / 2) / np.sqrt(N)
    assert_close(
        constant
        * compute_integral(lambda v: v ** (-NU / 2 - 1) * np.exp(-S / 2 / v), 0.01, np.inf),
        expected,
    )
    assert_close(constant * special.gamma(NU / 2) / (S / 2) ** (NU / 2), expected)
    assert_close(compute_evidence(k), expected)
    assert_close(
        np.exp(ml.ridge_path(X, RESPONSE, [k]).log_evidence), expected / compute_evidence(1e20)
    )


@pytest.mark.equation("choose-determinant")
def test_determinant_equals_product_over_singular_values():
    det, Wt, middle = np.linalg.det, np.linalg.svd(X)[2], np.diag(D**2 + 0.3)
    lines = [det(Wt.T) * det(middle) * det(Wt), det(middle), np.prod(D**2 + 0.3)]
    assert_close(lines, det(compute_posterior(0.3)[0]))


@pytest.mark.equation("choose-signal")
def test_prior_signal_variance_is_proportional_to_predictor_count():
    k, sigma2 = 0.3, 1.7
    # Slopes of ±1 prior sd have the prior's means and covariances, which fix a quadratic's mean.
    slopes = np.sqrt(sigma2 / k) * np.array(list(product([-1, 1], repeat=P)))
    expected = np.var(slopes @ X.T, axis=1, ddof=1).mean()
    moments = slopes.T @ slopes / len(slopes)
    products = X.T @ X / (N - 1)
    lines = [
        np.sum(products * moments),
        np.diag(products) @ np.diag(moments),
        np.trace(products) * sigma2 / k,
        P / k * sigma2,
    ]
    assert_close(lines, expected)


@pytest.mark.equation("choose-prior")
def test_prior_on_log_k_matches_change_of_variable():
    eta = sp.Symbol("eta", real=True)
    p = sp.Symbol("p", positive=True)
    k = sp.exp(eta)
    omega = sp.sqrt(p / k)
    expected = sp.diff(1 - 2 / sp.pi * sp.atan(omega / 2), eta)  # ln k < η when ω is larger
    for line in (
        4 / (sp.pi * (4 + omega**2)) * sp.Abs(sp.diff(omega, eta)),
        4 / (sp.pi * (4 + p * sp.exp(-eta))) * sp.sqrt(p) * sp.exp(-eta / 2) / 2,
        2 * sp.sqrt(p * k) / (sp.pi * (4 * k + p)),
    ):
        assert sp.simplify(line - expected) == 0


@pytest.mark.slow
@pytest.mark.equation("choose-weights", "choose-mixture")
def test_k_grid_matches_quadrature_over_omega():
    fit = ml.ridge(X, RESPONSE)
    limits = fit.interval().to_numpy().T

    def compute_summaries(k):
        A, mean, S = compute_posterior(k)
        posterior = stats.t(NU, mean, np.sqrt(S / NU * np.diag(np.linalg.inv(A))))
        return np.concatenate([[1, k / (1 + k)], mean, posterior.cdf(limits).ravel()])

    exact = compute_integral(
        lambda w: compute_summaries(P / w**2) * compute_evidence(P / w**2) / (4 + w**2), 1e-5, 1e4
    )
    exact /= exact[0]
    ks = np.exp(np.arange(-16, 20, 0.25))
    weights = np.array([compute_evidence(k) for k in ks]) * np.sqrt(P * ks) / (4 * ks + P)
    assert_close(weights / weights.sum() @ [compute_summaries(k) for k in ks], exact)
    # The library refines its grid until the error is about 1e-5.
    assert_close(fit.coef, exact[2 : 2 + P], rtol=1e-5)
    assert_allclose(exact[2 + P :], np.repeat([0.025, 0.975], P), atol=1e-5)


@pytest.mark.equation("choose-folds")
@pytest.mark.parametrize("K", [5, N])
def test_k_fold_error_matches_sklearn(K):
    fold = np.random.default_rng(0).permutation(N) % K
    total = 0
    for test_mask in (fold == f for f in range(K)):
        fold_fit = ml.ridge(X[~test_mask], RESPONSE[~test_mask], k=0.25, standardize=False)
        total += np.sum((RESPONSE[test_mask] - fold_fit.predict(X[test_mask])) ** 2)
    predicted = cross_val_predict(Ridge(alpha=0.25), X, RESPONSE, cv=PredefinedSplit(fold))
    assert_close(total / N, np.mean((RESPONSE - predicted) ** 2))
    if K == N:
        assert_close(total / N, ml.ridge_path(X, RESPONSE, [0.25]).loo)


@pytest.mark.equation("choose-hierarchy", "choose-variance")
def test_hierarchical_model_matches_fit_and_total_variance():
    """Condition the joint normal of slopes and contrasts, on a grid of k and the noise variance."""
    Z, z = CONTRASTS @ X, CONTRASTS @ RESPONSE
    omegas = np.geomspace(1e-3, 1e4, 100)
    noise_variances = np.geomspace(
        0.1, 1e4, 100
    )  # even in the log, so 1/sigma² gives equal weights
    weights, means, squares = [], [], []
    for omega in omegas:
        k = P / omega**2
        covariance = np.eye(NU) + Z @ Z.T / k
        density = stats.multivariate_normal(cov=covariance).pdf(
            z / np.sqrt(noise_variances)[:, None]
        )
        joint = (
            density * noise_variances ** (-NU / 2) * stats.halfcauchy.pdf(omega, scale=2) * omega
        )
        gain = np.linalg.solve(covariance, Z).T / k
        weights.append(joint.sum())
        means.append(gain @ z)
        squares.append(
            joint @ noise_variances * np.diag(np.eye(P) - gain @ Z) / k
            + joint.sum() * means[-1] ** 2
        )
    probabilities = np.array(weights) / sum(weights)
    mean = probabilities @ means
    variance = np.sum(squares, axis=0) / sum(weights) - mean**2

    fit = ml.ridge(X, RESPONSE)
    given_k = [ml.ridge(X, RESPONSE, k=P / omega**2) for omega in omegas]
    within = probabilities @ [each.sd**2 for each in given_k]
    between = probabilities @ [(each.coef - mean) ** 2 for each in given_k]
    truncation_error = 1e-5  # the grids truncate each tail
    assert_close(fit.coef, mean, truncation_error)
    assert_close(fit.sd**2, variance, truncation_error)
    assert_close(within + between, variance, truncation_error)


@pytest.mark.equation("choose-stein-ridge")
def test_ridge_on_normal_means_shrinks_all_equally():
    k = 0.7
    ridge = Ridge(alpha=k, fit_intercept=False).fit(np.eye(N), Y).coef_
    assert_close(np.linalg.solve(np.eye(N) + k * np.eye(N), Y), ridge)
    assert_close(Y / (1 + k), ridge)
    assert_close((1 - k / (1 + k)) * Y, ridge)


@pytest.mark.equation("choose-stein-marginal")
def test_normal_means_marginal_matches_quadrature():
    k, sigma, y = 0.7, 1.3, np.array([0, 0.8, -3])
    prior = stats.norm(0, sigma / np.sqrt(k))
    density = compute_integral(lambda b: stats.norm.pdf(y, b, sigma) * prior.pdf(b), -20, 20)
    u = k / (1 + k)
    for variance in [sigma**2 / k + sigma**2, sigma**2 * (1 + k) / k, sigma**2 / u]:
        assert_close(stats.norm.pdf(y, 0, np.sqrt(variance)), density)


@pytest.mark.equation("choose-stein-unbiased")
@pytest.mark.parametrize("p", [3, 10])
def test_stein_shrinkage_estimate_is_unbiased(p):
    u, sigma = 0.4, 1.3
    length = stats.chi(p, scale=sigma / np.sqrt(u))
    mean = compute_integral(lambda r: sigma**2 / r**2 * length.pdf(r), 0, 40)
    assert_close(u * stats.invgamma(p / 2, scale=1 / 2).mean(), mean)
    assert_close(u * (1 / 2) / (p / 2 - 1), mean)
    assert_close(u / (p - 2), mean)


@pytest.mark.equation("choose-stein")
def test_james_stein_equals_ridge_at_estimated_k():
    sigma = 5
    u = (N - 2) * sigma**2 / (Y @ Y)
    ridge = Ridge(alpha=u / (1 - u), fit_intercept=False).fit(np.eye(N), Y)
    assert_close((1 - (N - 2) * sigma**2 / (Y @ Y)) * Y, ridge.coef_)


@pytest.mark.equation("choose-stein-risk")
@pytest.mark.parametrize(("p", "length"), list(product([6, 10], [0, 2, 8])))
def test_james_stein_risk_matches_simulation(p, length):
    """The loss has a finite variance for p > 4, so we allow four standard errors."""
    sigma, truth = 1.3, length * np.eye(p)[0]
    y = np.random.default_rng(0).normal(truth, sigma, (100_000, p))
    estimates = (1 - (p - 2) * sigma**2 / np.sum(y**2, axis=1, keepdims=True)) * y
    losses = np.sum((estimates - truth) ** 2, axis=1)
    # A non-central chi-squared is a Poisson mixture of central ones.
    poisson_counts = np.arange(200)
    weights = stats.poisson.pmf(poisson_counts, length**2 / (2 * sigma**2))
    reciprocal = weights @ (1 / (p - 2 + 2 * poisson_counts)) / sigma**2
    risk = p * sigma**2 - (p - 2) ** 2 * sigma**4 * reciprocal
    assert abs(losses.mean() - risk) < 4 * stats.sem(losses)
    assert losses.mean() < p * sigma**2
