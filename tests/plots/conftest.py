"""Fixtures for the plots' tests."""

import matplotlib
import matplotlib.pyplot as plt
import pytest
from plots.support import X, Y

import mathlib as ml

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def selection():
    return ml.spike_slab(X, Y)
