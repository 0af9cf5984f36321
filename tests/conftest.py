"""Fixtures that tests in several directories share."""

import pytest

import mathlib as ml


@pytest.fixture(params=[ml.ridge, ml.spike_slab], ids=["ridge", "spike_slab"])
def fit_function(request):
    """Run a test once with each method."""
    return request.param


@pytest.fixture
def cement():
    return ml.datasets.load("hald")


@pytest.fixture
def penguins():
    return ml.datasets.load("penguins")
