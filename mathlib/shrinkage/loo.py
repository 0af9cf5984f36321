"""Exact leave-one-out prediction and the evidence of a ridge fit."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from mathlib._typing import Array
from mathlib.core.loo import (
    ComponentResiduals,
    LooResult,
    Reweighted,
    compute_flat_hat_column,
    reweight_components,
    split_row_indices,
)
from mathlib.core.mixture import compute_t_log_density
from mathlib.core.projection import FixedPriorProjection
from mathlib.core.svd import EPSILON, compute_spectrum
from mathlib.data.design import Design
from mathlib.shrinkage.posterior import RidgeModel, RidgePosterior
from mathlib.shrinkage.tuning import (
    TuningCriteria,
    average_over_k,
    compute_log_k_prior,
    estimate_half_grid_error,
)

# A row is refitted if, without it, the posterior passes any of these limits. Looser limits would
# give an inaccurate elpd, and tighter ones cost an SVD for each extra row.
MAX_ENDPOINT_WEIGHT = 1e-7  # on the two ends of the grid of k
MAX_LOO_HALF_GRID_ERROR = 1e-2  # the full grid's error is about its fourth power
MIN_RSS_FRACTION = 1e-4  # below this, subtracting the row from the rss loses too many digits
# From this many rows on, most change each weight and rss by less than MAX_CONDENSED_CHANGE. For
# such a row, the condensed posterior is accurate to 1e-9 and faster.
MIN_ROWS_FOR_CONDENSED_LOO = 2000
MAX_CONDENSED_CHANGE = 0.1


class RidgeDiagnostics:
    """The ``Diagnostics`` of a ridge posterior, whose components are the values of k."""

    def __init__(self, posterior: RidgePosterior, design: Design) -> None:
        self.posterior = posterior
        self.design = design
        self.ridge = posterior.ridge
        self.criteria = TuningCriteria(self.ridge, design)
        self.is_averaged = len(posterior.ks) > 1

    @property
    def component_count(self) -> int:
        return len(self._first_pass_posterior.ks)

    def compute_studentized_residuals(self) -> Array:
        shrinkage = self._shrinkage[:, [self.posterior.weights.argmax()]]
        chunks = split_row_indices(np.arange(self.design.n), 1 + self.ridge.spectrum.rank)
        fits = (self._compute_residuals(chunk, shrinkage) for chunk in chunks)
        return np.concatenate([fit.studentized_residuals for fit in fits])

    def compute_loo_chunk(self, row_indices: Array) -> LooResult:
        """Reweight the condensed posterior, and the full one for rows that change it too much."""
        condensed = self._first_pass_posterior
        if condensed is self.posterior:
            return self._compute_loo_on_full_grid(row_indices)
        shrinkage = self.ridge.compute_shrinkage_factors(condensed.ks)
        fits = self._compute_residuals(row_indices, shrinkage)
        loo, weights, rss_fraction = reweight_components(condensed, fits)
        is_large_change = np.abs(weights / condensed.weights - 1) > MAX_CONDENSED_CHANGE
        is_large_change |= rss_fraction < 1 - MAX_CONDENSED_CHANGE
        influential = np.unique(np.nonzero(is_large_change)[0])
        if len(influential):
            exact = self._compute_loo_on_full_grid(row_indices[influential])
            for column, exact_values in zip(loo, exact, strict=True):
                column[influential] = exact_values
        return loo

    def compute_log_evidence(self) -> float:
        """Return ln p(y) − ln p(y | no slopes), :eq:`check-evidence`; −inf for a flat prior."""
        null_log_marginal = compute_null_log_marginal(self.ridge, self.design)
        return _compute_log_marginal(self.posterior) - null_log_marginal

    @property
    def _first_pass_posterior(self) -> RidgePosterior:
        is_large = self.design.n >= MIN_ROWS_FOR_CONDENSED_LOO
        return self.posterior.condensed if is_large else self.posterior

    @cached_property
    def _shrinkage(self) -> Array:
        """The (rank, ks) shrinkage factors of the full grid; exactly 0 at k = 0."""
        ks = self.posterior.ks
        return np.where(ks > 0, self.ridge.compute_shrinkage_factors(ks), 0)

    def _compute_residuals(self, row_indices: Array, shrinkage: Array) -> ComponentResiduals:
        """Return the residuals, with NaN for 1 − leverage where a row has no prediction."""
        fits = self.criteria.compute_residuals(row_indices, shrinkage)
        fits.one_minus_leverage[fits.one_minus_leverage == 0] = np.nan
        fits.one_minus_leverage[self.criteria.is_unpredictable[row_indices]] = np.nan
        return fits

    def _compute_loo_on_full_grid(self, row_indices: Array) -> LooResult:
        """Reweight every value of k, and refit the rows for which that is inaccurate."""
        fits = self._compute_residuals(row_indices, self._shrinkage)
        reweighted = reweight_components(self.posterior, fits)
        loo = reweighted.loo
        for i in np.flatnonzero(self._needs_refit(reweighted)):
            row = row_indices[i]
            has_unit_leverage = self.criteria.least_squares.one_minus_leverage[row, 0] == 0
            rank_without_row = self.ridge.spectrum.rank - int(has_unit_leverage)
            if rank_without_row > 0:
                loo_residual, loo.pit[i], loo.log_density[i] = self._refit_without_row(row)
                loo.shift[i] = loo_residual - fits.residuals[i] @ self.posterior.weights
        return loo

    def _needs_refit(self, reweighted: Reweighted) -> Array:
        """Return whether each row's result suffers from cancellation or from the grid of k."""
        has_cancellation = reweighted.rss_fraction.min(axis=1) < MIN_RSS_FRACTION
        if not self.is_averaged:
            return has_cancellation
        weights = reweighted.weights
        grid_is_narrow = weights[:, 0] + weights[:, -1] > MAX_ENDPOINT_WEIGHT
        grid_is_coarse = estimate_half_grid_error(weights) > MAX_LOO_HALF_GRID_ERROR
        return has_cancellation | grid_is_narrow | grid_is_coarse

    def _refit_without_row(self, row: int) -> tuple[float, float, float]:
        """Fit the other rows, and return the residual, the pit and the log density of ``row``."""
        spectrum = self.ridge.spectrum
        assert spectrum.y is not None
        # In the basis W, the regression has only `rank` columns. The last column here is y.
        data = np.column_stack([spectrum.U * spectrum.d, spectrum.y])
        # The intercept and the fixed-prior terms were projected out using all rows. Downdate that
        # projection, so that it uses only the other rows.
        one_minus_leverage = 1 - self.criteria.flat_leverage[row]
        held_out = data[row] / one_minus_leverage
        hat_column = compute_flat_hat_column(self.design, self.ridge.projection, row)
        others = np.delete(data + np.outer(hat_column, held_out), row, axis=0)
        ridge = RidgeModel(
            compute_spectrum(others[:, :-1], others[:, -1], spectrum.m - 1, EPSILON * spectrum.d),
            np.zeros(spectrum.rank),
            FixedPriorProjection.create_empty(spectrum.rank, spectrum.rank),
        )
        refit = replace(self.posterior, ridge=ridge)
        if self.is_averaged:
            assert refit.prior_centre is not None
            refit = average_over_k(ridge, refit.prior_centre)

        [centres], [squared_scales] = refit.compute_components(held_out[None, :-1])
        errors = held_out[-1] - centres
        scales = np.sqrt(squared_scales + refit.noise / one_minus_leverage)
        pit = special.stdtr(refit.nu, errors / scales) @ refit.weights
        if self.is_averaged:
            # Use p(y) / p(other rows): the refit's grid can omit the k that best predict the row.
            log_ratio = _compute_log_marginal(self.posterior) - _compute_log_marginal(refit)
            # The constants that both marginals omit differ by this ratio.
            constant_ratio = special.poch(refit.nu / 2, 1 / 2) * np.sqrt(one_minus_leverage)
            log_density = log_ratio + np.log(constant_ratio)
        else:
            [log_density] = compute_t_log_density(errors / scales, refit.nu) - np.log(scales)
        return errors @ refit.weights, min(pit, 1), log_density


def compute_null_log_marginal(ridge: RidgeModel, design: Design) -> float:
    """Return the log marginal likelihood with only the unshrunk terms; NaN if y is constant.

    It omits the same constant as ``RidgeModel.compute_log_marginals``.
    """
    y = design.rows.y
    if not y.any():
        return np.nan
    projection = ridge.projection
    is_unshrunk = projection.penalty == 0
    Q, R = np.linalg.qr(design.rows.Z[:, projection.fixed_columns[is_unshrunk]])
    residuals = y - Q @ (y @ Q)
    # The null model's determinant, relative to the full model's for its fixed-prior terms.
    log_factor = (projection.log_det - np.log(projection.penalty[~is_unshrunk]).sum()) / 2
    log_factor -= np.log(np.abs(R.diagonal())).sum()
    return float(log_factor - ridge.spectrum.m / 2 * np.log(np.pi * (residuals @ residuals)))


def _compute_log_marginal(posterior: RidgePosterior) -> float:
    """Return ``compute_log_marginals`` at the posterior's only k, or integrated over k's prior."""
    log_marginals = posterior.ridge.compute_log_marginals(posterior.ks)
    if len(posterior.ks) == 1:
        return float(log_marginals[0])
    assert posterior.prior_centre is not None
    eta = np.log(posterior.ks)
    log_joint = log_marginals + compute_log_k_prior(eta, posterior.prior_centre)
    step = (eta[-1] - eta[0]) / (len(eta) - 1)
    return float(special.logsumexp(log_joint) + np.log(step))
