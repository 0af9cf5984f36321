"""A term sees the training columns' types, for training rows and new rows of any table library."""

import pickle
import unicodedata
from datetime import UTC, date, datetime
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mathlib as ml

Y = np.array([2, 3, 5, 4, 9, 11, 17, 20])
X = np.arange(1, 9)
LEVELS = ["low", "medium", "high", "extreme"]
GRADES = pd.Categorical.from_codes([0, 0, 1, 1, 2, 2, 1, 2], LEVELS, ordered=True)
HOURS = pd.date_range("2024-01-01 08:00", periods=8, freq="h", tz="Europe/Berlin")
DAYS = pd.date_range("2024-01-01", periods=8, unit="us")
CODES = np.array([1, 2, 3, 1, 2, 3, 3, 2])
IDS = 2**60 + np.array([1, 1, 2, 2, 3, 3, 1000, 1000])
DOSES = np.float32([0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4])
SCORES = "v.map({'low': 1, 'medium': 2, 'high': 4})"

# TYPED_TABLES preserve a column's dtype. Tables of Python objects preserve only its values.
TYPED_TABLES = {
    "pandas": lambda frame: frame,
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable": lambda frame: frame.convert_dtypes(),
    "pyarrow": pa.table,
    "polars": lambda frame: pl.DataFrame([convert_to_polars(frame[name]) for name in frame]),
    "dict of pyarrow": lambda frame: {name: pa.array(frame[name]) for name in frame},
}
TABLES = TYPED_TABLES | {
    "dict": lambda frame: frame.to_dict("list"),
    "object": lambda frame: frame.astype(object),
}
NEW_TABLES = TABLES | {
    "records": lambda frame: frame.to_dict("records"),
    "array": lambda frame: frame.to_numpy(),
}

assert_close = partial(assert_allclose, rtol=1e-8, atol=1e-9)  # rounding
assert_six_decimals = partial(assert_allclose, rtol=0, atol=5e-7)


def convert_to_polars(column):
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return pl.Series(column.name, column.tolist(), pl.Enum(column.cat.categories.tolist()))
    return pl.from_pandas(column)


def create_frame(values):
    return pd.DataFrame({"v": values, "y": Y})


def fit_least_squares(term, values):
    return ml.ridge(f"y ~ {term}", create_frame(values), k=0)


# term, training column, the term's values, new value, the term's value there, prediction
CASES = {
    "time zone": ("v.dt.hour", HOURS, X + 7, HOURS[4].tz_convert("UTC"), 12, 10.178571),
    "unit": ("v.astype(int)", DAYS, DAYS.asi8, np.datetime64("2024-01-10"), 17048448e8, 23.214286),
    "order": ("I(v >= 'medium')", GRADES, X > 2, "high", 1, 11),
    "unused level": ("I(v >= 'medium')", GRADES, X > 2, "extreme", 1, 11),
    "integer": ("I(v == 3)", CODES, CODES == 3, 3.0, 1, 11),
    "large integer": ("I(v > 2**60 + 2)", IDS, X > 4, 2**60 + 3, 1, 14.25),
    "float32": ("I(v > 0.2)", DOSES, X > 4, 0.2, 0, 3.5),
    "scores": (SCORES, GRADES.as_unordered(), [1, 1, 2, 2, 4, 4, 2, 4], "high", 4, 13.8125),
}


@pytest.mark.slow
@pytest.mark.parametrize("library", TYPED_TABLES)
@pytest.mark.parametrize("case", CASES)
def test_term_in_any_library_matches_precomputed_column(case, library):
    term, values, computed, new, new_computed, expected = CASES[case]
    table = TYPED_TABLES[library](create_frame(values))
    formula = f"y ~ {term}"
    plain = np.array(computed, dtype=float)

    fit = pickle.loads(pickle.dumps(ml.ridge(formula, table, k=0)))
    assert_six_decimals(fit.predict({"v": new}), expected)
    for convert in NEW_TABLES.values():
        assert_six_decimals(fit.predict(convert(pd.DataFrame({"v": [new]}))), expected)
    assert_close(ml.ridge_path(formula, table, [1, 5]).coef, ml.ridge_path(plain, Y, [1, 5]).coef)
    assert_close(
        ml.spike_slab(formula, table, prior=ml.GPrior()).predict({"v": new}),
        ml.spike_slab(plain, Y, prior=ml.GPrior()).predict([new_computed]),
    )


@pytest.mark.parametrize("library", TABLES)
def test_category_of_large_integers_keeps_levels_despite_missing_value(library):
    frame = create_frame(pd.array([*IDS[:-1].tolist(), None], dtype="Int64"))
    with pytest.warns(UserWarning, match="Dropped 1"):
        fit = ml.ridge("y ~ C(v)", TABLES[library](frame), k=0)
    assert len(fit.coef) == 4
    assert_close(fit.predict({"v": [2**60 + 2, None]}), [4.5, np.nan])


@pytest.mark.parametrize(
    ("term", "values", "expected"),
    [
        ("I(v**5)", X * 10**5, (X * 1e5) ** 5),
        ("I(v * v)", np.int8(X * 15), (X * 15) ** 2),
        ("I(v + v)", X * 2**59 + 2**61, X * 2.0**60),
        ("I(v - 5)", np.uint8(X), X - 5),
        ("v.apply(np.square)", X * 10**10, (X * 1e10) ** 2),
        ("v.pow(5)", X * 10**5, (X * 1e5) ** 5),
        ("I(v**2)", np.float16(X * 100), (X * 100) ** 2),
        ("I(v + v)", X > 4, 2 * (X > 4)),
        ("I((v > 2) + (v > 4))", X, [0, 0, 1, 1, 2, 2, 2, 2]),
        ("I(v % 2)", IDS, [1, 1, 0, 0, 1, 1, 0, 0]),
        ("I(v % 2)", np.uint64(IDS) + 2**63, [1, 1, 0, 0, 1, 1, 0, 0]),
        ("I(v - 2**60)", IDS, IDS - 2**60),
        ("I(v.astype(str) == '3')", CODES, CODES == 3),
        ("I(v > 0.2)", DOSES, X > 4),
        ("v.isin([0.1, 0.3])", DOSES, [1, 1, 0, 0, 1, 1, 0, 0]),
        ("v.map({True: 5, False: 2})", X > 4, 3 * (X > 4)),
        ("v.map({1: 5, 0: 2})", X > 4, 3 * (X > 4)),
        (SCORES, GRADES, [1, 1, 2, 2, 4, 4, 2, 4]),
        (SCORES, GRADES.remove_unused_categories(), [1, 1, 2, 2, 4, 4, 2, 4]),
        ("v.dt.day", DAYS.date, X),
    ],
)
def test_term_slope_matches_exact_arithmetic(term, values, expected):
    centered = np.array(expected, dtype=float) - np.mean(expected)
    slope = centered @ Y / (centered @ centered)
    assert_allclose(fit_least_squares(term, values).coef, [slope], rtol=1e-9)  # rounding


@pytest.mark.parametrize("library", TYPED_TABLES)
@pytest.mark.parametrize("fit_function", [partial(ml.ridge, k=0), ml.spike_slab])
@pytest.mark.parametrize("term", ["I(v > 4)", "v"])
def test_nan_in_arrow_column_is_missing(term, fit_function, library):
    values = np.where(X == 6, np.nan, X)
    table = create_frame(pd.arrays.ArrowExtensionArray(pa.array(values)))
    table = TYPED_TABLES[library](table)
    with pytest.warns(UserWarning, match="Dropped 1"):
        fit = fit_function(f"y ~ {term}", table)
    expected = fit_function(f"y ~ {term}", create_frame(X).drop(5))
    assert_close(fit.predict(table), expected.predict({"v": values}))


@pytest.mark.parametrize(
    ("term", "values", "new"),
    [
        ("I(v == 3)", CODES, "3"),
        ("I(v == 3)", pd.Categorical(CODES), "3"),
        ("I(v == '3')", CODES.astype(str), 3),
        ("I(v == True)", X > 4, "True"),
        ("I(v >= 'medium')", GRADES, "unknown"),
        ("v.dt.hour", HOURS, datetime(2024, 1, 1, 12)),
        ("v.dt.day", DAYS, datetime(2024, 1, 1, tzinfo=UTC)),
        ("v.astype(int)", DAYS, 5),
        ("v.astype(int)", DAYS.as_unit("ns"), date(3000, 1, 1)),
        ("v.astype(int)", DAYS.to_period("D"), pd.Period("2024-01")),
        ("v.dt.total_seconds()", X.astype("m8[s]"), pd.Timedelta(1500, "ms")),
    ],
)
def test_predict_with_inconvertible_type_raises(term, values, new):
    fit = fit_least_squares(term, values)
    with pytest.raises(ValueError, match="Column 'v'"):
        fit.predict({"v": new})


@pytest.mark.parametrize(
    ("term", "values", "new", "expected"),
    [
        ("I(v + 1)", X, 4.5, Y.mean()),
        ("I(v > 0.2)", np.repeat([0.1, 0.2, 0.3, 0.4], 2), np.float32(0.2), 3.5),
        ("I(v > 0.2)", DOSES, float(np.float32(0.2)), 3.5),
        ("I(v > 0.2)", DOSES, 0.2 + 1e-12, 14.25),
        ("I(v == 'low')", GRADES.as_unordered(), "unknown", 11),
        ("I(v == 'é')", np.where(X > 4, "é", "a"), unicodedata.normalize("NFD", "é"), 14.25),
    ],
)
def test_predict_with_convertible_type_keeps_value(term, values, new, expected):
    assert_close(fit_least_squares(term, values).predict({"v": new}), expected)


def test_fit_and_predict_leave_table_unchanged():
    table = TYPED_TABLES["arrow-backed"](create_frame(DOSES)).assign(z=np.int8(CODES))
    original = table.copy()
    ml.ridge("y ~ I(v > 0.2) + log(z)", table).predict(table)
    pd.testing.assert_frame_equal(table, original)


# For each kind: the term, its value for integer codes, and the codes in each storage type.
NUMBER_DTYPES = ["int8", "uint8", "int32", "uint64", "float32", "float64", "Int16"]
ZONES = ["UTC", "Europe/Berlin", "America/St_Johns"]
UNITS = ["s", "ms", "us", "ns"]


@st.composite
def draw_columns(draw, training_codes, new_codes):
    """Return a term, a function that computes it from codes, and the two encoded columns."""
    kind = draw(st.sampled_from(["integer", "decimal", "datetime", "timedelta", "ordered"]))
    zone = draw(st.sampled_from(ZONES))
    columns = []
    for is_new, codes in enumerate([training_codes, new_codes]):
        unit = draw(st.sampled_from(UNITS))
        if kind == "integer":
            column = pd.Series(20 * codes).astype(draw(st.sampled_from(NUMBER_DTYPES)))
        elif kind == "decimal":
            column = pd.Series(codes / 10).astype(draw(st.sampled_from(["float32", "float64"])))
        elif kind == "timedelta":
            column = pd.Series(pd.to_timedelta(codes, "h").as_unit(unit))
        elif kind == "datetime":
            times = pd.Timestamp("2024-06-01", tz=zone) + pd.to_timedelta(codes, "h")
            stored_zone = draw(st.sampled_from(ZONES)) if is_new else zone
            column = pd.Series(times.tz_convert(stored_zone).as_unit(unit))
        else:
            names = list("qwerty")
            order = draw(st.permutations(names)) if is_new else names
            column = pd.Series(pd.Categorical(np.array(names)[codes], order, ordered=True))
        columns.append(column)
    terms = {
        "integer": [
            ("I(v**2 - v)", lambda c: 400 * c**2 - 20 * c),
            ("I(v == 40)", lambda c: c == 2),
        ],
        "decimal": [
            ("I(v > 0.2)", lambda c: c > 2),
            ("v.isin([0.1, 0.3])", lambda c: abs(c - 2) == 1),
        ],
        "timedelta": [("v.astype(int)", lambda c: c)],
        "datetime": [("v.dt.hour", lambda c: c), ("v.astype(int)", lambda c: c)],
        "ordered": [("I(v >= 'e')", lambda c: c >= 2)],
    }
    return *draw(st.sampled_from(terms[kind])), *columns


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(
    st.data(), st.permutations([0, 1, 1, 2, 2, 3, 4, 4]), st.lists(st.integers(0, 5), min_size=1)
)
def test_predict_is_invariant_to_dtype_and_table_library(data, training_codes, new_codes):
    training_codes, new_codes = np.array(training_codes), np.array(new_codes)
    term, compute, training, new = data.draw(draw_columns(training_codes, new_codes))
    table = TYPED_TABLES[data.draw(st.sampled_from(list(TYPED_TABLES)))](create_frame(training))
    missing = data.draw(st.booleans())
    new = pd.DataFrame({"v": new}).reindex(range(len(new) + missing))
    new_table = NEW_TABLES[data.draw(st.sampled_from(list(NEW_TABLES)))](new)

    line = np.polyfit(compute(training_codes).astype(float), Y, 1)
    expected = [*np.polyval(line, compute(new_codes).astype(float)), *[np.nan] * missing]
    fit = ml.ridge(f"y ~ {term}", table, k=0)
    assert_close(fit.predict(new_table), expected)
