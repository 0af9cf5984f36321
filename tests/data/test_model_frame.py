"""Rows with missing values are dropped with a warning, and weights are precisions."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import mathlib as ml

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(18, 2)), index=[*"abcdefghijklmnopqr"], columns=["y", "x"])
TABLE = TABLE.assign(g=list("ABC") * 6, i=rng.integers(0, 9, 18), b=rng.random(18) < 0.5)
W = pd.Series(rng.uniform(0.2, 4, 18), TABLE.index)
assert_close = partial(assert_allclose, rtol=1e-9, atol=1e-11)  # rounding


def insert_missing_value(column, dtype):
    """Return TABLE with ``column`` cast to ``dtype``, and missing in row "c"."""
    return TABLE.assign(**{column: TABLE[column].astype(dtype).mask(TABLE.index == "c")})


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        *[("y", float), ("y", "Float64"), ("x", float), ("x", object), ("i", "Int64")],
        *[("b", "boolean"), ("b", object), ("g", object), ("g", "string"), ("g", "category")],
    ],
)
def test_fit_with_missing_value_of_any_dtype_drops_row(fit_function, column, dtype):
    table, expected = insert_missing_value(column, dtype), fit_function("y ~ .", TABLE.drop("c"))
    for data in ("y ~ .", table), (table.drop(columns="y"), table.y):
        with pytest.warns(UserWarning, match=f"Dropped 1 of 18 rows.*'{column}'") as caught:
            fit = fit_function(*data)
        assert_close(fit.coef, expected.coef)
        assert (fit.n, caught[0].filename) == (17, __file__)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_fit_with_nullable_or_masked_predictors_drops_row(fit_function):
    X, expected = (
        insert_missing_value("i", "Int64")[["x", "i"]],
        fit_function("y ~ x + i", TABLE.drop("c")).coef,
    )
    assert_close(fit_function(X, TABLE.y).coef, expected)
    assert_close(
        fit_function(np.ma.array(TABLE[["x", "i"]], mask=X.isna()), TABLE.y).coef, expected
    )


def test_dropped_row_affects_neither_levels_nor_means(fit_function):
    table = insert_missing_value("y", float)
    table.loc["c", ["x", "g"]] = 1000.0, "D"
    with pytest.warns(UserWarning, match="Dropped"):
        fit = fit_function("y ~ g * center(x)", table)
    assert_close(fit.coef, fit_function("y ~ g * center(x)", TABLE.drop("c")).coef)


@pytest.mark.parametrize(("column", "dtype"), [("x", float), ("g", object), ("i", "Int64")])
def test_predict_with_missing_value_keeps_index_and_returns_nan(fit_function, column, dtype):
    fit, new = fit_function("y ~ g + exp(x) + i", TABLE), insert_missing_value(column, dtype)[::-1]
    for predict in fit.predict, fit.predict_interval:
        assert predict(new).index.equals(new.index)
        assert_close(predict(new).drop("c"), predict(TABLE[::-1].drop("c")))
        assert np.isnan(predict(new).loc["c"]).all()
        assert np.isnan(predict(new.loc[["c"]]).to_numpy()).all()


@pytest.mark.parametrize("column", ["x", "y"])
def test_fit_with_infinity_or_empty_column_raises(fit_function, column):
    with pytest.raises(ValueError, match=f"'{column}' holds inf"):
        fit_function("y ~ .", insert_missing_value(column, float).fillna(np.inf))
    empty = TABLE.assign(**{column: np.nan})
    with pytest.raises(ValueError, match=f"Every row has a missing value.*'{column}'"):
        fit_function(empty[["x", "i"]], empty.y)


def test_ridge_at_k_zero_with_weights_matches_statsmodels():
    fit = ml.ridge("y ~ x + g", TABLE, k=0, weights=W)
    wls = smf.wls("y ~ x + g", TABLE, weights=W).fit()
    assert_close(fit.interval().loc["x"], wls.conf_int().loc["x"])
    assert_close(fit.sigma**2, wls.scale)
    expected = wls.get_prediction(TABLE, weights=W)
    assert_close(fit.predict_interval(TABLE, weights=W), expected.conf_int(obs=True))
    assert_close(fit.predict_interval(TABLE, of="mean"), expected.conf_int())


def test_standardization_uses_weighted_mean_and_sd():
    X, w = TABLE[["x", "i"]].to_numpy(), W.to_numpy()
    X = X - np.average(X, axis=0, weights=w)
    variance = (w / w.mean()) @ X**2 / 17
    expected = np.linalg.solve(X.T * w @ X + 5 * np.diag(variance), X.T * w @ TABLE.y)
    assert_close(ml.ridge("y ~ x + i", TABLE, k=5, weights=W).coef, expected)


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(("weight", "reason"), [(0, "zero weight"), (np.nan, "missing values")])
def test_fit_with_zero_or_missing_weight_drops_row(fit_function, weight, reason):
    fit = fit_function("y ~ .", TABLE, weights=W.mask(W.index == "c", weight))
    assert_close(fit.sd, fit_function("y ~ .", TABLE.drop("c"), weights=W.drop("c")).sd)
    assert f"17 used, 1 dropped for {reason}; weighted" in repr(fit)


def test_weights_are_matched_by_index_or_column_name(fit_function):
    X, expected = TABLE[["x", "i"]], fit_function("y ~ x + i", TABLE, weights=W.to_numpy()).coef
    assert_close(fit_function(X, TABLE.y, weights=W[::-1]).coef, expected)
    assert_close(fit_function(X.to_numpy(), TABLE.y, weights=W[::-1]).coef, expected)
    assert_close(fit_function("y ~ .", X.assign(y=TABLE.y, w=W), weights="w").coef, expected)
    assert fit_function("y ~ x + w", TABLE.assign(w=W), weights="w").coef.index.tolist() == [
        "x",
        "w",
    ]


@pytest.mark.parametrize(
    ("weights", "message"),
    [(-W, "0 or more"), (W * np.inf, "finite"), (0 * W, "no rows"), ("w", "weights names 'w'")],
)
def test_fit_with_invalid_weights_raises(fit_function, weights, message):
    with pytest.raises(ValueError, match=message):
        fit_function("y ~ x", TABLE, weights=weights)


def test_predict_interval_uses_weight_of_new_row():
    table = pd.DataFrame({"x": range(1, 9), "y": [2, 3, 5, 4, 9, 11, 17, 20]})
    fit = ml.ridge("y ~ x", table.assign(w=[100, 200, 300, 400] * 2), k=0, weights="w")
    for limits in (
        fit.predict_interval({"x": 6, "w": 200}),
        fit.predict_interval({"x": 6, "w": 1}, weights=200),
        fit.predict_interval({"x": [6], "v": [200]}, weights="v"),
        fit.predict_interval(np.array([[6.0]]), weights=[200]),
    ):
        assert_allclose(limits, [[6.354764, 19.585236]], atol=5e-7)  # quoted to 6 decimals


def test_predict_interval_aligns_weights_and_accepts_zero_or_missing(fit_function):
    fit = fit_function("y ~ x", TABLE, weights=W)
    limits = fit.predict_interval(
        TABLE, weights=W.mask(W.index == "a", 0).drop("b").reindex(W.index[::-1])
    )
    assert limits.loc["a"].tolist() == [-np.inf, np.inf]
    assert limits.loc["b"].isna().all()
    single_row = fit.predict_interval(TABLE.loc[["c"]], weights=W["c"])
    assert_allclose(limits.loc[["c"]], single_row, rtol=1e-8)  # each search stops at about 1e-10


@pytest.mark.parametrize("weights", ["w", W])
def test_predict_interval_of_weighted_fit_without_weights_raises(fit_function, weights):
    fit = fit_function("y ~ x", TABLE.assign(w=W), weights=weights)
    with pytest.raises(ValueError, match=r"cannot know the noise.*weights="):
        fit.predict_interval(TABLE)
    with pytest.raises(ValueError, match="0 or more"):
        fit.predict_interval(TABLE, weights=-1)
    assert np.isfinite(fit.predict_interval(TABLE, of="mean")).all(axis=None)
