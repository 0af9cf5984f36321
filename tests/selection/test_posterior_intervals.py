"""Intervals and draws of exact spike-and-slab, against the whole mixture found by brute force.

They use a sample of models. An error is measured in probability: an average of conditional
probabilities over N models has a variance below tail × (1 − tail) / N, the binomial one.
"""

from functools import cache

import numpy as np
import pytest
from oracles import selection as oracle
from scipy import stats

import mathlib as ml

PRIORS = {
    "default": (None, None),  # its oracle depends on the table
    "spike": (
        ml.SpikeSlab(0.04, 0.001, ml.InverseGamma(1, 0.01)),
        oracle.build_normal_slab(0.04, 0.001, (1, 0.01)),
    ),
    "point mass": (ml.SpikeSlab(0.04, 0, 0.05), oracle.build_normal_slab(0.04, 0, 0.05)),
    "g": (ml.GPrior(47), oracle.build_g_slab(47)),
    "hyper-g": (ml.HyperG(), oracle.build_g_slab(oracle.build_hyper_g_density(3))),
    "Zellner-Siow": (ml.ZellnerSiow(), oracle.build_g_slab(oracle.build_zellner_siow_density(47))),
}
PREDICTION_MODEL_COUNT, SLOPE_MODEL_COUNT = 2000, 20_000
PREDICTED_ROW_COUNT = 3


def load_logged_crime():
    crime = ml.datasets.load("uscrime")
    logged = np.log(crime.drop(columns="So")).assign(So=crime.So)
    return logged.drop(columns="y"), logged.y


@cache
def fit_with_oracle(name):
    X, y = load_logged_crime()
    X = X[["M", "Ed", "Po1", "Po2", "Ineq"]].assign(third=np.resize([*"abc"], 47))
    prior, slab = PRIORS[name]
    slab = slab or oracle.build_hierarchical_slab(X)
    reference = oracle.BruteForce(
        X, y, slab, oracle.build_bernoulli_prior(0.5), predicted=PREDICTED_ROW_COUNT
    )
    return X, ml.spike_slab(X, y, prior=prior, inclusion=0.5, method="exact"), reference


def assert_quantile(reference, j, x, tail, size, observation=False):
    """Allow four standard errors of a sample of this size."""
    below, up_to = reference.compute_cdf(j, x, observation)
    tolerance = 4 * np.sqrt(tail * (1 - tail) / size)
    assert below - tolerance <= tail <= up_to + tolerance


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_interval_limits_match_oracle_quantiles(name, level):
    _, fit, reference = fit_with_oracle(name)
    for j, limits in enumerate(fit.interval(level).to_numpy()):
        for x, tail in zip(limits, [(1 - level) / 2, (1 + level) / 2], strict=True):
            assert_quantile(reference, j, x, tail, SLOPE_MODEL_COUNT)


@pytest.mark.parametrize("name", ["point mass", "g"])
def test_interval_with_every_model_listed_is_exact(name):
    X, y = load_logged_crime()
    X, (prior, slab) = X[["So", "LF"]], PRIORS[name]
    reference = oracle.BruteForce(
        X, y, slab, oracle.build_bernoulli_prior(0.5), predicted=PREDICTED_ROW_COUNT
    )
    fit = ml.spike_slab(X, y, prior=prior, inclusion=0.5)
    for of in ("mean", "observation"):
        actual = np.vstack(
            [fit.interval(0.99), fit.predict_interval(X[:PREDICTED_ROW_COUNT], 0.99, of)]
        )
        noisy = [False] * 2 + [of == "observation"] * PREDICTED_ROW_COUNT
        expected = [
            [reference.compute_quantile(j, t, n) for t in (0.005, 0.995)]
            for j, n in enumerate(noisy)
        ]
        assert actual == pytest.approx(np.array(expected), abs=1e-6)  # the oracle's root finder


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("of", ["mean", "observation"])
def test_predict_interval_limits_match_oracle_quantiles(name, of):
    X, fit, reference = fit_with_oracle(name)
    limits = fit.predict_interval(X[:PREDICTED_ROW_COUNT], 0.8, of).to_numpy()
    for j, row in enumerate(limits, len(fit.coef)):
        for x, tail in zip(row, [0.1, 0.9], strict=True):
            assert_quantile(reference, j, x, tail, PREDICTION_MODEL_COUNT, of == "observation")


@pytest.mark.parametrize("name", PRIORS)
def test_sample_marginals_and_correlations_match_oracle(name):
    X, fit, reference = fit_with_oracle(name)
    draws = fit.sample(20_000, rng=0).to_numpy()
    size = 1 / (1 / len(draws) + 1 / SLOPE_MODEL_COUNT)
    for j, column in enumerate(draws.T):
        for tail in (0.025, 0.5, 0.975):
            assert_quantile(reference, j, np.quantile(column, tail), tail, size)
    # A prediction mixes the slopes, so its variance depends on how they vary together.
    raw = oracle.encode_columns(X)[0]
    fitted = draws @ (raw - raw.mean(axis=0))[:PREDICTED_ROW_COUNT].T
    intercept_variance = reference.weights @ reference.noise / (1 - 2 / reference.df) / len(X)
    squares = (fitted - fitted.mean(axis=0)) ** 2
    difference = (
        squares.mean(axis=0) + intercept_variance - reference.sds[-PREDICTED_ROW_COUNT:] ** 2
    )
    assert (abs(difference) < 4 * squares.std(axis=0) / np.sqrt(size)).all()


@pytest.mark.parametrize("name", ["point mass", "g", "hyper-g"])
def test_sample_nonzero_frequency_matches_pip(name):
    _, fit, reference = fit_with_oracle(name)
    included = (fit.sample(5000, rng=0) != 0).sum().to_numpy()[: len(reference.pip)]
    low, high = stats.binom.interval(1 - 1e-4, 5000, np.minimum(reference.pip, 1))
    assert ((low <= included) & (included <= high)).all()


@pytest.mark.parametrize("name", PRIORS)
def test_sigma_each_prior_matches_oracle(name):
    _, fit, reference = fit_with_oracle(name)
    spread = np.sqrt(reference.weights @ (reference.noise**0.5 - reference.sigma) ** 2)
    assert fit.sigma == pytest.approx(
        reference.sigma, abs=4 * spread / np.sqrt(PREDICTION_MODEL_COUNT) + 1e-12
    )


def test_sample_same_seed_gives_same_draws():
    fit = fit_with_oracle("spike")[1]
    assert fit.sample(50, rng=1).equals(fit.sample(50, rng=1))
    assert not fit.sample(50, rng=1).equals(fit.sample(50, rng=2))


@pytest.mark.slow
def test_interval_with_thinned_models_matches_oracle():
    """A limit in a thin tail moves far with a small error in probability, so check the limit."""
    X, y = load_logged_crime()
    reference = oracle.BruteForce(X, y, oracle.build_g_slab(47), oracle.build_bernoulli_prior(0.5))
    actual = ml.spike_slab(X, y, prior=ml.GPrior(47), inclusion=0.5).interval().to_numpy()
    for j, limits in enumerate(actual):
        for x, tail in zip(limits, [0.025, 0.975], strict=True):
            tolerance = (
                0.05 * reference.sd[j]
            )  # the "few hundredths of an sd" that Selection documents
            assert (
                reference.compute_cdf(j, x - tolerance)[0]
                < tail
                < reference.compute_cdf(j, x + tolerance)[1]
            )
