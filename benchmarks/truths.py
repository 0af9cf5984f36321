"""Simulated regressions with a known true mean. The noise has sd 1, unless there are weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import formulaic
import numpy as np
import pandas as pd
from numpy.random import Generator

TEST_ROW_COUNT = 200  # the test rows, which follow the training rows
ColumnSimulator = Callable[[Generator, int, int], np.ndarray]


@dataclass(frozen=True)
class Truth:
    """A simulated design, with ``n`` training rows and then the test rows, and its true model.

    Attributes
    ----------
    mean : ndarray of shape (len(table),)
        The expected response of each row.
    signal_indices, null_indices : sequence of int
        The indices of the terms with large effects, and of those with no effect.
    formula : str or None
        The right-hand side of the model. By default, each column is a term.
    noise_sd : ndarray of shape (n,) or None
        The standard error of each training row, if they differ.
    """

    table: pd.DataFrame
    mean: np.ndarray
    signal_indices: Sequence[int]
    null_indices: Sequence[int]
    formula: str | None = None
    noise_sd: np.ndarray | None = None

    @property
    def n(self) -> int:
        return len(self.table) - TEST_ROW_COUNT

    @property
    def weights(self) -> np.ndarray | None:
        return None if self.noise_sd is None else self.noise_sd**-2

    def sample_response(self, rng: Generator) -> np.ndarray:
        """Draw y for the training rows."""
        sd = 1 if self.noise_sd is None else self.noise_sd
        return self.mean[: self.n] + sd * rng.standard_normal(self.n)

    def to_numeric_matrix(self) -> np.ndarray:
        """Return the design with the formula expanded and one column per level, for the peers."""
        if self.formula is None:
            return pd.get_dummies(self.table).to_numpy(float)
        return formulaic.model_matrix(f"0 + {self.formula}", self.table).to_numpy(float)


Case = Callable[[Generator], Truth]


def simulate_independent_columns(rng: Generator, row_count: int, p: int) -> np.ndarray:
    return rng.standard_normal((row_count, p))


def simulate_ar1_columns(rng: Generator, row_count: int, p: int) -> np.ndarray:
    """Simulate columns with a correlation of 0.9 at lag 1, and shuffle their order."""
    lag = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    X = simulate_independent_columns(rng, row_count, p) @ np.linalg.cholesky(0.9**lag).T
    return rng.permutation(X, axis=1)


def simulate_equicorrelated_columns(rng: Generator, row_count: int, p: int) -> np.ndarray:
    """Simulate columns with a correlation of 0.8 between every pair."""
    common_factor = rng.standard_normal((row_count, 1))
    return np.sqrt(0.8) * common_factor + np.sqrt(0.2) * rng.standard_normal((row_count, p))


def create_linear_case(
    n: int,
    p: int,
    large: Sequence[float] = (),
    small: Sequence[float] = (),
    simulate_columns: ColumnSimulator = simulate_independent_columns,
    signs: Sequence[int] = (-1, 1),
) -> Case:
    """Return a simulator of a linear model with ``n`` training rows and ``p`` predictors.

    The first slopes have the magnitudes in ``large``, the next those in ``small``, and the rest
    are 0. Each sign is drawn from ``signs``. ``simulate_columns`` draws the predictors.
    """
    magnitudes = np.array([*large, *small])

    def simulate(rng: Generator) -> Truth:
        X = simulate_columns(rng, n + TEST_ROW_COUNT, p)
        mean = X[:, : len(magnitudes)] @ (magnitudes * rng.choice(signs, len(magnitudes)))
        table = pd.DataFrame(X).add_prefix("x")
        return Truth(table, mean, range(len(large)), range(len(magnitudes), p))

    return simulate


def simulate_parabola(rng: Generator) -> Truth:
    """x lies between 70 and 82, so x and x² need large slopes of opposite signs."""
    table = create_linear_case(300, 6)(rng).table
    x = rng.uniform(70, 82, len(table))
    return Truth(table.assign(x0=x, x1=x**2), 0.07 * (x - 76) ** 2, [0, 1], range(2, 6))


def add_categories(case: Case, effect_sd: float, level_counts: Sequence[int]) -> Case:
    """Add a categorical predictor for each of ``level_counts``.

    The first has normal effects with sd ``effect_sd``, and the others have no effect.
    """

    def simulate(rng: Generator) -> Truth:
        truth = case(rng)
        new_columns = {}
        for count in level_counts:
            # Every level occurs in the training rows, so that none is new in the test rows.
            training_codes = rng.permutation(np.arange(truth.n) % count)
            test_codes = rng.integers(count, size=TEST_ROW_COUNT)
            new_columns[f"of_{count}"] = pd.Categorical([*training_codes, *test_codes])
        effects = rng.normal(0, effect_sd, level_counts[0])
        first_index = truth.table.shape[1]
        new_indices = range(first_index, first_index + len(level_counts))
        signal_count = 1 if effect_sd else 0
        return replace(
            truth,
            table=truth.table.assign(**new_columns),
            mean=truth.mean + effects[new_columns[f"of_{level_counts[0]}"].codes],
            signal_indices=[*truth.signal_indices, *new_indices[:signal_count]],
            null_indices=[*truth.null_indices, *new_indices[signal_count:]],
        )

    return simulate


def add_weights(case: Case, y_scale: float) -> Case:
    """Give the rows standard errors from 1/2 to 4, and then multiply y by ``y_scale``."""

    def simulate(rng: Generator) -> Truth:
        truth = case(rng)
        noise_sd = 2 ** rng.uniform(-1, 2, truth.n)
        return replace(truth, mean=y_scale * truth.mean, noise_sd=y_scale * noise_sd)

    return simulate


def simulate_interactions(rng: Generator) -> Truth:
    """Six predictors and their 15 products. Only x0, x1 and their product have effects."""
    table = create_linear_case(150, 6)(rng).table
    terms = [*table, *map(":".join, combinations(table, 2))]
    mean = 0.6 * table.x0 - 0.6 * table.x1 + 0.5 * table.x0 * table.x1
    signal_indices = [terms.index(term) for term in ("x0", "x1", "x0:x1")]
    null_indices = [index for index in range(len(terms)) if index not in signal_indices]
    return Truth(table, mean.to_numpy(), signal_indices, null_indices, " + ".join(terms))


def simulate_splines(rng: Generator) -> Truth:
    """Four splines of eight columns each. One follows a sine wave, and three have no effect."""
    table = pd.DataFrame(rng.uniform(0, 1, (200 + TEST_ROW_COUNT, 4))).add_prefix("x")
    formula = " + ".join(f"bs({x}, df=8, lower_bound=0, upper_bound=1)" for x in table)
    return Truth(table, np.sin(2 * np.pi * table.x0.to_numpy()), [0], [1, 2, 3], formula)
