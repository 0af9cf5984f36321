"""Leave a row out by searching the models again, with other values imputed for its response.

A search with ``y[row] + offset`` in place of ``y[row]`` lists the models that predict that value.
Dividing each model's weight by its predictive density of that value then removes the row.
Lists at several offsets are pooled by multiple importance sampling. Z never changes, so neither
does its decomposition, nor a prior that depends on it, as a g-prior does.
"""

from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from scipy import special

from mathlib._typing import Array
from mathlib.core.loo import (
    UNIT_LEVERAGE_TOLERANCE,
    ComponentResiduals,
    compute_component_residuals,
    compute_loo_predictive,
)
from mathlib.core.mixture import compute_t_log_density
from mathlib.selection.conditional import ModelMixture
from mathlib.selection.dispatch import choose_method, run_search
from mathlib.selection.evidence import (
    Estimate,
    compute_log_weights,
    estimate_bridge_ratio,
    estimate_log_normalizer,
)
from mathlib.selection.posterior import AveragedPosterior
from mathlib.selection.search_result import Models, pack_inclusion

TARGET_ERROR = 0.05  # the standard error of a row's elpd, above which more models are listed
LIST_LENGTH = 8000  # models; a longer list takes longer to fit than a refit takes to find it
MIN_SAMPLE_SIZE = 200  # a floor on a list's ESS, or an unconverged fit would refit every row
MAX_REFITS = 6  # for one row
REFIT_PIP_TOLERANCE = 0.02  # a sampled refit's error in elpd is about the same
MAX_REFIT_SWEEPS = 4096
# Terms to add to the base, under each of two rankings. More would cost more to screen than to fit.
MAX_ADDITIONS = 200
# If one row has this leverage in a column's residual on the base, then without that row the column
# may be a substitute for one of the SWAP_COUNT included columns that predict it best.
MIN_SWAP_LEVERAGE = 0.3
SWAP_COUNT = 3
# A row can also suppress a model by changing the slab's width or σ². So the base, and up to this
# many neighbors in which a row has high leverage, are scored at these offsets along the grid too.
MAX_MODELS_ALONG_GRID = 32
GRID_OFFSETS = np.array([-64, -32, -16, -8, -4, -2, 0, 2, 4, 8, 16, 32, 64])


class RowPredictions(NamedTuple):
    """Each component's t distribution of the offset of one response, given the other rows."""

    centres: Array
    scales: Array
    df: float

    def compute_log_density(self, offset: float) -> Array:
        """Return each component's log density at ``offset``."""
        t = (offset - self.centres) / self.scales
        return compute_t_log_density(t, self.df) - np.log(self.scales)


class Neighborhood(NamedTuple):
    """Pairs of a model and a grid point, around the most probable pair, which is the *base*.

    The variance of importance weights cannot reveal a model that a list omits. So these are scored
    exactly, however improbable they are, to detect rows whose deletion would favour them.
    """

    mixture: ModelMixture
    log_odds: Array  # (neighbors,): the posterior log odds against the base
    base_index: int


class ModelList:
    """About ``LIST_LENGTH`` fitted models of ``posterior``; if ``is_short``, its cached mixture."""

    def __init__(self, posterior: AveragedPosterior, is_short: bool = False) -> None:
        self.posterior = posterior
        length = posterior.mixture_size if is_short else LIST_LENGTH
        self.mixture = posterior.mixture if is_short else posterior.build_mixture(length)
        chains = posterior.search.chains
        ess = np.inf if chains is None else np.fmax(chains.ess, MIN_SAMPLE_SIZE)
        self.sample_size = float(min(length, ess))
        self.counts = self.mixture.weights * self.sample_size  # the equivalent independent draws

    @cached_property
    def neighborhood(self) -> Neighborhood:
        return _build_neighborhood(self.posterior)

    @cached_property
    def log_normalizer(self) -> Estimate:
        """The log evidence, up to a constant that does not depend on y."""
        value, error = estimate_log_normalizer(self.posterior, np.random.default_rng(0))
        return Estimate(value + self.posterior.slab.log_evidence_offset, error)


def compute_row_residuals(
    mixture: ModelMixture, rows: Array, flat_leverage: Array
) -> ComponentResiduals:
    """Return each component's residuals and leverages for the training rows with indices ``rows``.

    ``flat_leverage`` is the leverage that the intercept and the unshrunk terms give those rows.
    """
    spectrum = mixture.slab.spectrum
    assert spectrum.Z is not None and spectrum.y is not None
    result = compute_component_residuals(mixture, spectrum.Z[rows], spectrum.y[rows], flat_leverage)
    # A row that alone determines an unshrunk slope has no prediction.
    result.one_minus_leverage[1 - flat_leverage < UNIT_LEVERAGE_TOLERANCE] = np.nan
    return result


class Imputation(NamedTuple):
    """The posterior with ``offset`` added to one response."""

    offset: float
    models: ModelList
    predictions: RowPredictions
    log_ratio: Estimate  # of its evidence to that at an offset of 0


class RefitResult(NamedTuple):
    """The leave-one-out prediction of one row, as a residual, a PIT value and a log density."""

    residual: float
    pit: float
    log_density: float
    error: float  # the estimated standard error of log_density


class RowRefit:
    """The posterior without the row of index ``row``, from the ``original`` fit to every row.

    ``direction``, of shape (n,), is the change in y for a unit change in that row's response, after
    the intercept and the unshrunk terms are projected out.
    """

    def __init__(self, original: ModelList, row: int, direction: Array) -> None:
        self.original = original
        self.row = row
        self.direction = direction
        self.rng = np.random.default_rng(row)  # so that a fit always reports the same numbers
        predictions = self._predict_row(original.mixture, 0.0)
        self.imputations = [Imputation(0.0, original, predictions, Estimate(0.0, 0.0))]

    def estimate_loo(self) -> RefitResult:
        """Search at up to ``MAX_REFITS`` offsets, until the error is below ``TARGET_ERROR``."""
        result, offset = self._pool_imputations()
        for _ in range(MAX_REFITS):
            self.imputations.append(self._impute_response(offset))
            result, offset = self._pool_imputations()
            if result.error < TARGET_ERROR:
                break
        ratio_error = max(each.log_ratio.error for each in self.imputations)
        return result._replace(error=float(np.hypot(result.error, ratio_error)))

    def _predict_row(self, mixture: ModelMixture, offset: float) -> RowPredictions:
        """Predict the row from the others, in each model of a ``mixture`` fitted at ``offset``."""
        rows = np.array([self.row])
        fits = compute_row_residuals(mixture, rows, 1 - self.direction[rows])
        rss_fraction = compute_loo_predictive(fits, mixture.noise, mixture.nu).rss_fraction
        [variances] = mixture.noise * rss_fraction / (1 - 1 / mixture.nu) / fits.one_minus_leverage
        [centres] = offset - fits.loo_residuals
        return RowPredictions(centres, np.sqrt(variances), mixture.nu - 1)

    def _impute_response(self, offset: float) -> Imputation:
        """Search the models again, with ``offset`` added to the row's response."""
        posterior = self.original.posterior
        space, spectrum, chains = posterior.space, posterior.slab.spectrum, posterior.search.chains
        assert spectrum.y is not None
        y = spectrum.y + offset * self.direction
        slab = posterior.slab.with_response(spectrum.with_response(y), space)

        # A sampled result can be loaded where numba is missing, and "auto" then enumerates.
        method = choose_method("mcmc" if chains and find_spec("numba") else "auto", slab, space)
        max_sweeps = min(chains.sweep_count, MAX_REFIT_SWEEPS) if chains else MAX_REFIT_SWEEPS
        search = run_search(method, slab, space, REFIT_PIP_TOLERANCE, max_sweeps, self.rng)
        models = ModelList(AveragedPosterior(slab, space, search))
        new = Imputation(offset, models, self._predict_row(models.mixture, offset), Estimate(0, 0))
        return new._replace(log_ratio=self._estimate_log_ratio(new))

    def _estimate_log_ratio(self, new: Imputation) -> Estimate:
        """Bridge to an earlier list, or divide the two evidences if that is more accurate."""
        bridged = Estimate(0.0, np.inf)
        if new.models.posterior.search.chains is not None:
            bridges = (_bridge_imputations(old, new) for old in self.imputations)
            bridged = min(bridges, key=lambda estimate: estimate.error)
        if bridged.error < TARGET_ERROR:
            return bridged
        after, before = new.models.log_normalizer, self.original.log_normalizer
        direct = Estimate(after.value - before.value, float(np.hypot(after.error, before.error)))
        return direct if direct.error <= bridged.error else bridged

    def _pool_imputations(self) -> tuple[RefitResult, float]:
        """Return the estimate from all lists, and the offset that would reduce its error most."""
        imputations = self.imputations
        sizes = np.array([each.models.sample_size for each in imputations])
        pooled = RowPredictions(
            np.concatenate([each.predictions.centres for each in imputations]),
            np.concatenate([each.predictions.scales for each in imputations]),
            imputations[0].predictions.df,
        )
        list_index = np.repeat(np.arange(len(sizes)), [len(e.models.counts) for e in imputations])
        counts = np.concatenate([each.models.counts for each in imputations])

        # The balance heuristic: divide by the expected count of a model in all the lists together.
        by_list = [pooled.compute_log_density(e.offset) - e.log_ratio.value for e in imputations]
        log_coverage = special.logsumexp(by_list, axis=0, b=sizes[:, None])
        log_total = special.logsumexp(-log_coverage, b=counts)
        draw_weights = np.exp(np.where(counts > 0, -log_coverage - log_total, -np.inf))
        weights = counts * draw_weights
        variance = weights @ draw_weights - np.bincount(list_index, weights) ** 2 @ (1 / sizes)
        error = np.sqrt(max(variance, 0))
        offset = pooled.centres[np.argmax(weights * draw_weights)]

        omission_error, omitted_centre = self._check_neighbors(sizes)
        if omission_error > max(error, TARGET_ERROR):
            offset = omitted_centre
        result = RefitResult(
            residual=-weights @ pooled.centres,
            pit=min(weights @ special.stdtr(pooled.df, -pooled.centres / pooled.scales), 1),
            log_density=-log_total,
            error=max(error, omission_error),
        )
        return result, float(offset)

    def _check_neighbors(self, sizes: Array) -> tuple[float, float]:
        """Return the error from omitting the last list's neighbors, and the worst one's offset.

        ``sizes`` is the effective sample size of each imputation's list.
        """
        last = self.imputations[-1]
        mixture, log_odds, base_index = last.models.neighborhood
        predictions = self._predict_row(mixture, last.offset)
        offsets = [each.offset for each in self.imputations]
        log_densities = np.array([predictions.compute_log_density(offset) for offset in offsets])
        log_densities -= log_densities[:, [base_index]]
        loo_log_odds = log_odds - log_densities[-1]
        centres, scales, _ = predictions
        distances = (centres - centres[base_index]) / scales[base_index]
        errors = estimate_omission_errors(
            loo_log_odds, loo_log_odds + log_densities, sizes, distances
        )
        return float(np.linalg.norm(errors)), float(centres[errors.argmax()])


def _bridge_imputations(old: Imputation, new: Imputation) -> Estimate:
    """Estimate ``new.log_ratio`` from ``old.log_ratio``, by Meng and Wong's bridge sampling."""
    log_ratios = [
        each.predictions.compute_log_density(new.offset)
        - each.predictions.compute_log_density(old.offset)
        for each in (old, new)
    ]
    step = estimate_bridge_ratio(log_ratios, [old.models.counts, new.models.counts])
    error = float(np.hypot(old.log_ratio.error, step.error))
    return Estimate(old.log_ratio.value + step.value, error)


def _build_neighborhood(posterior: AveragedPosterior) -> Neighborhood:
    """Fit the most probable model, and those that add, remove or swap one term."""
    slab, space = posterior.slab.with_fine_grid(), posterior.space
    [base] = posterior.search.best_models.take(slice(1)).unpack_inclusion(len(space.is_free))
    base_point = int(compute_log_weights(slab, space, base).argmax())
    grid_row, position = divmod(base_point, slab.grid.axes[1])
    positions = np.unique(np.clip(position + GRID_OFFSETS, 0, slab.grid.axes[1] - 1))
    along_grid = grid_row * slab.grid.axes[1] + positions

    high_leverage, others = _list_neighbors(posterior, base)
    along_grid_count = 1 + min(len(high_leverage), MAX_MODELS_ALONG_GRID)
    entries = []
    seen = set()
    for index, model in enumerate([base, *high_leverage, *others]):
        bits = pack_inclusion(model)
        if bits.tobytes() not in seen:
            seen.add(bits.tobytes())
            log_weights = compute_log_weights(slab, space, model)
            points = along_grid if index < along_grid_count else [base_point]
            entries += [(point, log_weights[point], bits) for point in points]

    # ModelMixture orders its components by grid point. The sort is stable, so the base stays first.
    entries = sorted((each for each in entries if np.isfinite(each[1])), key=lambda each: each[0])
    points, log_weights, bits = map(np.array, zip(*entries, strict=True))
    base_index = int(np.searchsorted(points, base_point))
    mixture = ModelMixture(slab, space, Models(bits, np.asarray(points), np.ones(len(entries))))
    return Neighborhood(mixture, log_weights - log_weights[base_index], base_index)


def estimate_omission_errors(
    loo_log_odds: Array, listed_log_odds: Array, sizes: Array, distances: Array
) -> Array:
    """Return the error due to each neighbor, in a row's elpd or its scaled residual.

    If no list contains a neighbor, the error is the probability that it gains when the row is
    deleted. The error falls with the square root of the neighbor's expected count in the lists.

    ``loo_log_odds``, (..., neighbors), is against the base model, without the row.
    ``listed_log_odds``, (lists, ..., neighbors), is the same in each list's posterior, and
    ``sizes``, (lists,), holds their effective sample sizes. ``distances``, (..., neighbors), is
    from the base model's prediction of the row, in units of its scale.
    """
    listed = special.expit(listed_log_odds)
    gain = np.maximum(special.expit(loo_log_odds) - listed.max(axis=0), 0)
    return gain * np.maximum(np.abs(distances), 1) / np.sqrt(1 + np.tensordot(sizes, listed, 1))


def _list_neighbors(posterior: AveragedPosterior, base: Array) -> tuple[list[Array], list[Array]]:
    """Return inclusion masks that differ from ``base`` by one term, and what heredity requires.

    Those in the first list add a column in which one row has high leverage, the highest first.
    """
    space = posterior.space
    Z = posterior.slab.spectrum.Z
    assert Z is not None
    columns = space.get_model_columns(base)
    # Regress every column on the base's columns, and find the row that dominates each residual.
    coefficients = np.linalg.lstsq(Z[:, columns], Z)[0]
    squares = (Z - Z[:, columns] @ coefficients) ** 2
    leverage = squares.max(axis=0) / np.maximum(squares.sum(axis=0), np.finfo(float).tiny)
    contributions = np.abs(coefficients) * np.linalg.norm(Z[:, columns], axis=0)[:, None]

    def add_term(model: Array, term: int) -> Array:
        return space.add_parents(model | (np.arange(len(model)) == term))

    def remove_term(model: Array, term: int) -> Array:
        removed = space.add_children(np.arange(len(model)) == term)
        return model & ~removed | space.smallest_model

    excluded = np.flatnonzero(~base[space.term_of_column])
    by_leverage = excluded[np.argsort(-leverage[excluded], kind="stable")[:MAX_ADDITIONS]]
    by_pip = np.argsort(np.where(base, 1, -posterior.search.pip), kind="stable")[:MAX_ADDITIONS]
    high_leverage = []
    for column in by_leverage[leverage[by_leverage] > MIN_SWAP_LEVERAGE]:
        partners = space.term_of_column[columns[np.argsort(-contributions[:, column])[:SWAP_COUNT]]]
        for model in (base, *(remove_term(base, partner) for partner in partners)):
            high_leverage.append(add_term(model, space.term_of_column[column]))
    removals = [remove_term(base, int(term)) for term in np.flatnonzero(base)]
    additions = [add_term(base, term) for term in {*space.term_of_column[by_leverage], *by_pip}]
    return high_leverage, removals + additions
