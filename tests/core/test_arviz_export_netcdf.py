"""The export to ArviZ can be saved as netCDF, whatever the index."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import mathlib as ml

DATA = ml.datasets.load("hald").head(8)[["x1", "y"]]
DAYS = pd.date_range("2020-01-01", periods=8)
PRESERVED_INDEXES = {
    "range": pd.RangeIndex(10, 18),
    "float": pd.Index(np.arange(8) / 2),
    "nullable": pd.Index(range(10, 18), dtype="Int64"),
    "object_integer": pd.Index(range(10, 18), dtype=object),
    "string": pd.Index(list("abcdefgé")),
    "categorical": pd.CategoricalIndex(list("abcdefgh")),
    "datetime": DAYS,
    "timedelta": DAYS - DAYS[0],
}
STRINGIFIED_INDEXES = {
    "period": DAYS.to_period("D"),
    "zoned": pd.date_range("2020-10-24 22:00", periods=8, freq="h", tz="Europe/London"),
    "categorical_period": pd.CategoricalIndex(DAYS.to_period("D")),
    "interval": pd.interval_range(0, 8),
    "date": pd.Index(DAYS.date),
    "time": pd.Index([datetime.time(hour) for hour in range(8)]),
    "decimal": pd.Index(map(Decimal, range(8))),
    "complex": pd.Index(np.arange(8) * 1j),
    "mixed": pd.Index([1, *"bcdefgh"]),
    "missing": pd.Index([None, *"bcdefgh"]),
    "tuple": pd.Index([(i, "a") for i in range(8)], tupleize_cols=False),
}
NUMBERED_INDEXES = {
    "duplicates": pd.Index(list("aacdefgh")),
    "equal_strings": pd.Index([1, *"1cdefgh"]),
    "multi": pd.MultiIndex.from_product([["a", "b"], range(4)]),
}
INDEX_CASES = {
    **{name: (index, list(index)) for name, index in PRESERVED_INDEXES.items()},
    **{name: (index, list(map(str, index))) for name, index in STRINGIFIED_INDEXES.items()},
    **{name: (index, list(range(8))) for name, index in NUMBERED_INDEXES.items()},
    "control": (pd.Index(list("\0bcdefgh")), [r"\x00", *"bcdefgh"]),
}


@pytest.mark.parametrize("case", INDEX_CASES)
def test_to_arviz_with_any_index_round_trips_through_netcdf(case, tmp_path):
    index, expected = INDEX_CASES[case]
    tree = ml.ridge("y ~ x1", DATA.set_axis(index), k=1).to_arviz(draws=5, rng=0)
    for name, group in tree.children.items():  # SciPy's engine writes one group to a file
        group.to_dataset().to_netcdf(tmp_path / name, engine="scipy")
    observed = xr.load_dataset(tmp_path / "observed_data", engine="scipy")
    assert list(observed.indexes["row"]) == expected
    assert_array_equal(observed["y"], DATA["y"])
