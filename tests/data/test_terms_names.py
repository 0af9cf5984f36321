"""Matching the spellings of a term name."""

import numpy as np
import pandas as pd
import pytest

from mathlib.data.terms import find_matching_name

rng = np.random.default_rng(0)
LONG_TABLE = pd.DataFrame(
    {"x": rng.uniform(0, 6, 90), "z": rng.normal(size=90), "g": list("abc") * 30}
)
LONG_TABLE["y"] = 0.6 * np.sin(LONG_TABLE.x) + 0.2 * LONG_TABLE.z + rng.normal(size=90)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("I(x**2)", "I(x ** 2)"),
        ("z : x", "x:z"),
        ('I(g=="a:b")', "I(g == 'a:b')"),
        ("poly(x,3)[1]", "poly(x, 3)[1]"),
        ("x:g[a b]", "g[a b]:x"),
        ("`my x`", "my x"),
        ("{x/z}", "x / z"),
        ("I(`my x`/z)", "I(`my x` / z)"),
        ("a\u0302ge", "âge"),
    ],
)
def test_term_name_equivalent_spelling_matches(spelling, name):
    assert find_matching_name(spelling, ["x", 3, name]) == name


@pytest.mark.parametrize("spelling", ["myx", "X", "g[ab]", "1.50", "I(g == 'a b')", "z:y:x", 4])
def test_term_name_different_name_does_not_match(spelling):
    names = ["my x", "x", "g[a b]", "1.5", "I(g == 'ab')", "x:y:z", "y:x:z", 3]
    assert find_matching_name(spelling, names) is None
