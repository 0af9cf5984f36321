"""The values in the plots that serve both methods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plots.support import X, Y, get_lines_by_label, get_row_labels
from scipy import stats

import mathlib as ml
from mathlib import plots


def test_coefficients_does_not_rescale_category_levels(penguins):
    complete_rows = penguins.dropna()
    fit = ml.ridge("body_mass_g ~ species + sex + bill_depth_mm", complete_rows)
    scale = [1] * 5 + [complete_rows["bill_depth_mm"].std()]
    assert_allclose(plots.coefficients(fit).lines[0].get_xdata(), fit.coef * scale)


def test_coefficients_aligns_second_fit_by_name():
    fit, ols = ml.ridge(X, Y), sm.OLS(Y, sm.add_constant(X)).fit()
    ax = plots.coefficients(fit, ml.ridge(X.iloc[:, ::-1], Y, k=0), level=0.8)
    assert get_row_labels(ax) == list(X) and "80%" in ax.get_xlabel()
    assert_allclose(get_lines_by_label(ax)["ridge, averaged over k"][0], fit.coef * X.std())
    assert_allclose(get_lines_by_label(ax)["least squares"][0], ols.params[1:] * X.std())
    for bars, limits in zip(
        ax.collections, [fit.interval(0.8), ols.conf_int(0.2)[1:]], strict=True
    ):
        assert_allclose(np.array(bars.get_segments())[:, :, 0], limits.mul(X.std(), axis=0))


def test_coefficients_is_invariant_to_predictor_units():
    original, rescaled = (
        plots.coefficients(ml.ridge(X * u, Y, k=1)) for u in (1, [1e6, 1, 1e-6, 1])
    )
    assert_allclose(rescaled.lines[0].get_xdata(), original.lines[0].get_xdata())


def test_residuals_match_weighted_least_squares():
    weights = np.arange(1.0, 14)
    reference = sm.WLS(Y, sm.add_constant(X), weights).fit()
    ax = plots.residuals(ml.ridge(X, Y, k=0, weights=weights))
    assert_allclose(ax.collections[0].get_offsets().T, [reference.fittedvalues, reference.wresid])
    cook = (
        sm.OLS(reference.model.wendog, reference.model.wexog)
        .fit()
        .get_influence()
        .cooks_distance[0]
    )
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert labels == [f"row {row}" for row in X.index[np.argsort(-cook)[:3]]]


def test_calibration_matches_studentized_residuals_and_band_has_nominal_coverage():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 200))
    ax = plots.calibration(ml.ridge(x, y, k=0), level=0.9)
    studentised = sm.OLS(y, sm.add_constant(x)).fit().get_influence().resid_studentized_external
    grid, excess = ax.lines[0].get_xydata().T
    assert_allclose(excess + grid, stats.ecdf(stats.t.cdf(studentised, 197)).cdf.evaluate(grid))
    corners = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1]
    ecdfs = (rng.uniform(size=(2000, 200, 1)) <= grid).mean(axis=1) - grid
    inside = (ecdfs >= corners.min().to_numpy() - 1e-9) & (ecdfs <= corners.max().to_numpy() + 1e-9)
    # Four standard errors of the two simulations together.
    assert inside.all(axis=1).mean() == pytest.approx(0.9, abs=0.033)


def test_replicates_skewed_response_differs_from_normal_replicates():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=500)
    ax = plots.replicates(ml.ridge(rng.normal(size=500), y), 20, rng=0)
    x, observed = get_lines_by_label(ax)["observed"]
    replicated = np.array([line.get_ydata() for line in ax.lines[:-1]])
    assert len(replicated) == 20
    assert np.trapezoid(x * observed, x) == pytest.approx(y.mean(), abs=x[1] - x[0])  # one bin
    # Normal replicates pass below 0, where there are no data. Smoothing adds a little to both.
    below = np.trapezoid(replicated.mean(axis=0)[x < -0.5], x[x < -0.5])
    assert below == pytest.approx(stats.norm.cdf(-0.5, y.mean(), y.std()), abs=0.02)
    assert np.trapezoid(observed[x < -0.5], x[x < -0.5]) < below / 10
