"""The equations of chapter 9, against sums over a fine grid of two coefficients."""

from itertools import product

import numpy as np
import pytest
from scipy import integrate, stats

V, C, THETA, SIGMA2 = 1.0, 0.05, 0.3, 0.7
X = np.array([[-2.0, -1.0], [-1.0, -1.5], [0.0, 0.5], [1.0, 0.5], [2.0, 1.5]])
Y = np.array([-1.9, -0.4, -0.3, 1.2, 1.4])  # centred, like the columns of X
N, P = X.shape
MODELS = np.array(list(product([0, 1], repeat=P)))

# A step well below every posterior sd sums a normal density to rounding error.
AXIS, STEP = np.linspace(-7, 7, 281, retstep=True)
BETAS = np.array(list(product(AXIS, AXIS)))
LIKELIHOOD = stats.norm.pdf(Y, BETAS @ X.T, np.sqrt(SIGMA2)).prod(axis=1)
SLAB, SPIKE = stats.norm.pdf(BETAS, 0, np.sqrt(V)), stats.norm.pdf(BETAS, 0, np.sqrt(C * V))
ROUNDING = 1e-9


def compute_posterior(delta, sigma2=SIGMA2):
    """Return the prior covariance, A, the posterior mean and S of the model ``delta``."""
    Lambda = np.diag(delta * V + (1 - delta) * C * V)
    A = X.T @ X + sigma2 * np.linalg.inv(Lambda)
    mean = np.linalg.solve(A, X.T @ Y)
    return Lambda, A, mean, Y @ Y - Y @ X @ mean


def compute_marginal(delta, sigma2=SIGMA2):
    Lambda, _, _, S = compute_posterior(delta, sigma2)
    determinant = np.linalg.det(np.eye(P) + Lambda @ X.T @ X / sigma2)
    return (2 * np.pi * sigma2) ** (-N / 2) * determinant**-0.5 * np.exp(-S / (2 * sigma2))


def compute_model_prior(delta):
    return THETA ** delta.sum() * (1 - THETA) ** (P - delta.sum())


def compute_grid_prior(delta):
    return (delta * SLAB + (1 - delta) * SPIKE).prod(axis=1)


@pytest.mark.equation("models-prior")
@pytest.mark.parametrize("delta", MODELS)
def test_prior_factorises_over_predictors(delta):
    density = stats.multivariate_normal(cov=compute_posterior(delta)[0]).pdf(BETAS)
    np.testing.assert_allclose(density, compute_grid_prior(delta), rtol=ROUNDING, atol=1e-100)
    assert compute_model_prior(delta) == pytest.approx(stats.bernoulli.pmf(delta, THETA).prod())


@pytest.mark.equation("models-square")
@pytest.mark.parametrize("delta", MODELS)
def test_completed_square_equals_penalised_sum_of_squares(delta):
    Lambda, A, mean, S = compute_posterior(delta)
    for b in np.random.default_rng(0).normal(size=(8, P)):  # six points fix a quadratic
        penalty = SIGMA2 * b @ np.linalg.inv(Lambda) @ b
        lines = [
            Y @ Y - 2 * b @ X.T @ Y + b @ X.T @ X @ b + penalty,
            b @ A @ b - 2 * b @ X.T @ Y + Y @ Y,
            b @ A @ b - 2 * b @ A @ mean + Y @ Y,
            (b - mean) @ A @ (b - mean) + Y @ Y - mean @ A @ mean,
            (b - mean) @ A @ (b - mean) + S,
        ]
        np.testing.assert_allclose(lines, np.sum((Y - X @ b) ** 2) + penalty, rtol=ROUNDING)


@pytest.mark.equation("models-conditional")
@pytest.mark.parametrize("delta", MODELS)
def test_model_posterior_is_ridge_posterior(delta):
    Lambda, A, mean, S = compute_posterior(delta)
    joint = LIKELIHOOD * compute_grid_prior(delta)
    density = stats.multivariate_normal(mean, SIGMA2 * np.linalg.inv(A)).pdf(BETAS)
    np.testing.assert_allclose(density, joint / joint.sum() / STEP**2, atol=ROUNDING)
    penalised = np.sum((Y - X @ mean) ** 2) + SIGMA2 * np.sum(mean**2 / np.diag(Lambda))
    assert penalised == pytest.approx(S, rel=ROUNDING)


@pytest.mark.equation("models-joint", "models-integral", "models-marginal")
@pytest.mark.parametrize("delta", MODELS)
def test_marginal_likelihood_forms_match_integration(delta):
    Lambda, A, _, S = compute_posterior(delta)
    det, normalizer, kernel = (
        np.linalg.det,
        (2 * np.pi * SIGMA2) ** (-N / 2),
        np.exp(-S / (2 * SIGMA2)),
    )
    constant = normalizer * (2 * np.pi) ** (-P / 2) * det(Lambda) ** -0.5
    Q = np.sum((Y - BETAS @ X.T) ** 2, axis=1) + SIGMA2 * BETAS**2 @ (1 / np.diag(Lambda))
    joint = LIKELIHOOD * compute_grid_prior(delta)
    np.testing.assert_allclose(constant * np.exp(-Q / (2 * SIGMA2)), joint, ROUNDING, 1e-100)
    lines = [
        constant * np.exp(-Q / (2 * SIGMA2)).sum() * STEP**2,
        constant * kernel * (2 * np.pi) ** (P / 2) * det(SIGMA2 * np.linalg.inv(A)) ** 0.5,
        constant * kernel * (2 * np.pi) ** (P / 2) * det(A / SIGMA2) ** -0.5,
        normalizer * det(Lambda) ** -0.5 * det(A / SIGMA2) ** -0.5 * kernel,
        normalizer * det(Lambda @ A / SIGMA2) ** -0.5 * kernel,
        compute_marginal(delta),
        stats.multivariate_normal(cov=SIGMA2 * np.eye(N) + X @ Lambda @ X.T).pdf(Y),
    ]
    np.testing.assert_allclose(
        lines, LIKELIHOOD @ compute_grid_prior(delta) * STEP**2, rtol=ROUNDING
    )


@pytest.mark.equation("models-grid")
@pytest.mark.parametrize("delta", MODELS)
def test_noise_grid_matches_adaptive_quadrature(delta):
    def f(sigma2):
        return compute_marginal(delta, sigma2) * stats.invgamma.pdf(sigma2, 2.0, scale=1.0)

    exact = integrate.quad(f, 0, np.inf, epsabs=0)[0]
    t, step = np.linspace(-5, 7, 60, retstep=True)
    summed = step * sum(f(sigma2) * sigma2 for sigma2 in np.exp(t))
    assert summed == pytest.approx(exact, rel=1e-7)  # quad aims at 1.5e-8


@pytest.mark.equation("models-posterior", "models-pip", "models-average")
def test_model_average_matches_mixture_prior():
    """The oracle enumerates no models: it sums each indicator out of the prior."""
    mixture = THETA * SLAB + (1 - THETA) * SPIKE
    posterior = LIKELIHOOD * mixture.prod(axis=1)
    posterior /= posterior.sum()
    in_slab = THETA * SLAB / mixture

    probability = np.array(
        [compute_model_prior(delta) * compute_marginal(delta) for delta in MODELS]
    )
    probability /= probability.sum()
    expected = [posterior @ np.where(delta, in_slab, 1 - in_slab).prod(axis=1) for delta in MODELS]
    np.testing.assert_allclose(probability, expected, rtol=ROUNDING)
    np.testing.assert_allclose(probability @ MODELS, posterior @ in_slab, rtol=ROUNDING)

    means = np.array([compute_posterior(delta)[2] for delta in MODELS])
    variances = np.array(
        [SIGMA2 * np.diag(np.linalg.inv(compute_posterior(delta)[1])) for delta in MODELS]
    )
    mean = probability @ means
    variance = probability @ variances + probability @ (means - mean) ** 2
    np.testing.assert_allclose(mean, posterior @ BETAS, rtol=ROUNDING)
    np.testing.assert_allclose(variance, posterior @ (BETAS - mean) ** 2, rtol=ROUNDING)


def compute_grid_posterior(columns, model_priors):
    """Return the posterior weight of each model (rows) and pair of coefficients (columns)."""
    likelihood = stats.norm.pdf(Y, BETAS @ columns.T, np.sqrt(SIGMA2)).prod(axis=1)
    joint = model_priors[:, None] * [likelihood * compute_grid_prior(delta) for delta in MODELS]
    return joint / joint.sum()


def compute_expected_error(columns, weights, estimate):
    return weights.sum(axis=0) @ np.sum(((BETAS - estimate) @ columns.T) ** 2, axis=1)


@pytest.mark.equation("models-loss")
@pytest.mark.parametrize("delta", MODELS)
def test_model_choice_loss_adds_distance_from_average(delta):
    weights = compute_grid_posterior(X, np.array([compute_model_prior(each) for each in MODELS]))
    average = weights.sum(axis=0) @ BETAS
    chosen = compute_posterior(delta)[2]
    decomposed = compute_expected_error(X, weights, average) + np.sum((X @ (average - chosen)) ** 2)
    assert decomposed == pytest.approx(compute_expected_error(X, weights, chosen), rel=ROUNDING)


@pytest.mark.equation("models-gap", "models-median")
@pytest.mark.parametrize("seed", range(6))
def test_median_model_is_optimal_in_orthogonal_design(seed):
    columns = np.linalg.qr(X).Q * [1.5, 2.5]
    weights = compute_grid_posterior(columns, np.random.default_rng(seed).dirichlet(np.ones(4)))
    probability = weights.sum(axis=1)
    pip = probability @ MODELS
    means = weights @ BETAS / probability[:, None]
    average = weights.sum(axis=0) @ BETAS

    squares = np.sum(columns**2, axis=0)
    b = columns.T @ Y / (squares + SIGMA2 / (C * V))
    u = columns.T @ Y / (squares + SIGMA2 / V) - b
    np.testing.assert_allclose(means, b + MODELS * u, atol=ROUNDING)
    np.testing.assert_allclose(average, b + pip * u, atol=ROUNDING)

    errors = np.array([compute_expected_error(columns, weights, mean) for mean in means])
    excess_errors = errors - compute_expected_error(columns, weights, average)
    np.testing.assert_allclose((average - means) ** 2 @ squares, excess_errors, atol=ROUNDING)
    np.testing.assert_allclose((pip - MODELS) ** 2 @ (squares * u**2), excess_errors, atol=ROUNDING)
    np.testing.assert_array_equal(MODELS[errors.argmin()], pip >= 0.5)
