"""Ordinary inputs that regression packages often get wrong, in both methods."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mathlib as ml

x, z, y = np.array([[1.0, 2, 3, 4, 5], [1, 0, 0, 1, 1], [2, 3, 5, 4, 6]])
TABLE = pd.DataFrame({"x": x, "z": z, "y": y})
GROUPS = pd.DataFrame({"g": list("AABBCC"), "y": [1, 3, 4, 6, 10, 12]})
u, v = np.array([[1.0, 1, -1, -1], [1, -1, 1, -1]])

fit_ridge = partial(ml.ridge, k=2, standardize=False)
fit_selection = partial(ml.spike_slab, prior=ml.GPrior(), inclusion=0.5)
assert_close = partial(
    assert_allclose, rtol=1e-9, atol=1e-9
)  # rounding, or values quoted to 9 decimals
assert_six_decimals = partial(assert_allclose, rtol=0, atol=5e-7)  # values quoted to 6 decimals


@pytest.fixture(params=[fit_ridge, fit_selection], ids=["ridge", "spike_slab"])
def fit_function(request):
    """Each method, with the settings for which the expected values were computed."""
    return request.param


def get_coefficients(fit):
    return np.append(fit.intercept, fit.coef)


def enumerate_g_prior(columns, y, weights=None):
    """Return the pips, and the intercept and slopes, from a least-squares fit of each model."""
    X, n = np.column_stack(columns), len(y)
    models, log_weights, slopes = np.array([*product([False, True], repeat=len(columns))]), [], []
    for model in models:
        A = np.column_stack([np.ones(n), X[:, model]])
        independent = np.linalg.matrix_rank(A) == A.shape[1]
        fit = sm.WLS(y, A, 1.0 if weights is None else weights).fit() if independent else None
        slopes.append(np.zeros(len(model)))
        log_weights.append(-np.inf)
        if fit:
            slopes[-1][model] = n / (n + 1) * fit.params[1:]
            unexplained = np.log1p(n * (1 - fit.rsquared))
            log_weights[-1] = ((n - 1 - model.sum()) * np.log1p(n) - (n - 1) * unexplained) / 2
    probability = special.softmax(log_weights)
    slope = probability @ slopes
    return probability @ models, np.append(np.average(y - X @ slope, weights=weights), slope)


def test_fit_reports_sd_and_interval():
    fit = fit_ridge(x, y)
    assert_close(get_coefficients(fit), [1.75, 0.75])
    assert_six_decimals(
        fit.summary().loc["x1", ["sd", "lower", "upper"]], [0.367990, 0.027546, 1.472454]
    )
    # In the model with x, the slope has mean 5/6 * 0.9 and variance 5/6 * 3.25 / (2 * 10).
    (pip,), (_, mean) = enumerate_g_prior([x], y)
    assert_close(fit_selection(x, y).sd, np.sqrt(pip * (0.75**2 + 5 / 6 * 3.25 / 20) - mean**2))


def test_fit_with_shifted_response_shifts_only_intercept():
    assert_close(get_coefficients(fit_ridge(x, y + 100)), [101.75, 0.75])
    assert_close(
        get_coefficients(fit_selection(x, y + 100)), enumerate_g_prior([x], y)[1] + [100, 0]
    )


def test_ridge_loo_with_large_optimal_k_finds_it():
    data = 100 * x, [3, 2, 5, 4, 6]
    k = fit_ridge(*data, k="loo").k
    assert round(k) == 16044
    assert_six_decimals(ml.ridge_path(*data, [k], standardize=False).loo, 1.683986)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_fit_is_invariant_to_response_units(unit):
    assert_allclose(
        fit_ridge(x, unit * y, k="evidence").k, 0.848214286, 1e-7
    )  # √rounding: an optimum
    assert_close(fit_selection(x, unit * y).pip, enumerate_g_prior([x], y)[0])


def test_predict_interval_is_narrowest_at_data_mean():
    limits = fit_ridge(x + 1000, y).predict_interval([1003, 1005])
    assert_close(limits.mean(axis=1), [4, 5.5])
    assert_six_decimals(
        (limits.upper - limits.lower) / 2 / stats.t.ppf(0.975, 4), [0.987421, 1.116169]
    )
    shifted = fit_selection(x + 1000, y).predict_interval([1003, 1005])
    assert_close(shifted, fit_selection(x, y).predict_interval([3, 5]))
    assert (shifted.upper - shifted.lower).is_monotonic_increasing


def test_fit_with_mixed_scales_keeps_every_predictor():
    X, units = np.column_stack([1e6 * x, 1e-6 * z]), [1, 1e6, 1e-6]
    assert_allclose(
        get_coefficients(fit_ridge(X, y, k=0)), [1.545454545, 9.818181818e-7, -818181.8182], 1e-9
    )
    assert_close(get_coefficients(fit_selection(X, y)) * units, enumerate_g_prior([x, z], y)[1])


def test_fit_with_column_constant_up_to_rounding_ignores_it(fit_function):
    with pytest.warns(UserWarning, match="Constant.*'c'"):
        fit = fit_function("y ~ x + c", TABLE.assign(c=[0.3, 0.1 + 0.2, 0.3, 0.3, 0.1 + 0.2]))
    expected = fit_function("y ~ x", TABLE)
    assert_close(get_coefficients(fit), [*get_coefficients(expected), 0])
    assert_close(fit.summary().loc[["x"]], expected.summary())


def test_fit_with_duplicate_columns_splits_effect():
    X = np.column_stack([x, x])
    assert_close(fit_ridge(X, y).coef, [0.409090909] * 2)
    assert_close(fit_selection(X, y).pip, enumerate_g_prior([x, x], y)[0])


def test_fit_drops_rows_only_for_missing_values_in_used_columns():
    table = TABLE.assign(y=[2, np.nan, 5, 4, 6], unused=np.nan)
    selection_coefficients = enumerate_g_prior([np.delete(x, 1)], np.delete(y, 1))[1]
    for fit_method, expected in (
        (fit_ridge, [1.906976744, 0.720930233]),
        (fit_selection, selection_coefficients),
    ):
        with pytest.warns(UserWarning, match="Dropped 1 of 5 rows"):
            fit = fit_method("y ~ x", table)
        assert_close(get_coefficients(fit), expected)
        assert "4 used, 1 dropped for missing values" in repr(fit)


@pytest.mark.parametrize("new", [6, [6], [[6]], {"x": 6}, pd.Series({"x": 6}), [{"x": 6}]])
def test_predict_accepts_single_row_in_any_form(new):
    assert_close(fit_ridge("y ~ x", TABLE).predict(new), [6.25])
    assert_close(
        fit_selection("y ~ x", TABLE).predict(new), [enumerate_g_prior([x], y)[1] @ [1, 6]]
    )


def test_predict_matches_columns_by_name():
    X, new = TABLE[["x", "z"]], pd.DataFrame({"z": [0], "x": [6]})
    assert_close(fit_ridge(X, y).predict(new), [6.454545455])
    assert_close(fit_selection(X, y).predict(new), [enumerate_g_prior([x, z], y)[1] @ [1, 6, 0]])


@pytest.mark.parametrize("X", [TABLE[["x"]], TABLE.x, {"x": TABLE.x}])
def test_fit_aligns_rows_by_index(fit_function, X):
    assert_close(
        get_coefficients(fit_function(X, TABLE.y[[3, 0, 4, 2, 1]])),
        get_coefficients(fit_function(x, y)),
    )
    with pytest.raises(ValueError, match="different indexes"):
        fit_function(X, TABLE.y.set_axis(range(1, 6)))


def test_fit_with_weights_matches_weighted_least_squares():
    w = np.array([2, 1, 1, 1, 0])
    assert_close(get_coefficients(fit_ridge(x, y, weights=w)), [1.75, 0.659090909])
    assert_close(
        get_coefficients(fit_selection(x, y, weights=w)),
        enumerate_g_prior([x[:4]], y[:4], w[:4])[1],
    )
    flat, wls = fit_ridge(x, y, k=0, weights=w), sm.WLS(y[:4], sm.add_constant(x[:4]), w[:4]).fit()
    assert_close(get_coefficients(flat), wls.params)
    assert_close(flat.interval(), wls.conf_int()[1:])


@pytest.mark.parametrize("names", ["ABC", "CAB", "zyx"])
def test_fit_is_invariant_to_level_names(names):
    table, new = GROUPS.assign(g=np.repeat(list(names), 2)), {"g": list(names)}
    assert_close(fit_ridge("y ~ g", table).predict(new), [4, 5.5, 8.5])
    # The groups explain 84 of a sum of squares of 90, with 2 columns, and g = 6.
    odds = 7**1.5 / (1 + 6 * 6 / 90) ** 2.5
    shrinkage = 6 / 7 * odds / (1 + odds)
    assert_close(fit_selection("y ~ g", table).predict(new), 6 + shrinkage * np.array([-4, -1, 5]))


def test_predict_with_unseen_level_raises(fit_function):
    with pytest.raises(ValueError, match=r"'g' holds 'D'.*'A', 'B', 'C'"):
        fit_function("y ~ g", GROUPS).predict({"g": "D"})


@pytest.mark.parametrize(
    ("column", "value"),
    [(["1,5", "2,0", "3,25", "4,0", "5,5"], "1,5"), ([1.5, 2, "n/a ", 4, 5], "n/a ")],
)
def test_fit_with_numbers_as_text_raises(fit_function, column, value):
    with pytest.raises(ValueError, match=f"'x' holds numbers.*'{value}'"):
        fit_function("y ~ x", TABLE.assign(x=column))


@pytest.mark.slow
def test_mcmc_with_duplicate_columns_matches_exact_pips():
    column, response = np.tile(u, 10), np.tile(3 * u + v, 10)
    sampled = fit_selection(np.column_stack([column, column]), response, method="mcmc", rng=0)
    error = np.abs(sampled.pip - enumerate_g_prior([column, column], response)[0])
    assert sampled.converged
    assert (error <= 4 * sampled.pip_se + 1e-9).all()  # four Monte Carlo errors, and rounding


def test_always_terms_do_not_change_model_prior():
    table = TABLE.assign(w=[0, 1, 0, 0, 1])
    fit = fit_selection("y ~ .", table, always=["x"], inclusion=ml.BetaBinomial(1, 1))
    assert_close(fit.pip, [1, 0.319905100, 0.260575884])


def test_fit_with_more_columns_than_rows_matches_oracle():
    s, response = np.array([1.0, 2, 3]), np.array([1.0, 3, 2])
    columns = [s, 2 * s, s + 1, [1, 0, 0]]
    X = np.column_stack(columns)
    pip = fit_selection(X, response).pip
    assert_close(pip, enumerate_g_prior(columns, response)[0])
    assert_close(pip.iloc[:3], pip.iloc[0])
    X -= X.mean(axis=0)
    assert_close(
        fit_ridge(X, response).coef, np.linalg.solve(X.T @ X + 2 * np.eye(4), X.T @ response)
    )


def test_fit_with_huge_bayes_factors_does_not_overflow():
    X, response = np.tile(np.column_stack([u, v]), (1000, 1)), np.tile(3 * u + u * v, 1000)
    assert_close(fit_selection(X, response).pip, [1, 0.015563365])
    assert_close(fit_ridge(X, response).coef, [3 * 4000 / 4002, 0])


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32, float])
def test_fit_converts_numeric_dtypes_and_leaves_inputs_unchanged(fit_function, dtype):
    floats = np.column_stack([40 * x, z]), 40 * y, np.array([2.0, 1, 1, 3, 1])
    X, response, weights = inputs = [array.astype(dtype) for array in floats]
    fit, expected = (
        fit_function(X, response, weights=weights),
        fit_function(*floats[:2], weights=floats[2]),
    )
    assert_close(fit.predict(X), expected.predict(floats[0]))
    for array, original in zip(inputs, floats, strict=True):
        assert_array_equal(array, original)
        array[:] = 0  # the result must not share memory with its inputs
    assert_close(fit.summary(), expected.summary())
