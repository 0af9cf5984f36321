"""Time the common calls: ``python -m benchmarks.everything [FILE.csv:RESPONSE ...]``.

It uses three simulated tables, or the files given. A cell holds CPU milliseconds, and the nearest
peer's time as a multiple of ours. An operation is always the first on a fresh result, so no cache
helps it. Predictions are for every row, and samples have 1,000 draws.

The peers of ridge are BayesianRidge, and statsmodels' OLS for what that lacks. The peer of exact
selection is BMS, if R is installed. Samplers are compared in ``benchmarks.sampling``.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import BayesianRidge

import mathlib as ml
from benchmarks.problems import read_or_simulate_tables, split_response
from benchmarks.r import run_r
from benchmarks.timing import (
    ARGUMENTS,
    measure_peak_memory,
    print_table,
    select_size,
    time_call,
    use_one_thread,
)

SHAPES = select_size([(13, 4), (4000, 12), (400, 120)], tiny=[(13, 4)])
PRIORS = {"default prior": ml.SpikeSlab(), "GPrior": ml.GPrior(), "HyperG": ml.HyperG()}
OPERATIONS: dict[str, Callable[[ml.Fit, pd.DataFrame], object]] = {
    "summary": lambda fit, new: fit.summary(),
    "predict": lambda fit, new: fit.predict(new),
    "predict_interval": lambda fit, new: fit.predict_interval(new),
    "sample": lambda fit, new: fit.sample(1000, rng=0),
}
MAX_BMS_PREDICTORS = 15  # with more, each call of BMS takes seconds
BMS_CODE = """
library(BMS)
mean_seconds <- function(f, times) cpu_seconds(for (i in 1:times) f()) / times
fit_bms <- function() bms(d, mcmc = "enumerate", g = "UIP", user.int = FALSE)
fit <- fit_bms(); X <- d[, -1]
get_intervals <- function() quantile(density(fit, plot = FALSE), c(0.025, 0.975))
c(mean_seconds(fit_bms, 5), mean_seconds(function() coef(fit), 50) +
  mean_seconds(get_intervals, 1),
  mean_seconds(function() predict(fit, X), 50),
  mean_seconds(function() quantile(pred.density(fit, X), c(0.025, 0.975)), 1))
"""


def measure_time(call: Callable[..., object], *factories: Callable[[], Any]) -> float:
    """Return the minimum CPU time of up to 20 calls, each on new arguments from ``factories``."""
    times: list[float] = []
    while len(times) < select_size(20, tiny=1) and sum(times) < 0.15:
        arguments = [factory() for factory in factories]
        times.append(time_call(partial(call, *arguments))[1])
    return min(times)


def time_ols(fit_ols: Callable[[], Any], new: pd.DataFrame) -> dict[str, float]:
    """Return the seconds of statsmodels' counterpart of the fit and of each operation."""
    rng = np.random.default_rng(0)
    calls = {"predict": lambda fit: fit.predict(new)}
    if fit_ols().df_resid > 0:
        calls["summary"] = lambda fit: fit.summary()
        calls["predict_interval"] = lambda fit: fit.get_prediction(new).conf_int(obs=True)
        calls["sample"] = lambda fit: rng.multivariate_normal(fit.params, fit.cov_params(), 1000)
    fit_time = measure_time(fit_ols)
    return {"fit": fit_time} | {name: measure_time(call, fit_ols) for name, call in calls.items()}


def time_ridge_peers(X: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    def fit_bayesian_ridge() -> BayesianRidge:
        return BayesianRidge().fit(X, y)

    times = time_ols(lambda: sm.OLS(y, sm.add_constant(X)).fit(), sm.add_constant(X))
    times["fit"] = measure_time(fit_bayesian_ridge)
    times["predict"] = measure_time(lambda fit: fit.predict(X), fit_bayesian_ridge)
    return times


def time_selection_peers(table: pd.DataFrame) -> dict[str, float]:
    times = run_r(BMS_CODE, table) if table.shape[1] - 1 <= MAX_BMS_PREDICTORS else None
    if times is None:
        return {}
    return dict(zip(["fit", "summary", "predict", "predict_interval"], times, strict=True))


def format_cell(seconds: float, peer_seconds: float | None) -> str:
    """Return milliseconds, and the peer's time as a multiple, both to two significant digits."""
    ratio = f" ({float(f'{peer_seconds / seconds:.2g}'):,g}x)" if peer_seconds else ""
    return f"{float(f'{1000 * seconds:.2g}'):,g}{ratio}"


def measure_operations(
    create_fit: Callable[[], ml.Fit], new: pd.DataFrame, peer_times: dict[str, float]
) -> list[str]:
    """Return the cells of the fit and of each operation, then the peak memory of any in MiB."""
    copy_fit = partial(pickle.loads, pickle.dumps(create_fit()))
    cells = [format_cell(measure_time(create_fit), peer_times.get("fit"))]
    peak_bytes = measure_peak_memory(create_fit)
    for name, operation in OPERATIONS.items():
        call = partial(operation, new=new)
        peak_bytes = max(peak_bytes, measure_peak_memory(partial(call, copy_fit())))
        cells.append(format_cell(measure_time(call, copy_fit), peer_times.get(name)))
    return [*cells, f"{peak_bytes / 2**20:.1f}"]


def benchmark_table(table: pd.DataFrame) -> Iterator[list[str]]:
    X, y = split_response(table)
    yield ["ridge", *measure_operations(partial(ml.ridge, X, y), X, time_ridge_peers(X, y))]

    formula = f"y ~ {' + '.join(X)}"
    last_name = X.columns[-1]
    tertile = pd.qcut(X[last_name], 3, ["low", "mid", "high"]).astype(str)
    categorical_table = table.assign(**{last_name: tertile})
    peer_times = time_ols(lambda: smf.ols(formula, categorical_table).fit(), categorical_table)
    create_fit = partial(ml.ridge, formula, categorical_table)
    yield ["ridge, by formula", *measure_operations(create_fit, categorical_table, peer_times)]

    peer_times = time_selection_peers(table)
    for name, prior in PRIORS.items():
        create_fit = partial(ml.spike_slab, X, y, prior=prior, rng=0)
        yield [f"spike_slab, {name}", *measure_operations(create_fit, X, peer_times)]


if __name__ == "__main__":
    use_one_thread()
    warnings.filterwarnings("ignore", module="statsmodels")
    for name, table in read_or_simulate_tables(ARGUMENTS, SHAPES):
        print(f"## {name}\n")
        print_table(["Call", "fit", *OPERATIONS, "Peak MiB"], benchmark_table(table))
