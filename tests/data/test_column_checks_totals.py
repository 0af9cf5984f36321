"""A last row that equals the sum of the others only by chance is fitted."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mathlib as ml
from mathlib.estimators import RidgeRegressor, SpikeSlabRegressor

Y = np.array([2, 3, 5, 4, 9, 11, 17, 20])
X = np.arange(1, 9)


@pytest.mark.slow
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_fit_accepts_integers_that_add_up_by_chance(convert):
    arrays = np.random.default_rng(0).integers(-3, 4, (1000, 12, 5))
    is_total = (arrays[:, -1] == arrays[:, :-1].sum(axis=1)) & (arrays[:, -1] != 0)
    suspects = arrays[is_total[:, -1] & is_total[:, :-1].any(axis=1)]
    assert len(suspects)
    for array in suspects:
        predictors, response = convert(array[:, :-1]), array[:, -1]
        for fit_function in (ml.ridge, ml.spike_slab):
            assert fit_function(predictors, response).n == 12
        assert len(ml.ridge_path(predictors, response, [1, 2]).coef) == 2
        for regressor in (RidgeRegressor, SpikeSlabRegressor):
            assert regressor().fit(predictors, response).result_.n == 12


def test_unlabelled_totals_warn_in_table_but_not_in_array(recwarn):
    table = pd.DataFrame({"x": [*X, X.sum()], "y": [*Y, Y.sum()]})
    assert ml.ridge(table[["x"]].to_numpy(), table.y).n == 9
    assert not recwarn
    with pytest.warns(UserWarning, match="totals"):
        assert ml.ridge("y ~ x", table).n == 9
