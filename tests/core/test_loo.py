"""The residual table, the report of unusual rows, and comparison by elpd."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles.evidence import (
    simulate_weighted,
)

import mathlib as ml
from mathlib.estimators import RidgeRegressor


def test_residuals_all_terms_unshrunk_match_least_squares(fit_function):
    X, y, _ = simulate_weighted(20, 3)
    X[:, 2] = np.arange(20) == 5
    fit = fit_function(X, y, unshrunk=["x1", "x2", "x3"])
    assert_allclose(fit.residuals(), ml.ridge(X, y, k=0).residuals(), atol=1e-9)
    assert_allclose(fit.log_evidence, 0, atol=1e-9)


def simulate_body_sizes():
    rng = np.random.default_rng(1)
    height = rng.normal(170, 9, 200)
    weight = 0.9 * height - 85 + rng.normal(0, 7, 200)
    return pd.DataFrame({"height": height, "weight": weight}).rename(index="p{}".format)


def test_report_swapped_values_names_row(fit_function):
    table = simulate_body_sizes()
    assert "Unusual" not in repr(fit_function("weight ~ height", table))
    table.loc["p11"] = table.loc["p11"].to_numpy()[::-1]
    fit = fit_function("weight ~ height", table)
    assert "row 'p11': far" in repr(fit)
    assert "p11" in fit._repr_html_()


def test_selection_influence_is_largest_for_swapped_pair():
    table = simulate_body_sizes()
    table.loc["p11"] = table.loc["p11"].to_numpy()[::-1]
    assert ml.spike_slab("weight ~ height", table).residuals()["influence"].idxmax() == "p11"


@pytest.mark.slow
def test_report_clean_data_names_no_row():
    shapes = [(3, 1), (5, 3), (12, 4), (30, 29), (30, 200), (200, 5), (3000, 10)]
    false_positives = 0
    for shape, seed, k in product(shapes, range(5), [None, 1.0]):
        X, y, w = simulate_weighted(*shape, seed)
        false_positives += "Unusual" in repr(ml.ridge(X, y, k=k))
        assert "Unusual" not in repr(ml.ridge(X, X.sum(axis=1), k=k, weights=w))
    assert (
        false_positives <= 1
    )  # at one in a thousand, 70 fits raise two with a probability of 0.002


def test_residuals_of_estimator_raises():
    table = simulate_body_sizes()
    table.loc["p11"] = table.loc["p11"].to_numpy()[::-1]
    result = RidgeRegressor().fit(table[["height"]], table["weight"]).result_
    assert "Unusual" not in repr(result)
    with pytest.raises(ValueError, match="training rows"):
        result.residuals()


def test_residuals_with_missing_values_index_used_rows():
    table = simulate_body_sizes()
    table.loc["p3", "height"] = np.nan
    with warnings.catch_warnings(action="ignore"):
        fit = ml.ridge("weight ~ height", table)
    residuals = fit.residuals()
    assert_allclose(residuals["fitted"], fit.predict(table.dropna()))
    assert residuals.index.equals(table.dropna().index)
    residuals.iloc[:] = 0
    assert fit.residuals().to_numpy().all()


def test_compare_reordered_rows_ranks_by_paired_elpd():
    table = simulate_body_sizes().assign(noise=simulate_weighted(200, 1)[0])
    poor = ml.ridge("weight ~ noise", table)
    good = ml.spike_slab("weight ~ height", table.iloc[::-1])
    ranking = ml.compare({"poor": poor, "good": good})
    differences = poor.residuals()["elpd"] - good.residuals()["elpd"]
    assert ranking.index.tolist() == ["good", "poor"]
    expected = [[good.elpd, 0, 0], [poor.elpd, differences.sum(), 200 * differences.sem()]]
    assert_allclose(ranking[["elpd", "difference", "se"]], expected)


def test_compare_incompatible_fits_raises():
    table = simulate_body_sizes()
    fit = ml.ridge("weight ~ height", table)
    others = {
        "different rows.*'p0'": ml.ridge("weight ~ height", table.iloc[1:]),
        "different responses": ml.ridge("log(weight) ~ height", table),
    }
    for cause, other in others.items():
        with pytest.raises(ValueError, match=cause):
            ml.compare({"a": fit, "b": other})
    weighted = ml.ridge("weight ~ height", table, weights="height")
    ranked = ml.compare({"a": fit, "b": weighted})
    assert ranked["elpd"].to_dict() == pytest.approx({"a": fit.elpd, "b": weighted.elpd})
    with pytest.raises(TypeError, match="by name"):
        ml.compare([fit, fit])
    with pytest.raises(TypeError, match="'b' must be a result"):
        ml.compare({"a": fit, "b": 3})
