"""Ridge's residuals, leave-one-out and evidence, against statsmodels and brute force."""

from itertools import islice, product

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles.evidence import (
    ETA,
    LOO_COLUMNS,
    compute_log_k_prior,
    compute_log_marginal,
    fit_ridge_grid,
    iter_ridge_refits,
    simulate_weighted,
)
from scipy import special, stats

import mathlib as ml


@pytest.mark.parametrize(("weighted", "intercept"), list(product([False, True], repeat=2)))
def test_residuals_k_zero_match_classical_diagnostics(weighted, intercept):
    X, y, w = simulate_weighted(40, 4)
    w = w if weighted else np.ones(40)
    fit = ml.ridge(X, y, k=0, weights=w, intercept=intercept)
    full = sm.add_constant(X) if intercept else X
    wls = sm.WLS(y, full, w).fit()
    influence = sm.OLS(wls.model.wendog, wls.model.wexog).fit().get_influence()
    table = fit.residuals()
    assert_allclose(fit.r2, wls.rsquared)
    assert_allclose(table["fitted"], wls.fittedvalues)
    assert_allclose(table["residual"], wls.resid)
    assert_allclose(table["loo_residual"], influence.resid_press / np.sqrt(w))
    assert_allclose(table["influence"], influence.cooks_distance[0])
    t = stats.t(wls.df_resid - 1)
    assert_allclose(table["loo_pit"], t.cdf(influence.resid_studentized_external), atol=1e-9)
    scale = table["loo_residual"] / influence.resid_studentized_external
    assert_allclose(fit.elpd, np.sum(t.logpdf(table["loo_residual"] / scale) - np.log(scale)))
    assert fit.log_evidence == -np.inf


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 1e-9, 2.0])
@pytest.mark.parametrize("shape", [(6, 1), (25, 4), (12, 11), (15, 60), (80, 30)])
@pytest.mark.parametrize("outlier", [0, 30, 1e6])
def test_residuals_match_refits(shape, k, outlier):
    X, y, w = simulate_weighted(*shape, signal=5)
    y[3] += outlier
    table = ml.ridge(X, y, k=k, weights=w, standardize=False).residuals()
    # The grid of k is built to be right to about 1e-6, and the table of t to 1e-9.
    tolerance = 1e-5 if k is None else 1e-8
    expected = np.array(list(iter_ridge_refits(X, y, w, k)))
    scale = [np.median(np.abs(expected[:, 0])), 1, 1]
    assert_allclose(table[LOO_COLUMNS] / scale, expected / scale, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("signal", [0, 1])
def test_residuals_large_fit_match_refits(signal):
    X, y, w = simulate_weighted(2500, 6, signal=signal)
    X[1] *= 40
    y[2] += 60
    table = ml.ridge(X, y, weights=w, standardize=False).residuals()
    expected = list(islice(iter_ridge_refits(X, y, w, None), 8))
    assert_allclose(table[LOO_COLUMNS][:8], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("k", [None, 3.0])
def test_log_evidence_matches_dense_formula(k):
    X, y, w = simulate_weighted(20, 3)
    ks = np.exp(ETA) if k is None else np.array([k])
    log_prior = compute_log_k_prior(X, w) if k is None else 0
    total = special.logsumexp(fit_ridge_grid(X, y, w, ks)[0] + log_prior)
    null_evidence = compute_log_marginal(y, np.diag(1 / w), np.ones((20, 1)))
    fit = ml.ridge(X, y, k=k, weights=w, standardize=False)
    assert_allclose(fit.log_evidence, total - null_evidence, atol=1e-6)


def test_log_evidence_with_prior_mean_matches_dense_formula():
    X, y, _ = simulate_weighted(20, 2)
    flat = np.ones((20, 1))
    located = compute_log_marginal(y - X @ [1, 2], np.eye(20) + X @ X.T / 3, flat)
    fit = ml.ridge(X, y, k=3, prior_mean=[1, 2], standardize=False)
    assert_allclose(fit.log_evidence, located - compute_log_marginal(y, np.eye(20), flat))


def test_residuals_unit_leverage_row_at_k_zero_has_no_prediction():
    X, y, _ = simulate_weighted(20, 2)
    X[:, 1] = np.arange(20) == 5
    table = ml.ridge(X, y, k=0).residuals()
    assert table.loc[5, "elpd"] == -np.inf
    assert table.loc[5, ["loo_residual", "loo_pit", "influence"]].isna().all()
    assert np.isfinite(table.drop(5)).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [0, 1000])
@pytest.mark.parametrize("k", [{}, {"x2": 4.0}])
def test_elpd_and_evidence_with_fixed_prior_terms_match_brute_force(k, outlier):
    X, y, w = simulate_weighted(18, 4, signal=3)
    y[3] += outlier
    fit = ml.ridge(X, y, k=k or None, unshrunk="x1", weights=w, standardize=False)
    flat = sm.add_constant(X[:, :1])
    shared = X[:, 1 + len(k) :]
    fixed_covariance = np.diag(1 / w) + len(k) * np.outer(X[:, 1], X[:, 1]) / 4
    is_invertible = ETA > -14  # the inverses below would fail beyond, where there is no mass
    covariances = fixed_covariance + shared @ shared.T / np.exp(ETA[is_invertible, None, None])

    def compute_evidence(rows):
        log_marginals = compute_log_marginal(y[rows], covariances[:, rows][:, :, rows], flat[rows])
        return special.logsumexp(log_marginals + compute_log_k_prior(shared, w)[is_invertible])

    all_rows = np.arange(18)
    expected_elpd = [
        compute_evidence(all_rows) - compute_evidence(np.delete(all_rows, i)) for i in all_rows
    ]
    assert_allclose(fit.residuals()["elpd"], expected_elpd, atol=1e-5)
    null_evidence = compute_log_marginal(y, np.diag(1 / w), flat)
    assert_allclose(fit.log_evidence, compute_evidence(all_rows) - null_evidence, atol=1e-5)
