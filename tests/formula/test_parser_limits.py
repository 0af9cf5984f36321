"""A formula past a stated size limit is rejected before any large allocation."""

import string
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import mathlib as ml
from mathlib.formula.expressions import MAX_NESTING_DEPTH
from mathlib.formula.transforms import MAX_BASIS_SIZE

PREDICTORS = [f"{letter}1" for letter in string.ascii_lowercase]
TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(size=(10_000, 28)), columns=["y", "x", *PREDICTORS]
)
OVERSIZED_TERMS = {
    "bs df": ("bs(x, df=10**8)", "500"),
    "bs degree": ("bs(x, degree=10**8)", "500"),
    "bs positional degree": ("bs(x, None, None, 10**8)", "500"),
    "cr df": ("cr(x, df=10**5)", "500"),
    "cc knots": (f"cc(x, knots={list(range(501))})", "500"),
    "poly": ("poly(x, 5000)", "500"),
    "raw poly": ("poly(x, 10**8, raw=True)", "500"),
    "power": (f"({' + '.join(PREDICTORS)})**10", "100,000"),
    "power of dot": (".**1000000000", "100,000"),
    "product of powers": ("(.**3):(.**3)", "100,000"),
    "levels": ("C(x)", "5,000"),
    "product of bases": ("poly(x, 20):poly(a1, 20):poly(b1, 20)", "5,000"),
    "brackets": ("(" * 2000 + "x" + ")" * 2000, "100"),
    "brackets in a term": ("I" + "(" * 2000 + "x" + ")" * 2000, "100"),
    "calls": ("abs(" * 150 + "x" + ")" * 150, "100"),
    "sum": ("I(" + " + ".join(["x"] * 2000) + ")", "100"),
    "signs": ("I(" + "-" * 20_000 + "x)", "100"),
    "methods": ("x" + ".abs()" * 2000, "100"),
}


@pytest.mark.parametrize("case", OVERSIZED_TERMS)
def test_formula_past_limit_raises_before_allocating(case, fit_function):
    term, limit = OVERSIZED_TERMS[case]
    ml.ridge("y ~ bs(x, df=4)", TABLE[:20], k=1)  # import formulaic outside the measurement
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"limit (is|of) {limit}"):
            fit_function(f"y ~ {term}", TABLE)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * TABLE.memory_usage().sum()


@pytest.mark.parametrize(
    ("term", "multiplier"),
    [
        ("(" * MAX_NESTING_DEPTH + "x" + ")" * MAX_NESTING_DEPTH, 1),
        ("I(" + " + ".join(["x"] * MAX_NESTING_DEPTH) + ")", MAX_NESTING_DEPTH),
        ("I(" * MAX_NESTING_DEPTH + "x" + ")" * MAX_NESTING_DEPTH, 1),
    ],
    ids=["brackets", "sum", "calls"],
)
def test_formula_at_nesting_limit_fits(term, multiplier):
    slope = ml.ridge(f"y ~ {term}", TABLE).coef.item()
    assert slope * multiplier == pytest.approx(ml.ridge("y ~ x", TABLE).coef.item())


@pytest.mark.slow
def test_spline_at_size_limit_fits():
    fit = ml.ridge(f"y ~ bs(x, df={MAX_BASIS_SIZE})", TABLE[:2000], k=1)
    assert len(fit.coef) == MAX_BASIS_SIZE


def test_power_of_overlapping_terms_counts_distinct_products():
    assert len(ml.ridge("y ~ (a1 * b1 * c1 * d1 * e1)**9", TABLE[:100], k=1).coef) == 2**5 - 1
