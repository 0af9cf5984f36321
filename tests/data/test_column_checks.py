"""The column checks accept valid tables, and warn of likely mistakes."""

from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

TABLE = pd.DataFrame(
    {"x": np.arange(1, 9), "z": [1, 0, 0, 1, 1, 0, 1, 0], "y": [2, 3, 5, 4, 9, 11, 17, 20]}
)
assert_close = partial(assert_allclose, rtol=1e-9, atol=1e-11)  # rounding
pytestmark = pytest.mark.filterwarnings("error")


def assert_fits_like_letters(fit_function, levels):
    codes = np.arange(8) % len(levels)
    table = TABLE.assign(g=np.array(levels)[codes])
    letters = TABLE.assign(g=np.array(list("abcd"))[codes])
    assert_close(
        fit_function("y ~ g", table).predict(table), fit_function("y ~ g", letters).predict(letters)
    )


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["+", "-"], ["+", "−"], ["NA", "EU", "AS"], ["I", "II", "III"]]
)
def test_fit_with_valid_levels_does_not_warn(fit_function, levels):
    assert_fits_like_letters(fit_function, levels)


@pytest.mark.parametrize(
    ("levels", "warning"),
    [
        (["10mg", "20mg", "40mg"], "fitted as categories.*'10mg'"),
        (["0", "1", "2", "3+"], "fitted as categories"),
        (["<5", "5-10", ">10"], "fitted as categories"),
        (["1:10", "1:20", "1:40"], "fitted as categories"),
        (["north", "North", "south"], "both 'north' and 'North'"),
        (["north", "north.", "south"], "both 'north' and 'north.'"),
        (["north", "?", "south"], r"holds '\?'.*na_values="),
        (["north", "-", "south"], "holds '-'.*na_values="),
    ],
)
def test_fit_with_suspicious_levels_warns(fit_function, levels, warning):
    with pytest.warns(UserWarning, match=warning):
        assert_fits_like_letters(fit_function, levels)


@pytest.mark.parametrize("levels", [["1,5", "2,5"], ["0", "1", "n/a "], ["1", "2"]])
def test_fit_with_repeated_numbers_as_text_raises(fit_function, levels):
    with pytest.raises(ValueError, match="numbers that were read as text"):
        assert_fits_like_letters(fit_function, levels)


def test_fit_with_na_code_read_as_missing_suggests_remedy(fit_function):
    text = TABLE.assign(g=["NA", "EU", "AS", "EU"] * 2).to_csv(index=False)
    with pytest.warns(UserWarning, match="keep_default_na=False"):
        fit_function("y ~ g", pd.read_csv(StringIO(text)))
    corrected = pd.read_csv(StringIO(text), keep_default_na=False, na_values="")
    assert fit_function("y ~ g", corrected).n == 8


def test_fit_with_many_rare_levels_only_warns(fit_function):
    table = pd.DataFrame({"g": list("abcdefghijklmn" + "zzzzzz"), "y": np.sin(np.arange(20))})
    with pytest.warns(UserWarning, match="like an ID"):
        assert len(fit_function("y ~ g", table).coef) == 15


@pytest.mark.parametrize("values", [[1, 1, 2, 4, 8, 16, 32], 2.0 ** np.arange(40)])
def test_fit_with_doubling_values_is_not_rejected_as_totals(fit_function, values):
    assert fit_function(values, 3 * np.array(values)).n == len(values)


def test_fit_with_totals_label_in_category_raises(fit_function):
    table = pd.DataFrame({"g": [*"aabbccab", "Total"], "y": [*TABLE.y, TABLE.y.sum()]})
    with pytest.raises(ValueError, match="row of totals"):
        fit_function("y ~ g", table)


@pytest.mark.parametrize("names", [["900.5", "902.1", "950.7"], ["0.5", "1.0", "1.5"]])
def test_fit_accepts_wavelengths_and_times_as_names(fit_function, names):
    table = TABLE.set_axis(names, axis=1)
    assert_close(
        fit_function(table.iloc[:, :2], table.iloc[:, 2]).coef, fit_function("y ~ .", TABLE).coef
    )


def test_fit_with_shifted_columns_suggests_remedy(fit_function):
    text = "y,x,z\n" + "".join(f"{y},{x},{z},\n" for x, z, y in TABLE.to_numpy())
    with pytest.warns(UserWarning, match="end in a comma.*index_col=False"):
        fit_function("y ~ x", pd.read_csv(StringIO(text)))
    with pytest.raises(ValueError, match=r"end in a comma.*index_col=False"):
        fit_function("y ~ x", pd.read_csv(StringIO(text.replace("\n2,", "\n2.5,"))))
    corrected = pd.read_csv(StringIO(text), index_col=False)
    assert_close(fit_function("y ~ x", corrected).coef, fit_function("y ~ x", TABLE).coef)
    assert fit_function("y ~ x", TABLE.assign(notes=np.nan)[::-1]).n == 8


@pytest.mark.parametrize("dtype", [bool, int])
def test_fit_with_binary_response_warns(fit_function, dtype):
    table = TABLE.astype({"z": dtype})
    for data in ("z ~ x", table), (table.x, table.z):
        with pytest.warns(UserWarning, match="'z' takes only two values.*not normal"):
            fit_function(*data)
