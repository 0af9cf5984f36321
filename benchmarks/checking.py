"""Measure checking, comparing and intervals: ``python -m benchmarks.checking [part ...]``.

The parts are residuals, intervals, selection and alarms. Times are CPU times on one thread.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import mathlib as ml
from benchmarks.problems import simulate_ar1_table, split_response
from benchmarks.timing import TableRows, measure_min_time, run_parts, select_size

SHAPES = select_size([(50, 5), (2000, 20), (100_000, 50)], tiny=[(30, 4)])
NEW_ROW_COUNTS = select_size([100, 10_000], tiny=[5])
INTERFACES = ("arrays", "DataFrame", "formula")

measure_time = partial(measure_min_time, min_repeats=2, min_seconds=0.1)


def format_times(*times: float) -> list[str]:
    return [f"{1000 * seconds:,.{1 if seconds < 0.1 else 0}f} ms" for seconds in times]


def create_ridge_call(interface: str, table: pd.DataFrame) -> Callable[[], ml.Fit]:
    """Return a call that fits the default ridge to ``table`` through ``interface``."""
    X, y = split_response(table)
    if interface == "formula":
        return partial(ml.ridge, "y ~ .", table)
    if interface == "arrays":
        return partial(ml.ridge, X.to_numpy(), y.to_numpy())
    return partial(ml.ridge, X, y)


def create_ols_call(interface: str, table: pd.DataFrame) -> Callable[[], Any]:
    """Return a call that fits statsmodels' OLS to ``table`` through ``interface``."""
    X, y = split_response(table)
    if interface == "formula":
        formula = "y ~ " + " + ".join(X)
        return lambda: smf.ols(formula, table).fit()
    if interface == "arrays":
        return lambda: sm.OLS(y.to_numpy(), sm.add_constant(X.to_numpy())).fit()
    return lambda: sm.OLS(y, sm.add_constant(X)).fit()


def benchmark_residuals() -> TableRows:
    """The default ridge fit, beside OLS with Cook's distances."""
    yield ["Shape", "Interface", "Fit", "Fit and print", "Fit and residuals", "statsmodels", "Gain"]
    for n, p in SHAPES:
        table = simulate_ar1_table(p, effect_count=4, n=n)
        for interface in INTERFACES:
            times = _time_residuals(
                create_ridge_call(interface, table), create_ols_call(interface, table)
            )
            yield [f"{n:,} x {p}", interface, *format_times(*times), f"{times[3] / times[2]:.1f}x"]


def _time_residuals(fit: Callable[[], ml.Fit], peer: Callable[[], Any]) -> list[float]:
    return [
        measure_time(fit),
        measure_time(lambda: repr(fit())),
        measure_time(lambda: fit().residuals()),
        measure_time(lambda: peer().get_influence().cooks_distance),
    ]


def benchmark_intervals() -> TableRows:
    """The averaged ridge's time for prediction intervals, over that of statsmodels' OLS."""
    yield ["Shape", "New rows", "arrays", "DataFrame", "formula"]
    for n, p in SHAPES:
        table = simulate_ar1_table(p, effect_count=4, n=n)
        fits = {
            name: (create_ridge_call(name, table)(), create_ols_call(name, table)())
            for name in INTERFACES
        }
        for row_count in NEW_ROW_COUNTS:
            new = split_response(simulate_ar1_table(p, effect_count=4, n=row_count))[0]
            ratios = [_compare_interval_times(name, *fits[name], new) for name in INTERFACES]
            yield [f"{n:,} x {p}", f"{row_count:,}", *ratios]


def _compare_interval_times(interface: str, fit: ml.Fit, peer: Any, table: pd.DataFrame) -> str:
    """Return the table cell of our time over the peer's, for intervals on ``table``'s rows."""
    new = table.to_numpy() if interface == "arrays" else table
    peer_new = new if interface == "formula" else sm.add_constant(new)
    our_time = measure_time(lambda: fit.predict_interval(new))
    peer_time = measure_time(lambda: peer.get_prediction(peer_new).conf_int(obs=True))
    return f"{our_time / peer_time:.1f} ({format_times(our_time)[0]})"


def benchmark_selection() -> TableRows:
    """The default selection. Each call is timed on a copy of the result with empty caches."""
    yield ["Shape", "Method", "Print", "residuals()", "log_evidence"]
    for n, p in select_size([(50, 5), (20_000, 10), (200, 60)], tiny=[(30, 4)]):
        fit = ml.spike_slab("y ~ .", simulate_ar1_table(p, effect_count=4, n=n), rng=0)
        yield [f"{n:,} x {p}", fit.method, *format_times(*_time_selection_checks(fit))]


def _time_selection_checks(fit: ml.Selection) -> list[float]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return [
            measure_time(lambda: repr(replace(fit))),
            measure_time(lambda: replace(fit).residuals()),
            measure_time(lambda: replace(fit).log_evidence),
        ]


def count_false_alarms() -> TableRows:
    """How many reports flag an unusual row, when the noise is normal and the model is correct."""
    yield ["Shape", "Ridge", "Selection"]
    run_counts: dict[Callable[..., ml.Fit], int] = {
        ml.ridge: select_size(300, tiny=2),
        partial(ml.spike_slab, rng=0): select_size(10, tiny=1),
    }
    shapes = [(8, 2), (15, 8), (50, 5), (200, 8), (5000, 5), (12, 12)]
    for n, p in select_size(shapes, tiny=[(20, 3)]):
        rng = np.random.default_rng(0)
        cells = []
        for method, run_count in run_counts.items():
            alarm_count = 0
            for _ in range(run_count):
                X = rng.standard_t(4, (n, p))  # so that some rows have high leverage
                y = rng.choice([0, 0.5, 5]) * X[:, :2].sum(axis=1) + rng.standard_normal(n)
                alarm_count += "Unusual" in repr(method(X, y))
            cells.append(f"{alarm_count} of {run_count}")
        yield [f"{n:,} x {p}", *cells]


if __name__ == "__main__":
    run_parts(
        {
            "residuals": benchmark_residuals,
            "intervals": benchmark_intervals,
            "selection": benchmark_selection,
            "alarms": count_false_alarms,
        }
    )
