"""An invalid argument raises an error that names the parameter and a remedy."""

import numpy as np
import pytest

import mathlib as ml

CEMENT = ml.datasets.load("hald").astype(float)
X, Y = CEMENT.drop(columns="y"), CEMENT["y"]


def assert_rejected(message):
    return pytest.raises((ValueError, TypeError), match=message)


def replace_one_row(values, value):
    values = values.copy()
    values.iloc[3] = value
    return values


@pytest.mark.parametrize("fit_function", [ml.ridge, ml.ridge_path, ml.spike_slab])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[:-1]}, "y has 12 .*Give one"),
        ({"y": np.ones((13, 2))}, r"y must have one number a row; its shape is \(13, 2\)"),
        ({"y": None}, "y must have one number a row"),
        ({"y": "y"}, "y must hold the values.*formula"),
        ({"y": list("abcdefghijklm")}, "y must hold numbers"),
        ({"y": replace_one_row(Y, np.inf)}, "'y' holds inf.*must be finite"),
        ({"y": Y * np.nan}, "Every row has a missing value"),
        ({"X": np.ones((13, 2, 2))}, "X must be a table of rows and columns"),
        ({"X": None}, "X must be a table of rows and columns"),
        ({"X": [[1, 2], [3]]}, "rows of X differ in length"),
        ({"X": np.ones((13, 0))}, "X has no columns. Give at least one"),
        ({"X": CEMENT}, "X holds the response too. Use X.drop"),
        ({"X": X[["x1", "x1"]]}, "X has two columns named 'x1'. Rename or drop one"),
        ({"X": X.assign(x2=replace_one_row(X.x2, -np.inf))}, "'x2' holds -inf.*must be finite"),
        ({"X": X.assign(x2=X.x2 * 1e200)}, "'x2' has values beyond.*Change its units"),
        ({"X": X.assign(x2=X.x2 * 1j)}, "x2.* must hold one real number"),
        ({"X": X * 0 + 1}, "Every predictor is constant"),
        ({"X": X[:1], "y": Y[:1]}, "X has only 1 usable row. Give at least 2"),
        ({"X": X[:0], "y": Y[:0]}, "no rows to fit. Give rows"),
        ({"X": "y ~ x9", "y": CEMENT}, "x9"),
        ({"weights": [1, 2]}, "weights has 2 .*Give one"),
        ({"weights": replace_one_row(Y, -1)}, "weights must be finite and 0 or more; found -1"),
        ({"weights": 0 * Y}, "weights above 0"),
        ({"standardize": "no"}, "standardize must be one of True, False"),
        ({"intercept": "no"}, "intercept must be one of True, False"),
    ],
)
def test_fit_with_invalid_data_raises(fit_function, arguments, message):
    with assert_rejected(message):
        fit_function(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": -1}, "k must be a number, 0 or more; found -1"),
        ({"k": np.nan}, "k must be a number, 0 or more; found nan"),
        ({"k": [1, 2]}, "k must be .* not several"),
        ({"k": "cv"}, "k must be one of 'loo', 'gcv', 'evidence'"),
        ({"k": 0, "standardize": "no"}, "standardize must be one of"),
        ({"prior_mean": [1, 2]}, "prior_mean has 2 values for 4 predictors.*Give one number"),
        ({"prior_mean": {"X1": 1}}, "prior_mean names 'X1', which is not among 'x1'"),
        ({"prior_mean": {"X1": 1}, "k": 0}, "prior_mean names 'X1'"),
        ({"prior_mean": np.inf}, "prior_mean must be a finite number"),
        ({"prior_mean": "ols"}, "prior_mean must be a finite number"),
        ({"prior_mean": 1e200}, "prior_mean is too large"),
    ],
)
def test_ridge_with_invalid_option_raises(options, message):
    with assert_rejected(message):
        ml.ridge(X, Y, **options)


@pytest.mark.parametrize("ks", [[1, -1], [np.nan], [], [[1, 2]], "loo"])
def test_ridge_path_with_invalid_ks_raises(ks):
    with assert_rejected("ks must be"):
        ml.ridge_path(X, Y, ks)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("unit", [1, 1e8])
def test_ridge_at_k_zero_with_dependent_columns_names_them(intercept, standardize, unit):
    dependent = X.assign(total=unit * (X.x1 + X.x3) / 3)
    options = {"intercept": intercept, "standardize": standardize}
    message = "k=0 needs independent columns, but 'x1', 'x3', 'total' are .* use k > 0"
    with assert_rejected(message):
        ml.ridge(dependent, Y, k=0, **options)
    with assert_rejected(message):
        ml.ridge_path(dependent, Y, [0, 1], **options)


@pytest.mark.parametrize("row_count", [3, 5])
def test_ridge_at_k_zero_with_too_few_rows_raises(row_count):
    with assert_rejected(
        f"k=0 needs at least 6 rows for 4 slopes, and X has {row_count}.*Use k > 0"
    ):
        ml.ridge(X[:row_count], Y[:row_count], k=0)


@pytest.mark.parametrize(
    ("create_prior", "arguments", "message"),
    [
        *((ml.SpikeSlab, {"c": c}, r"c must be .* \[0, 1\)") for c in (-0.1, 1, np.nan, {"x1": 2})),
        *((ml.SpikeSlab, {"V": V}, "V must be a positive") for V in (0, np.inf, [1, -1], "big")),
        (ml.SpikeSlab, {"noise": 0}, "noise must be a positive"),
        (ml.SpikeSlab.from_effects, {"negligible": 2, "plausible": 1}, "must be smaller than"),
        (ml.InverseGamma, {"shape": 0, "rate": 1}, "shape must be a positive"),
        (ml.InverseGamma, {"shape": 1, "rate": -1}, "rate must be a positive"),
        (ml.GPrior, {"g": 0}, "g must be a positive"),
        (ml.HyperG, {"a": 2}, "a must be above 2"),
        (ml.BetaBinomial, {"b": 0}, "b must be a positive"),
    ],
)
def test_prior_with_invalid_argument_raises(create_prior, arguments, message):
    with assert_rejected(message):
        create_prior(**arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "g"}, r"prior must be SpikeSlab\(\)"),
        ({"prior": ml.SpikeSlab(V={"x9": 1})}, "V names 'x9', which is not among"),
        ({"prior": ml.SpikeSlab(c=[0.1, 0.2])}, "c has 2 values for 4 predictors"),
        ({"inclusion": 1.5}, "inclusion must be a probability"),
        ({"inclusion": {"x9": 0.5}}, "inclusion names 'x9'"),
        ({"always": ["x11"]}, "always names 'x11'.*Did you mean 'x1'"),
        ({"method": "fast"}, "method must be one of 'auto'"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"rng": "seed"}, "rng must be a seed"),
    ],
)
def test_spike_slab_with_invalid_option_raises(options, message):
    with assert_rejected(message):
        ml.spike_slab(X, Y, **options)


@pytest.fixture(scope="module", params=[ml.ridge, ml.spike_slab])
def fit(request):
    return request.param(X, Y)


@pytest.mark.parametrize(
    ("method_name", "arguments", "message"),
    [
        ("interval", [95], "level must be a number strictly between 0 and 1; found 95"),
        ("summary", [0], "level must be"),
        ("predict", [np.ones((2, 3))], "new has 3 columns, but the fit used 4"),
        ("predict", [X.drop(columns="x2")], "'x2'"),
        ("predict", [replace_one_row(X, np.inf)], "'x1' holds inf"),
        ("predict_interval", [X, 1], "level must be"),
        ("predict_interval", [X, 0.9, "new"], "of must be one of 'observation', 'mean'"),
        ("sample", [0], "draws must be a whole number, 1 or more"),
        ("sample", [2.5], "draws must be a whole number"),
        ("sample", [10**12], "Ask for fewer draws"),
        ("sample", [5, -1], "rng must be a seed"),
    ],
)
def test_result_method_with_invalid_argument_raises(fit, method_name, arguments, message):
    with assert_rejected(message):
        getattr(fit, method_name)(*arguments)
