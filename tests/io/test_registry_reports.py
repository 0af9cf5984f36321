"""A saved result holds its settings as values, and prints the same report after loading."""

import pickle

import numpy as np
import pytest
from support import REPOSITORY_ROOT

import mathlib as ml
from mathlib.selection.priors.random_g import RandomG


def test_pickle_with_unpicklable_priors_preserves_report(cement):
    class LocalSizePrior:
        def log_prior(self, p):
            return np.full(p + 1, -p * np.log(2))

        def __repr__(self):
            return "LocalSizePrior()"

    class LocalPriorOnG(RandomG):
        def log_density(self, g, n):
            return -2 * np.log1p(g)

        def __repr__(self):
            return "LocalPriorOnG()"

    fit = ml.spike_slab("y ~ .", cement, prior=LocalPriorOnG(), inclusion=LocalSizePrior())
    report = repr(pickle.loads(pickle.dumps(fit)))
    assert report == repr(fit)
    assert "LocalSizePrior()" in report
    assert "LocalPriorOnG()" in report


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("format-1/ridge-given", "(given)"),
        ("format-1/ridge-averaged", "(median; the fit averages over its posterior)"),
        ("format-1/exact-hyper-g", "HyperG(a=3)"),
        ("format-2/exact-known", "always 'x3'; a term only with its parents"),
    ],
)
def test_load_of_old_format_reports_original_settings(file, expected):
    report = repr(ml.load(REPOSITORY_ROOT / f"tests/stored/{file}.pickle"))
    assert expected in " ".join(report.split())
