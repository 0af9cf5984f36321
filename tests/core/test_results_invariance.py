"""``r2`` and ``compare`` do not depend on how the model or the input is written."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import SMALL_TABLE

import mathlib as ml


def test_r2_of_category_without_intercept_is_centred():
    assert ml.ridge("y ~ 0 + g", SMALL_TABLE, k=0).r2 == pytest.approx(0.036655, abs=5e-7)


@pytest.mark.parametrize("terms", ["g + x", "z + I(1 - z)", "I(x / 9) + I(1 - x / 9)", "x + z"])
@pytest.mark.parametrize("weights", [np.ones(8), np.arange(1.0, 9)])
def test_r2_without_intercept_matches_statsmodels(terms, weights):
    formula = f"y ~ 0 + {terms}"
    expected = smf.wls(formula, SMALL_TABLE, weights=weights).fit().rsquared
    assert_allclose(ml.ridge(formula, SMALL_TABLE, k=0, weights=weights).r2, expected)


def test_r2_of_shrunk_fit_that_spans_constant_is_centred(fit_function):
    fit = fit_function("y ~ 0 + g + x", SMALL_TABLE)
    residuals = SMALL_TABLE["y"] - fit.predict(SMALL_TABLE)
    assert_allclose(fit.r2, 1 - (residuals**2).mean() / SMALL_TABLE["y"].var(ddof=0))


@pytest.mark.parametrize("interface", ["formula", "array", "repeated labels"])
@pytest.mark.filterwarnings("ignore:Dropped")
def test_compare_rejects_different_rows_with_equal_responses(fit_function, interface):
    table = SMALL_TABLE.assign(y=[2, 3, 3, 4, 9, 11, 17, 20])
    fits = {}
    for row in (1, 2):
        incomplete = table.assign(x=table["x"].mask(table.index == row))
        if interface == "array":
            fits[row] = fit_function(incomplete[["x"]].to_numpy(), incomplete["y"].to_numpy())
        else:
            index = table.index if interface == "formula" else [0, 1, 2, 3] * 2
            fits[row] = fit_function("y ~ x", incomplete.set_axis(index))
    with pytest.raises(ValueError, match="different rows"):
        ml.compare(fits)


def test_compare_accepts_renumbered_rows():
    table = SMALL_TABLE.drop(index=1)
    arrays = table[["x"]].to_numpy(), table["y"].to_numpy()
    ranking = ml.compare({"table": ml.ridge("y ~ x", table), "arrays": ml.ridge(*arrays)})
    assert_allclose(ranking["difference"], 0, atol=1e-12)
