"""The equations of chapter 12, against grids, SciPy's densities and small finite chains."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy import special, stats

V, C, THETA, SIGMA2 = 1.0, 0.05, 0.3, 0.7
X = np.array([[-2.0, -1.0], [-1.0, -1.5], [0.0, 0.5], [1.0, 0.5], [2.0, 1.5]])
Y = np.array([-1.9, -0.4, -0.3, 1.2, 1.4])  # centred, like the columns of X
N, P = X.shape
MODELS = np.array(list(product([0, 1], repeat=P)))

# A step well below every posterior sd sums a normal density to rounding error.
AXIS = np.linspace(-7, 7, 281)
BETAS = np.array(list(product(AXIS, AXIS)))
ROUNDING = 1e-9
MAX_STANDARD_ERRORS = 4


def compute_prior(beta, delta):
    sd = np.sqrt(np.where(delta, V, C * V))
    return (stats.norm.pdf(beta, 0, sd) * stats.bernoulli.pmf(delta, THETA)).prod(axis=-1)


def compute_grid_posterior():
    """Return the probability of each model and each point of BETAS, given σ²."""
    likelihood = stats.norm.pdf(Y, BETAS @ X.T, np.sqrt(SIGMA2)).prod(axis=1)
    table = np.array([likelihood * compute_prior(BETAS, delta) for delta in MODELS])
    return table / table.sum()


@pytest.mark.equation("gibbs-leave")
@pytest.mark.parametrize("c", [1e-2, 1e-4])
def test_slab_exit_probability_matches_simulation(c):
    estimate, slab_variance, draw_count = 2.5, 4.0, 1_000_000
    B = slab_variance / (slab_variance + 1)
    grid, step = np.linspace(-20 * np.sqrt(c), 20 * np.sqrt(c), 2001, retstep=True)
    q = special.expit(np.log(c) / 2 + (1 - c) * grid**2 / (2 * c * slab_variance))
    exit_probability = step * np.sum((1 - q) * stats.norm.pdf(grid, B * estimate, np.sqrt(B)))

    # One sweep from the slab. Rejection from the prior draws β with no formula for its posterior.
    rng = np.random.default_rng(0)
    beta = rng.normal(0, np.sqrt(slab_variance), draw_count)
    beta = beta[rng.random(draw_count) < np.exp(-((estimate - beta) ** 2) / 2)]
    slab, spike = (stats.norm.pdf(beta, 0, np.sqrt(v * slab_variance)) for v in (1, c))
    has_exited = rng.random(len(beta)) * (slab + spike) < spike
    assert has_exited.mean() == pytest.approx(
        exit_probability, abs=MAX_STANDARD_ERRORS * np.sqrt(exit_probability / len(beta))
    )


@pytest.mark.equation("gibbs-collapsed")
@pytest.mark.parametrize("other", [0, 1])
def test_collapsed_conditional_odds_match_grid(other):
    def compute_marginal(delta):
        covariance = SIGMA2 * np.eye(N) + X @ np.diag(np.where(delta, V, C * V)) @ X.T
        return stats.multivariate_normal(cov=covariance).pdf(Y)

    included, excluded = [1, other], [0, other]
    factor = compute_marginal(included) / compute_marginal(excluded)
    model_priors = stats.bernoulli.pmf([included, excluded], THETA).prod(axis=1)
    lines = [model_priors[0] / model_priors[1] * factor, THETA / (1 - THETA) * factor]
    probability = compute_grid_posterior().sum(axis=1).reshape(2, 2)
    q = probability[1, other] / probability[:, other].sum()
    np.testing.assert_allclose(lines, q / (1 - q), rtol=ROUNDING)


@pytest.mark.equation("gibbs-rao-blackwell")
def test_rao_blackwell_estimate_has_same_mean_and_lower_variance():
    probability = compute_grid_posterior().sum(axis=1).reshape(2, 2)
    indicator = stats.bernoulli(probability[1].sum())
    other_marginal = probability.sum(axis=0)
    q = probability[1] / other_marginal
    assert other_marginal @ q == pytest.approx(indicator.mean(), rel=ROUNDING)
    variance = other_marginal @ (q - other_marginal @ q) ** 2
    assert variance == pytest.approx(indicator.var() - other_marginal @ (q * (1 - q)), rel=ROUNDING)


@pytest.mark.equation("metropolis-score")
def test_score_differs_from_log_marginal_by_constant():
    differences = []
    for delta in MODELS:
        variances = np.diag(np.where(delta, V, C * V))
        A = X.T @ X + SIGMA2 * np.linalg.inv(variances)
        score = Y @ X @ np.linalg.solve(A, X.T @ Y) / SIGMA2
        score -= np.log(np.linalg.det(variances)) + np.log(np.linalg.det(A))
        marginal = stats.multivariate_normal(cov=SIGMA2 * np.eye(N) + X @ variances @ X.T)
        differences.append(2 * marginal.logpdf(Y) - score)
    np.testing.assert_allclose(differences, differences[0], rtol=ROUNDING)


def compute_stationary_distribution(transitions):
    """Return the limit of a chain with these transitions. The remaining mass is rejections."""
    return np.linalg.matrix_power(transitions + np.diag(1 - transitions.sum(axis=1)), 2**14)[0]


@pytest.mark.equation("metropolis-balance", "metropolis-accept", "metropolis-flow")
def test_metropolis_chain_with_any_proposal_converges_to_target():
    rng = np.random.default_rng(0)
    pi, J = rng.dirichlet(np.ones(5)), rng.dirichlet(np.ones(5), size=5)
    r = pi / pi[:, None] * J.T / J
    a = np.minimum(1, r)
    np.testing.assert_allclose(a / a.T, r, rtol=ROUNDING)
    proposed = pi[:, None] * J
    for line in (np.minimum(proposed, proposed.T), (proposed * a).T):
        np.testing.assert_allclose(proposed * a, line, rtol=ROUNDING)
    np.testing.assert_allclose(compute_stationary_distribution(J * a), pi, rtol=ROUNDING)


@pytest.mark.equation("metropolis-moves")
@pytest.mark.parametrize("p", [2, 5])
def test_hastings_ratios_match_neighbour_counts(p):
    models = np.array(list(product([0, 1], repeat=p)))
    change = models - models[:, None]
    added, dropped = (change == 1).sum(axis=2), (change == -1).sum(axis=2)
    J = np.zeros(added.shape)
    for entering, leaving in [(1, 0), (0, 1), (1, 1)]:
        is_neighbour = (added == entering) & (dropped == leaving)
        J += is_neighbour / np.maximum(1, is_neighbour.sum(axis=1, keepdims=True)) / 3

    pi = np.random.default_rng(0).dirichlet(np.full(len(models), 5))
    transitions = np.zeros_like(J)
    for u, v in permutations(range(len(models)), 2):
        if J[u, v]:
            m = models[u].sum()
            ratio = {1: (p - m) / (m + 1), -1: m / (p - m + 1), 0: 1}[change[u, v].sum()]
            assert ratio == pytest.approx(J[v, u] / J[u, v], rel=ROUNDING)
            transitions[u, v] = J[u, v] * min(1, pi[v] / pi[u] * ratio)
    np.testing.assert_allclose(compute_stationary_distribution(transitions), pi, rtol=ROUNDING)
