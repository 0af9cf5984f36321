"""Under the default priors, products and powers are coded from centred variables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mathlib as ml

# Adding 1900 rounds x by 2e-13. The fits' own solvers for k and for limits stop at about 1e-8.
TOLERANCE = {"rtol": 1e-6, "atol": 1e-6}


def create_table(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(2, 1, (row_count, 3)), columns=[*"xzw"])
    table["g"] = np.resize([*"aabbbc"], row_count)
    table["h"] = rng.choice([*"uv"], row_count)
    table["s"] = table.g + table.h
    table["precision"] = rng.uniform(0.5, 2, row_count)
    signal = 0.5 * table.x**2 - table.x * table.z + (table.g == "a") * table.x
    return table.assign(y=signal + rng.standard_normal(row_count))


def shift_columns(table, names, constant=1900):
    return table.assign(**{name: table[name] + constant for name in names})


def build_user_columns(fit, table):
    """Compute the column of each label with plain pandas."""
    scope = {**table, "np": np, "I": lambda values: values}
    scope["center"] = lambda values: values - values.mean()
    scope["scale"] = lambda values: (values - values.mean()) / values.std()

    def evaluate_factor(factor):
        name, _, level = factor.removesuffix("]").partition("[")
        return table[name] == level if level else eval(name, scope)

    return np.column_stack(
        [np.prod([*map(evaluate_factor, label.split(":"))], axis=0) for label in fit.coef.index]
    )


@pytest.mark.parametrize(
    ("terms", "shifted"),
    [
        ("x + I(x**2)", "x"),
        ("x + I(x**2) + I(x**3) + I(x**4)", "x"),
        ("x * z", "xz"),
        ("x + z + I(-x * z / 3) + np.square(x)", "xz"),
        ("g * x", "x"),
        ("g / x", "x"),
        ("0 + g / x", "x"),
        ("0 + g + h + h:x", "x"),
        ("g:h + g:x", "x"),
        ("g / s / x", "x"),
        ("x * z * w", "xzw"),
        ("g * x * z", "xz"),
        ("g * (x + I(x**2))", "x"),
        ("x + x:z", "z"),
        ("x * z + x:w", "zw"),
        ("x + I((x - 1) * (2 - x)) + scale(x**3)", "x"),
        ("poly(x, 3, raw=True)", "x"),
        ("poly(x, 2) * z", "xz"),
        ("bs(x, df=4) * z", "xz"),
        ("cr(x, df=3) * z", "xz"),
        ("0 + cr(x, df=3) + z", "xz"),
        ("poly(x, 2) + z + x:z", "xz"),
        ("poly(x, 2) + poly(z, 2) + x:z", "xz"),
        ("poly(x, 3) + z + poly(x, 2):z", "xz"),
        ("bs(x, df=4) + z + x:z + z:I(x**2)", "xz"),
        ("cr(x, df=3) + z + x:z", "xz"),
        ("g * (poly(x, 2) + z) + g:x:z", "xz"),
        ("poly(x + w, 2) + z + z:I(w + x)", "xzw"),
        ("x * z + I(x**2) + I((x + z)**2)", "xz"),
        ("g * (x + z + I((x - 2 * z + 1)**2))", "xz"),
        ("x + z + I(x**2 + z**2)", "xz"),
        ("x + I(x**2 + w)", "x"),
        ("I(x + w) + I(x * z + w * z)", "z"),
    ],
)
def test_default_fit_shifted_predictor_keeps_predictions(fit_function, terms, shifted):
    table = create_table()
    shifted_table = shift_columns(table, shifted)
    fit = fit_function(f"y ~ {terms}", table)
    shifted_fit = fit_function(f"y ~ {terms}", shifted_table)
    assert_allclose(shifted_fit.predict(shifted_table[:5]), fit.predict(table[:5]), **TOLERANCE)
    expected = fit.predict_interval(table[:5])
    assert_allclose(shifted_fit.predict_interval(shifted_table[:5]), expected, **TOLERANCE)
    if fit_function is ml.spike_slab:
        assert_allclose(shifted_fit.pip, fit.pip, **TOLERANCE)


@pytest.mark.parametrize(
    "terms",
    [
        "x + I(x**2) + I(x**3)",
        "g * h * x",
        "g / x",
        "0 + g / x",
        "0 + g + h + h:x",
        "g:h + g:x",
        "(g / s) * x",
        "g / s / x",
        "x * z * w",
        "x * z + x:w",
        "x + g + g:center(x)",
        "x * z + I(x**2) + I((x + z)**2)",
        "g * (x + z + I(x**2 + z**2))",
        "x + I(x**2 + w)",
        "scale(x) * I(z - 3) + center(x**2)",
        "np.log(precision) + I(np.log(precision) ** 2)",
    ],
)
def test_coef_centred_products_reproduces_predictions_from_user_columns(fit_function, terms):
    table = create_table()
    fit = fit_function(f"y ~ {terms}", table)
    columns = build_user_columns(fit, table)
    assert_allclose(fit.intercept + columns @ fit.coef, fit.predict(table), atol=1e-10)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 2) + poly(z, 2) + x:z",
        "bs(x, df=4) + z + x:z + z:I(x**2)",
        "cr(x, df=3) + z + x:z",
        "g * (cr(x, df=3) + z) + g:x:z",
    ],
)
def test_coef_basis_as_parent_matches_uncentred_least_squares(terms):
    table = create_table()
    formula = f"y ~ w + {terms}"
    names = ml.spike_slab(formula, table, prior=ml.GPrior()).pip.index.drop("w")
    fit = ml.ridge(formula, table, unshrunk=list(names))
    # Given the slope of w, the unshrunk terms have their least-squares slopes in any coding.
    expected = ml.ridge(f"y ~ {terms}", table.assign(y=table.y - fit.coef["w"] * table.w), k=0)
    assert_allclose(fit.coef.drop("w"), expected.coef, **TOLERANCE)
    assert_allclose(fit.intercept, expected.intercept, **TOLERANCE)


def test_ridge_squared_difference_of_large_columns_keeps_precision():
    table = create_table().round(3)
    start = 1e9 * np.arange(60)
    table = table.assign(
        start=start, end=start + np.rint(1000 * table.x), x=np.rint(1000 * table.x)
    )
    expected = ml.ridge("y ~ x + I(x**2)", table).predict(table)
    fit = ml.ridge("y ~ I(end - start) + I((end - start)**2)", table)
    assert_allclose(fit.predict(table), expected, **TOLERANCE)


@pytest.mark.parametrize("weights", [None, "precision"])
@pytest.mark.parametrize("unshrunk", [(), ("x",), ("x:z",)])
def test_default_fit_matches_manually_centred_columns(fit_function, weights, unshrunk):
    table = create_table()
    precisions = table[weights] if weights else None
    a, b = np.average(table[["x", "z"]], axis=0, weights=precisions)
    u = table.x - a
    v = table.z - b
    columns = pd.DataFrame({"x": u, "z": v, "I(x ** 2)": u**2, "x:z": u * v})
    oracle = fit_function(columns, table.y, weights=precisions, unshrunk=unshrunk)
    fit = fit_function("y ~ x * z + I(x**2)", table, weights=weights, unshrunk=unshrunk)

    to_user = np.array([[1, 0, -2 * a, -b], [0, 1, 0, -a], [0, 0, 1, 0], [0, 0, 0, 1]])
    rows = [oracle.contrast(dict(zip(columns, row, strict=True))) for row in to_user]
    expected = pd.DataFrame(rows)
    assert_allclose(fit.summary()[expected.columns], expected, **TOLERANCE)
    assert_allclose(fit.contrast({"x": 1}), expected.iloc[0], **TOLERANCE)
    at_zero = np.array([-a, -b, a * a, a * b])
    assert_allclose(fit.intercept, oracle.intercept + at_zero @ oracle.coef, **TOLERANCE)

    draws = fit.sample(20, rng=0, joint=True)
    oracle_draws = oracle.sample(20, rng=0, joint=True)
    slopes = oracle_draws[columns.columns]
    assert_allclose(draws[columns.columns], slopes @ to_user.T, **TOLERANCE)
    intercepts = oracle_draws["(intercept)"] + slopes @ at_zero
    assert_allclose(draws["(intercept)"], intercepts, **TOLERANCE)
    expected = oracle.sample_predictive(columns, 20, rng=0, weights=1)
    assert_allclose(fit.sample_predictive(table, 20, rng=0, weights=1), expected, **TOLERANCE)
    if fit_function is ml.spike_slab:
        assert_allclose(fit.pip, oracle.pip, **TOLERANCE)
        assert_allclose(fit.coef_given_inclusion, oracle.coef_given_inclusion, **TOLERANCE)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (ml.ridge, {"k": 3}),
        (ml.ridge, {"k": "gcv"}),
        (ml.ridge, {"k": {"x": 3}}),
        (ml.ridge, {"prior_mean": {"x": 1}}),
        (ml.ridge_path, {"ks": [1, 3]}),
        (ml.spike_slab, {"prior": ml.SpikeSlab(V=4)}),
        (ml.spike_slab, {"prior": ml.SpikeSlab(c=0.01)}),
        (ml.spike_slab, {"prior": ml.GPrior()}),
        (ml.spike_slab, {"prior": ml.HyperG()}),
    ],
)
def test_given_prior_applies_to_uncentred_columns(method, settings):
    table = create_table()
    columns = table[["x", "z"]].assign(product=table.x * table.z)
    expected = method(columns, table.y, **settings).coef
    assert_allclose(method("y ~ x * z", table, **settings).coef, expected, **TOLERANCE)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (ml.ridge, {"k": {"x": 0}}),
        (ml.ridge, {"standardize": False}),
        (ml.spike_slab, {"always": "x"}),
        (ml.spike_slab, {"inclusion": 0.2}),
        (ml.spike_slab, {"heredity": True}),
        (ml.spike_slab, {"prior": ml.SpikeSlab(noise=1.0)}),
    ],
)
def test_default_prior_with_other_settings_is_shift_invariant(method, settings):
    table = create_table()
    shifted_table = shift_columns(table, "xz")
    expected = method("y ~ x * z", table, **settings).predict(table)
    shifted_fit = method("y ~ x * z", shifted_table, **settings)
    assert_allclose(shifted_fit.predict(shifted_table), expected, **TOLERANCE)


@pytest.mark.parametrize(
    "terms",
    [
        *("x:z + w", "x + I(x**3)", "x + g:x", "0 + x + I(x**2)", "x + I((x + z)**2)"),
        *("cc(x, df=3) + x:z", "bs(x, df=4, extrapolation='clip') + x:z", "poly(x, 2) + I(x**4)"),
        "I(x**2) + I((x - 1)**2)",
    ],
)
def test_ridge_missing_parent_keeps_uncentred_span(terms):
    table = create_table()
    fit = ml.ridge(f"y ~ {terms}", table)
    # With k given nothing is centred, and the default's prior differs only in averaging over k.
    mixture = fit.k_posterior
    path = ml.ridge_path(f"y ~ {terms}", table, mixture.index)
    assert_allclose(fit.coef, mixture @ path.coef, **TOLERANCE)


@pytest.mark.parametrize("values", [[0.1, 0.3], [0.3, 0.1 + 0.2]])
def test_ridge_square_constant_after_centring_is_dropped_at_any_origin(values):
    table = create_table().assign(x=np.resize(values, 60))
    predictions = []
    for rows in (table, shift_columns(table, "x")):
        with pytest.warns(UserWarning, match=r"I\(x \*\* 2\)"):
            predictions.append(ml.ridge("y ~ z + x + I(x**2)", rows).predict(rows))
    assert_allclose(*predictions, **TOLERANCE)


@pytest.mark.slow
def test_spike_slab_wide_data_parent_summary_matches_contrast():
    table = shift_columns(create_table(), "x")
    noise = np.random.default_rng(1).standard_normal((60, 260))
    table = table[["x", "y"]].join(pd.DataFrame(noise).add_prefix("noise"))
    fit = ml.spike_slab("y ~ . + I(x**2)", table, tolerance=0.05, rng=0)
    expected = fit.contrast({"x": 1})
    assert_allclose(fit.summary().loc["x", expected.index], expected, **TOLERANCE)


def test_selection_report_centred_products_names_parents():
    table = create_table()
    assert "for 'x', 'z', the pip" in repr(ml.spike_slab("y ~ x * z + w", table))
    assert "Parents" not in repr(ml.spike_slab("y ~ x * z", table, prior=ml.GPrior()))


def test_prior_and_posterior_plot_parent_is_shift_invariant():
    from matplotlib.figure import Figure

    curves = []
    for table in (create_table(), shift_columns(create_table(), "xz")):
        fit = ml.spike_slab("y ~ x * z", table)
        ax = ml.plots.prior_and_posterior(fit, "x", ax=Figure().subplots())
        assert ax.get_xlabel().endswith("at the means")
        curves.append(ax.dataLim.bounds)
    assert_allclose(*curves, **TOLERANCE)


def test_pickle_centred_nested_fit_keeps_results(fit_function):
    table = create_table()
    fit = fit_function("y ~ g / s + g * scale(x) + I(x**2)", table)
    restored = pickle.loads(pickle.dumps(fit))
    assert restored.summary().equals(fit.summary())
    assert restored.predict(table).equals(fit.predict(table))
