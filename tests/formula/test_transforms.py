"""Polynomial and spline bases, and rescaling."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import interpolate

import mathlib as ml

TABLE = pd.DataFrame(
    {
        "x": np.arange(1, 9),
        "z": [1, 0, 0, 1, 1, 0, 1, 0],
        "g": list("aabbccab"),
        "y": [2, 3, 5, 4, 9, 11, 17, 20],
    }
)
EXTENDED_TABLE = TABLE.assign(w=[1, 2, 3, 1, 2, 3, 1, 2], a=TABLE.x > 3, b=TABLE.z == 1)

rng = np.random.default_rng(0)
LONG_TABLE = pd.DataFrame(
    {"x": rng.uniform(0, 6, 90), "z": rng.normal(size=90), "g": list("abc") * 30}
)
LONG_TABLE["y"] = 0.6 * np.sin(LONG_TABLE.x) + 0.2 * LONG_TABLE.z + rng.normal(size=90)

fit_least_squares = partial(ml.ridge, k=0)
assert_six_decimals = partial(assert_allclose, rtol=0, atol=5e-7)
assert_close = partial(
    assert_allclose, rtol=1e-8, atol=1e-10
)  # rounding, on mildly collinear columns


def get_error_message(fit_function, formula, table=EXTENDED_TABLE):
    with pytest.raises(ValueError, match=r"formula|term") as caught:
        fit_function(formula, table)
    return str(caught.value)


@pytest.mark.parametrize("noise", [0, 2e-16], ids=["exact", "rounded"])
def test_poly_too_few_distinct_values_raises(fit_function, noise):
    table = EXTENDED_TABLE.assign(w=EXTENDED_TABLE.w * (1 + noise * EXTENDED_TABLE.z))
    assert "3 distinct values allow degree 2" in get_error_message(
        fit_function, "y ~ poly(w, 4)", table
    )
    assert 2 < fit_function("y ~ poly(w, 2)", table).predict({"w": 1.5}).item() < 20


@pytest.mark.parametrize("term", ["bs(w, df=3)", "cr(w, df=4)", "cc(w, df=4)"])
def test_spline_too_few_distinct_values_raises(fit_function, term):
    assert "needs 4 distinct values, and is given 3" in get_error_message(
        fit_function, f"y ~ {term}"
    )


def test_spline_coincident_knots_raises(fit_function):
    table = LONG_TABLE.assign(x=LONG_TABLE.x.clip(lower=4))
    assert "use cr()" in get_error_message(fit_function, "y ~ bs(x, df=6)", table)
    for corrected in ("cr(x, df=6)", "bs(x, knots=[4.5, 5])", "bs(x, df=3)"):
        assert np.isfinite(fit_function(f"y ~ {corrected}", table).coef).all()


@pytest.mark.parametrize("function", ["center", "scale", "standardize"])
def test_scale_constant_up_to_rounding_is_dropped(fit_function, function):
    table = TABLE.assign(c=np.where(TABLE.z, 0.3, 0.1 + 0.2))
    with pytest.warns(UserWarning, match="Constant"):
        fit = fit_function(f"y ~ x + {function}(c)", table)
    assert_close(fit.predict(table), fit_function("y ~ x", table).predict(table))


def test_natural_spline_with_intercept_matches_reference():
    assert_six_decimals(fit_least_squares("y ~ cr(x, df=3)", TABLE).predict({"x": 4}), 5.572108)


SUM_TO_ONE_BASES = [
    ("cr(x, df=4)", "cr(x, df=3, constraints='center')"),
    ("cc(x, df=4)", "cc(x, df=3, constraints='center')"),
    ("bs(x, df=5, include_intercept=True)", "bs(x, df=4)"),
]


@pytest.mark.parametrize(("basis", "constrained"), SUM_TO_ONE_BASES)
@pytest.mark.parametrize(
    ("terms", "reference_terms"),
    [
        ("{}", "{}"),
        ("0 + {}", "{}"),
        ("0 + {} + g", "{} + g"),
        ("g * {}", "g * {}"),
        ("g:{}", "g * {}"),
        ("z * {}", "z * {}"),
        ("z:{}", "z + z:{}"),
    ],
)
def test_spline_sum_to_one_basis_matches_constrained_basis(
    basis, constrained, terms, reference_terms
):
    expected = (
        smf.ols(f"y ~ {reference_terms.format(constrained)}", LONG_TABLE)
        .fit()
        .get_prediction(LONG_TABLE[:9])
    )
    fit = fit_least_squares(f"y ~ {terms.format(basis)}", LONG_TABLE)
    assert_close(fit.predict_interval(LONG_TABLE[:9]), expected.conf_int(obs=True))


@pytest.mark.parametrize(("basis", "constrained"), SUM_TO_ONE_BASES)
@pytest.mark.parametrize("terms", ["z + {}", "z * {}"])
def test_spline_sum_to_one_basis_keeps_g_prior_evidence(basis, constrained, terms):
    expected = ml.spike_slab(
        f"y ~ {terms.format(constrained)}", LONG_TABLE, prior=ml.GPrior(), always="z"
    )
    fit = ml.spike_slab(f"y ~ {terms.format(basis)}", LONG_TABLE, prior=ml.GPrior(), always="z")
    assert_close(fit.pip, expected.pip)
    assert_close(fit.predict(LONG_TABLE), expected.predict(LONG_TABLE))


def test_spline_row_outside_bounds_extrapolates_with_warning():
    knots = [1] * 4 + [4.5] + [8] * 4
    expected = interpolate.make_lsq_spline(TABLE.x, TABLE.y, knots)(9)
    fit = fit_least_squares("y ~ bs(x, df=4)", TABLE)
    with pytest.warns(UserWarning, match="from 1 to 8.*extrapolated") as caught:
        predicted = fit.predict({"x": [4, 9]})
    assert_six_decimals(predicted, [5.163203, expected])
    assert caught[0].filename == __file__


def test_spline_unsorted_or_fitted_knots_match_sorted_knots(fit_function):
    expected = fit_function("y ~ bs(x, knots=[2.75, 6.25])", TABLE).predict(TABLE)[2:4]
    for knots in ("[6.25, 2.75]", "np.quantile(x, [0.25, 0.75])"):
        fit = pickle.loads(pickle.dumps(fit_function(f"y ~ bs(x, knots={knots})", TABLE)))
        assert_close(fit.predict(TABLE[2:4]), expected)
