"""The log evidence of ``RidgePath``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mathlib as ml


@pytest.mark.parametrize(
    "options",
    [{}, {"unshrunk": "x1"}, {"prior_mean": 1}, {"weights": range(1, 14)}, {"intercept": False}],
)
def test_path_log_evidence_equals_that_of_fit(cement, options):
    ks = [0, 1, 30, np.inf]
    expected = [ml.ridge("y ~ .", cement, k=k, **options).log_evidence for k in ks]
    assert_allclose(ml.ridge_path("y ~ .", cement, ks, **options).log_evidence, expected, atol=1e-9)


def test_path_log_evidence_on_cement_is_log_bayes_factor(cement):
    assert ml.ridge_path("y ~ .", cement, [1]).log_evidence.item() == pytest.approx(13.35, abs=5e-3)
