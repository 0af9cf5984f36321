"""Posteriors with separate modes: ``python -m benchmarks.hard_posteriors [family ...]``.

Each family has a few relevant columns among many with no effect. A run is right if every relevant
column's pip is within 0.15 of a reference, which enumerates the subsets of the relevant columns.
A family's name is that of its function below, without ``simulate_``.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

import mathlib as ml
from benchmarks.timing import ARGUMENTS, print_table, select_size, use_one_thread

RUN_COUNT = select_size(20, tiny=1)
MAX_SWEEPS = 2**15
PIP_TOLERANCE = 0.15


class Problem(NamedTuple):
    X: np.ndarray  # the relevant columns come first
    y: np.ndarray
    relevant_count: int


type Family = Callable[[np.random.Generator, int], Problem]


def _simulate_summands(
    total: np.ndarray, count: int, noise_sd: float, rng: np.random.Generator
) -> np.ndarray:
    """Return ``count`` random columns that sum to ``total``, each plus noise of sd ``noise_sd``."""
    parts = rng.standard_normal((len(total), count))
    parts += ((total - parts.sum(axis=1)) / count)[:, None]
    return parts + noise_sd * rng.standard_normal(parts.shape)


def simulate_two_sets(rng: np.random.Generator, column_count: int) -> Problem:
    """Four columns explain y, and so do four others. No mixture of the two sets does."""
    X = rng.standard_normal((500, column_count))
    X[:, 4:8] = _simulate_summands(X[:, :4].sum(axis=1), 4, 0.02, rng)
    return Problem(X, X[:, :8].sum(axis=1) / 2 + 0.5 * rng.standard_normal(500), 8)


def simulate_total_and_parts(rng: np.random.Generator, column_count: int) -> Problem:
    """y is the difference between a total and the sum of its two parts."""
    X = rng.standard_normal((500, column_count))
    latent = rng.standard_normal(500)
    X[:, 2] = X[:, 0] + X[:, 1] + 0.1 * latent
    return Problem(X, latent + 0.5 * rng.standard_normal(500), 3)


def simulate_pair(rng: np.random.Generator, column_count: int) -> Problem:
    """y is the difference of two columns that correlate at 0.999."""
    X = rng.standard_normal((500, column_count))
    latent = rng.standard_normal(500)
    X[:, 1] = X[:, 0] + 0.045 * latent
    return Problem(X, latent + rng.standard_normal(500), 2)


def simulate_three_sets(rng: np.random.Generator, column_count: int) -> Problem:
    """Three sets of three explain one part of y. A far stronger column explains the rest."""
    X = rng.standard_normal((250, column_count))
    signal = np.sqrt(3) * rng.standard_normal(250)
    for start in (0, 3, 6):
        X[:, start : start + 3] = _simulate_summands(signal, 3, 0.02, rng)
    return Problem(X, signal + 12 * X[:, 9] + 0.6 * rng.standard_normal(250), 10)


def simulate_long_total(rng: np.random.Generator, column_count: int) -> Problem:
    """y is the difference between a total and the sum of its eight parts, correlated at 0.2."""
    X = rng.standard_normal((300, column_count))
    X[:, :8] += 0.5 * rng.standard_normal((300, 1))
    latent = rng.standard_normal(300)
    X[:, 8] = X[:, :8].sum(axis=1) + 0.15 * latent
    return Problem(X, latent + 0.7 * rng.standard_normal(300), 9)


def simulate_rival_differences(rng: np.random.Generator, column_count: int) -> Problem:
    """y is the difference in each of two collinear pairs, and a second difference of three more."""
    X = rng.standard_normal((300, column_count))
    latent = rng.standard_normal(300)
    X[:, 1] = X[:, 0] + 0.06 * (latent + 0.25 * rng.standard_normal(300))
    X[:, 4] = 0.8 * X[:, 2] + 0.6 * X[:, 4]
    X[:, 3] = (X[:, 2] + X[:, 4]) / 2 + 0.05 * (latent + 0.2 * rng.standard_normal(300))
    X[:, 6] = X[:, 5] + 0.06 * (latent + 0.25 * rng.standard_normal(300))
    return Problem(X, latent + 1.5 * rng.standard_normal(300), 7)


def simulate_long_sets(rng: np.random.Generator, column_count: int) -> Problem:
    """Six columns explain one part of y, and so do six others, beside a far stronger column."""
    X = rng.standard_normal((300, column_count))
    X[:, 6:12] = _simulate_summands(X[:, :6].sum(axis=1), 6, 0.015, rng)
    return Problem(
        X, X[:, :12].sum(axis=1) / 2 + 15 * X[:, 12] + 0.5 * rng.standard_normal(300), 13
    )


# Each family, with its number of columns.
FAMILIES: list[tuple[Family, int]] = [
    (simulate_two_sets, 22),
    (simulate_two_sets, 200),
    (simulate_total_and_parts, 200),
    (simulate_pair, 1000),
    (simulate_three_sets, 600),
    (simulate_long_total, 1200),
    (simulate_rival_differences, 800),
    (simulate_long_sets, 500),
]


def compute_default_prior_pips(X: np.ndarray, y: np.ndarray, relevant_count: int) -> np.ndarray:
    """Return the relevant columns' pips under the default prior, with no code from mathlib.

    The first ``relevant_count`` columns of ``X`` are relevant, and the others are null. Every null
    column has its spike in the covariance of y. Its slab enters to first order, by multiplying a
    model's weight by 1 − θ + θ × (the Bayes factor for adding that column alone).
    """
    n, p = X.shape
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    U, d, _ = np.linalg.svd(X)
    rotated = U.T @ np.column_stack([X, y - y.mean()])
    d2 = np.append(d**2, np.zeros(n - len(d)))
    tau = 6 / np.sqrt(n) * 2.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20])
    tau_weights = np.diff(np.arctan(tau), append=np.pi / 2)
    slab_variance = tau[:, None] ** 2
    max_theta = min(0.5, n / 4 / p)
    edges = np.append(0, np.geomspace(max_theta / 3000, max_theta, 30))
    theta = np.append((edges[1:] + edges[:-1]) / 2, max_theta)
    theta_weights = np.append(np.diff(edges) / max_theta, 1)
    models = np.array(list(product([False, True], repeat=relevant_count)))
    relevant_and_y = [*range(relevant_count), p]

    def compute_log_weights(models: np.ndarray, null_columns: slice) -> np.ndarray:
        """Return each model's log posterior weight, summed over the grids of κ, τ and θ."""
        log_weights = np.full(len(models), -np.inf)
        for kappa, kappa_weight in [(0, 7), *((2.5 / 2**i, 1) for i in range(7))]:
            variances = 1 + kappa / max(n, p) * d2
            whitened = rotated / np.sqrt(variances)[:, None]
            cross = whitened[:, relevant_and_y].T @ whitened
            sums_of_squares = (whitened**2).sum(axis=0)
            constant = np.log(kappa_weight * tau_weights) - np.log(variances).sum() / 2
            for i, model in enumerate(models):
                # The model's evidence at each τ, in the eigenbasis of its Gram matrix.
                included = np.flatnonzero(model)
                eigenvalues, eigenvectors = np.linalg.eigh(cross[np.ix_(included, included)])
                projected = eigenvectors.T @ cross[included]
                posterior_variances = 1 / (eigenvalues + 1 / slab_variance)
                S = sums_of_squares[p] - posterior_variances @ projected[:, p] ** 2
                log_joint = constant - np.log1p(slab_variance * eigenvalues).sum(axis=1) / 2
                log_joint -= (n - 1) / 2 * np.log(S)

                # Each null column's Bayes factor, from its x'x and x'y given the model.
                nulls = projected[:, null_columns]
                xtx = sums_of_squares[null_columns] - posterior_variances @ nulls**2
                xty = cross[-1, null_columns] - (posterior_variances * projected[:, p]) @ nulls
                explained_fraction = xty**2 / (xtx + 1 / slab_variance) / S[:, None]
                log_bayes_factors = -np.log1p(slab_variance * xtx) / 2
                log_bayes_factors -= (n - 1) / 2 * np.log1p(-explained_fraction)
                bayes_factors = np.exp(np.minimum(log_bayes_factors, 20))[..., None]

                size = len(included)
                log_prior = size * np.log(theta) + (relevant_count - size) * np.log1p(-theta)
                log_null_factor = np.log1p(theta * (bayes_factors - 1)).sum(axis=1)
                log_grid = log_joint[:, None] + log_null_factor + log_prior + np.log(theta_weights)
                log_weights[i] = np.logaddexp(log_weights[i], special.logsumexp(log_grid))
        return log_weights

    # Prune negligible models in two cheap passes: by least squares, then without the null slabs.
    gram = rotated[:, relevant_and_y].T @ rotated[:, relevant_and_y]
    rss = np.array([_compute_rss(gram, np.flatnonzero(model)) for model in models])
    models = models[n / 2 * np.log(rss / rss.min()) < 30 + 4 * relevant_count]
    approximate_log_weights = compute_log_weights(models, slice(0))
    models = models[approximate_log_weights > approximate_log_weights.max() - 14]
    return special.softmax(compute_log_weights(models, slice(relevant_count, p))) @ models


def _compute_rss(gram: np.ndarray, indices: np.ndarray) -> float:
    """Return the least-squares RSS on the columns ``indices``. y is last in ``gram``."""
    xty = gram[indices, -1]
    return gram[-1, -1] - xty @ np.linalg.solve(gram[np.ix_(indices, indices)], xty)


def classify_run(problem: Problem, prior: str, rng: np.random.Generator) -> str:
    """Run the sampler on shuffled columns, and classify it by its accuracy and its convergence.

    ``prior`` is "g", "point mass" or "default". The result is "right" or "wrong" if the sampler
    reports convergence, and "right but unsure" or "warned" if it does not.
    """
    X, y, relevant_count = problem
    if prior == "default":
        settings = {}
        reference = compute_default_prior_pips(*problem)
    else:  # with a fixed θ and no spike, the null columns have a negligible effect
        slab = ml.GPrior() if prior == "g" else ml.SpikeSlab(V=400 * y.var(), c=0)
        settings = {"prior": slab, "inclusion": 2 / X.shape[1]}
        exact_fit = ml.spike_slab(X[:, :relevant_count], y, method="exact", **settings)
        reference = exact_fit.pip.to_numpy()
    order = rng.permutation(X.shape[1])
    with warnings.catch_warnings(action="ignore"):
        fit = ml.spike_slab(
            X[:, order], y, method="mcmc", max_sweeps=MAX_SWEEPS, rng=rng, **settings
        )
    pips = fit.pip.to_numpy()[order.argsort()[:relevant_count]]
    if np.abs(pips - reference).max() < PIP_TOLERANCE:
        return "right" if fit.converged else "right but unsure"
    return "wrong" if fit.converged else "warned"


def get_family_name(family: Family) -> str:
    return family.__name__.removeprefix("simulate_")


def benchmark_family(family: Family, column_count: int) -> list[object]:
    cells: list[object] = [get_family_name(family).replace("_", " "), f"{column_count:,}"]
    for prior in ("g", "point mass", "default"):
        rngs = map(np.random.default_rng, range(RUN_COUNT))
        counts = Counter(classify_run(family(rng, column_count), prior, rng) for rng in rngs)
        cells.append(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return cells


if __name__ == "__main__":
    use_one_thread()
    cases = [
        (family, column_count)
        for family, column_count in FAMILIES
        if not ARGUMENTS or get_family_name(family) in ARGUMENTS
    ]
    cases = select_size(cases, tiny=[(simulate_total_and_parts, 20)])
    header = ["Family", "Columns", "g-prior", "Point mass", "Default"]
    print_table(header, (benchmark_family(*case) for case in cases))
