"""Wide data, default against default: ``python -m benchmarks.wide [part ...] [FILE.csv:RESPONSE]``.

The parts are susie (which needs R, with r-susier), shapes, growth and spectrum.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import mathlib as ml
from benchmarks.problems import read_csv_argument, simulate_ar1_table, split_response
from benchmarks.r import run_r
from benchmarks.timing import (
    FILE_ARGUMENTS,
    PART_ARGUMENTS,
    TableRows,
    measure_peak_memory,
    run_parts,
    select_size,
    time_call,
)

SUSIE_CODE = """
library(susieR)
X <- as.matrix(d[, -1])
seconds <- cpu_seconds(fit <- suppressWarnings(suppressMessages(susie(X, d$y, L = {effects}))))
c(seconds, fit$pip)
"""
HEADER = ["Data", "mathlib", "susieR", "Ratio", "Converged", "Real found", "False finds"]


class Problem(NamedTuple):
    name: str
    table: pd.DataFrame
    effect_indices: np.ndarray  # the columns with nonzero slopes


def simulate_ar1_problem(n: int, p: int, effect_count: int = 10, suffix: str = "") -> Problem:
    n, p = select_size((n, p), tiny=(250, 260))
    effect_indices = np.linspace(0, p - 1, effect_count).astype(int)
    return Problem(f"{n:,} x {p:,}{suffix}", simulate_ar1_table(p, effect_count, n), effect_indices)


def simulate_block_problem(n: int, p: int) -> Problem:
    """Simulate blocks of 20 columns that correlate at 0.95, with ten effects of 0.4."""
    n, p = select_size((n, p), tiny=(250, 60))
    rng = np.random.default_rng(1)
    block_factors = np.repeat(rng.standard_normal((n, p // 20)), 20, axis=1)
    X = np.sqrt(0.95) * block_factors + np.sqrt(0.05) * rng.standard_normal((n, p))
    effect_indices = np.linspace(0, p - 1, 10).astype(int)
    table = pd.DataFrame(X).add_prefix("x")
    table.insert(0, "y", 0.4 * X[:, effect_indices].sum(axis=1) + rng.standard_normal(n))
    return Problem(f"{n:,} x {p:,}, blocks at 0.95", table, effect_indices)


def get_arrays(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    X, y = split_response(problem.table)
    return np.ascontiguousarray(X), y.to_numpy()


def compare_with_susie(problem: Problem) -> tuple[list[object], ml.Selection, float]:
    """Return the row under ``HEADER``, our fit, and its CPU seconds."""
    X, y = get_arrays(problem)
    fit, seconds = time_call(lambda: ml.spike_slab(X, y, rng=0))
    peer_output = run_r(SUSIE_CODE.format(effects=len(problem.effect_indices) + 5), problem.table)
    if peer_output is None:
        peer_output = np.full(1 + X.shape[1], np.nan)
    peer_seconds, peer_pip = peer_output[0], peer_output[1:]
    selected_mask = np.array([fit.pip.to_numpy(), peer_pip]) > 0.5
    true_positives = selected_mask[:, problem.effect_indices].sum(axis=1)
    false_positives = selected_mask.sum(axis=1) - true_positives
    times = [f"{seconds:.2f} s", f"{peer_seconds:.1f} s", f"{peer_seconds / seconds:.1f}x"]
    counts = [f"{ours} and {peer}" for ours, peer in (true_positives, false_positives)]
    return [problem.name, *times, fit.converged, *counts], fit, seconds


def benchmark_against_susie() -> TableRows:
    """Counts are of pips above one half, ours first. Memory is a multiple of that of X."""
    yield [*HEADER, "Memory", "`summary()` adds", "Intervals for 100 rows add"]
    for n, p in select_size([(300, 2000), (500, 5000), (500, 20_000)], tiny=[(0, 0)]):
        problem = simulate_ar1_problem(n, p)
        X, y = get_arrays(problem)
        cells, fit, seconds = compare_with_susie(problem)
        _, summary_seconds = time_call(fit.summary)
        uncached_fit = ml.spike_slab(X, y, rng=0)
        _, interval_seconds = time_call(partial(uncached_fit.predict_interval, X[:100]))
        memory = measure_peak_memory(partial(ml.spike_slab, X, y, rng=0)) / X.nbytes
        yield [
            *cells,
            f"{memory:.1f}",
            f"{summary_seconds / seconds:.0%}",
            f"{interval_seconds / seconds:.0%}",
        ]


def benchmark_shapes() -> TableRows:
    yield HEADER
    factories = [
        lambda: simulate_block_problem(500, 5000),
        lambda: simulate_ar1_problem(500, 5000, 0, ", no effects"),
        lambda: simulate_ar1_problem(1000, 5000, 40, ", 40 effects"),
        lambda: simulate_ar1_problem(5000, 5000),
    ]
    for factory in select_size(factories, tiny=factories[:2]):
        yield compare_with_susie(factory())[0]


def benchmark_column_scaling() -> TableRows:
    yield ["Rows", "2,000 columns", "20,000 columns", "Ratio"]
    seconds = []
    for p in (2000, 20_000):
        X, y = get_arrays(simulate_ar1_problem(500, p))
        seconds.append(time_call(partial(ml.spike_slab, X, y, rng=0))[1])
    small_time, large_time = seconds
    yield [500, f"{small_time:.2f} s", f"{large_time:.2f} s", f"{large_time / small_time:.1f}"]


def benchmark_spectrum() -> TableRows:
    yield ["Data", "Prior", "Time", "Converged", "Mean size"]
    tables = [read_csv_argument(file) for file in FILE_ARGUMENTS] or [
        ("simulated", simulate_block_problem(60, 400).table)
    ]
    priors = [ml.SpikeSlab(), ml.SpikeSlab(c=0), ml.GPrior(), ml.HyperG(), ml.ZellnerSiow()]
    for name, table in tables:
        X, y = split_response(table)
        for prior in select_size(priors, tiny=priors[:1]):
            fit, seconds = time_call(partial(ml.spike_slab, X, y, prior=prior, rng=0))
            yield [name, prior, f"{seconds:.1f} s", fit.converged, f"{fit.pip.sum():.1f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the tables say whether a run converged
    ml.spike_slab("y ~ .", ml.datasets.load("hald"), method="mcmc").summary()  # loads compiled code
    parts = {
        "susie": benchmark_against_susie,
        "shapes": benchmark_shapes,
        "growth": benchmark_column_scaling,
        "spectrum": benchmark_spectrum,
    }
    run_parts(parts, PART_ARGUMENTS)
