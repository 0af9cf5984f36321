"""Score the defaults against known truths: ``python -m benchmarks.scorecard [part ...]``.

The parts are selection, ridge and sizes. Any ``FILE.csv:RESPONSE`` is added to the part "sizes".
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.preprocessing import StandardScaler

import mathlib as ml
from benchmarks import problems, truths
from benchmarks.timing import FILE_ARGUMENTS, PART_ARGUMENTS, TableRows, run_parts, select_size
from benchmarks.truths import (
    Case,
    Truth,
    add_categories,
    add_weights,
    create_linear_case,
    simulate_ar1_columns,
    simulate_equicorrelated_columns,
)
from mathlib.core.results import Fit

INTERVAL_ROW_COUNT = select_size(50, tiny=2)  # an interval costs more than the fit
TOLERANCE = 0.02
FIXED_PRIOR_MAX_SWEEPS = select_size(1024, tiny=64)  # on dense truths the fixed prior mixes slowly

# The constants of the default prior were chosen on these.
TUNING_CASES = {
    "No effects": create_linear_case(100, 40),
    "3 clear of 10": create_linear_case(50, 10, large=[0.8] * 3),
    "3 small, many rows": create_linear_case(2000, 10, large=[0.12] * 3),
    "4 clear of 150": create_linear_case(80, 150, large=[0.9] * 4),
    "10 modest of 10": create_linear_case(50, 10, small=[0.2] * 10),
    "20 modest of 60": create_linear_case(100, 60, small=[0.2] * 20),
    "60 small of 60": create_linear_case(100, 60, small=[0.12] * 60),
    "1 huge, 15 modest": create_linear_case(100, 60, large=[5], small=[0.25] * 15),
    "30 weak, many rows": create_linear_case(3000, 30, small=[0.05] * 30),
    "12 clear of 16": create_linear_case(60, 16, large=[0.7] * 12),
    "3 clear, correlated": create_linear_case(
        100, 40, large=[1.2] * 3, simulate_columns=simulate_ar1_columns
    ),
    "40 modest, correlated": create_linear_case(
        100, 40, small=[0.25] * 40, simulate_columns=simulate_ar1_columns
    ),
    "Precise": create_linear_case(100, 8, large=[300, 1, 1]),
    "x and x², uncentred": truths.simulate_parabola,
}
VALIDATION_CASES = {
    "20 levels, beside useless categories": add_categories(
        create_linear_case(400, 4, large=[0.3]), effect_sd=0.5, level_counts=[20, 3, 8, 50]
    ),
    "Only useless categories": add_categories(
        create_linear_case(200, 4, large=[0.5]), effect_sd=0, level_counts=[4, 12, 30]
    ),
    "Interactions": truths.simulate_interactions,
    "A spline, beside useless ones": truths.simulate_splines,
    "Weights of 1/se²": add_weights(create_linear_case(100, 12, large=[0.7] * 3), y_scale=100),
    "3 clear, p = 20n": create_linear_case(50, 1000, large=[1.5] * 3),
}
HARD_CASES = {
    "Every t is 2": create_linear_case(100, 20, small=[0.2] * 20),
    "Every t is 3": create_linear_case(100, 20, small=[0.3] * 20),
    "40 small of one sign, all correlated": create_linear_case(
        100, 40, small=[0.05] * 40, simulate_columns=simulate_equicorrelated_columns, signs=[1]
    ),
    "No effects, wide": create_linear_case(40, 300),
    "A lone t of 3": create_linear_case(100, 10, small=[0.3]),
}
RIDGE_CASES = {
    "No effects, tall": create_linear_case(200, 10),
    "No effects, square": create_linear_case(50, 50),
    "No effects, p = 10n": create_linear_case(30, 300),
    "No effects, p = 10n, more rows": create_linear_case(100, 1000),
    "Weak, tall": create_linear_case(200, 10, small=[0.07] * 10),
    "Weak, p = 10n": create_linear_case(30, 300, small=[0.03] * 300),
    "Middling, tall": create_linear_case(100, 20, small=[0.2] * 20),
    "Middling, p = 10n": create_linear_case(30, 300, small=[0.1] * 300),
    "Strong, tall": create_linear_case(100, 20, small=[3] * 20),
    "Strong, few rows": create_linear_case(12, 4, small=[3] * 4),
    "Strong, p = 2n": create_linear_case(50, 100, small=[1] * 100),
    "Strong, p = 10n": create_linear_case(30, 300, small=[1] * 300),
    "One huge effect": create_linear_case(100, 40, large=[10]),
    "A lone t of 3": HARD_CASES["A lone t of 3"],
    "Correlated, tall": TUNING_CASES["40 modest, correlated"],
    "Correlated, wide": create_linear_case(
        40, 200, small=[0.3] * 20, simulate_columns=simulate_ar1_columns
    ),
    "All correlated, one sign": HARD_CASES["40 small of one sign, all correlated"],
    "x and x², uncentred": truths.simulate_parabola,
    **{name: case for name, case in VALIDATION_CASES.items() if "20n" not in name},
    "Weights of 1/se², small units": add_weights(
        create_linear_case(100, 12, large=[0.7] * 3), y_scale=0.01
    ),
    "Weights of 1/se², no effects, wide": add_weights(create_linear_case(40, 200), y_scale=100),
}


def fit_training_rows(
    method: Callable[..., Any], truth: Truth, y: np.ndarray, **settings: Any
) -> Any:
    """Fit ``method``, which is ``ridge`` or ``spike_slab``, to the training rows and ``y``."""
    table = truth.table[: truth.n]
    if truth.formula is None:
        return method(table, y, weights=truth.weights, **settings)
    return method(f"y ~ {truth.formula}", table.assign(y=y), weights=truth.weights, **settings)


def compute_scaled_mse(predicted: Any, truth: Truth) -> float:
    """Return the test rows' mean squared error, over the noise variance at the mean weight."""
    precision = 1 if truth.weights is None else truth.weights.mean()
    return precision * np.mean((np.asarray(predicted) - truth.mean[truth.n :]) ** 2)


def compute_coverage(fit: Fit, truth: Truth) -> float:
    """Return the fraction of test rows whose true mean is in its 95% interval."""
    rows = slice(truth.n, truth.n + INTERVAL_ROW_COUNT)
    limits = fit.predict_interval(truth.table[rows], of="mean")
    return np.mean((limits["lower"] <= truth.mean[rows]) & (truth.mean[rows] <= limits["upper"]))


def score_replicate(case: Case, seed: int) -> dict[str, float]:
    """Simulate one data set, fit every method, and return the scores by column heading."""
    rng = np.random.default_rng(seed)
    truth = case(rng)
    y = truth.sample_response(rng)
    matrix = truth.to_numeric_matrix()
    matrix = StandardScaler().fit(matrix[: truth.n]).transform(matrix)
    X, X_new = np.split(matrix, [truth.n])
    weights = None if truth.weights is None else truth.weights / truth.weights.mean()

    sampler_settings = {"tolerance": TOLERANCE, "rng": seed}
    fixed_prior = ml.SpikeSlab(c=0.01 / max(X.shape))
    # The lasso's usual path stops too early for x and x².
    lasso = LassoCV(alphas=40, eps=1e-5 if case is truths.simulate_parabola else 1e-3)
    default = fit_training_rows(ml.spike_slab, truth, y, **sampler_settings)
    ridge = fit_training_rows(ml.ridge, truth, y)
    with warnings.catch_warnings(action="ignore"):  # these may stop before they converge
        fixed = fit_training_rows(
            ml.spike_slab,
            truth,
            y,
            prior=fixed_prior,
            max_sweeps=FIXED_PRIOR_MAX_SWEEPS,
            **sampler_settings,
        )
        lasso.fit(X, y, sample_weight=weights)
    ridge_cv = RidgeCV(np.geomspace(1e-4, 1e5, 40)).fit(X, y, sample_weight=weights)

    new = truth.table[truth.n :]
    pip = default.pip.to_numpy()
    return {
        "Default": compute_scaled_mse(default.predict(new), truth),
        "Ridge": compute_scaled_mse(ridge.predict(new), truth),
        "RidgeCV": compute_scaled_mse(ridge_cv.predict(X_new), truth),
        "LassoCV": compute_scaled_mse(lasso.predict(X_new), truth),
        "Fixed": compute_scaled_mse(fixed.predict(new), truth),
        "Cover": compute_coverage(default, truth),
        "Found": pip[truth.signal_indices].mean() if truth.signal_indices else np.nan,
        "False": np.sum(pip[truth.null_indices] > 0.5),
        "Fixed cover": compute_coverage(fixed, truth),
    }


def format_shape(case: Case) -> str:
    truth = case(np.random.default_rng(0))
    return f"{truth.n:,} x {truth.to_numeric_matrix().shape[1]:,}"


def score_selection() -> TableRows:
    """Errors in units of the noise variance. The ratio is to the better of RidgeCV and LassoCV."""
    methods = ["Default", "Ridge", "RidgeCV", "LassoCV", "Fixed"]
    other_metrics = ["Ratio", "Cover", "Found", "False", "Fixed cover"]
    yield ["Case", "Shape", *methods, *other_metrics]
    cases = select_size(
        TUNING_CASES | VALIDATION_CASES | HARD_CASES, tiny=dict([*VALIDATION_CASES.items()][1:5])
    )
    seeds = range(select_size(30, tiny=1))
    for name, case in cases.items():
        mean = pd.DataFrame(score_replicate(case, seed) for seed in seeds).mean()
        mean["Ratio"] = mean["Default"] / min(mean["RidgeCV"], mean["LassoCV"])
        errors = [f"{value:.3f}" for value in mean[methods]]
        other_cells = ["–" if np.isnan(value) else f"{value:.2f}" for value in mean[other_metrics]]
        yield [name, format_shape(case), *errors, *other_cells]


def score_ridge() -> TableRows:
    """How often the default ridge's 95% intervals contain the true mean of a new row."""
    yield ["Case", "Shape", "Cover"]
    for name, case in RIDGE_CASES.items():
        coverages = []
        for seed in range(select_size(200, tiny=2)):
            rng = np.random.default_rng(seed)
            truth = case(rng)
            fit = fit_training_rows(ml.ridge, truth, truth.sample_response(rng))
            coverages.append(100 * compute_coverage(fit, truth))
        yield [name, format_shape(case), f"{np.mean(coverages):.1f} ± {stats.sem(coverages):.1f}%"]


def report_model_sizes() -> TableRows:
    """The posterior mean of the number of terms, under the default selection."""
    yield ["Data", "Shape", "Mean model size", "Pips above one half"]
    tables = {
        "US crime, logged": problems.load_log_crime(),
        "Growth": ml.datasets.load("growth_fls"),
    }
    for name, table in (tables | dict(map(problems.read_csv_argument, FILE_ARGUMENTS))).items():
        X, y = problems.split_response(table)
        fit = ml.spike_slab(X, y, tolerance=TOLERANCE, rng=0)
        yield [name, f"{len(X)} x {X.shape[1]}", f"{fit.pip.sum():.1f}", len(fit.median_model)]


if __name__ == "__main__":
    parts = {"selection": score_selection, "ridge": score_ridge, "sizes": report_model_sizes}
    run_parts(parts, PART_ARGUMENTS)
