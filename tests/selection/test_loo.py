"""Selection's leave-one-out, against brute-force refits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import loo as oracle

import mathlib as ml
from mathlib.selection import loo_refit

PRIORS = {
    "default": ml.SpikeSlab(),
    "known": ml.SpikeSlab(V=oracle.V, c=oracle.C, noise=oracle.NOISE),
    "unknown": ml.SpikeSlab(V=oracle.V, c=oracle.C, noise=ml.InverseGamma(2, 3)),
    "g": ml.GPrior(oracle.G),
    "hyper-g": ml.HyperG(4),
    "zellner-siow": ml.ZellnerSiow(),
}
DEFECTS = ["rare_level", "outlier", "masked_effect", "near_duplicate", "shared_leverage"]
ELPD_TOLERANCE = 0.15  # three times the documented standard error


def simulate_data(defect, seed, n=20, p=3):
    """Return X and y, in which row 0 has the defect."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = 3 * X[:, 0] + rng.standard_normal(n)
    size = rng.uniform(10, 40)
    match defect:
        case "rare_level":
            X[:, 1] = np.arange(n) == 0
            y[0] += size
        case "outlier":
            y[0] += 3 * size
        case "masked_effect":
            X[0, 0] += 2 * size
        case "near_duplicate":
            X[:, 1] = X[:, 0] + 0.02 * rng.standard_normal(n)
            X[0, 1] += size
        case "shared_leverage":
            X[0, 1:3] = size
            y[0] += size
    return X, y


def fit_selection(X, y, prior, **options):
    defaults = {"inclusion": oracle.INCLUSION, "standardize": False, "rng": 0}
    return ml.spike_slab(X, y, prior=PRIORS[prior], **defaults | options)


def assert_matches_refits(fit, expected):
    table = fit.residuals()[: len(expected)]
    assert_allclose(table["elpd"], expected[:, 2], atol=ELPD_TOLERANCE)
    assert_allclose(table["loo_pit"], expected[:, 1], atol=ELPD_TOLERANCE / 3)
    # An error in the weights moves the prediction in proportion to the models' disagreement.
    assert_allclose(table["loo_residual"], expected[:, 0], rtol=ELPD_TOLERANCE, atol=ELPD_TOLERANCE)


def test_elpd_row_that_decides_a_pip_matches_refit():
    X = np.column_stack([np.arange(12), np.arange(12) == 5])
    y = [0, 1, 3, 2, 4, 25, 6, 8, 7, 9, 11, 10]
    prior = ml.SpikeSlab(V=400, c=0, noise=1.0)
    fit = ml.spike_slab(X, y, prior=prior, inclusion=0.5, standardize=False)
    assert_allclose(fit.residuals()["elpd"][5], -5.107248, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mcmc"])
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("defect", DEFECTS)
def test_residuals_influential_row_matches_refits(defect, prior, method):
    X, y = simulate_data(defect, seed=0)
    expected = oracle.refit_each_row(X, y, prior, rows=range(4))
    assert_matches_refits(fit_selection(X, y, prior, method=method), expected)


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["default", "unknown", "hyper-g"])
@pytest.mark.parametrize("defect", DEFECTS)
def test_residuals_with_weights_unshrunk_and_always_match_refits(defect, prior):
    X, y = simulate_data(defect, seed=1, p=5)
    weights = np.random.default_rng(0).uniform(0.3, 3, len(y))
    fit = fit_selection(X, y, prior, weights=weights, always="x4", unshrunk="x5")
    models = oracle.list_models(4)
    options = {"weights": weights, "flat": X[:, 4], "models": models[models[:, 3]]}
    assert_matches_refits(fit, oracle.refit_each_row(X[:, :4], y, prior, rows=range(4), **options))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_residuals_with_category_and_heredity_match_refits(method):
    X, y = simulate_data("rare_level", seed=2)
    level = np.where(X[:, 1], 2, np.arange(len(y)) % 2)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 2], "a:b": X[:, 0] * X[:, 2]})
    columns = np.column_stack([table, level == 1, level == 2])
    table["level"] = pd.Categorical(level)
    fit = fit_selection(table, y, "g", heredity=True, method=method)
    models = oracle.list_models(4)
    models = models[~models[:, 2] | models[:, :2].all(axis=1)]
    expected = oracle.refit_each_row(columns, y, "g", terms=[0, 1, 2, 3, 3], models=models)
    assert_matches_refits(fit, expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_residuals_after_pickling_are_identical(method):
    fit = fit_selection(*simulate_data("rare_level", seed=0), "default", method=method)
    assert pickle.loads(pickle.dumps(fit)).residuals().equals(fit.residuals())


@pytest.mark.slow
def test_refits_run_only_for_residuals_of_influential_rows(monkeypatch):
    searches = []
    run_search = loo_refit.run_search

    def record_search(*arguments):
        searches.append(arguments)
        return run_search(*arguments)

    monkeypatch.setattr(loo_refit, "run_search", record_search)
    ml.spike_slab(*simulate_data(None, seed=0, n=200, p=6)).residuals()
    fit = ml.spike_slab(*simulate_data("outlier", seed=0))
    assert "Unusual" in repr(fit)
    assert not searches
    fit.residuals()
    assert searches
