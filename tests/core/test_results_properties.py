"""Properties of a fit to any table: invariance to order and units, and no NaN."""

import traceback
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import mathlib as ml

seeded_settings = partial(settings, derandomize=True, database=None, deadline=None)
METHODS = {
    "ridge": ml.ridge,
    "k given": partial(ml.ridge, k=1.5),
    "spike": ml.spike_slab,
    "g-prior": partial(ml.spike_slab, prior=ml.GPrior()),
    "hyper-g": partial(ml.spike_slab, prior=ml.HyperG()),
}
BOUNDARY_METHODS = {"k=0": partial(ml.ridge, k=0), "loo": partial(ml.ridge, k="loo")}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@seeded_settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    n=st.integers(9, 30),
    order=st.permutations(["a", "b", "c", "g"]),
    powers=arrays(int, 4, elements=st.integers(-30, 30)),
    shifts=arrays(int, 4, elements=st.integers(-1000, 1000)),
    signs=arrays(int, 4, elements=st.sampled_from([-1, 1])),
)
def test_fit_is_invariant_to_order_origin_and_units(method, seed, n, order, powers, shifts, signs):
    rng, units = np.random.default_rng(seed), signs * 10.0**powers
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=["y", "a", "b", "c"])
    table["y"] += table.a
    other = ((table + shifts) * units).assign(g=np.resize(list("pqr"), n))
    table["g"], other = other.g, other.iloc[rng.permutation(n)]
    fit, transformed_fit = method("y ~ .", table), method(other[order], other.y)

    # A shift of 1000 costs three digits; sums over k, g or the noise are good to about eight.
    assert_close = partial(assert_allclose, rtol=1e-7, atol=1e-7)
    assert_close(
        transformed_fit.predict(other).sort_index() / units[0] - shifts[0], fit.predict(table)
    )
    assert_close(
        transformed_fit.sd[["a", "b", "c"]] * np.abs(units[1:] / units[0]), fit.sd[["a", "b", "c"]]
    )
    if isinstance(fit, ml.Selection):
        assert_close(transformed_fit.pip[fit.pip.index], fit.pip)


@st.composite
def generate_degenerate_tables(draw):
    """Draw few rows with many ties, to get constant or collinear columns and perfect fits."""
    values = st.integers(-2, 2).map(float) | st.floats(-1e6, 1e6)
    values |= st.floats(allow_nan=False, allow_infinity=False) if draw(st.booleans()) else values
    shape = draw(st.integers(1, 7)), draw(st.integers(2, 5))
    table = pd.DataFrame(draw(arrays(float, shape, elements=values, fill=st.nothing())))
    if draw(st.booleans()):
        table["g"] = pd.Categorical(draw(arrays(int, shape[0], elements=st.integers(0, 2))))
    weights = arrays(float, shape[0], elements=st.sampled_from([1, 0, 0.01, 50]))
    options = {"weights": draw(st.none() | weights), "intercept": not draw(st.booleans())}
    return table.drop(columns=0), table[0], options | {"standardize": not draw(st.booleans())}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "method", (METHODS | BOUNDARY_METHODS).values(), ids=METHODS | BOUNDARY_METHODS
)
@seeded_settings(max_examples=60)
@given(generate_degenerate_tables())
def test_fit_finite_input_gives_finite_output_or_library_error(method, problem):
    X, y, options = problem
    try:
        fit = method(X, y, **options)
    except ValueError as error:
        last_frame = traceback.extract_tb(error.__traceback__)[-1]
        assert last_frame.line.startswith("raise") and last_frame.filename.startswith(
            ml.__path__[0]
        )
        return
    rows = X if options["weights"] is None else X[options["weights"] > 0]
    assert np.isfinite([fit.intercept, *fit.coef, *fit.predict(rows)]).all()
    for table in fit.summary(), fit.predict_interval(rows, weights=1), fit.sample(3, rng=0):
        assert not table.isna().any(axis=None)
