"""The lasso and paired differences, against scikit-learn and a sum over every possible sample."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import LassoLars


@pytest.mark.equation("analysis-lasso")
def test_sklearn_lasso_minimises_penalised_sum_of_squares():
    rng, n, p, penalty = np.random.default_rng(0), 30, 5, 10.0
    X = rng.standard_normal((n, p))
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    y = X @ [2, -1, 0, 0, 0] + rng.standard_normal(n)
    y -= y.mean()

    # Splitting each slope into a positive and a negative part makes the problem smooth.
    def compute_objective(parts):
        residual = y - X @ (parts[:p] - parts[p:])
        gradient = -X.T @ residual
        value = residual @ residual / 2 + penalty * parts.sum()
        return value, penalty + np.append(gradient, -gradient)

    parts = optimize.minimize(
        compute_objective, np.zeros(2 * p), jac=True, bounds=[(0, None)] * (2 * p), tol=1e-15
    ).x
    slopes = LassoLars(alpha=penalty / n).fit(X, y).coef_  # it divides the objective by n
    assert_allclose(parts[:p] - parts[p:], slopes, atol=1e-6)  # √rounding: a numerical optimum
    assert 0 < np.count_nonzero(slopes) < p


@pytest.mark.equation("analysis-paired")
def test_paired_difference_variance_matches_enumeration():
    a, b, n = np.array([0.1, 0.5, 2.0, 0.3]), np.array([0.2, 0.3, 1.7, 0.6]), 3
    samples = np.array(list(product(range(len(a)), repeat=n)))  # all equally probable
    variance = np.var(a[samples].mean(axis=1) - b[samples].mean(axis=1))
    expanded = a.var() + b.var() - 2 * np.cov(a, b, bias=True)[0, 1]
    assert_allclose([np.var(a - b) / n, expanded / n], variance, rtol=1e-12)  # rounding
