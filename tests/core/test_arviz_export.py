"""The export of a fit to ArviZ."""

import subprocess
import sys

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from core.example_fits import (
    FITS,
    TABLE,
    assert_five_percent_tails,
    parametrize_options,
)
from numpy.testing import assert_allclose
from scipy import stats

import mathlib as ml

matplotlib.use("Agg")


@parametrize_options
def test_to_arviz_holds_response_and_log_likelihood(options):
    tree = FITS["exact"](**options).to_arviz(5, rng=0)
    X = pd.concat([TABLE[["x", "z"]], pd.get_dummies(TABLE.g)], axis=1).to_numpy(float)
    posterior = tree.posterior
    means = posterior.coef.to_numpy() @ X.T
    assert ("intercept" in posterior) == options.get("intercept", True)
    if "intercept" in posterior:
        means += posterior.intercept.to_numpy()[..., None]
    root = np.sqrt(TABLE.w.to_numpy()) if "weights" in options else 1
    expected = stats.norm.logpdf(TABLE.y, means, posterior.sigma.to_numpy()[..., None] / root)
    assert_allclose(tree.observed_data.y, TABLE.y, rtol=1e-12)
    assert_allclose(tree.log_likelihood.y, expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "sampled"])
def test_to_arviz_summary_and_loo_match_fit(method):
    fit = FITS[method](weights="w", unshrunk="z")
    tree = fit.to_arviz(2500, rng=0)
    summary = az.summary(tree, var_names="coef", round_to="none")
    assert (np.abs(summary["mean"].to_numpy() - fit.coef) < 4.5 * fit.sd / 100).all()
    # Importance sampling from 10,000 draws is good to a few hundredths in each of 30 rows.
    assert az.loo(tree).elpd == pytest.approx(fit.elpd, abs=0.3)
    intervals = fit.predict_interval(TABLE, 0.9).to_numpy().T
    replicated = tree.posterior_predictive.y.to_numpy().reshape(-1, len(TABLE))
    assert_five_percent_tails(replicated, *intervals)


@pytest.mark.slow
@pytest.mark.parametrize("index", [[7] * 30, pd.MultiIndex.from_product([range(10), list("abc")])])
def test_to_arviz_with_unusual_names_plots(index):
    table = TABLE.set_axis(index)
    X = table[["x", "z"]].set_axis(["km/h", 2], axis=1)
    tree = ml.ridge(X, table.y.rename("chain")).to_arviz(100, rng=0)
    for plot in az.plot_forest, az.plot_ppc_dist, az.plot_loo_pit:
        assert plot(tree, backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


def test_to_arviz_large_data_reduces_default_draws(monkeypatch):
    fit = FITS["ridge"]()
    assert fit.to_arviz(rng=0).posterior.sizes["draw"] == 1000
    monkeypatch.setattr("mathlib.core.arviz_export.DEFAULT_CELLS", 1000)
    assert fit.to_arviz(rng=0).posterior.sizes["draw"] == 100


@pytest.mark.slow
def test_to_arviz_without_xarray_names_package():
    script = (
        "import sys; sys.modules['xarray'] = None; import mathlib as ml;"
        "fit = ml.ridge([1, 2, 4], [1, 3, 2]); print(fit.n); fit.to_arviz()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "3\n"
    assert "ModuleNotFoundError: to_arviz needs ArviZ: pip install arviz" in run.stderr
