"""Measure exact spike-and-slab: ``python -m benchmarks.enumeration [part ...]``.

The parts are bms (whose peer needs R), crime and billion. Times are CPU times of the whole call,
with pips, means and sds, on one thread.
"""

from functools import partial

import numpy as np
import pandas as pd

import mathlib as ml
from benchmarks.problems import load_log_crime, simulate_ar1_table, split_response
from benchmarks.r import NOT_INSTALLED, run_r
from benchmarks.timing import (
    TableRows,
    measure_min_time,
    measure_peak_memory,
    run_parts,
    select_size,
    time_call,
)

CRIME = load_log_crime().iloc[:, : select_size(None, tiny=7)]
BMS_CODE = """
library(BMS)
seconds <- cpu_seconds({
  fit <- bms(d, mcmc="enumerate", g="UIP", mprior="uniform", user.int=FALSE)
  table <- coef(fit, order.by.pip=FALSE)
})
rbind(seconds, table[, 1:3])
"""


def fit_exactly(table: pd.DataFrame, prior: object) -> np.ndarray:
    """Return each predictor's pip, posterior mean and sd, of shape (p, 3)."""
    fit = ml.spike_slab(*split_response(table), prior=prior, inclusion=0.5, method="exact")
    return np.column_stack([fit.pip, fit.coef, fit.sd])


def compare_with_bms() -> TableRows:
    yield ["g-prior", "mathlib", "BMS", "Ratio", "Largest difference"]
    simulated = simulate_ar1_table(select_size(20, tiny=6), 5)
    for name, table in (("US crime", CRIME), ("Synthetic", simulated)):
        call = partial(fit_exactly, table, ml.GPrior())
        seconds = measure_min_time(call)
        row = [f"{name}, p = {table.shape[1] - 1}", f"{seconds:.3f} s"]
        peer_output = run_r(BMS_CODE, table)
        if peer_output is None:
            yield [*row, NOT_INSTALLED, "", ""]
            continue
        peer_seconds = peer_output[0, 0]
        max_difference = np.abs(call() - peer_output[1:]).max()
        yield [
            *row,
            f"{peer_seconds:.1f} s",
            f"{peer_seconds / seconds:.0f}x",
            f"{max_difference:.0e}",
        ]


def time_priors_on_crime() -> TableRows:
    yield ["Prior on US crime, p = 15", "Time"]
    for prior in (ml.SpikeSlab(V=0.04, c=0.001), ml.SpikeSlab(), ml.HyperG(), ml.ZellnerSiow()):
        yield [prior, f"{measure_min_time(partial(fit_exactly, CRIME, prior)):.3f} s"]


def time_billion_models() -> TableRows:
    yield ["g-prior", "Time, while tracing memory", "Peak memory"]
    p = select_size(30, tiny=8)
    call = partial(fit_exactly, simulate_ar1_table(p, 5), ml.GPrior())
    peak_bytes, seconds = time_call(partial(measure_peak_memory, call))
    yield [f"Synthetic, p = {p}", f"{seconds:.0f} s", f"{peak_bytes / 2**20:.0f} MiB"]


if __name__ == "__main__":
    run_parts(
        {"bms": compare_with_bms, "crime": time_priors_on_crime, "billion": time_billion_models}
    )
