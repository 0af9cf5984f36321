"""Tables of polars and pyarrow are matched by column name, and give the same results as pandas."""

import subprocess
import sys
from datetime import date
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import mathlib as ml
from mathlib.estimators import RidgeRegressor, SpikeSlabRegressor

COLUMNS = {
    "x": [1, 2, 3, 4, 5, 6, 7, 8],
    "z": [1, 0, 0, 1, 1, 0, 1, 0],
    "g": list("aabbccab"),
    "y": [2, 3, 5, 4, 9, 11, 17, 20],
    "w": [1, 2, 3, 4, 1, 2, 3, 4],
}
TABLE = pd.DataFrame(COLUMNS)
parametrize_tables = pytest.mark.parametrize(
    "create_table", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
)
parametrize_columns = pytest.mark.parametrize(
    "create_column", [pl.Series, pa.array, lambda v: pa.chunked_array([v])]
)
assert_close = partial(assert_allclose, rtol=1e-9, atol=1e-11)  # rounding


def select_columns(*names):
    return {name: COLUMNS[name] for name in names}


@parametrize_tables
def test_foreign_table_columns_are_matched_by_name(create_table):
    new = create_table({"z": [0], "x": [6]})
    for data in (
        (create_table(select_columns("x", "z")), COLUMNS["y"]),
        ("y ~ x + z", create_table(COLUMNS)),
    ):
        assert ml.ridge(*data, k=0).predict(new)[0] == pytest.approx(12.995482, abs=5e-7)
    with pytest.raises(ValueError, match="names 'x'"):
        ml.ridge("y ~ x + z", TABLE).predict(create_table({"z": [0], "other": [6]}))


@parametrize_tables
def test_foreign_table_with_formula_and_named_weights_matches_pandas(fit_function, create_table):
    fit = fit_function("y ~ g + log(x)", create_table(COLUMNS), weights="w")
    expected = fit_function("y ~ g + log(x)", TABLE, weights="w")
    pd.testing.assert_series_equal(fit.coef, expected.coef)
    assert_close(
        fit.predict_interval(create_table(select_columns("w", "x", "g"))),
        expected.predict_interval(TABLE),
    )


@parametrize_columns
def test_foreign_column_is_aligned_by_position(fit_function, create_column):
    reversed_index = TABLE.set_axis(range(7, -1, -1))
    expected = fit_function(TABLE[["x"]], TABLE.y, weights=TABLE.w)
    x, y, w = (create_column(COLUMNS[name]) for name in "xyw")
    assert_close(fit_function(reversed_index[["x"]], y, weights=w).coef, expected.coef)
    assert_close(fit_function(x, reversed_index.y, weights=w).coef, expected.coef)
    assert_close(
        fit_function({"x": x}, reversed_index.y, weights=reversed_index.w).coef, expected.coef
    )
    assert_close(
        fit_function("y ~ x", pl.DataFrame(COLUMNS), weights=reversed_index.w).coef, expected.coef
    )
    assert_close(expected.predict(x), expected.predict(TABLE))


LABELS = [*"aab", None, *"ccab"]
BOOLEANS = [True, False, False, None, True, False, True, False]
NUMBERS = [1, 5, 2, None, 8, 3, 4, 4]
DECIMALS = [number and Decimal(number) / 4 for number in NUMBERS]


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_arrow])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (LABELS, pl.String),
        (LABELS, pl.Categorical),
        (LABELS, pl.Enum(["c", "unused", "b", "a"])),
        (BOOLEANS, pl.Boolean),
        (NUMBERS, pl.UInt8),
        (DECIMALS, pl.Decimal(scale=2)),
    ],
)
def test_foreign_null_of_any_dtype_is_missing(fit_function, convert, values, dtype):
    unused = {"empty": [None] * 8, "day": [date(2024, 1, 1)] * 8}
    table = convert(pl.DataFrame(COLUMNS | unused | {"v": pl.Series(values, dtype=dtype)}))
    with pytest.warns(UserWarning, match="Dropped 1 of 8 rows.*'v'"):
        fit = fit_function("y ~ x + v", table)
    clean = TABLE.assign(v=values).drop(3)
    predicted = fit.predict(table)
    assert_close(predicted.drop(3), fit_function("y ~ x + v", clean).predict(clean))
    assert np.isnan(predicted[3])


@parametrize_tables
@pytest.mark.parametrize(
    ("value", "message"), [(date(2024, 1, 1), "'v' holds dates"), (None, "Every row.*'v'")]
)
def test_foreign_table_with_dates_or_empty_column_raises(create_table, value, message):
    with pytest.raises(ValueError, match=message):
        ml.ridge("y ~ x + v", create_table(COLUMNS | {"v": [value] * 8}))


@parametrize_tables
@pytest.mark.parametrize("regressor", [RidgeRegressor, SpikeSlabRegressor])
def test_estimator_with_foreign_table_checks_feature_names(create_table, regressor):
    model = regressor().fit(create_table(select_columns("x", "z")), pl.Series(COLUMNS["y"]))
    expected = regressor().fit(TABLE[["x", "z"]], TABLE.y)
    assert_close(
        model.predict(create_table(select_columns("x", "z"))), expected.predict(TABLE[["x", "z"]])
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(create_table(select_columns("z", "x")))


@pytest.mark.slow
def test_conversion_needs_no_pyarrow_for_polars_and_no_narwhals_for_pandas():
    program = f"""
import sys
sys.modules["pyarrow"] = None
import mathlib as ml
columns = {COLUMNS}
expected = ml.ridge({select_columns("x", "g")}, columns["y"]).coef
assert "narwhals" not in sys.modules
import polars as pl
table = pl.DataFrame(columns).cast({{"g": pl.Categorical}})
assert ml.ridge(table["x", "g"], table["y"]).coef.equals(expected)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
