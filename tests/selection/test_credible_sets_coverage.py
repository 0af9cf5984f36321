"""Credible sets: their members, probabilities and coverage."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from core.example_fits import (
    TABLE,
)
from scipy import stats

import mathlib as ml


def simulate_collinear(seed, n=80):
    """Return columns a1 to a3, nearly collinear, and five others. y depends on a1 and b."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 8)), columns=["a1", "a2", "a3", *"bcdef"])
    X[["a1", "a2", "a3"]] = rng.normal(size=(n, 1)) + 0.02 * X[["a1", "a2", "a3"]]
    X["a3"] *= -1
    return X, X.a1 + X.b + rng.normal(size=n)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_credible_sets_group_collinear_terms(method):
    sets = ml.spike_slab(*simulate_collinear(0), method=method, rng=0).credible_sets()
    assert sets.columns.tolist() == ["terms", "probability"]
    assert sorted(sets.terms) == [("a1", "a2", "a3"), ("b",)]
    assert (sets.probability >= 0.95).all()


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_credible_sets_probability_matches_brute_force(level):
    X, y = simulate_collinear(0, n=40)
    n, g = len(y), 20
    evidence = {(): 1.0}
    for size in range(1, 9):
        for terms in itertools.combinations(X, size):
            r2 = sm.OLS(y, sm.add_constant(X[list(terms)])).fit().rsquared
            evidence[terms] = (1 + g) ** ((n - 1 - size) / 2) / (1 + g * (1 - r2)) ** ((n - 1) / 2)
    sets = ml.spike_slab(X, y, prior=ml.GPrior(g), inclusion=0.5).credible_sets(level)
    assert max(map(len, sets.terms)) > 1
    for terms, probability in sets.itertuples(index=False):
        set_evidence = sum(value for model, value in evidence.items() if set(model) & set(terms))
        assert probability == pytest.approx(set_evidence / sum(evidence.values()), rel=1e-9)


@pytest.mark.slow
def test_credible_sets_have_nominal_coverage():
    is_covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = np.repeat(rng.normal(size=(60, 3)), 4, axis=1) + 0.2 * rng.normal(size=(60, 12))
        true_terms = rng.choice(12, 2, replace=False)
        y = 0.8 * X[:, true_terms].sum(axis=1) + rng.normal(size=60)
        sets = ml.spike_slab(pd.DataFrame(X), y, prior=ml.GPrior()).credible_sets()
        is_covered += [bool(set(terms) & set(true_terms)) for terms in sets.terms]
        assert all(len({term // 4 for term in terms}) == 1 for terms in sets.terms)
    assert len(is_covered) > 40
    assert stats.binomtest(sum(is_covered), len(is_covered), 0.95, "less").pvalue > 0.01


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_credible_sets_pure_noise_is_empty(correlation):
    rng = np.random.default_rng(0)
    X = np.sqrt(correlation) * rng.normal(size=(100, 1))
    X = X + np.sqrt(1 - correlation) * rng.normal(size=(100, 12))
    fit = ml.spike_slab(X, rng.normal(size=100), prior=ml.GPrior(0.1), inclusion=0.5)
    assert fit.model_size[0] < 0.05
    assert fit.credible_sets().empty


def test_credible_sets_include_categories_and_unshrunk_terms_but_not_constants():
    table = TABLE.assign(one=1, h=TABLE.g.str.upper(), y=TABLE.y + 5 * (TABLE.g == "b"))
    with pytest.warns(UserWarning, match="Constant"):
        fit = ml.spike_slab("y ~ one + z + g + x + h", table, unshrunk="z", weights="w")
    assert sorted(fit.credible_sets().terms) == [("g", "h"), ("x",), ("z",)]
