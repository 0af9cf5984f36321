"""Settings that are given by name match any equivalent spelling of a term."""

import unicodedata
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mathlib as ml

TABLE = pd.DataFrame(
    {"x": np.arange(1, 9), "z": [1, 0, 0, 1, 1, 0, 1, 0], "y": [2, 3, 5, 4, 9, 11, 17, 20]}
)
assert_close = partial(assert_allclose, rtol=1e-9, atol=1e-11)  # rounding
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("table_form", "argument_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_name_matches_in_either_unicode_form(fit_function, table_form, argument_form):
    def rename_columns(form):
        names = {"x": "durée", "w": "précision"}
        names = {old: unicodedata.normalize(form, new) for old, new in names.items()}
        return TABLE.assign(w=TABLE.x % 3 + 1).rename(columns=names)

    def fit_model(table):
        x, _, _, w = table.columns
        setting = {"prior_mean": {x: 1}} if fit_function is ml.ridge else {"always": x}
        return fit_function("y ~ .", rename_columns(table_form), weights=w, **setting)

    expected = fit_model(rename_columns(table_form)).predict_interval(rename_columns(table_form))
    assert_close(
        fit_model(rename_columns(argument_form)).predict_interval(rename_columns(argument_form)),
        expected,
    )


def test_setting_name_ignores_spacing_in_expression(fit_function):
    def fit_model(name):
        if fit_function is ml.ridge:
            return fit_function("y ~ z + I(x**2)", TABLE, prior_mean={name: 1})
        prior = ml.SpikeSlab(V={name: 4}, c={name: 0.1})
        return fit_function(
            "y ~ z + I(x**2)", TABLE, prior=prior, inclusion={name: 0.9}, always=[name]
        )

    assert_close(fit_model("I(x**2)").coef, fit_model("I( x ** 2 )").coef)
