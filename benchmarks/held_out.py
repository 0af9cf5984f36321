"""Check default fits on held-out rows: ``python -m benchmarks.held_out [FILE.csv:RESPONSE ...]``.

Without a file, it uses a simulated table.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import mathlib as ml
from benchmarks.problems import read_or_simulate_tables, split_response
from benchmarks.timing import ARGUMENTS, print_table, select_size, time_call, use_one_thread

FOLD_COUNT = select_size(10, tiny=2)
SHAPE = select_size((100, 200), tiny=(30, 5))
METHODS = {"ridge": ml.ridge, "spike_slab": partial(ml.spike_slab, rng=0)}
HEADER = ["Data", "Method", "Median fit", "Slowest", "Converged", "In 95% interval", "RMSE / sd"]


def cross_validate(name: str, table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield a row under ``HEADER`` for each method."""
    X, y = split_response(table)
    for method, function in METHODS.items():
        times, errors = [], []
        converged_count = covered_count = 0
        for train, test in KFold(FOLD_COUNT, shuffle=True, random_state=0).split(X):
            fit, seconds = time_call(partial(function, X.iloc[train], y.iloc[train]))
            times.append(seconds)
            converged_count += getattr(fit, "converged", True)
            limits = fit.predict_interval(X.iloc[test])
            covered_count += y.iloc[test].between(limits["lower"], limits["upper"]).sum()
            errors += list(y.iloc[test] - fit.predict(X.iloc[test]))
        cells = [
            f"{np.median(times):.2g} s",
            f"{max(times):.2g} s",
            f"{converged_count} of {FOLD_COUNT}",
        ]
        relative_rmse = np.sqrt(np.mean(np.square(errors))) / y.std()
        yield [name, method, *cells, f"{covered_count} of {len(y)}", f"{relative_rmse:.2f}"]


if __name__ == "__main__":
    use_one_thread()
    ml.spike_slab("y ~ .", ml.datasets.load("hald"), method="mcmc")  # loads the compiled code
    tables = read_or_simulate_tables(ARGUMENTS, [SHAPE])
    print_table(HEADER, (row for name, table in tables for row in cross_validate(name, table)))
