"""The default fits against known truths. An oracle with the same prior cannot judge that prior."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mathlib as ml

fit_selection = partial(ml.spike_slab, tolerance=0.02, rng=0)
# The tolerances are the accuracy of an average over a grid.
assert_close = partial(assert_allclose, rtol=1e-6, atol=1e-9)
MIN_DECISIVE_PIP = 0.95


def simulate_regression(n, p, slopes=(), seed=0):
    """Return independent columns, y with noise of sd 1, and all p slopes."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n, p))).add_prefix("x")
    beta = np.pad(np.array(slopes, dtype=float), (0, p - len(slopes)))
    return X, X @ beta + rng.standard_normal(n), beta


def compute_coverage(fit, beta, seed):
    """Return the fraction of new rows whose true mean is in its 95% interval."""
    new = pd.DataFrame(np.random.default_rng([seed, 1]).standard_normal((30, len(beta))))
    limits = fit.predict_interval(new.add_prefix("x"), of="mean")
    return (new @ beta).between(limits.lower, limits.upper).mean()


def simulate_category(n, levels, effect_sd):
    """Return a balanced category, and its effect on each row."""
    level = np.arange(n) % levels
    return pd.Categorical(level), np.random.default_rng(1).normal(0, effect_sd, levels)[level]


@pytest.mark.parametrize("huge_slope", [100, 10_000])
def test_spike_slab_with_huge_effect_detects_moderate_effect(huge_slope):
    X, y, _ = simulate_regression(100, 5, [huge_slope, 1])
    fit = fit_selection(X, y)
    assert fit.pip.x1 > MIN_DECISIVE_PIP
    assert fit.median_model == ["x0", "x1"]
    assert fit.coef.x1 == pytest.approx(1, abs=0.3)  # three standard errors


@pytest.mark.slow
def test_spike_slab_with_many_small_effects_has_nominal_coverage():
    coverages = []
    for seed in range(8):
        X, y, beta = simulate_regression(100, 60, [0.12] * 60, seed)
        coverages.append(compute_coverage(fit_selection(X, y), beta, seed))
    assert np.mean(coverages) > 0.87  # three standard errors below 0.95


def test_spike_slab_with_collinear_terms_recovers_large_slopes():
    X, noise, _ = simulate_regression(300, 3)
    x = np.random.default_rng(1).uniform(70, 82, 300)
    fit = fit_selection(X.assign(x=x, square=x**2), 0.07 * (x - 76) ** 2 + noise)
    assert fit.median_model == ["x", "square"]
    assert fit.coef["square"] == pytest.approx(0.07, abs=0.016)  # three standard errors


def test_ridge_on_wide_noise_keeps_sigma_near_prior_mean():
    sigmas, coverages = [], []
    for seed in range(20):
        X, y, beta = simulate_regression(40, 400, seed=seed)
        fit = ml.ridge(X, y)
        sigmas.append(fit.sigma)
        coverages.append(compute_coverage(fit, beta, seed))
    # Such data hardly separate signal from noise, so σ stays near its prior mean: that of
    # 1 / √(1 + τ²) for a half-Cauchy τ of scale 2. The tolerance is three standard errors.
    prior_mean = stats.halfcauchy(scale=2).expect(lambda tau: 1 / np.hypot(1, tau))
    assert np.mean(sigmas) == pytest.approx(prior_mean, abs=0.1)
    assert np.mean(coverages) > 0.9


@pytest.mark.slow
def test_ridge_on_wide_strong_signal_has_nominal_coverage():
    coverages = []
    for seed in range(150):  # for a standard error of 0.005
        X, y, beta = simulate_regression(30, 300, [1] * 300, seed)
        coverages.append(compute_coverage(ml.ridge(X, y), beta, seed))
    assert np.mean(coverages) > 0.9


@pytest.mark.parametrize("units", [1e-3, 1e3])
def test_ridge_coverage_is_invariant_to_weight_scale(units):
    coverages = []
    for seed in range(40):
        X, noise, _ = simulate_regression(60, 10, seed=seed)
        rng = np.random.default_rng([seed, 2])
        beta = units * rng.normal(0, 0.5, 10)
        se = units * rng.uniform(0.5, 3, 60)
        coverages.append(
            compute_coverage(ml.ridge(X, X @ beta + se * noise, weights=se**-2), beta, seed)
        )
    assert np.mean(coverages) > 0.9


def test_spike_slab_with_20_level_category_detects_it():
    X, y, _ = simulate_regression(400, 2, [0.3])
    group, effect = simulate_category(400, 20, effect_sd=0.6)
    fit = fit_selection(X.assign(group=group), y + effect)
    assert (fit.pip[["x0", "group"]] > MIN_DECISIVE_PIP).all()


def test_ridge_with_null_category_preserves_real_slope():
    ratios = []
    for seed in range(10):
        X, y, _ = simulate_regression(400, 2, [0.3], seed)
        with_category = ml.ridge(X.assign(group=simulate_category(400, 50, effect_sd=0)[0]), y)
        ratios.append(with_category.coef.x0 / ml.ridge(X, y).coef.x0)
    assert np.mean(ratios) > 1 - 0.05 / 0.3  # it moves by less than a standard error


@pytest.mark.slow
def test_spike_slab_with_300_level_category_enumerates_and_detects_it():
    X, y, _ = simulate_regression(3000, 2, [0.3])
    group, effect = simulate_category(3000, 300, effect_sd=0.5)
    fit = ml.spike_slab(X.assign(group=group), y + effect)
    assert fit.method == "exact"
    assert fit.pip["group"] > MIN_DECISIVE_PIP
    assert fit.median_model == ["x0", "group"]


@pytest.mark.slow
def test_spike_slab_with_15_terms_uses_enumeration():
    fit = ml.spike_slab(*simulate_regression(100, 15, [1, -1])[:2])
    assert fit.method == "exact"
    assert fit.median_model == ["x0", "x1"]


def simulate_mixed_table(n):
    X, y, _ = simulate_regression(n, 7, [0.8, 0.3])
    group, effect = simulate_category(n, 4, effect_sd=0.5)
    return X.assign(group=group), y + effect, np.random.default_rng(2).uniform(0.2, 3, n)


@pytest.mark.parametrize("n", [8, 60])
@pytest.mark.parametrize("factor", [1e-8, 1e8])
@pytest.mark.parametrize("settings", [{}, {"standardize": False}, {"intercept": False}], ids=str)
def test_posterior_is_invariant_to_weight_scale(fit_function, n, factor, settings):
    X, y, weights = simulate_mixed_table(n)
    fit = fit_function(X, y, weights=weights, **settings)
    scaled = fit_function(X, y, weights=factor * weights, **settings)
    assert_close(scaled.coef, fit.coef)
    assert_close(scaled.sd, fit.sd)
    assert_close(
        scaled.predict_interval(X[:2], weights=factor), fit.predict_interval(X[:2], weights=1)
    )
    if isinstance(fit, ml.Selection):
        assert_close(scaled.pip, fit.pip)


@pytest.mark.parametrize("n", [8, 60])
@pytest.mark.parametrize("units", [1e-6, 1e6])
def test_posterior_is_invariant_to_units(fit_function, n, units):
    X, y, weights = simulate_mixed_table(n)
    converted = X.assign(x0=1000 * X.x0 + 32, x1=X.x1 / 1000)
    fit = fit_function(X, y, weights=weights)
    other = fit_function(converted, units * y, weights=weights / units**2)
    assert_close(other.predict(converted) / units, fit.predict(X))
    assert_close(other.sd.x0 * 1000 / units, fit.sd.x0)
    if isinstance(fit, ml.Selection):
        assert_close(other.pip, fit.pip)


def parse_report_number(fit, label):
    """Return the first number after ``label`` in the report."""
    return float(re.search(rf"{label}\W+([\d,.e+-]+)", repr(fit))[1].replace(",", ""))


@pytest.mark.slow
def test_report_gives_spike_and_slab_sds_in_units_of_y():
    X, y, _ = simulate_regression(100, 60, [3, -3, 3, -3, *[0.12] * 56])
    fit = fit_selection(X, 1000 * y)
    # The grids double, so each width is known to a factor of 2.
    assert 3000 / 2 < parse_report_number(fit, "Slab sd") < 3000 * 2
    assert 120 / 2 < parse_report_number(fit, "Spike sd") < 120 * 2


@pytest.mark.slow
def test_report_with_dense_signal_mentions_small_effects():
    assert "Small effects" in repr(fit_selection(*simulate_regression(200, 60, [0.1] * 60)[:2]))


@pytest.mark.slow
@pytest.mark.parametrize("slopes", [[], [0.8, -0.8, 0.8]], ids=["noise", "sparse"])
@pytest.mark.parametrize(("n", "p"), [(50, 10), (100, 40)])
@pytest.mark.parametrize("seed", range(3))
def test_report_with_null_or_sparse_signal_omits_small_effects(slopes, n, p, seed):
    report = repr(fit_selection(*simulate_regression(n, p, slopes, seed)[:2]))
    assert "Spike sd" in report
    assert "Small effects" not in report


# Printed by release 0.1.0, for "y ~ ." on the Hald data: pip.x3, coef.x1 and sd.x4.
@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (ml.SpikeSlab(V=100, c=0.01), [0.438324926, 1.40236501, 0.29890425]),
        (ml.SpikeSlab(V=50), [0.52888934, 1.37089591, 0.258351028]),
        (ml.SpikeSlab(c=0), [0.37970827, 1.4195143, 0.332392343]),
        (ml.SpikeSlab.from_effects(0.5, 10), [0.459190652, 1.40192958, 0.294045589]),
        (ml.GPrior(), [0.465276163, 1.21502024, 0.653591667]),
        (ml.SpikeSlab(c=0.01 / 13), [0.370139226, 1.42374374, 0.332283279]),  # its default
    ],
)
def test_spike_slab_with_given_prior_matches_release_0_1_0(prior, expected):
    fit = ml.spike_slab("y ~ .", ml.datasets.load("hald"), prior=prior)
    assert_close([fit.pip.x3, fit.coef.x1, fit.sd.x4], expected)


def test_ridge_with_given_k_matches_release_0_1_0():
    fit = ml.ridge("y ~ .", ml.datasets.load("hald"), k=2)
    assert_close([fit.coef.x1, fit.sd.x4, fit.sigma], [1.01299312, 0.151804425, 4.58498464])
