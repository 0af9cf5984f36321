"""The equations of chapter 11, against SciPy's densities, small finite chains and simulation."""

from itertools import product

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

V, C, THETA, SIGMA2, A0, B0 = 1.0, 0.05, 0.3, 0.7, 2.0, 1.5
X = np.array([[-2.0, -1.0], [-1.0, -1.5], [0.0, 0.5], [1.0, 0.5], [2.0, 1.5]])
Y = np.array([-1.9, -0.4, -0.3, 1.2, 1.4])  # centred, like the columns of X
N, P = X.shape
NU = N - 1
MODELS = np.array(list(product([0, 1], repeat=P)))

# A step well below every posterior sd sums a normal density to rounding error.
AXIS = np.linspace(-7, 7, 281)
ROUNDING = 1e-9
MAX_STANDARD_ERRORS = 4


def compute_prior(beta, delta):
    sd = np.sqrt(np.where(delta, V, C * V))
    return (stats.norm.pdf(beta, 0, sd) * stats.bernoulli.pmf(delta, THETA)).prod(axis=-1)


def compute_joint(beta, delta, sigma2):
    """Return the joint density, with the intercept summed out on a grid."""
    row_densities = stats.norm.pdf(Y, AXIS[:, None] + X @ beta, np.sqrt(sigma2))
    return (
        row_densities.prod(axis=1).sum()
        * compute_prior(beta, delta)
        * stats.invgamma.pdf(sigma2, A0, scale=B0)
    )


def assert_proportional(line, reference):
    ratio = np.divide(line, reference)
    np.testing.assert_allclose(ratio, ratio[0], rtol=ROUNDING)


@pytest.mark.equation("gibbs-average")
def test_independent_draws_mean_has_binomial_standard_error():
    pip, draws, repeats = 0.3, 50, 20_000
    frequencies = (np.random.default_rng(0).random((repeats, draws)) < pip).mean(axis=1)
    se = np.sqrt(pip * (1 - pip) / draws)
    assert frequencies.mean() == pytest.approx(pip, abs=MAX_STANDARD_ERRORS * se / np.sqrt(repeats))
    assert frequencies.std() == pytest.approx(se, rel=MAX_STANDARD_ERRORS / np.sqrt(2 * repeats))


@pytest.mark.equation("gibbs-stationary")
def test_chain_state_frequencies_match_stationary_distribution():
    rng, chains = np.random.default_rng(0), 20_000
    K = rng.dirichlet(np.ones(4), size=4)
    pi = np.linalg.lstsq(np.vstack([K.T - np.eye(4), np.ones(4)]), [0, 0, 0, 0, 1])[0]
    states = np.zeros(chains, dtype=int)
    for _ in range(50):
        states = (rng.random((chains, 1)) > K.cumsum(axis=1)[states]).sum(axis=1)
    frequencies = np.bincount(states) / chains
    np.testing.assert_allclose(frequencies, pi, atol=MAX_STANDARD_ERRORS * 0.5 / np.sqrt(chains))


@pytest.mark.equation("gibbs-balance", "gibbs-balance-proof")
def test_detailed_balance_implies_stationarity():
    flows = np.random.default_rng(0).random((5, 5))
    flows = (flows + flows.T) / (2 * flows.sum())
    pi = flows.sum(axis=1)
    K = flows / pi[:, None]
    stationary = np.linalg.matrix_power(K, 200)[0]
    for line in (pi @ K, (pi[:, None] * K).sum(axis=1), pi * K.sum(axis=1), pi):
        np.testing.assert_allclose(line, stationary, rtol=ROUNDING)


@pytest.mark.equation("gibbs-zigzag")
@pytest.mark.parametrize("r", [-0.9, 0.0, 0.5])
def test_bivariate_normal_conditional_is_proportional_to_joint(r):
    z1, z2 = np.linspace(-2, 2, 7), 0.8
    joint_density = stats.multivariate_normal(cov=[[1, r], [r, 1]]).pdf([(z, z2) for z in z1])
    first = np.exp(-(z1**2 - 2 * r * z1 * z2 + z2**2) / (2 * (1 - r**2)))
    second = np.exp(-((z1 - r * z2) ** 2) / (2 * (1 - r**2)) - z2**2 / 2)
    np.testing.assert_allclose(second, first, rtol=ROUNDING)
    for line in (first, stats.norm.pdf(z1, r * z2, np.sqrt(1 - r**2))):
        assert_proportional(line, joint_density)


@pytest.mark.equation("gibbs-invariance")
def test_gibbs_step_preserves_posterior():
    table = np.random.default_rng(0).dirichlet(np.ones(12)).reshape(4, 3)  # u by w
    w_marginal = table.sum(axis=0)
    conditional = table / w_marginal
    after = np.zeros_like(table)
    for old, new, w in product(range(4), range(4), range(3)):
        after[new, w] += table[old, w] * conditional[new, w]
    for line in (conditional * w_marginal, table):
        np.testing.assert_allclose(after, line, rtol=ROUNDING)


@pytest.mark.equation("gibbs-joint")
def test_joint_posterior_is_proportional_to_model():
    rng = np.random.default_rng(0)
    states = [(rng.normal(size=P), delta, rng.uniform(0.3, 2)) for delta in [*MODELS] * 3]
    line = [
        sigma2 ** (-NU / 2)
        * np.exp(-np.sum((Y - X @ beta) ** 2) / (2 * sigma2))
        * stats.multivariate_normal(cov=np.diag(delta * V + (1 - delta) * C * V)).pdf(beta)
        * np.prod(THETA**delta * (1 - THETA) ** (1 - delta))
        * sigma2 ** (-A0 - 1)
        * np.exp(-B0 / sigma2)
        for beta, delta, sigma2 in states
    ]
    assert_proportional(line, [compute_joint(*state) for state in states])


@pytest.mark.equation("gibbs-beta")
@pytest.mark.parametrize("delta", MODELS)
def test_coefficient_conditional_is_proportional_to_joint(delta):
    precision = np.diag(1 / np.where(delta, V, C * V))
    A = X.T @ X + SIGMA2 * precision
    normal = stats.multivariate_normal(np.linalg.solve(A, X.T @ Y), SIGMA2 * np.linalg.inv(A))
    betas = np.random.default_rng(0).normal(size=(8, P))  # six points fix a quadratic
    for line in [
        lambda b: np.exp(-np.sum((Y - X @ b) ** 2) / (2 * SIGMA2) - b @ precision @ b / 2),
        lambda b: np.exp(-(Y @ Y - 2 * b @ X.T @ Y + b @ A @ b) / (2 * SIGMA2)),
        lambda b: np.exp(-b @ (A / SIGMA2) @ b / 2 + b @ X.T @ Y / SIGMA2),
        normal.pdf,
    ]:
        assert_proportional(
            [line(b) for b in betas], [compute_joint(b, delta, SIGMA2) for b in betas]
        )


@pytest.mark.equation("gibbs-delta")
@pytest.mark.parametrize(("b", "other"), list(product([0.0, -0.3, 1.1], [0, 1])))
def test_indicator_conditional_odds_match_joint(b, other):
    beta, odds = np.array([b, 0.4]), THETA / (1 - THETA)
    slab, spike = stats.norm.pdf(b, 0, np.sqrt([V, C * V]))
    constants = np.sqrt(2 * np.pi * C * V) / np.sqrt(2 * np.pi * V)
    lines = [
        odds * slab / spike,
        odds * constants * np.exp(-(b**2) / (2 * V)) / np.exp(-(b**2) / (2 * C * V)),
        odds * np.sqrt(C) * np.exp((1 - C) * b**2 / (2 * C * V)),
    ]
    expected = compute_joint(beta, [1, other], SIGMA2) / compute_joint(beta, [0, other], SIGMA2)
    np.testing.assert_allclose(lines, expected, rtol=ROUNDING)


@pytest.mark.equation("gibbs-sigma")
@pytest.mark.parametrize("delta", MODELS)
def test_noise_conditional_is_proportional_to_joint(delta):
    beta, v = np.array([0.6, -0.1]), np.linspace(0.2, 3, 8)
    rss = np.sum((Y - X @ beta) ** 2)
    for line in [
        v ** (-NU / 2) * np.exp(-rss / (2 * v)) * v ** (-A0 - 1) * np.exp(-B0 / v),
        v ** (-(A0 + NU / 2) - 1) * np.exp(-(B0 + rss / 2) / v),
        stats.invgamma.pdf(v, A0 + NU / 2, scale=B0 + rss / 2),
    ]:
        assert_proportional(line, [compute_joint(beta, delta, sigma2) for sigma2 in v])


@pytest.mark.equation("gibbs-batches")
def test_batch_means_estimate_error_of_autocorrelated_chain():
    """An indicator with a fixed flip probability has a known autocorrelation and error."""
    flip_probability, batches, length, repeats = 0.2, 10, 500, 1000
    rng, total = np.random.default_rng(0), batches * length
    flips = (rng.random((repeats, total)) < flip_probability).cumsum(axis=1)
    chains = (flips + rng.integers(2, size=(repeats, 1))) % 2
    means = chains.reshape(repeats, batches, length).mean(axis=2)
    se2 = ((means - means.mean(axis=1, keepdims=True)) ** 2).sum(axis=1) / (batches * (batches - 1))

    lags = np.arange(1, total)
    inflation = 1 + 2 * np.sum((1 - lags / total) * (1 - 2 * flip_probability) ** lags)
    tolerance = MAX_STANDARD_ERRORS * np.sqrt(
        2 / (batches - 1) / repeats
    )  # the error of a chi-square's mean
    assert se2.mean() == pytest.approx(0.25 * inflation / total, rel=tolerance)
    assert 0.25 / se2.mean() == pytest.approx(total / inflation, rel=tolerance)


@pytest.mark.equation("gibbs-r-hat")
@pytest.mark.parametrize("drift", [0.0, 3.0])
def test_r_hat_matches_arviz(drift):
    chains = np.random.default_rng(0).normal(size=(4, 100)) + np.linspace(0, drift, 100)
    halves, H = chains.reshape(8, 50), 50
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(ddof=1)
    r_hat = np.sqrt(((H - 1) / H * within + between) / within)
    assert r_hat == pytest.approx(array_stats.rhat(chains, method="split"), rel=ROUNDING)


def test_r_hat_of_indicator_is_invariant_to_rank_normalization():
    chains = (np.random.default_rng(0).random((4, 100)) < [[0.2], [0.3], [0.5], [0.6]]) * 1.0
    expected = array_stats.rhat(chains, method="split")
    assert array_stats.rhat(chains, method="z_scale") == pytest.approx(expected, rel=ROUNDING)


def test_ridge_exercise_conditionals_are_proportional_to_joint():
    beta, v, a1, b1 = np.array([0.6, -0.1]), np.linspace(0.2, 3, 8), 1.7, 0.4

    def compute_density(sigma2, k):
        likelihood = stats.norm.pdf(Y, AXIS[:, None] + X @ beta, np.sqrt(sigma2)).prod(axis=1).sum()
        slopes = stats.norm.pdf(beta, 0, np.sqrt(sigma2 / k)).prod()
        noise = stats.invgamma.pdf(sigma2, A0, scale=B0)
        return likelihood * slopes * noise * stats.gamma.pdf(k, a1, scale=1 / b1)

    rate = B0 + (np.sum((Y - X @ beta) ** 2) + 2 * beta @ beta) / 2
    noise_conditional = stats.invgamma.pdf(v, A0 + (NU + P) / 2, scale=rate)
    assert_proportional(noise_conditional, [compute_density(sigma2, 2) for sigma2 in v])
    k_conditional = stats.gamma.pdf(v, a1 + P / 2, scale=1 / (b1 + beta @ beta / (2 * SIGMA2)))
    assert_proportional(k_conditional, [compute_density(SIGMA2, k) for k in v])
