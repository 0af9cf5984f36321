"""Selecting terms by names, by flags or by a mask."""

import numpy as np
import pandas as pd
import pytest
from support import SMALL_TABLE

import mathlib as ml

SELECTORS_OF_X = [
    {"x": True, "z": False},
    pd.Series({"z": False, "x": True}),
    [True, False],
    np.array([True, False]),
    pd.Series(["x"]),
]


@pytest.mark.parametrize("selector", SELECTORS_OF_X)
def test_selector_with_flags_selects_only_true_terms(selector):
    fit = ml.ridge("y ~ x + z", SMALL_TABLE, k=5, standardize=False, unshrunk=selector)
    assert fit.coef["z"] == pytest.approx(-0.127986, abs=5e-7)
    for parameter in ("always", "unshrunk"):
        actual, expected = (
            ml.spike_slab("y ~ x + z", SMALL_TABLE, **{parameter: value})
            for value in (selector, "x")
        )
        assert actual.pip.equals(expected.pip)


def test_selector_mask_is_not_read_as_integer_column_names():
    X = pd.DataFrame(SMALL_TABLE[["x", "z"]].to_numpy())
    fit = ml.ridge(X, SMALL_TABLE["y"], k=5, standardize=False, unshrunk=[True, False])
    assert fit.coef.iloc[1] == pytest.approx(-0.127986, abs=5e-7)


@pytest.mark.parametrize("selector", [{"x": 1, "z": 0}, ["x", True], [True], True])
def test_selector_if_ambiguous_raises(selector):
    with pytest.raises((TypeError, ValueError), match="unshrunk"):
        ml.ridge("y ~ x + z", SMALL_TABLE, unshrunk=selector)
