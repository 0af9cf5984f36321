"""A simulated table and its fits, for tests of posterior draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mathlib as ml


def simulate_table(n=30):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(5, 2, n), "z": rng.normal(size=n)})
    table["g"] = np.resize(["a", "b", "c"], n)
    table["w"] = rng.uniform(0.2, 5, n)
    table["y"] = 3 + table.x + 2 * (table.g == "b") + rng.normal(size=n) / np.sqrt(table.w)
    return table


TABLE = simulate_table()
FITS = {
    "ridge": lambda **options: ml.ridge("y ~ x + z + g", TABLE, **options),
    "exact": lambda **options: ml.spike_slab("y ~ x + z + g", TABLE, **options),
    "sampled": lambda **options: ml.spike_slab(
        "y ~ x + z + g", TABLE, method="mcmc", rng=0, **options
    ),
    "fixed": lambda **options: ml.spike_slab(
        "y ~ x + z + g", TABLE, prior=ml.SpikeSlab(V=4, c=0.01), **options
    ),
    "hyper-g": lambda **options: ml.spike_slab(
        "y ~ x + z + g", TABLE, prior=ml.HyperG(), **options
    ),
}
parametrize_options = pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"weights": "w", "intercept": False}], ids=str
)


def assert_five_percent_tails(draws, lower, upper):
    error = np.sqrt(0.05 * 0.95 / len(draws))
    assert_allclose((draws < lower).mean(axis=0), 0.05, atol=4.5 * error)
    assert_allclose((draws > upper).mean(axis=0), 0.05, atol=4.5 * error)
