"""The sampler on posteriors with separate modes, and on wide data."""

import tracemalloc

import numpy as np
import pytest
from support import simulate_spectra

import mathlib as ml
from benchmarks import hard_posteriors as hard
from benchmarks.problems import simulate_ar1_table, split_response
from mathlib.selection import posterior

pytestmark = pytest.mark.slow

MAX_Z = 4.5  # as in test_collapsed.py
SMALL_PROBLEMS = [
    (hard.simulate_two_sets, 14),
    (hard.simulate_three_sets, 14),
    (hard.simulate_rival_differences, 12),
]


@pytest.mark.parametrize("prior", ["g", "point mass", "default"])
@pytest.mark.parametrize(
    ("family", "columns"),
    [
        (hard.simulate_two_sets, 60),
        (hard.simulate_total_and_parts, 60),
        (hard.simulate_pair, 600),
        (hard.simulate_three_sets, 300),
        (hard.simulate_long_total, 400),
        (hard.simulate_rival_differences, 400),
    ],
)
def test_mode_search_on_multimodal_posterior_gives_correct_pips(family, columns, prior):
    rng = np.random.default_rng(101)
    assert hard.classify_run(family(rng, columns), prior, rng) == "right"


def test_reference_pips_without_null_columns_match_enumeration():
    X, y, relevant_count = hard.simulate_rival_differences(np.random.default_rng(0), 7)
    exact = ml.spike_slab(X, y).pip.to_numpy()
    # Its integral over θ has only thirty pieces.
    assert hard.compute_default_prior_pips(X, y, relevant_count) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("prior", [ml.GPrior(), ml.SpikeSlab()], ids=["g", "default"])
@pytest.mark.parametrize(("family", "columns"), SMALL_PROBLEMS)
def test_jumps_match_enumeration_within_reported_error(family, columns, prior):
    X, y, _ = family(np.random.default_rng(3), columns)
    exact = ml.spike_slab(X, y, prior=prior, method="exact").pip.to_numpy()
    settings = {"prior": prior, "method": "mcmc", "tolerance": 0.03}
    fits = [ml.spike_slab(X, y, rng=seed, **settings) for seed in range(16)]
    differences = np.array([fit.pip - exact for fit in fits])
    reported_errors = np.sqrt(np.mean([fit.pip_se**2 for fit in fits], axis=0))
    assert (abs(differences.mean(axis=0)) < MAX_Z * reported_errors / 4 + 1e-3).all()
    # The log of an sd from 16 runs has an error of 0.18.
    worst = reported_errors.argmax()
    assert abs(np.log(differences[:, worst].std(ddof=1) / reported_errors[worst])) < 3.5 * 0.18


@pytest.mark.parametrize("prior", [ml.SpikeSlab(), ml.SpikeSlab(c=1e-3), ml.GPrior()], ids=repr)
def test_summary_from_binned_moments_matches_summary_from_models(prior, monkeypatch):
    X, y = split_response(simulate_ar1_table(270, 4, n=120))
    settings = {"prior": prior, "tolerance": 0.008, "rng": 0}
    binned = ml.spike_slab(X, y, **settings).summary()
    monkeypatch.setattr(posterior, "MAX_LISTED_COLUMNS", np.inf)
    monkeypatch.setattr(posterior, "MAX_MIXTURE_CELLS", np.inf)
    listed = ml.spike_slab(X, y, **settings).summary()
    # The list holds 16,000 draws or more, so it sees a term with this pip some fifty times.
    is_sampled = listed.pip > 0.003
    assert is_sampled.sum() > 20
    assert np.log(binned.sd / listed.sd)[is_sampled].abs().median() < 0.1
    # A limit is unstable where the slab's share of a tail is near 2.5%.
    is_stable = (listed.pip < 0.012) | (listed.pip > 0.1) & (listed.pip < 0.9) | (listed.pip > 0.99)
    differences = (binned - listed)[["lower", "upper"]].abs().max(axis=1)
    assert (differences <= 0.25 * binned.sd)[is_stable].all()


def test_sampler_with_wide_data_uses_under_four_times_their_memory():
    X, y = split_response(simulate_ar1_table(2000, 10, n=300))
    ml.spike_slab(X.iloc[:, :3], y, method="mcmc", rng=0)  # compiling takes memory too
    tracemalloc.start()
    try:
        fit = ml.spike_slab(X, y, rng=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 8 * X.size
    assert fit.converged
    assert fit.median_model == list(X.columns[np.linspace(0, 1999, 10).astype(int)])


def test_sampler_with_wide_slab_and_collinear_columns_matches_enumeration():
    """Each column costs so much that flips alone cannot pass between sets of seven."""
    X, y = simulate_spectra(0, 3e-5)
    prior = ml.SpikeSlab(V=1e8, c=1e-12)
    exact = ml.spike_slab(X, y, prior=prior, method="exact")
    fit = ml.spike_slab(X, y, prior=prior, method="mcmc", tolerance=0.01, rng=0)
    assert fit.converged
    assert (abs(fit.pip - exact.pip) <= MAX_Z * fit.pip_se + 1e-3).all()


@pytest.mark.parametrize("prior", [ml.GPrior(), ml.SpikeSlab()], ids=["g", "default"])
def test_clusters_match_enumeration_within_reported_error(prior):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.standard_normal((150, 3)), 5, axis=1) + 0.2 * rng.standard_normal((150, 15))
    y = X[:, [0, 5, 6]] @ [0.5, 0.4, 0.4] + rng.standard_normal(150)
    settings = {"prior": prior, "inclusion": np.linspace(0.02, 0.2, 15)}
    exact = ml.spike_slab(X, y, method="exact", **settings)
    fits = [
        ml.spike_slab(X, y, method="mcmc", tolerance=0.02, rng=i, **settings) for i in range(16)
    ]
    differences = np.array([fit.pip - exact.pip for fit in fits])
    reported_errors = np.sqrt(np.mean([fit.pip_se**2 for fit in fits], axis=0))
    assert (abs(differences.mean(axis=0)) < MAX_Z * reported_errors / 4).all()
    assert abs(np.log(np.mean((differences / reported_errors) ** 2)) / 2) < 3.5 * 0.18
    given = np.array([fit.coef_given_inclusion - exact.coef_given_inclusion for fit in fits])
    assert (abs(given.mean(axis=0)) < 6 * given.std(axis=0, ddof=1) / 4).all()  # t, on 15 df


def test_mode_search_continues_after_costly_first_ascent():
    rng = np.random.default_rng(8)
    assert hard.classify_run(hard.simulate_long_sets(rng, 500), "point mass", rng) == "right"
