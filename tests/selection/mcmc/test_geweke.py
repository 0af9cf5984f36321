"""Joint-distribution tests of the samplers' own transition code.

Draw parameters from the prior, and y given them: the parameters are then a draw from their
posterior. A correct sampler that starts there stays there, so it leaves the mean of every function
of (parameters, y) unchanged. The replicate_count are independent, so the errors need no tuning.
"""

from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
from scipy import special

import mathlib as ml
from mathlib.core.svd import compute_spectrum
from mathlib.selection.inclusion import ModelSpace
from mathlib.selection.mcmc.collapsed import CollapsedSampler
from mathlib.selection.mcmc.gibbs import GibbsSampler
from mathlib.selection.mcmc.mode_search import ModeSearch
from mathlib.selection.mcmc.state import Clusters, Jumps
from mathlib.selection.mcmc.trace import SweepRange, Trace
from mathlib.selection.priors.g_prior import GSlab
from mathlib.selection.priors.hierarchical import HierarchicalSlab
from mathlib.selection.priors.spike_slab import FixedSlab

pytestmark = pytest.mark.slow

MAX_Z = 4  # standard errors: some 55 unbiased statistics pass together with probability 0.996

# Four terms: one always in, one of two columns, and a prior on models that links them.
N, WIDTHS, FREE = 8, np.array([1, 2, 1, 1]), np.array([True, True, False, True])
SPACE = ModelSpace(WIDTHS, FREE, np.array([1.0, -1.0, 0, 0]), np.log([3, 1, 1, 3]))
MODELS = np.array([m for m in product([False, True], repeat=4) if m[2]])
MODEL_PRIOR = special.softmax(
    MODELS @ SPACE.log_odds + SPACE.log_size_prior[MODELS[:, FREE].sum(1)]
)
X = np.random.default_rng(0).standard_normal((N, 5)) @ (np.eye(5) + 0.3)
V, C, SHAPE, RATE = np.array([1, 0.5, 0.5, 2, 1]), np.array([0.05, 0.1, 0.1, 0.2, 0.02]), 3, 2
GRID = np.geomspace(0.2, 20, 8)
GRID_PRIOR = special.softmax(-SHAPE * np.log(GRID) - RATE / GRID)
# The hierarchical prior's variances, in units of σ². Its grid is a table with a row for each spike.
SPIKES, SLABS = np.array([0, 0.05, 0.2, 0.8]), np.array([0.5, 2, 10])
TABLE_PRIOR = np.outer([0.4, 0.2, 0.2, 0.2], [0.5, 0.3, 0.2])
# Jumps must not depend on y either. These flip two terms or three, and move along the grid.
JUMPS = Jumps(
    np.array([0, 2, 5]), np.array([0, 3, 1, 0, 3]), np.array([2, -1]), np.array([0.8, 0.5])
)
CLUSTERS = Clusters(np.array([0, -1, -1, 0]), np.array([0, 2]), np.array([0, 3]))


def build_spectrum(y):
    return compute_spectrum(X, y, N, np.full(X.shape[1], 1e-15))


# The library chooses its grids after seeing y, which a prior must not. So these are given.
def build_normal_slab(y):
    return FixedSlab(build_spectrum(y), V, C, ml.InverseGamma(SHAPE, RATE), GRID)


def build_zellner_slab(y):
    return GSlab(build_spectrum(y), y @ y, 10 * GRID, np.log(GRID_PRIOR), "")


def build_hierarchical_slab(y):
    noise = ml.InverseGamma(SHAPE, RATE)
    return HierarchicalSlab(build_spectrum(y), SPIKES, SLABS, np.log(TABLE_PRIOR), noise)


def simulate_normal(model, sigma2, rng):
    beta = rng.normal(0, np.sqrt(np.where(np.repeat(model, WIDTHS), V, C * V)))
    return beta, X @ beta + rng.normal(0, np.sqrt(sigma2), N)


def simulate_zellner(model, g, rng):
    """The prior on σ² is improper, but neither sampler nor statistics see the length of y."""
    basis = np.linalg.qr(X[:, np.repeat(model, WIDTHS)])[0]
    return basis @ rng.normal(0, np.sqrt(g), basis.shape[1]) + rng.standard_normal(N)


def simulate_hierarchical(model, point, rng):
    spike, slab = np.unravel_index(point, TABLE_PRIOR.shape)
    sigma = np.sqrt(RATE / rng.gamma(SHAPE))
    beta = rng.normal(0, sigma * np.sqrt(SPIKES[spike] + SLABS[slab] * np.repeat(model, WIDTHS)))
    return X @ beta + rng.normal(0, sigma, N)


def compute_statistics(model, scale, y):
    fitted = X[:, np.repeat(model, WIDTHS)]
    log_relative_rss = np.log(np.linalg.lstsq(fitted, y)[1][0] / (y @ y))
    size, scale = model.sum(), np.log(scale)
    return np.array(
        [
            *model[FREE],
            size**2,
            scale,
            scale**2,
            size * scale,
            log_relative_rss,
            log_relative_rss * scale,
        ]
    )


def compute_hierarchical_statistics(model, point, y):
    spike, slab = np.unravel_index(point, TABLE_PRIOR.shape)
    spike_statistics = [spike == 0, spike, spike * slab, spike * model.sum(), spike * np.log(y @ y)]
    return np.r_[compute_statistics(model, SLABS[slab], y), spike_statistics]


def compute_max_z(changes):
    changes = np.array(changes)
    return np.abs(changes.mean(axis=0) / changes.std(axis=0, ddof=1)).max() * len(changes) ** 0.5


def run_chain(slab, model, point, rng, inject_fault):
    """Return the model and the point after a few sweeps, with some terms seldom visited."""
    with patch.object(
        ModeSearch, "_iterate_exclusion_sets", return_value=[]
    ):  # its jumps are not used
        sampler = CollapsedSampler(slab, SPACE, rng)
    rates = np.array([0.3, 1, 1, 0.1])
    sampler.plan = sampler.plan._replace(
        visit_hazard=-special.log1p(-rates),
        log_visit_rate=np.log(rates),
        swap_count=2,
        jumps=JUMPS,
        clusters=CLUSTERS,
        row_proposal=special.softmax(np.arange(slab.grid.axes[0]) / 2),
    )
    inject_fault(sampler)
    chain = sampler.chains[0]
    chain.set_model(model, point)
    trace = Trace.allocate(slab, SPACE, SweepRange(start=0, stop=16, batch_size=16, stride=16))
    sampler.run_chain(0, trace, lambda sweep_count, operation_count: None)
    return chain.state.included, chain.point


def compute_collapsed_z(prior, replicate_count, inject_fault=lambda sampler: None):
    rng, changes = np.random.default_rng(1), []
    for _ in range(replicate_count):
        model, start_point = rng.choice(MODELS, p=MODEL_PRIOR), rng.choice(len(GRID), p=GRID_PRIOR)
        if prior == "normal":
            y = simulate_normal(model, GRID[start_point], rng)[1]
            slab = build_normal_slab(y)
        else:
            y = simulate_zellner(model, 10 * GRID[start_point], rng)
            slab = build_zellner_slab(y)
        included, point = run_chain(slab, model, start_point, rng, inject_fault)
        changes.append(
            compute_statistics(included, GRID[point], y)
            - compute_statistics(model, GRID[start_point], y)
        )
    return compute_max_z(changes)


def compute_hierarchical_z(replicate_count, inject_fault=lambda sampler: None):
    rng, changes = np.random.default_rng(3), []
    for _ in range(replicate_count):
        model = rng.choice(MODELS, p=MODEL_PRIOR)
        point = rng.choice(TABLE_PRIOR.size, p=TABLE_PRIOR.ravel())
        y = simulate_hierarchical(model, point, rng)
        after = run_chain(build_hierarchical_slab(y), model, point, rng, inject_fault)
        changes.append(
            compute_hierarchical_statistics(*after, y)
            - compute_hierarchical_statistics(model, point, y)
        )
    return compute_max_z(changes)


def compute_gibbs_z(sampler_class, replicate_count):
    def compute_beta_statistics(model, sigma2, beta, y):
        residual = np.log(((y - X @ beta) ** 2).sum() / sigma2)
        log_squared_z = np.log(beta**2 / np.where(np.repeat(model, WIDTHS), V, C * V))
        return np.r_[compute_statistics(model, sigma2, y), beta, log_squared_z, residual]

    rng, changes = np.random.default_rng(2), []
    for _ in range(replicate_count):
        model, sigma2 = rng.choice(MODELS, p=MODEL_PRIOR), RATE / rng.gamma(SHAPE)
        true_beta, y = simulate_normal(model, sigma2, rng)
        sampler = sampler_class(build_normal_slab(y), SPACE, rng)
        sampler.delta[:], sampler.sigma2[:] = model, sigma2
        for _ in range(3):
            beta = sampler.draw_beta()
            sampler.draw_delta(beta)
            sampler.draw_sigma2(beta)
        states = zip(sampler.delta, sampler.sigma2, beta, strict=True)
        after = np.mean([compute_beta_statistics(*state, y) for state in states], axis=0)
        changes.append(after - compute_beta_statistics(model, sigma2, true_beta, y))
    return compute_max_z(changes)


@pytest.mark.parametrize("prior", ["normal", "zellner"])
def test_collapsed_sampler_preserves_joint_distribution(prior):
    assert compute_collapsed_z(prior, 1500) < MAX_Z


def test_collapsed_sampler_with_hierarchical_prior_preserves_joint_distribution():
    assert compute_hierarchical_z(1500) < MAX_Z


def test_gibbs_sampler_preserves_joint_distribution():
    assert compute_gibbs_z(GibbsSampler, 800) < MAX_Z


def omit_jacobian(sampler):
    wrong = sampler.target.log_grid_prior - np.log(GRID)
    sampler.target = sampler.target._replace(log_grid_prior=wrong)


def omit_prior_odds(sampler):
    sampler.target = sampler.target._replace(log_odds=0 * SPACE.log_odds)


def omit_rate_correction(sampler):
    sampler.plan = sampler.plan._replace(log_visit_rate=1e-9 * sampler.plan.log_visit_rate)


@pytest.mark.parametrize(
    ("prior", "fault"),
    [("zellner", omit_jacobian), ("normal", omit_prior_odds), ("normal", omit_rate_correction)],
)
def test_collapsed_sampler_with_injected_fault_fails(prior, fault):
    assert compute_collapsed_z(prior, 700, fault) > MAX_Z


def omit_spike_determinant(sampler):
    sampler.target = sampler.target._replace(log_grid_prior=np.log(TABLE_PRIOR).ravel())


@pytest.mark.parametrize("fault", [omit_spike_determinant, omit_prior_odds])
def test_collapsed_sampler_with_hierarchical_prior_and_injected_fault_fails(fault):
    assert compute_hierarchical_z(700, fault) > MAX_Z


def test_gibbs_sampler_with_injected_fault_fails():
    class WrongRowCountSampler(GibbsSampler):
        def draw_sigma2(self, beta):
            short = replace(self.slab.spectrum, m=N - 1)
            self.prior = replace(self.slab, spectrum=short)
            super().draw_sigma2(beta)

    assert compute_gibbs_z(WrongRowCountSampler, 400) > MAX_Z
