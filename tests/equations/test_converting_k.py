"""The appendix on converting k: every row of its table.

The Python packages are run here, and the values from R are stored. Longley's X'X has a condition
number near 1e6, so direct solvers agree to 1e-8. glmnet iterates, and is accurate to about 1e-6.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import StandardScaler

import mathlib as ml

REFERENCE = Path(__file__).parents[1] / "reference"
X = pd.read_csv(REFERENCE / "longley.csv")
Y = X.pop("Employed")
N, SD_Y = len(Y), np.std(Y)
MASS = pd.read_csv(REFERENCE / "longley_mass_lmridge.csv")
GLMNET = pd.read_csv(REFERENCE / "longley_glmnet.csv")
parametrize_penalties = pytest.mark.parametrize("penalty", [0.01, 0.5, 30])


def assert_same_fit(k, standardize, intercept, slopes, rtol=1e-8):
    fit = ml.ridge(X, Y, k=k, standardize=standardize)
    assert_allclose([fit.intercept, *fit.coef], [intercept, *slopes], rtol=rtol)


def test_longley_dataset_rescaled_matches_r():
    actual = ml.datasets.load("longley")
    assert_allclose(actual.pop("TOTEMP") / 1000, Y, rtol=1e-14)
    assert_allclose(actual / [1, 1000, 10, 10, 1000, 1], X, rtol=1e-14)


@parametrize_penalties
def test_k_conversion_matches_sklearn(penalty):
    reference = Ridge(alpha=penalty).fit(X, Y)
    assert_same_fit(penalty, False, reference.intercept_, reference.coef_)


@pytest.mark.equation("convert-divisor")
@parametrize_penalties
def test_k_conversion_matches_sklearn_with_scaler(penalty):
    scaler = StandardScaler().fit(X)
    for k, alpha in [(penalty * (N - 1) / N, penalty), (penalty, penalty * N / (N - 1))]:
        reference = Ridge(alpha=alpha).fit(scaler.transform(X), Y)
        slopes = reference.coef_ / scaler.scale_
        assert_same_fit(k, True, reference.intercept_ - scaler.mean_ @ slopes, slopes)
        actual = ml.ridge(X, Y, k=k).coef * X.std()
        assert_allclose(reference.coef_, np.sqrt((N - 1) / N) * actual, rtol=1e-8)
        assert_allclose(alpha * reference.coef_ @ reference.coef_, k * actual @ actual, rtol=1e-8)


@pytest.mark.equation("convert-mean")
@parametrize_penalties
def test_k_conversion_matches_statsmodels(penalty):
    model = sm.OLS(Y - Y.mean(), X - X.mean())
    for k, alpha in [(N * penalty, penalty), (penalty, penalty / N)]:
        slopes = np.asarray(model.fit_regularized(alpha=alpha, L1_wt=0).params)
        assert_same_fit(k, False, Y.mean() - X.mean() @ slopes, slopes)


@pytest.mark.parametrize("row", MASS.to_dict("records"), ids=lambda row: row["lambda"])
def test_k_conversion_and_gcv_match_mass(row):
    k = row["lambda"] * (N - 1) / N
    assert_same_fit(k, True, row["Intercept"], [row[name] for name in X])
    fit = ml.ridge(X, Y, k=k)
    assert_allclose(np.sum((Y - fit.predict(X)) ** 2) / (N - fit.df) ** 2, row["gcv"], rtol=1e-8)


@pytest.mark.parametrize("row", GLMNET.to_dict("records"), ids=lambda row: row["lambda"])
def test_k_conversion_matches_glmnet(row):
    divisor = N - 1 if row["standardize"] else N
    k = divisor * row["lambda"] / SD_Y
    assert_same_fit(k, row["standardize"], row["Intercept"], [row[name] for name in X], rtol=1e-5)


def test_loo_matches_sklearn_ridge_cv():
    ks = [0.01, 0.5, 30]
    reference = RidgeCV(alphas=ks, store_cv_results=True, gcv_mode="svd").fit(X, Y)
    actual = ml.ridge_path(X, Y, ks, standardize=False).loo
    assert_allclose(actual, reference.cv_results_.mean(axis=0), rtol=1e-8)
