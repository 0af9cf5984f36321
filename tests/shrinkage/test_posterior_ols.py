"""Ridge regression against statsmodels: at k = 0, as k tends to 0, and for k > 0."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import mathlib as ml

RESPONSES = {"hald": "y", "longley": "TOTEMP", "diabetes": "target"}
ROUNDING = 1e-8  # statsmodels does not centre, and keeps only 9 or 10 digits on Longley's data


def load_dataset(name):
    table = ml.datasets.load(name).astype(float)
    return table.drop(columns=RESPONSES[name]), table[RESPONSES[name]]


@pytest.fixture(params=RESPONSES)
def data(request):
    return load_dataset(request.param)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_ridge_k_zero_matches_least_squares(data, standardize, intercept, weighted):
    X, y = data
    weights = np.random.default_rng(0).uniform(0.2, 5, len(y)) if weighted else np.ones(len(y))
    design = sm.add_constant(X) if intercept else X
    ols = sm.WLS(y, design, weights).fit()
    fit = ml.ridge(X, y, k=0, standardize=standardize, intercept=intercept, weights=weights)

    assert_allclose(fit.coef, ols.params[X.columns], rtol=ROUNDING)
    assert_allclose(fit.intercept, ols.params.get("const", 0), rtol=ROUNDING)
    assert_allclose(fit.sigma**2, ols.scale, rtol=ROUNDING)
    assert_allclose(fit.sd, ols.bse[X.columns] * stats.t.std(ols.df_resid), rtol=ROUNDING)
    assert_allclose(fit.interval(0.9), ols.conf_int(0.1).loc[X.columns], rtol=ROUNDING)
    assert fit.df == X.shape[1]

    centred = design - intercept * (design.columns != "const") * design.mean()  # more accurate
    new = sm.WLS(y, centred, weights).fit().get_prediction(centred, weights=1)
    assert_allclose(fit.predict(X), new.predicted_mean, rtol=ROUNDING)
    assert_allclose(fit.predict_interval(X, of="mean"), new.conf_int(), rtol=ROUNDING)
    assert_allclose(fit.predict_interval(X, weights=1), new.conf_int(obs=True), rtol=ROUNDING)


def test_ridge_k_zero_ignores_prior_mean(data):
    located = ml.ridge(*data, k=0, prior_mean=1e12)
    assert_allclose(located.summary(), ml.ridge(*data, k=0).summary(), rtol=ROUNDING)


def test_ridge_small_k_differs_from_least_squares_linearly(data):
    X, y = data
    ols = sm.OLS(y, sm.add_constant(X)).fit().params[X.columns]
    Z = stats.zscore(X.to_numpy(), ddof=1)
    slope = -np.linalg.solve(Z.T @ Z, ols * X.std()) / X.std()  # the derivative at k = 0
    smallest = np.linalg.eigvalsh(Z.T @ Z)[0]
    for fraction in (1e-2, 1e-3, 1e-4, 1e-5):
        k = fraction * smallest
        error = (ml.ridge(X, y, k=k).coef - ols) / k - slope
        # The next term of the series is at most `fraction` times this one.
        assert np.linalg.norm(error * X.std()) < 1.1 * fraction * np.linalg.norm(slope * X.std())


def test_interval_vanishing_k_is_fixed_fraction_of_least_squares(data):
    X, y = data
    ols, m = sm.OLS(y, sm.add_constant(X)).fit(), len(y) - 1
    ratio = np.diff(ml.ridge(X, y, k=1e-14).interval()) / np.diff(ols.conf_int().loc[X.columns])
    quantiles = stats.t.ppf(0.975, m) / stats.t.ppf(0.975, ols.df_resid)
    assert_allclose(ratio, quantiles * np.sqrt(ols.df_resid / m), rtol=ROUNDING)


def test_sd_over_sigma_vanishing_k_matches_least_squares(data):
    X, y = data
    ols, fit = sm.OLS(y, sm.add_constant(X)).fit(), ml.ridge(X, y, k=1e-14)
    scale = fit.sd / stats.t.std(len(y) - 1)
    assert_allclose(scale / fit.sigma, ols.bse[X.columns] / np.sqrt(ols.scale), rtol=ROUNDING)


@pytest.mark.parametrize("k", [0.01, 2, 500])
def test_ridge_positive_k_matches_fit_regularized(data, k):
    X, y = data
    Z = sm.add_constant((X - X.mean()) / X.std())
    alpha = np.r_[0, np.full(X.shape[1], k / len(y))]  # its loss is a mean, and ours a sum
    reference, fit = sm.OLS(y, Z).fit_regularized(alpha=alpha, L1_wt=0), ml.ridge(X, y, k=k)
    assert_allclose(fit.coef * X.std(), np.asarray(reference.params)[1:], rtol=ROUNDING)
    assert_allclose(fit.predict(X), reference.predict(Z), rtol=ROUNDING)


def test_ridge_path_loo_k_zero_matches_press(data):
    X, y = data
    press = sm.OLS(y, sm.add_constant(X)).fit().get_influence().resid_press
    assert_allclose(ml.ridge_path(X, y, [0]).loo, np.mean(press**2), rtol=ROUNDING)


@pytest.mark.parametrize("residual_df", [1, 2, 3])
def test_sd_at_most_two_degrees_of_freedom_is_infinite(residual_df):
    X, y = (part[: 5 + residual_df] for part in load_dataset("hald"))
    fit, ols = ml.ridge(X, y, k=0), sm.OLS(y, sm.add_constant(X)).fit()
    assert np.isinf(fit.sd).tolist() == [residual_df <= 2] * 4
    assert_allclose(fit.interval(), ols.conf_int()[1:], rtol=ROUNDING)
