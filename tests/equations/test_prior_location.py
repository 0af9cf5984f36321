"""Chapter 4: a prior with a location.

Algebra is checked exactly in SymPy. Floating-point comparisons use well-conditioned problems, where
rounding stays far below the relative tolerance of 1e-9.
"""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

import mathlib as ml

K, SIGMA = 1.7, 1.3
RAW = np.array([[1, 20], [2, 10], [4, 50], [5, 30], [8, 90.0]])
RESPONSE = np.array([3, 1, 6, 4, 9.0])
X = stats.zscore(RAW, ddof=1)
Y = RESPONSE - RESPONSE.mean()
GAMMA = np.array([2.0, -0.5])
A = X.T @ X + K * np.eye(2)
MEAN = np.linalg.solve(A, X.T @ Y + K * GAMMA)

k, v = sp.symbols("k v", positive=True)  # v is the noise variance
x = sp.Matrix([[1, 2], [3, -1], [-4, -1]])
y, b, g = (sp.Matrix(sp.symbols(names)) for names in ("y:3", "b:2", "g:2"))
a = x.T * x + k * sp.eye(2)
precision = k * sp.eye(2) / v + x.T * x / v
h = k * g / v + x.T * y / v
mean = a.inv() * (x.T * y + k * g)
squares = (y - x * b).T * (y - x * b) + k * (b - g).T * (b - g)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def assert_all_equal(*lines):
    for before, after in pairwise(lines):
        assert all(sp.expand(sp.numer(sp.together(entry))) == 0 for entry in before - after)


@pytest.mark.equation("located-prior", "located-bayes", "located-mean", "located-precision-form")
def test_posterior_with_prior_mean_matches_integration():
    # The grid reaches over eight sds each way, at under half an sd a step: exact to rounding.
    axis = np.linspace(-7, 9, 81)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    log_density = stats.norm.logpdf(Y, points @ X.T, SIGMA).sum(axis=1)
    log_density += stats.norm.logpdf(points, GAMMA, SIGMA / K**0.5).sum(axis=1)
    total = ((Y - points @ X.T) ** 2).sum(axis=1) + K * ((points - GAMMA) ** 2).sum(axis=1)
    assert_close(np.ptp(log_density + total / (2 * SIGMA**2)), 0)

    weights = np.exp(log_density) / np.exp(log_density).sum()
    m = K * np.eye(2) / SIGMA**2 + X.T @ X / SIGMA**2
    assert_close(weights @ points, MEAN)
    assert_close(weights @ points, np.linalg.solve(m, K * GAMMA / SIGMA**2 + X.T @ Y / SIGMA**2))
    assert_close(np.cov(points.T, aweights=weights, ddof=0), SIGMA**2 * np.linalg.inv(A))


@pytest.mark.equation("located-units")
def test_prior_mean_is_in_raw_units():
    s = RAW.std(axis=0, ddof=1)
    prior_mean = GAMMA / s
    assert_close((RAW - RAW.mean(axis=0)) @ prior_mean, X @ GAMMA)
    assert_close(ml.ridge(RAW, RESPONSE, k=K, prior_mean=prior_mean).coef, MEAN / s)


@pytest.mark.equation("located-expand", "located-parts", "located-square")
def test_completed_square_equals_penalised_sum_of_squares():
    first = y.T * y - 2 * b.T * x.T * y + b.T * x.T * x * b
    second = k * b.T * b - 2 * k * b.T * g + k * g.T * g
    constant = y.T * y + k * g.T * g
    assert_all_equal(squares, first + second, b.T * a * b - 2 * b.T * (k * g + x.T * y) + constant)
    assert_all_equal(
        squares / v,
        b.T * precision * b - 2 * b.T * h + constant / v,
        b.T * precision * b - 2 * b.T * precision * mean + constant / v,
        (b - mean).T * precision * (b - mean) + constant / v - mean.T * precision * mean,
    )


@pytest.mark.equation("located-cancel", "located-average")
def test_posterior_mean_forms_are_equal():
    assert_all_equal(
        precision.inv() * (k / v * g + x.T * x / v * x.pinv() * y),
        precision.inv() * h,
        (a / v).inv() * (x.T * y + k * g) / v,
        v * a.inv() * (x.T * y + k * g) / v,
        mean,
    )
    assert_all_equal(k * a.inv() + a.inv() * x.T * x, sp.eye(2))


@pytest.mark.equation("located-directions")
def test_posterior_mean_in_each_direction_is_weighted_average():
    beta_hat = np.linalg.lstsq(X, Y)[0]
    _, singular_values, directions = np.linalg.svd(X)
    for d, w in zip(singular_values, directions, strict=True):
        assert_close(w @ np.linalg.solve(A, X.T @ X @ beta_hat + K * GAMMA), w @ MEAN)
        assert_close((w @ X.T @ X @ beta_hat + K * w @ GAMMA) / (d**2 + K), w @ MEAN)
        assert_close(d**2 / (d**2 + K) * w @ beta_hat + K / (d**2 + K) * w @ GAMMA, w @ MEAN)


@pytest.mark.equation("located-rows", "located-stacked")
def test_prior_as_augmented_rows_gives_posterior_mean():
    x_plus, y_plus = x.col_join(sp.sqrt(k) * sp.eye(2)), y.col_join(sp.sqrt(k) * g)
    assert_all_equal((y_plus - x_plus * b).T * (y_plus - x_plus * b), squares)
    assert_all_equal(x_plus.T * x_plus, a)
    assert_all_equal((x_plus.T * x_plus).inv() * x_plus.T * y_plus, mean)


@pytest.mark.equation("located-correction")
def test_posterior_mean_tends_to_prior_mean_and_least_squares():
    assert_all_equal(
        mean - g,
        a.inv() * (x.T * y + k * g - a * g),
        a.inv() * (x.T * y - x.T * x * g),
        a.inv() * x.T * (y - x * g),
    )
    assert_all_equal(mean.applyfunc(lambda entry: sp.limit(sp.cancel(entry), k, sp.oo)), g)
    assert_all_equal(mean.subs(k, 0), x.pinv() * y)
