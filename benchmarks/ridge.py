"""Measure ridge regression beside its peers: ``python -m benchmarks.ridge [part ...]``.

The parts are loo, default, small, memory, growth, nist and coverage. Times are CPU times of the
whole call, on one thread. In the part "default", BayesianRidge needs some minutes and 10 GB for the
widest shape.
"""

import sys
import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import BayesianRidge, LinearRegression, RidgeCV

import mathlib as ml
from benchmarks.timing import (
    TableRows,
    measure_min_time,
    measure_peak_memory,
    run_parts,
    select_size,
)
from mathlib.core import mixture
from tests.oracles import nist

K_GRID = np.geomspace(1e-3, 1e5, 100)
LARGE_SHAPES = select_size(
    [(10_000, 500), (200_000, 100), (200, 20_000)], tiny=[(200, 10), (20, 60)]
)


def simulate_ar1(n: int, p: int, correlation: float = 0.6) -> tuple[np.ndarray, np.ndarray]:
    """Return X, whose adjacent columns have ``correlation``, and y, with an R² near 0.5."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    X = np.ascontiguousarray(X.T)
    return X, X @ rng.standard_normal(p) / np.sqrt(p) + rng.standard_normal(n)


def compute_loo(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return ml.ridge_path(X, y, K_GRID, standardize=False).loo.to_numpy()  # RidgeCV only centres


def summarize_default_fit(X: np.ndarray, y: np.ndarray) -> object:
    return ml.ridge(X, y).summary()


def compare_times(our_call: partial, peer_call: partial) -> list[object]:
    """Return the cells of the two times and their ratio.

    ``our_call`` is timed both before and after ``peer_call``, which runs only once if it is slow.
    """
    our_time = measure_min_time(our_call)
    peer_time = measure_min_time(peer_call, min_repeats=1, min_seconds=3)
    our_time = min(our_time, measure_min_time(our_call))
    cells = [f"{1000 * t:,.{2 if t < 0.1 else 0}f} ms" for t in (our_time, peer_time)]
    return [*cells, f"{peer_time / our_time:.1f}x"]


def benchmark_loo() -> TableRows:
    """Leave-one-out over 100 values of k. The last design is too ill conditioned for X'X."""
    yield ["Shape", "mathlib", "RidgeCV", "Ratio", "Largest relative gap in scores"]
    cases = [(n, p, 0.6) for n, p in [*LARGE_SHAPES, (442, 10)]]
    for n, p, correlation in [*cases, (*LARGE_SHAPES[0], 0.9999)]:
        X, y = simulate_ar1(n, p, correlation)
        scores = RidgeCV(K_GRID, store_cv_results=True).fit(X, y).cv_results_.mean(axis=0)
        max_difference = np.abs(compute_loo(X, y) / scores - 1).max()
        times = compare_times(partial(compute_loo, X, y), partial(RidgeCV(K_GRID).fit, X, y))
        yield [f"{n:,} x {p:,}, correlation {correlation}", *times, f"{max_difference:.0e}"]


def benchmark_default() -> TableRows:
    """The default fit with its summary, against BayesianRidge, whose fit finds its covariance."""
    yield ["Shape", "mathlib", "BayesianRidge", "Ratio"]
    for n, p in LARGE_SHAPES:
        X, y = simulate_ar1(n, p)
        times = compare_times(
            partial(summarize_default_fit, X, y), partial(BayesianRidge().fit, X, y)
        )
        yield [f"{n:,} x {p:,}", *times]


def benchmark_small_data() -> TableRows:
    """The default fit with its summary on the diabetes data, against OLS with its summary."""
    yield ["Given as", "mathlib", "statsmodels", "Ratio"]
    table = ml.datasets.load("diabetes")
    X, y = table.drop(columns="target"), table["target"]

    def summarize_ols(X: np.ndarray, y: np.ndarray) -> object:
        return sm.OLS(y, sm.add_constant(X)).fit().summary()

    def summarize_uncached(X: np.ndarray, y: np.ndarray) -> object:
        mixture.build_t_cdf_table.cache_clear()  # a user's first fit builds this table
        return summarize_default_fit(X, y)

    for name, data in (("DataFrame", (X, y)), ("arrays", (X.to_numpy(), y.to_numpy()))):
        yield [
            name,
            *compare_times(partial(summarize_uncached, *data), partial(summarize_ols, *data)),
        ]


def benchmark_memory() -> TableRows:
    """Peak memory in multiples of X. One p x p matrix would be p/n."""
    yield ["Shape", "Correlation", "Leave-one-out", "Default fit and summary"]
    for n, p in LARGE_SHAPES:
        for correlation in (0.6, 0.9999):
            X, y = simulate_ar1(n, p, correlation)
            peaks = [
                measure_peak_memory(partial(call, X, y))
                for call in (compute_loo, summarize_default_fit)
            ]
            yield [f"{n:,} x {p:,}", correlation, *(f"{peak / X.nbytes:.2f}" for peak in peaks)]


def benchmark_row_scaling() -> TableRows:
    """The cost of ten times the rows, with 100 predictors."""
    n = select_size(50_000, tiny=200)
    yield ["Call", f"{n:,} rows", f"{10 * n:,} rows", "Ratio"]
    tables = [simulate_ar1(n, 100), simulate_ar1(10 * n, 100)]
    for name, call in (
        ("Leave-one-out", compute_loo),
        ("Default fit and summary", summarize_default_fit),
    ):
        small_time, large_time = (measure_min_time(partial(call, *table)) for table in tables)
        yield [
            name,
            f"{1000 * small_time:.0f} ms",
            f"{1000 * large_time:.0f} ms",
            f"{large_time / small_time:.1f}",
        ]


def benchmark_nist_accuracy() -> TableRows:
    """Correct digits of the worst estimate at k = 0 on NIST's problems."""
    yield ["Problem", "mathlib", "Plain QR", "statsmodels", "scikit-learn"]
    if not nist.DIRECTORY.is_dir():
        print(nist.MISSING_FILES_MESSAGE, file=sys.stderr)
        return
    for name in nist.NAMES:
        X, y, intercept, certified, _ = nist.load_dataset(name)
        design = sm.add_constant(X) if intercept else X
        fit = ml.ridge(X, y, k=0, intercept=intercept)
        sklearn_fit = LinearRegression(fit_intercept=intercept).fit(X, y)
        with warnings.catch_warnings(action="ignore"):  # statsmodels calls Filip singular
            statsmodels_estimate = sm.OLS(y, design).fit().params
        Q, R = np.linalg.qr(design)
        estimates = [
            np.append(fit.intercept, fit.coef),
            np.linalg.solve(R, Q.T @ y),
            statsmodels_estimate,
            np.append(sklearn_fit.intercept_, sklearn_fit.coef_),
        ]
        yield [
            name,
            *(
                f"{nist.count_correct_digits(b[-len(certified) :], certified):.1f}"
                for b in estimates
            ),
        ]


def benchmark_coverage() -> TableRows:
    """How often 95% intervals contain the true slope, with noise of sd 1."""
    yield ["Design", "Sd of the true slopes", "mathlib", 'mathlib, k="evidence"', "BayesianRidge"]
    run_count = select_size(2000, tiny=2)
    hald = ml.datasets.load("hald").drop(columns="y").to_numpy(dtype=float)
    for name, X in (("Hald, 13 x 4", hald), ("30 x 60", simulate_ar1(30, 60)[0])):
        X = stats.zscore(X, ddof=1)
        for strength, slope_sd in (("weak", 0.1), ("middling", 0.5), ("strong", 3)):
            rng, coverages = np.random.default_rng(0), np.empty((run_count, 3))
            for run in range(run_count):
                beta = slope_sd * rng.standard_normal(X.shape[1])
                y = X @ beta + rng.standard_normal(len(X))
                peer = BayesianRidge().fit(X, y)
                half_width = stats.norm.ppf(0.975) * np.sqrt(np.diag(peer.sigma_))
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    limits = [
                        ml.ridge(X, y, k=k).interval().to_numpy().T for k in (None, "evidence")
                    ]
                limits.append([peer.coef_ - half_width, peer.coef_ + half_width])
                coverages[run] = [np.mean((low <= beta) & (beta <= high)) for low, high in limits]
            percentages = zip(100 * coverages.mean(axis=0), 100 * stats.sem(coverages), strict=True)
            yield [
                name,
                f"{slope_sd} ({strength})",
                *(f"{x:.1f} ± {se:.1f}%" for x, se in percentages),
            ]


PARTS = {
    "loo": benchmark_loo,
    "default": benchmark_default,
    "small": benchmark_small_data,
    "memory": benchmark_memory,
    "growth": benchmark_row_scaling,
    "nist": benchmark_nist_accuracy,
    "coverage": benchmark_coverage,
}

if __name__ == "__main__":
    run_parts(PARTS)
