"""Selection's evidence and leave-one-out, against sums over every model."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles.evidence import (
    build_selection_evidence,
    compute_log_marginal,
    simulate_weighted,
)
from scipy import stats

import mathlib as ml


@pytest.mark.slow
@pytest.mark.parametrize(("parents", "method"), [(2, "exact"), (5, "exact"), (5, "mcmc")])
def test_log_evidence_vanishing_g_with_heredity_is_zero(parents, method):
    X, y, _ = simulate_weighted(40, parents)
    table = pd.DataFrame(X).add_prefix("x")
    formula = f"y ~ ({' + '.join(table)})**2"
    settings = {"prior": ml.GPrior(1e-9), "heredity": True, "method": method, "rng": 0}
    fit = ml.spike_slab(formula, table.assign(y=y), **settings)
    assert_allclose(fit.log_evidence, 0, atol=1e-6 if method == "exact" else 0.1)


PRIORS = {
    "g": ml.GPrior(20),
    "hyper": ml.HyperG(4),
    "known": ml.SpikeSlab(V=2, c=0.01, noise=1.5),
    "unknown": ml.SpikeSlab(V=2, c=0.01, noise=ml.InverseGamma(2, 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mcmc"])
@pytest.mark.parametrize("prior", PRIORS)
def test_elpd_and_evidence_match_brute_force(prior, method):
    X, y, w = simulate_weighted(24, 3)
    settings = {"inclusion": 0.3, "standardize": False, "method": method, "rng": 0}
    settings["tolerance"] = 0.0005  # makes the effective sample size exceed the list of models
    fit = ml.spike_slab(X, y, prior=PRIORS[prior], weights=w, **settings)
    compute_evidence = build_selection_evidence(X, y, w, prior)
    all_rows = np.arange(24)
    full_evidence = compute_evidence(all_rows)
    # A list of 2,000 models errs by about the root of 1/2,000 times a row's small effect on them.
    expected_elpd = [full_evidence - compute_evidence(np.delete(all_rows, i)) for i in all_rows]
    assert_allclose(fit.residuals()["elpd"], expected_elpd, atol=0.03)

    null_evidence = build_selection_evidence(X[:, :0], y, w, prior)(all_rows)
    assert_allclose(
        fit.log_evidence, full_evidence - null_evidence, atol=1e-5 if method == "exact" else 0.03
    )


@pytest.mark.parametrize("noise", [None, 1.5])
def test_log_evidence_default_prior_matches_brute_force(noise):
    X, y, _ = simulate_weighted(20, 2)
    Z = stats.zscore(X, ddof=1)
    kappas = [0, *(2.5 / 2**j for j in range(7))]
    taus = 6 * 2.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20]) / np.sqrt(20)
    tau_prior = -np.diff(stats.halfcauchy.sf([*taus, np.inf])) / stats.halfcauchy.sf(taus[0])
    flat = np.ones((20, 1))
    total = 0
    for kappa, j, model in product(kappas, range(12), product([0, 1], repeat=2)):
        covariance = np.eye(20) + Z * (kappa / 20 + taus[j] ** 2 * np.array(model)) @ Z.T
        prior_probability = (1 / 14 if kappa else 1 / 2) * tau_prior[j] / 4
        total += prior_probability * np.exp(compute_log_marginal(y, covariance, flat, noise))
    fit = ml.spike_slab(X, y, prior=ml.SpikeSlab(noise=noise), inclusion=0.5)
    null_evidence = compute_log_marginal(y, np.eye(20), flat, noise)
    # The two widest slabs, too ill-conditioned to invert, have a prior of under 2e-5.
    assert_allclose(fit.log_evidence, np.log(total) - null_evidence, atol=2e-5)


def test_log_evidence_with_singular_models_renormalises_prior():
    X, y, w = simulate_weighted(20, 3)
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    all_rows = np.arange(20)
    full_evidence, null_evidence = (
        build_selection_evidence(predictors, y, w, "g")(all_rows) for predictors in (X, X[:, :0])
    )
    fit = ml.spike_slab(X, y, prior=PRIORS["g"], inclusion=0.3, weights=w)
    assert_allclose(fit.log_evidence, full_evidence - null_evidence)


def test_log_evidence_vanishing_g_with_mostly_singular_models_is_zero():
    X, y, _ = simulate_weighted(7, 16)
    X[:, 1] = X[:, 0]
    inclusion = np.linspace(0.9, 0.2, 16)
    fit = ml.spike_slab(X, y, prior=ml.GPrior(1e-9), inclusion=inclusion, method="exact")
    # The allowed prior mass is sampled, to about 0.01.
    assert_allclose(fit.log_evidence, 0, atol=0.03)


@pytest.mark.slow
def test_log_evidence_sampled_diffuse_posterior_matches_exact():
    X, y, _ = simulate_weighted(60, 22, signal=0.3)
    settings = {"prior": ml.GPrior(1), "inclusion": 0.5}
    sampled = ml.spike_slab(X, y, method="mcmc", rng=0, **settings)
    exact = ml.spike_slab(X, y, method="exact", **settings)
    assert exact.top_models(1)["probability"].item() < 1e-4
    assert_allclose(sampled.log_evidence, exact.log_evidence, atol=0.05)
