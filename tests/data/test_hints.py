"""An error about a misread file names a remedy that works in the library of the table."""

from functools import partial
from io import StringIO

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import mathlib as ml

assert_close = partial(assert_allclose, rtol=1e-8, atol=1e-9)  # rounding
Y = np.array([2, 3, 5, 4, 9, 11, 17, 20])
X = np.arange(1, 9)
CSV = "x,y\n" + "".join(f"{x}.5,{y}\n" for x, y in zip(X, Y, strict=True))


@pytest.mark.parametrize(
    ("text", "options", "hint", "remedy"),
    [
        (CSV.replace(",", ";"), {}, 'separator=";"', {"separator": ";"}),
        (CSV + "?,3\n", {}, "null_values=['?']", {"null_values": ["?"]}),
        (CSV.replace("y\n", "y\nmg,kg\n"), {}, "after_header=1", {"skip_rows_after_header": 1}),
        (",\n" + CSV, {}, "skip_rows=1", {"skip_rows": 1}),
        (
            CSV.replace(",", ";").replace(".", ","),
            {"separator": ";"},
            "decimal_comma=True",
            {"decimal_comma": True},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped")
def test_misread_polars_table_names_working_polars_option(text, options, hint, remedy):
    with pytest.raises(ValueError, match="read_csv") as caught:
        ml.ridge("y ~ x", pl.read_csv(StringIO(text), **options))
    assert hint in str(caught.value)
    assert not any(option in str(caught.value) for option in ("sep=", "na_values=", "skiprows="))
    table = pl.read_csv(StringIO(text), **options | remedy)
    assert_close(ml.ridge("y ~ x", table, k=0).coef, 109.5 / 42)
