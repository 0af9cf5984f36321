"""Results in the compressed file formats of joblib and pandas."""

import joblib
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mathlib as ml

DATA = ml.datasets.load("hald").head(8)[["x1", "y"]]
FIT = ml.ridge("y ~ x1", DATA, k=1)


@pytest.mark.parametrize("compression", [3, "gzip", "bz2", "lzma", "xz"])
def test_load_compressed_joblib_file_names_joblib_load(compression, tmp_path):
    path = tmp_path / "fit"
    joblib.dump(FIT, path, compress=compression)
    with pytest.raises(ValueError, match=r"joblib\.load"):
        ml.load(path)
    assert_array_equal(joblib.load(path).coef, FIT.coef)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar", "tar.gz"])
def test_load_compressed_pandas_file_names_read_pickle(suffix, tmp_path):
    path = tmp_path / f"fit.pkl.{suffix}"
    pd.to_pickle(FIT, path)
    with pytest.raises(ValueError, match=r"pandas\.read_pickle"):
        ml.load(path)
    assert_array_equal(pd.read_pickle(path).coef, FIT.coef)
