"""Prediction for new rows with undefined terms, infinity or another Unicode form."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import mathlib as ml
from mathlib.data import model_frame

TABLE = ml.datasets.load("hald").assign(g=["Zürich", "Genève", "Bern"] * 4 + ["Bern"])


@pytest.mark.parametrize(
    ("term", "undefined_at"),
    [
        ("log(x1)", -1),
        ("log(x1)", 0),
        ("I(1 / x1)", 0),
        ("g:sqrt(x1)", -1),
        ("bs(x1, df=4, extrapolation='na')", 99),
        ("bs(log(x1), df=4)", -1),
        ("cr(log(x1), df=3)", -1),
        ("cc(log(x1), df=3)", -1),
        ("poly(log(x1), 2)", -1),
        ("scale(log(x1))", -1),
        ("C(round(log(x1)))", -1),
    ],
)
@pytest.mark.parametrize("cells", [1, model_frame.BLOCK_CELLS])
def test_predict_with_undefined_term_returns_nan_for_that_row(
    term, undefined_at, cells, monkeypatch
):
    monkeypatch.setattr(model_frame, "BLOCK_CELLS", cells)
    fit = ml.ridge(f"y ~ x2 + {term}", TABLE, k=1)
    new = TABLE[:4].assign(x1=[7, undefined_at, 11, undefined_at])
    for predict in (fit.predict, fit.predict_interval):
        with pytest.warns(UserWarning, match="no finite value") as caught:
            predictions = np.asarray(predict(new))
        (warning,) = caught
        assert fit._design.terms.name_list[-1] in str(warning.message)
        assert warning.filename == __file__
        assert np.isnan(predictions[1::2]).all()
        np.testing.assert_allclose(predictions[::2], predict(new[::2]), 1e-9)


@pytest.mark.parametrize("formula", ["y ~ x1", "y ~ x1 + g", "y ~ log(x1)"])
def test_predict_with_infinite_input_raises(formula):
    with pytest.raises(ValueError, match="'x1' holds inf"):
        ml.ridge(formula, TABLE).predict(TABLE[:2].assign(x1=[1, np.inf]))


@pytest.mark.parametrize(("training_form", "new_form"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_predict_matches_level_in_either_unicode_form(training_form, new_form, dtype):
    def normalize_levels(form):
        return TABLE.assign(g=TABLE.g.str.normalize(form).astype(dtype))

    fit = ml.ridge("y ~ x1 + g", normalize_levels(training_form))
    pd.testing.assert_series_equal(
        fit.predict(normalize_levels(new_form)), fit.predict(normalize_levels(training_form))
    )
    with pytest.raises(ValueError, match="never saw"):
        fit.predict({"x1": 1, "g": unicodedata.normalize(new_form, "Neuchâtel")})
