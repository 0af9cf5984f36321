"""Sampled standard deviations and interval limits, against brute force."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from oracles import selection as oracle

import mathlib as ml
from mathlib.selection import posterior

pytestmark = pytest.mark.slow

MAX_STANDARD_ERRORS = 4.5  # Monte Carlo standard errors
BLOCK_COUNT, BLOCK_WIDTH = 65, 4
THETA = 0.05


def simulate_collinear(seed, difference_sd):
    """Return 60 rows in which x1 and x2 differ from x0 by noise with sd ``difference_sd``."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((60, 5))
    X[:, 1:3] = X[:, :1] + difference_sd * X[:, 1:3]
    return pd.DataFrame(X).add_prefix("x"), X[:, 0] + rng.standard_normal(60)


@pytest.mark.parametrize(("seed", "difference_sd"), [(11, 0), (12, 1e-7), (13, 1e-4)])
def test_sd_with_collinear_columns_matches_oracle(seed, difference_sd):
    X, y = simulate_collinear(seed, difference_sd)
    expected = oracle.BruteForce(
        X, y, oracle.build_hierarchical_slab(X), oracle.build_capped_prior(len(y))
    )
    fit = ml.spike_slab(X, y, method="mcmc", rng=seed)
    error = fit.diagnostics().ess.min() ** -0.5 / np.sqrt(expected.pip)
    assert (abs(fit.sd / expected.sd - 1) <= MAX_STANDARD_ERRORS * error).all()


@pytest.mark.parametrize("name", ["default", "g", "point mass"])
def test_sd_of_rare_term_matches_oracle(name):
    rng = np.random.default_rng(21)
    X = pd.DataFrame(rng.standard_normal((80, 6)) + rng.standard_normal((80, 1))).add_prefix("x")
    y = 2 * X.x0 - 2 * X.x1 + rng.standard_normal(80)
    prior, slab = {
        "default": (None, oracle.build_hierarchical_slab(X)),
        "g": (ml.GPrior(), oracle.build_g_slab(80)),
        "point mass": (ml.SpikeSlab(4, 0, 1.0), oracle.build_normal_slab(4, 0, 1.0)),
    }[name]
    expected = oracle.BruteForce(X, y, slab, oracle.build_bernoulli_prior(1e-3))
    fit = ml.spike_slab(X, y, prior=prior, inclusion=1e-3, method="mcmc", rng=0)
    assert (expected.pip < 1e-3).sum() >= 3
    # The default's spike variance depends on κ, whose 4,096 draws have an ESS of about 500.
    error = (500 if name == "default" else 4096) ** -0.5
    assert fit.sd.to_numpy() == pytest.approx(expected.sd, rel=MAX_STANDARD_ERRORS * error / 2)


@cache
def simulate_orthogonal_blocks(seed, correlation):
    """Return X and y, where columns are correlated within a block and orthogonal between blocks."""
    rng = np.random.default_rng(seed)
    row_count, column_count = 300, BLOCK_COUNT * BLOCK_WIDTH
    normal = rng.standard_normal((row_count, column_count))
    orthogonal = np.linalg.qr(normal - normal.mean(axis=0)).Q * np.sqrt(row_count - 1)
    mixing = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(BLOCK_WIDTH)).T
    X = orthogonal @ np.kron(np.eye(BLOCK_COUNT), mixing)
    signal = 0.3 * X[:, : 12 * BLOCK_WIDTH : BLOCK_WIDTH].sum(axis=1)
    return X, signal + rng.standard_normal(row_count)


def assert_low_pip_limits_match(summary, expected):
    """Allow a tenth of an sd, beyond the Monte Carlo error in the tail's probability."""
    for j in np.flatnonzero(expected.pip < 0.1):
        row = summary.iloc[j]
        distance, error = 0.1 * expected.sd[j], 3 * row.pip_se
        for limit, tail in ((row.lower, 0.025), (row.upper, 0.975)):
            assert expected.compute_cdf(j, limit - distance)[0] - error <= tail
            assert expected.compute_cdf(j, limit + distance)[1] + error >= tail


@pytest.mark.parametrize(("correlation", "c"), [(0.8, 0), (0.95, 1e-4)])
def test_wide_limits_of_low_pip_terms_match_oracle(correlation, c):
    """With known noise and a fixed θ, the posterior factorises over the orthogonal blocks."""
    X, y = simulate_orthogonal_blocks(31, correlation)
    assert X.shape[1] > posterior.MAX_LISTED_COLUMNS
    fit = ml.spike_slab(X, y, prior=ml.SpikeSlab(0.25, c, 1.0), inclusion=THETA, rng=0)
    summary = fit.summary().assign(pip_se=fit.pip_se)
    slab = oracle.build_normal_slab(0.25, c, 1.0)
    for block in np.split(np.arange(X.shape[1]), BLOCK_COUNT)[:20]:
        expected = oracle.BruteForce(X[:, block], y, slab, oracle.build_bernoulli_prior(THETA))
        assert_low_pip_limits_match(summary.iloc[block], expected)


@pytest.mark.parametrize("seed", [41, 42, 43])
def test_wide_limits_with_default_prior_match_oracle(seed, monkeypatch):
    monkeypatch.setattr(posterior, "MAX_LISTED_COLUMNS", 0)
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((100, 6)) + 3 * rng.standard_normal((100, 1)))
    y = 0.5 * X[0] + rng.standard_normal(100)
    expected = oracle.BruteForce(
        X, y, oracle.build_hierarchical_slab(X), oracle.build_bernoulli_prior(THETA)
    )
    # pip_se omits the Monte Carlo error in κ, so the run is long enough to make that negligible.
    settings = {"method": "mcmc", "tolerance": 1e-9, "max_sweeps": 2**15, "rng": seed}
    with pytest.warns(UserWarning):
        fit = ml.spike_slab(X, y, inclusion=THETA, **settings)
    assert (expected.pip < 0.1).any()
    assert_low_pip_limits_match(fit.summary().assign(pip_se=fit.pip_se), expected)
