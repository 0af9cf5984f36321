"""Joint draws, predictive draws and contrasts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from core.example_fits import FITS, TABLE, assert_five_percent_tails, parametrize_options
from numpy.testing import assert_allclose
from scipy import stats

import mathlib as ml
from mathlib.data import model_frame

DRAWS = 40_000
MIN_P_VALUE = 1e-4  # for seeded tests of a distribution
parametrize_fits = pytest.mark.parametrize("create_fit", FITS.values(), ids=FITS)


def fit_least_squares(options):
    X = TABLE[["x", "z"]]
    X = sm.add_constant(X) if options.get("intercept", True) else X
    reference = sm.WLS(TABLE.y, X, TABLE.w if "weights" in options else 1.0).fit()
    return ml.ridge("y ~ x + z", TABLE, k=0, **options), reference, X


@parametrize_options
def test_sample_joint_k_zero_has_classical_distribution(options):
    fit, reference, X = fit_least_squares(options)
    draws = fit.sample(DRAWS, 0, joint=True).rename(columns={"(intercept)": "const"})
    sigma = draws["(sigma)"]
    assert (
        stats.kstest(reference.ssr / sigma**2, stats.chi2(reference.df_resid).cdf).pvalue
        > MIN_P_VALUE
    )
    # Only draws that are truly joint become standard normal when divided by their own sigma.
    root = np.linalg.cholesky(np.linalg.inv(reference.normalized_cov_params))
    whitened = (draws[X.columns] - reference.params).div(sigma, axis=0).to_numpy() @ root
    assert stats.kstest((whitened**2).sum(axis=1), stats.chi2(X.shape[1]).cdf).pvalue > MIN_P_VALUE
    assert "const" in X or (draws["const"] == 0).all()


def test_sample_joint_g_prior_has_textbook_distribution():
    g = 4
    fit = ml.spike_slab("y ~ x + z", TABLE, prior=ml.GPrior(g), always="x")
    draws = fit.sample(DRAWS, 0, joint=True).query("z == 0")
    reference = sm.OLS(TABLE.y, sm.add_constant(TABLE.x)).fit()
    S = reference.ssr + reference.ess / (1 + g)
    sigma = draws["(sigma)"]
    assert stats.kstest(S / sigma**2, stats.chi2(len(TABLE) - 1).cdf).pvalue > MIN_P_VALUE
    shrinkage = g / (1 + g)
    sd = sigma * np.sqrt(shrinkage * reference.normalized_cov_params.loc["x", "x"])
    assert (
        stats.kstest((draws.x - shrinkage * reference.params.x) / sd, "norm").pvalue > MIN_P_VALUE
    )


@pytest.mark.slow
@parametrize_fits
def test_sample_joint_appends_two_columns_to_same_slopes(create_fit):
    fit = create_fit()
    draws = fit.sample(50, 3, joint=True)
    assert draws.columns[-2:].tolist() == ["(intercept)", "(sigma)"]
    assert draws.iloc[:, :-2].equals(fit.sample(50, 3))


def test_sample_joint_column_name_collision_raises():
    fit = ml.ridge(TABLE[["x"]].set_axis(["(sigma)"], axis=1), TABLE.y)
    with pytest.raises(ValueError, match="Rename"):
        fit.sample(joint=True)


@parametrize_options
def test_sample_predictive_k_zero_matches_classical_intervals(options):
    fit, reference, X = fit_least_squares(options)
    weights = TABLE.w[:4] if "weights" in options else 1.0
    intervals = reference.get_prediction(X[:4], weights=weights).conf_int(obs=True, alpha=0.1)
    assert_five_percent_tails(fit.sample_predictive(TABLE[:4], DRAWS, 0), *intervals.T)


def test_sample_predictive_rows_share_slopes():
    fit, reference, _ = fit_least_squares({})
    draws = fit.sample_predictive({"x": [500, 500], "z": [0, 0]}, DRAWS, 0)
    difference = (draws[0] - draws[1]) / np.sqrt(2 * reference.scale)
    assert stats.kstest(difference, stats.t(reference.df_resid).cdf).pvalue > MIN_P_VALUE


@pytest.mark.slow
@parametrize_fits
@parametrize_options
def test_draws_match_prediction_and_contrast_intervals(create_fit, options):
    fit = create_fit(**options)
    intervals = fit.predict_interval(TABLE[:3], 0.9)
    draws = fit.sample_predictive(TABLE[:3], DRAWS, 0)
    assert_five_percent_tails(draws, intervals.lower, intervals.upper)
    slopes = fit.sample(DRAWS, 0)
    contrast = fit.contrast({"g[b]": 1, "g[a]": -1, "x": 2}, 0.9)
    sums = slopes["g[b]"] - slopes["g[a]"] + 2 * slopes.x
    assert_five_percent_tails(sums, contrast.lower, contrast.upper)


def test_sample_predictive_with_missing_values_is_independent_of_block_size(monkeypatch):
    fit = FITS["ridge"]()
    new = TABLE[:5].assign(x=[1, np.nan, 2, 3, 4]).set_axis(list("abcde"))
    unchunked = fit.sample_predictive(new, 7, 0)
    assert unchunked.isna().sum().to_dict() == {"a": 0, "b": 7, "c": 0, "d": 0, "e": 0}
    monkeypatch.setattr(model_frame, "BLOCK_CELLS", 4)
    assert_allclose(fit.sample_predictive(new, 7, 0), unchunked, rtol=1e-12)


def test_sample_predictive_weighted_fit_without_weights_raises():
    with pytest.raises(ValueError, match="weights="):
        FITS["ridge"](weights=TABLE.w).sample_predictive(TABLE)


@pytest.mark.parametrize("weighted", [False, True])
def test_contrast_k_zero_matches_t_test(weighted):
    weights = TABLE.w if weighted else np.ones(len(TABLE))
    fit = ml.ridge("y ~ g + x + I(z**2)", TABLE, k=0, weights=weights)
    X = np.column_stack([pd.get_dummies(TABLE.g), TABLE.x, TABLE.z**2]).astype(float)
    test = sm.WLS(TABLE.y, X, weights).fit().t_test([-1, 1, 0, 0, 0.5])
    actual = fit.contrast({"g[b]": 1, "g[a]": -1, "I(z**2)": 0.5}, level=0.8)
    assert actual.index.tolist() == ["coef", "sd", "lower", "upper"]
    # The sd of a t distribution is a little more than its scale.
    sd = test.sd.item() * stats.t(test.df_denom).std()
    assert_allclose(actual, [test.effect.item(), sd, *test.conf_int(0.2)[0]], rtol=1e-9)


@pytest.mark.slow
@parametrize_fits
def test_contrast_of_one_slope_matches_summary(create_fit):
    fit = create_fit()
    actual = fit.contrast({"z": 1})
    assert_allclose(actual, fit.summary().loc["z", actual.index], rtol=1e-8)


def test_contrast_invalid_multipliers_raises():
    fit = FITS["ridge"]()
    with pytest.raises(ValueError, match=r"'g\[d\]'"):
        fit.contrast({"g[d]": 1})
    for invalid in ("x - z", {}, 1):
        with pytest.raises(TypeError, match="needs a dict"):
            fit.contrast(invalid)
