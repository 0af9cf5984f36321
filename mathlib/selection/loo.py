"""Selection's leave-one-out: reweight a list of models, and refit where that is inaccurate."""

import numpy as np
from scipy import special

from mathlib._parallel import progress_bar
from mathlib._typing import Array
from mathlib.core.loo import (
    ComponentResiduals,
    LooResult,
    compute_flat_hat_column,
    compute_intercept_leverage,
    compute_loo_in_chunks,
    compute_loo_predictive,
    compute_r_squared,
    format_row_labels,
    reweight_components,
    split_row_indices,
)
from mathlib.core.projection import FixedPriorProjection
from mathlib.data.design import Design
from mathlib.exceptions import ConvergenceWarning, warn
from mathlib.selection.conditional import ModelMixture
from mathlib.selection.evidence import compute_log_evidence
from mathlib.selection.loo_refit import (
    TARGET_ERROR,
    ModelList,
    RowRefit,
    compute_row_residuals,
    estimate_omission_errors,
)
from mathlib.selection.posterior import AveragedPosterior

# Beyond any of these limits, a row can change the evidence of several terms at once, which the
# neighbors of one model do not show. No slope moves by more posterior sds than the fitted value.
MAX_NOISE_SHIFT = 2.0  # of log σ², in its posterior sds
MAX_FITTED_SHIFT = 3.0  # of the row's fitted value, in its posterior sds
MAX_LEVERAGE = 0.9
MAX_ELPD_ERROR = 0.25  # a larger standard error in a refitted row's elpd gives a warning


class SelectionDiagnostics:
    """The ``Diagnostics`` of a posterior over models, on the rows that it was fitted to."""

    def __init__(
        self, posterior: AveragedPosterior, projection: FixedPriorProjection, design: Design
    ) -> None:
        self.posterior = posterior
        self.projection = projection
        self.mean = projection.expand_slopes(posterior.mean)
        self.design = design
        self.flat_leverage = compute_intercept_leverage(design) + projection.leverage
        self.mixture = posterior.mixture
        self.component_count = len(self.mixture.weights)

    def compute_studentized_residuals(self) -> Array:
        """Return every row's absolute residual over √(1 − leverage), in the most probable model."""
        best = self.mixture.models.take(self.mixture.weights.argmax(keepdims=True))
        mixture = ModelMixture(self.posterior.slab, self.posterior.space, best)
        chunks = split_row_indices(np.arange(self.design.n), 1 + self.design.rows.Z.shape[1] // 8)
        fits = (self._compute_residuals(mixture, rows) for rows in chunks)
        return np.concatenate([fit.studentized_residuals for fit in fits])

    def compute_loo_chunk(self, rows: Array) -> LooResult:
        """Leave out each of ``rows`` by reweighting the listed models, with no refit."""
        return reweight_components(self.mixture, self._compute_residuals(self.mixture, rows)).loo

    def compute_loo(self) -> LooResult:
        """Leave out every row, in up to three stages of increasing cost.

        Reweight a short list of models. Where the estimated error exceeds ``TARGET_ERROR``,
        reweight a long list, and where it still does, refit.
        """
        posterior = self.posterior
        rows = np.arange(self.design.n)
        has_one_component = not posterior.space.is_free.any() and len(posterior.slab.fine_grid) == 1
        # After a perfect fit, the residuals are rounding errors.
        if has_one_component or compute_r_squared(self.design, self.mean) == 1:
            return compute_loo_in_chunks(self, rows)

        short_list = ModelList(posterior, is_short=True)
        result, errors = self._reweight_rows(short_list, rows)
        rows = rows[errors > TARGET_ERROR]  # NaN, for a row with no prediction, is not selected
        if not len(rows):
            return result

        long_list = ModelList(posterior)
        long_list.neighborhood = short_list.neighborhood
        improved, errors = self._reweight_rows(long_list, rows)
        for column, values in zip(result, improved, strict=True):
            column[rows] = values
        self._refit_rows(long_list, rows[errors > TARGET_ERROR], result)
        return result

    def compute_log_evidence(self) -> float:
        return compute_log_evidence(self.posterior)

    def _reweight_rows(self, models: ModelList, rows: Array) -> tuple[LooResult, Array]:
        """Return the leave-one-out of ``rows``, and the estimated error of each log density."""
        component_count = len(models.mixture.weights) + len(models.neighborhood.log_odds)
        chunks = split_row_indices(rows, component_count)
        results, errors = zip(*(self._reweight_chunk(models, each) for each in chunks), strict=True)
        return LooResult(*map(np.concatenate, zip(*results, strict=True))), np.concatenate(errors)

    def _reweight_chunk(self, models: ModelList, rows: Array) -> tuple[LooResult, Array]:
        """Leave out ``rows`` by reweighting ``models``, and estimate each log density's error.

        The error is the larger of the sampling error and that from omitted neighbors. It is
        infinite for an influential row, so that the row is refitted.
        """
        mixture = models.mixture
        result, weights, _ = reweight_components(mixture, self._compute_residuals(mixture, rows))
        # The variance of a self-normalised importance sampling estimate, by the delta method.
        variance = (weights - mixture.weights) ** 2 @ (1 / mixture.weights) / models.sample_size

        neighbors, log_odds, base_index = models.neighborhood
        fits = self._compute_residuals(neighbors, rows)
        log_density = compute_loo_predictive(fits, neighbors.noise, neighbors.nu).log_density
        residuals = fits.loo_residuals
        base_scale = np.sqrt(neighbors.noise[base_index] / fits.one_minus_leverage[:, [base_index]])
        omission_errors = estimate_omission_errors(
            log_odds - log_density + log_density[:, [base_index]],
            log_odds[None, None],
            np.array([models.sample_size]),
            (residuals - residuals[:, [base_index]]) / base_scale,
        )
        errors = np.sqrt(np.maximum(variance, (omission_errors**2).sum(axis=1)))

        z_scores = special.ndtri(result.pit)
        noise_shift = z_scores**2 / np.sqrt(2 * self.posterior.slab.spectrum.m)
        is_influential = (
            (noise_shift > MAX_NOISE_SHIFT)
            | (result.shift**2 > MAX_FITTED_SHIFT**2 * result.fitted_squared_scale)
            | (result.leverage > MAX_LEVERAGE)
        )
        return result, np.where(is_influential & ~np.isnan(result.pit), np.inf, errors)

    def _refit_rows(self, models: ModelList, rows: Array, result: LooResult) -> None:
        """Overwrite ``rows`` of ``result`` with the values from refits."""
        Z, y = self.design.rows.Z, self.design.rows.y
        inaccurate_rows = []
        with progress_bar(len(rows), "Refitting rows") as advance:
            for row in rows.tolist():
                direction = -compute_flat_hat_column(self.design, self.projection, row)
                direction[row] += 1
                refit = RowRefit(models, row, direction).estimate_loo()
                result.shift[row] = refit.residual - (y[row] - Z[row] @ self.mean)
                result.pit[row] = refit.pit
                result.log_density[row] = refit.log_density
                if refit.error > MAX_ELPD_ERROR:
                    inaccurate_rows.append(row)
                advance(1)
        if inaccurate_rows:
            warn(
                f"The leave-one-out refits of {format_row_labels(self.design, inaccurate_rows)} "
                f"did not converge: the standard error of elpd exceeds {MAX_ELPD_ERROR}. To "
                "check such a row, fit again without it and predict it.",
                ConvergenceWarning,
            )

    def _compute_residuals(self, mixture: ModelMixture, rows: Array) -> ComponentResiduals:
        return compute_row_residuals(mixture, rows, self.flat_leverage[rows])
