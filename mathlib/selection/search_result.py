"""The output of a search over models, by enumeration or by MCMC."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from mathlib._typing import Array


@dataclass(frozen=True, eq=False)
class Models:
    """A weighted list whose entries are pairs of a model and a point of the slab's grid."""

    bits: Array  # (entries, bytes): the output of ``pack_inclusion``
    points: Array  # (entries,): indices into the grid
    weights: Array  # (entries,)

    def __len__(self) -> int:
        return len(self.weights)

    def unpack_inclusion(self, term_count: int) -> Array:
        """Return the inclusion indicators, of shape (entries, term_count)."""
        return unpack_inclusion(self.bits, term_count)

    def take(self, indices: Array | slice) -> Self:
        """Return the entries that an index array, a mask or a slice selects."""
        return type(self)(self.bits[indices], self.points[indices], self.weights[indices])

    def with_weights(self, weights: Array) -> Self:
        return replace(self, weights=weights)

    def merge_duplicates(self) -> Self:
        """Return one entry for each distinct model and grid point, with their total weight."""
        byte_strings = np.ascontiguousarray(self.bits).view(f"V{self.bits.shape[1]}").ravel()
        order = np.argsort(byte_strings, kind="stable")
        # Compare consecutive rows in overlapping chunks, so that ``bits`` is never copied whole.
        chunks = (self.bits[order[start : start + 257]] for start in range(0, len(order), 256))
        is_new_model = np.concatenate([(chunk[1:] != chunk[:-1]).any(axis=1) for chunk in chunks])
        model_ids = np.empty(len(self), dtype=int)
        model_ids[order] = np.append(0, np.cumsum(is_new_model))
        entry_ids = model_ids * (self.points.max() + 1) + self.points
        _, first, inverse = np.unique(entry_ids, return_index=True, return_inverse=True)
        return self.take(first).with_weights(np.bincount(inverse, self.weights))

    def sum_over_grid(self) -> Self:
        """Return one entry for each distinct model, with its total weight and grid point 0."""
        return replace(self, points=np.zeros_like(self.points)).merge_duplicates()

    def thin(self, count: int) -> Self:
        """Return a reweighted subsample of at most about ``count`` entries."""
        if len(self) <= count:
            return self
        indices, weights = thin_weights(self.weights, threshold=1 / count, offset=0.5)
        return self.take(indices).with_weights(weights)


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and covariance of the sparse coefficients b, over one part of the posterior."""

    weight: float  # the part's posterior probability
    weighting: int  # the row of ``Regression.precision`` that the whole part uses
    columns: Array  # (columns,): b is 0 in every other column
    mean: Array  # (columns,)
    covariance: Array  # (columns, columns)
    spread: float  # the mean factor that multiplies ``Spike.variance``
    root: Array | None = None  # R with R'R = covariance, if that matrix is ill-conditioned

    def compute_variances(self, rows: Array) -> Array:
        """Return the variance of ``row @ b[columns]`` for each of ``rows``."""
        if self.root is not None:
            return np.sum((rows @ self.root.T) ** 2, axis=1)
        return np.maximum(np.einsum("ij,ij->i", rows @ self.covariance, rows), 0)


@dataclass(frozen=True, eq=False)
class Chains:
    """The thinned draws of a sampler's chains, and their convergence diagnostics."""

    bits: Array  # (chains, draws, bytes): the packed inclusion indicators
    sizes: Array  # (chains, draws): the number of free terms in the model
    sweep_count: int  # per chain, after its burn-in
    stride: int  # the number of sweeps between consecutive draws
    r_hat: float  # the maximum over the model size and the two terms of largest pip_se
    ess: float  # the minimum over the same quantities
    # "frozen" means that method="gibbs" met the stopping rule, but disagrees with method="mcmc".
    status: Literal["converged", "cap_reached", "frozen"]
    missed_tolerance: float | None = None  # the requested tolerance, if status is "cap_reached"

    @property
    def converged(self) -> bool:
        return self.status == "converged"


@dataclass(frozen=True, eq=False)
class SampledSums:
    """Averages over every sweep of the collapsed sampler, which describe even a rare term."""

    residuals: Array  # (weightings, rank): each weighting's probability times its mean of y − Xb
    # (columns, bins of the t statistic, 4): the conditional inclusion probability times each of 1,
    # the slope's mean if included, that mean squared, and its variance over ``GivenModel.spread``.
    binned_moments: Array


@dataclass(frozen=True, eq=False)
class SearchResult:
    """Posterior summaries, and lists of models from which any others can be computed."""

    pip: Array  # (terms,): posterior inclusion probabilities
    pip_se: Array  # (terms,): their Monte Carlo standard errors
    size_posterior: Array  # (free terms + 1,): of the number of free terms in the model
    grid_posterior: Array  # (grid points,)
    mean: Array  # (columns,): E[beta]
    mean_times_indicator: Array  # (columns,): E[beta * δ], where δ is 1 if the term is included
    top_models: Models | None  # with exact probabilities, in descending order; None after MCMC
    sample: Models  # represents the whole posterior, for intervals and draws
    moments: list[Moments] | None  # exact; None after MCMC
    chains: Chains | None  # None after enumeration
    sums: SampledSums | None = None  # from the collapsed sampler only

    @cached_property
    def best_models(self) -> Models:
        """Distinct models, in descending order of posterior probability."""
        if self.top_models is not None:
            return self.top_models
        models = self.sample.sum_over_grid()
        return models.take(np.argsort(-models.weights, kind="stable"))


def pack_inclusion(included: Array) -> Array:
    """Pack inclusion indicators of shape (..., terms) into bytes, the first term in bit 0."""
    return np.packbits(included, axis=-1, bitorder="little")


def unpack_inclusion(bits: Array, term_count: int) -> Array:
    """Invert ``pack_inclusion``: return booleans of shape (..., term_count)."""
    return np.unpackbits(bits, axis=-1, count=term_count, bitorder="little").view(bool)


def thin_weights(weights: Array, threshold: float, offset: float) -> tuple[Array, Array]:
    """Select each item with probability min(1, weight / threshold), by systematic sampling.

    Returns the selected indices and their new weights. If ``offset`` is uniform on (0, 1), any
    weighted sum over them is an unbiased estimate of the sum over all items.
    """
    cumulative = np.cumsum(np.minimum(weights, threshold))
    targets = np.arange(offset * threshold, cumulative[-1], threshold)
    indices = np.minimum(np.searchsorted(cumulative, targets), len(weights) - 1)
    return indices, np.maximum(weights[indices], threshold)
