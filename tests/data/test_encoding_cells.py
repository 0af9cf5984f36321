"""Nested categories and empty cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mathlib as ml

NESTED = pd.DataFrame(
    {
        "g": [*"aaaaaabbbbbb"],
        "s": [*"pppqqqrrrsss"],
        "y": [1, 2, 3, 5, 6, 7, 10, 11, 12, 20, 21, 22],
    }
)


def create_unbalanced_table():
    rng = np.random.default_rng(0)
    cells = [(g, s) for g, levels in {"a": "pqr", "b": "pq", "c": "p"}.items() for s in levels]
    table = pd.DataFrame(cells * 8, columns=["g", "s"])
    table["t"] = np.repeat([*"uv"], 24)
    table["x"] = rng.standard_normal(48)
    return table.assign(y=np.tile([1, 2, 6, 4, 9, 3], 8) + rng.standard_normal(48))


@pytest.mark.parametrize("terms", ["g / s", "g + s %in% g"])
def test_ridge_nested_unique_names_matches_least_squares(terms):
    fit = ml.ridge(f"y ~ {terms}", NESTED, k=0)
    difference = fit.contrast({"g[b]": 1, "g[a]": -1})[["coef", "lower", "upper"]]
    assert_allclose(difference, [12, 10.668628, 13.331372], atol=1e-6)
    assert fit.coef.index[2:].tolist() == ["g[a]:s[p]", "g[a]:s[q]", "g[b]:s[r]", "g[b]:s[s]"]


def test_default_fit_nested_unique_names_matches_reused_names(fit_function):
    reused = NESTED.assign(s=[*"pppqqqpppqqq"])
    expected = fit_function("y ~ g / s", reused).summary()
    assert_allclose(fit_function("y ~ g / s", NESTED).summary(), expected, rtol=1e-6)


@pytest.mark.parametrize("terms", ["g / s", "g / s / t", "(g / s) * t", "(g / s) * x", "g / s / x"])
def test_default_fit_unbalanced_nesting_is_invariant_to_names(fit_function, terms):
    table = create_unbalanced_table()
    renamed = table.assign(s=table.g + table.s)
    expected = fit_function(f"y ~ {terms}", table).summary()
    assert_allclose(fit_function(f"y ~ {terms}", renamed).summary(), expected, atol=1e-6)


@pytest.mark.parametrize("terms", ["g / s / t", "(g / s) * t"])
def test_ridge_unbalanced_nesting_fits_cell_means(terms):
    table = create_unbalanced_table()
    fit = ml.ridge(f"y ~ {terms}", table, k=0)
    assert_allclose(fit.predict(table), table.groupby([*"gst"]).y.transform("mean"))
    group_means = table.groupby([*"gs"]).y.mean().groupby("g").mean()
    assert_allclose(fit.intercept + fit.coef[["g[a]", "g[b]", "g[c]"]], group_means)


def test_predict_unobserved_nested_cell_names_cell(fit_function):
    with pytest.raises(ValueError, match=r"g\[a\]:s\[r\]"):
        fit_function("y ~ g / s", NESTED).predict({"g": "a", "s": "r"})


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (ml.ridge, {"k": 0}),
        (ml.ridge_path, {"ks": [0, 1]}),
        (ml.ridge, {"unshrunk": ["t", "t:x"]}),
        (ml.spike_slab, {"unshrunk": ["t", "t:x"]}),
        (ml.spike_slab, {"prior": ml.GPrior(), "always": ["t", "t:x"]}),
    ],
)
@pytest.mark.parametrize("origin", [0, 5])
def test_flat_prior_constant_predictor_in_cell_names_cell(method, settings, origin):
    table = pd.DataFrame({"t": [*"CCCAAABBB"], "y": [1, 2, 3, 4, 6, 9, 3, 4, 8]})
    table["x"] = origin + np.array([0, 0, 0, 1, 2, 3, 1, 2, 4])
    with pytest.raises(ValueError, match=r"in 't\[C\]':"):
        method("y ~ t + t:x", table, **settings)
    remedied = ml.ridge("y ~ t + t:x", table[table.t != "C"], k=0)
    assert_allclose(remedied.predict({"t": "A", "x": origin + 2}), 19 / 3)


def test_ridge_crossed_cell_without_rows_names_cell():
    with pytest.raises(ValueError, match=r"g\[b\]:s\[r\]"):
        ml.ridge("y ~ g * s", create_unbalanced_table(), k=0)
