"""Quantiles of mixtures of t distributions."""

from itertools import product

import numpy as np
import pytest
from oracles.evidence import simulate_weighted

import mathlib as ml


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(8, 1), (50, 5), (40, 100), (3000, 20)])
@pytest.mark.parametrize("signal", [0, 3])
def test_predict_interval_condensed_matches_full_mixture(shape, signal):
    X, y, _ = simulate_weighted(*shape, signal=signal)
    fit = ml.ridge(X, y)
    new = simulate_weighted(300, shape[1], seed=1)[0] * np.geomspace(0.01, 100, 300)[:, None]
    for level, of in product([0.5, 0.95, 0.999], ["mean", "observation"]):
        unchunked = fit.predict_interval(new, level, of).to_numpy()
        chunked = np.vstack([fit.predict_interval(part, level, of) for part in np.split(new, 3)])
        assert (np.abs(unchunked - chunked) < 1e-9 * np.diff(chunked)).all()
