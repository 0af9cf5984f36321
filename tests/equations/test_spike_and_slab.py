"""The equations of chapter 8, by symbolic algebra, numerical integration and simulation."""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize, stats

V, C, THETA, ESTIMATE, S = 4.0, 0.01, 0.3, 2.5, 1.3
B1, B0 = V / (V + S**2), C * V / (C * V + S**2)
QUADRATURE = 1e-7  # quad aims at an error of 1.5e-8

b, bhat = sp.symbols("b bhat", real=True)
s, v, c = sp.symbols("s v c", positive=True)


def compute_normal_pdf(x, mean, variance):
    return stats.norm.pdf(x, mean, np.sqrt(variance))


def build_normal_pdf(x, mean, variance):
    return sp.exp(-((x - mean) ** 2) / (2 * variance)) / sp.sqrt(2 * sp.pi * variance)


def compute_integral(f):
    return integrate.quad(f, -25, 25, points=[-1, 0, 1])[0]


def compute_joint(beta):
    prior = THETA * compute_normal_pdf(beta, 0, V) + (1 - THETA) * compute_normal_pdf(
        beta, 0, C * V
    )
    return compute_normal_pdf(ESTIMATE, beta, S**2) * prior


def compute_pip():
    m1, m0 = (
        compute_normal_pdf(ESTIMATE, 0, S**2 + V),
        compute_normal_pdf(ESTIMATE, 0, S**2 + C * V),
    )
    return THETA * m1 / (THETA * m1 + (1 - THETA) * m0)


@pytest.mark.equation("spike-prior", "spike-mixture")
def test_mixture_prior_matches_simulation():
    rng = np.random.default_rng(0)
    delta = rng.random(200_000) < THETA
    beta = rng.normal(size=delta.size) * np.sqrt(np.where(delta, V, C * V))
    for draws, weight in [(beta[delta], 1), (beta[~delta], 0), (beta, THETA)]:
        for threshold in [0.1, 0.5, 2.0]:
            slab = integrate.quad(compute_normal_pdf, -threshold, threshold, args=(0, V))[0]
            spike = integrate.quad(compute_normal_pdf, -threshold, threshold, args=(0, C * V))[0]
            expected = weight * slab + (1 - weight) * spike
            tolerance = 2 / np.sqrt(draws.size)  # four Monte Carlo errors
            assert np.mean(abs(draws) < threshold) == pytest.approx(expected, abs=tolerance)


@pytest.mark.equation("spike-crossing")
@pytest.mark.parametrize("ratio", [1e-4, 0.01, 0.5])
def test_density_crossing_derivation_holds_at_root(ratio):
    x = optimize.brentq(
        lambda x: compute_normal_pdf(x, 0, V) - compute_normal_pdf(x, 0, ratio * V), 0, 5
    )
    spike, slab = np.exp(-(x**2) / (2 * ratio * V)), np.exp(-(x**2) / (2 * V))
    log = np.log(1 / ratio)
    for left, right in [
        (spike / np.sqrt(2 * np.pi * ratio * V), slab / np.sqrt(2 * np.pi * V)),
        (spike / np.sqrt(ratio), slab),
        (-(x**2) / (ratio * V) + log, -(x**2) / V),
        (log, x**2 * (1 - ratio) / (ratio * V)),
        (x, np.sqrt(ratio * V * log / (1 - ratio))),
    ]:
        assert left == pytest.approx(right, abs=1e-8)  # the root is accurate to 2e-12


@pytest.mark.equation("spike-likelihood")
def test_likelihood_forms_differ_by_constant():
    x, y = sp.Matrix(sp.symbols("x:3", real=True)), sp.Matrix(sp.symbols("y:3", real=True))
    estimate, squared_se = x.dot(y) / x.dot(x), v / x.dot(x)
    exponents = [
        -(y - b * x).dot(y - b * x) / (2 * v),
        -(b**2 * x.dot(x) - 2 * b * x.dot(y)) / (2 * v),
        -(b**2 - 2 * b * estimate) / (2 * squared_se),
        -((estimate - b) ** 2) / (2 * squared_se),
    ]
    for before, after in pairwise(exponents):
        assert sp.cancel(sp.diff(before - after, b)) == 0


@pytest.mark.equation("spike-square")
def test_completed_square_holds_exactly():
    B = v / (v + s**2)
    lines = [
        (bhat - b) ** 2 / s**2 + b**2 / v,
        (1 / s**2 + 1 / v) * b**2 - 2 * b * bhat / s**2 + bhat**2 / s**2,
        (b**2 - 2 * b * B * bhat) / (B * s**2) + bhat**2 / s**2,
        ((b - B * bhat) ** 2 - B**2 * bhat**2) / (B * s**2) + bhat**2 / s**2,
        (b - B * bhat) ** 2 / (B * s**2) + (1 - B) * bhat**2 / s**2,
        (b - B * bhat) ** 2 / (B * s**2) + bhat**2 / (s**2 + v),
    ]
    for before, after in pairwise(lines):
        assert sp.cancel(before - after) == 0


@pytest.mark.equation("spike-product")
def test_likelihood_times_prior_equals_posterior_times_marginal():
    B = v / (v + s**2)
    left = build_normal_pdf(bhat, b, s**2) * build_normal_pdf(b, 0, v)
    right = build_normal_pdf(b, B * bhat, B * s**2) * build_normal_pdf(bhat, 0, s**2 + v)
    assert sp.cancel(sp.expand_log(sp.log(left / right))) == 0


@pytest.mark.equation("spike-pip", "spike-odds")
def test_pip_and_odds_match_integration():
    slab = compute_integral(
        lambda beta: (
            THETA * compute_normal_pdf(ESTIMATE, beta, S**2) * compute_normal_pdf(beta, 0, V)
        )
    )
    total = compute_integral(compute_joint)
    assert compute_pip() == pytest.approx(slab / total, rel=QUADRATURE)
    spike_variance, slab_variance = S**2 + C * V, S**2 + V
    factor = np.sqrt(spike_variance / slab_variance) * np.exp(
        ESTIMATE**2 / 2 * (1 / spike_variance - 1 / slab_variance)
    )
    assert THETA / (1 - THETA) * factor == pytest.approx(slab / (total - slab), rel=QUADRATURE)


@pytest.mark.equation("spike-posterior")
def test_posterior_is_mixture_of_two_normals():
    beta = np.linspace(-2, 5, 29)
    slab, spike = (compute_normal_pdf(beta, B * ESTIMATE, B * S**2) for B in (B1, B0))
    mixture = compute_pip() * slab + (1 - compute_pip()) * spike
    np.testing.assert_allclose(
        mixture, compute_joint(beta) / compute_integral(compute_joint), rtol=QUADRATURE
    )


@pytest.mark.equation("spike-moments")
def test_posterior_mean_and_variance_match_integration():
    total = compute_integral(compute_joint)
    mean = compute_integral(lambda beta: beta * compute_joint(beta)) / total
    variance = compute_integral(lambda beta: (beta - mean) ** 2 * compute_joint(beta)) / total
    filter_factor = compute_pip() * B1 + (1 - compute_pip()) * B0
    between = compute_pip() * (1 - compute_pip()) * (B1 - B0) ** 2 * ESTIMATE**2
    assert filter_factor * ESTIMATE == pytest.approx(mean, rel=QUADRATURE)
    assert filter_factor * S**2 + between == pytest.approx(variance, rel=QUADRATURE)


@pytest.mark.equation("spike-odds")
def test_bayes_factor_at_zero_estimate_stays_positive():
    factor = build_normal_pdf(0, 0, s**2 + v) / build_normal_pdf(0, 0, s**2 + c * v)
    assert sp.limit(factor, s, 0) == sp.sqrt(c)


@pytest.mark.equation("spike-limit")
def test_bayes_factor_with_infinite_slab_ignores_data():
    slab = build_normal_pdf(bhat, 0, s**2 + v)
    assert sp.limit(slab / build_normal_pdf(bhat, 0, s**2 + c * v), v, sp.oo) == sp.sqrt(c)
    spike_variance = sp.Symbol("w", positive=True)
    assert sp.limit(slab / build_normal_pdf(bhat, 0, s**2 + spike_variance), v, sp.oo) == 0


@pytest.mark.equation("spike-fraction")
def test_filter_factor_identities_hold_exactly():
    B = v / (v + s**2)
    for lines in [
        [1 / s**2 + 1 / v, (v + s**2) / (v * s**2), 1 / (B * s**2)],
        [1 - B, ((v + s**2) - v) / (v + s**2), s**2 / (s**2 + v)],
    ]:
        assert all(sp.cancel(left - right) == 0 for left, right in pairwise(lines))


@pytest.mark.equation("spike-beyond")
@pytest.mark.parametrize("size", [0.1, 0.43, 2.0])
def test_tail_probability_matches_integration(size):
    components = [stats.norm(B * ESTIMATE, np.sqrt(B) * S) for B in (B1, B0)]
    slab, spike = (component.cdf(-size) + component.sf(size) for component in components)
    central_probability = integrate.quad(compute_joint, -size, size)[0] / compute_integral(
        compute_joint
    )
    assert compute_pip() * slab + (1 - compute_pip()) * spike == pytest.approx(
        1 - central_probability, rel=QUADRATURE
    )
