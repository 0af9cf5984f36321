"""The values in the plots of a spike-and-slab result."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plots.support import X, Y, get_lines_by_label, get_row_labels
from scipy import stats

import mathlib as ml
from mathlib import plots
from mathlib.selection.marginals import Marginal, Marginals, NormalScales

FIXED_PRIOR = ml.SpikeSlab(c=0.01 / len(Y))
PRIORS = [
    ml.SpikeSlab(),
    FIXED_PRIOR,
    ml.SpikeSlab(c=0),
    ml.GPrior(),
    ml.HyperG(),
    ml.ZellnerSiow(),
]


def get_stem_heights(ax):
    return [ax.transLimits.transform(line.get_xydata()[1])[1] for line in ax.lines[2:]]


def test_pips_shows_largest_in_descending_order(selection):
    ax, expected = plots.pips(selection, most=3), selection.pip.nlargest(3)
    assert get_row_labels(ax) == list(expected.index) and "3 of 4" in ax.get_ylabel()
    assert_allclose([bar.get_width() for bar in ax.patches], expected)


def test_pips_unsorted_shows_all_in_column_order(selection):
    assert get_row_labels(plots.pips(selection, sort=False)) == list(X)
    ax = plots.pips(selection, most=3, sort=False)
    assert_allclose(np.array(ax.collections[0].get_segments())[:, 1, 1], selection.pip)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(X)


def test_models_column_widths_equal_probabilities(selection):
    ax, top_models = plots.models(selection, 5), selection.top_models(5)
    mesh, names = ax.collections[0], np.array(get_row_labels(ax))
    assert_allclose(np.diff(mesh.get_coordinates()[0, :, 0]), top_models["probability"])
    plotted = [set(names[np.asarray(column, dtype=bool)]) for column in mesh.get_array().T]
    assert plotted == [set(terms) for terms in top_models["terms"]]


@pytest.mark.parametrize("unshrunk", [[], ["x2"]])
def test_models_marks_slope_signs_of_each_model(unshrunk):
    result = ml.spike_slab(X, Y, prior=ml.GPrior(), unshrunk=unshrunk)
    ax = plots.models(result, 5)  # later ones are too narrow for a mark
    top_models = result.top_models(5)
    names = get_row_labels(ax)
    expected = {"+": set(), "_": set()}
    for model, terms in enumerate(top_models["terms"]):
        slopes = sm.OLS(Y, sm.add_constant(X[list(terms)])).fit().params
        for name in set(terms) - set(unshrunk):  # the g-prior keeps the signs of least squares
            expected["+" if slopes[name] > 0 else "_"].add((model, name))
    for line in ax.lines:
        models = np.searchsorted(top_models["probability"].cumsum(), line.get_xdata())
        plotted = {(model, names[row]) for model, row in zip(models, line.get_ydata(), strict=True)}
        assert {cell for cell in plotted if cell[1] not in unshrunk} == expected[line.get_marker()]
    assert len(ax.lines) == 2


@pytest.mark.parametrize("c", [0, 0.05])
def test_prior_and_posterior_one_observation_matches_bayes_rule(c):
    prior, options = ml.SpikeSlab(V=4, c=c, noise=1.0), {"standardize": False, "intercept": False}
    ax = plots.prior_and_posterior(
        ml.spike_slab([1], [2.5], prior=prior, inclusion=0.3, **options), "x1"
    )
    (x, prior_density), (_, posterior_density) = (line.get_xydata().T for line in ax.lines[:2])
    density = 0.3 * stats.norm.pdf(x, 0, 2) + (0.7 * stats.norm.pdf(x, 0, 2 * c**0.5) if c else 0)
    slab, spike = [0.3, 0.7] * stats.norm.pdf(2.5, 0, np.sqrt([5, 1 + 4 * c]))
    assert_allclose(prior_density, density)
    assert_allclose(posterior_density, density * stats.norm.pdf(2.5, x) / (slab + spike))
    assert_allclose(get_stem_heights(ax), [] if c else [0.7, spike / (slab + spike)])


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_prior_and_posterior_has_correct_mass_and_mean(prior):
    result = ml.spike_slab(X, Y, prior=prior, inclusion=ml.BetaBinomial(1, 3))
    ax = plots.prior_and_posterior(result, "x4")
    x, density = ax.lines[1].get_xydata().T
    prior_mass, posterior_mass = get_stem_heights(ax) or (0.75, 0)
    if prior == ml.SpikeSlab():  # half of its spike is a point mass
        assert prior_mass == pytest.approx(0.75 / 2)
        assert 0 < posterior_mass < 1 - result.pip["x4"]
    else:
        assert prior_mass == pytest.approx(0.75)
        assert posterior_mass == pytest.approx(0 if prior == FIXED_PRIOR else 1 - result.pip["x4"])
    # The curve comes from a sample of models, which is accurate to about two digits.
    assert np.trapezoid(density, x) + posterior_mass == pytest.approx(1, abs=0.01)
    assert np.trapezoid(x * density, x) == pytest.approx(result.coef["x4"], abs=0.01)


def test_prior_and_posterior_prior_is_in_data_units():
    normal = ml.spike_slab(X, Y, prior=ml.SpikeSlab(V=[1, 9, 1, 1], c=0), always="x2")
    zellner = ml.spike_slab(X, Y, prior=ml.GPrior(5), always="x2")
    for result, sd in [(normal, 3), (zellner, zellner.sigma * np.sqrt(5 / (len(Y) - 1)))]:
        (line, _) = plots.prior_and_posterior(result, "x2").lines  # always in, so no stems
        x, density = line.get_xydata().T
        assert_allclose(density, stats.norm.pdf(x, 0, sd / X["x2"].std()))


def test_prior_and_posterior_narrow_spike_is_cut_off():
    ax = plots.prior_and_posterior(ml.spike_slab(X, Y, prior=ml.SpikeSlab(c=1e-8)), "x4")
    x, density = ax.lines[1].get_xydata().T
    assert "cut off" in ax.get_ylabel()
    assert 0.5 < density[np.abs(x) > 0.01].max() / ax.get_ylim()[1] < 1


def test_prior_and_posterior_category_level_uses_term_pip():
    data = X.assign(constant=1, kiln=list("abcabcabcabca"))[["constant", "kiln", "x1"]]
    with pytest.warns(UserWarning, match="Constant"):
        result = ml.spike_slab(data, Y, prior=ml.GPrior(), inclusion={"kiln": 0.2})
    ax = plots.prior_and_posterior(result, "kiln[b]")
    assert_allclose(get_stem_heights(ax), [0.8, 1 - result.pip["kiln"]])
    with pytest.raises(ValueError, match="is constant"):
        plots.prior_and_posterior(result, "constant")


def test_prior_and_posterior_scale_mixture_shows_stems_spike_and_slab(selection, monkeypatch):
    taus = np.geomspace(0.1, 1e5, 14)
    tau_weights = taus / (1 + taus**2)  # half-Cauchy, in log τ
    spike_sds = np.append(0, 0.02 / np.sqrt(2) ** np.arange(7))
    spike_weights = np.append(0.5, np.full(7, 0.5 / 7))
    shuffled = np.random.default_rng(0).permutation(14 * 8)
    weights = np.outer(tau_weights / tau_weights.sum(), spike_weights).ravel()[shuffled]
    slab = NormalScales.from_variances(
        0.3 * weights, np.add.outer(taus**2, spike_sds**2).ravel()[shuffled]
    )
    spike = NormalScales.from_variances(0.7 * weights, np.tile(spike_sds**2, 14)[shuffled])
    sds = np.append(slab.sds, spike.sds)
    prior = Marginal(np.append(slab.weights, spike.weights), 0 * sds, sds, np.inf, 0.3, "prior")
    parts = np.array([[0.5, 0.2], [1.0, 0.0], [0.2, 0.005]])
    marginals = Marginals(prior, Marginal(*parts, 20, 0.5, "posterior"), slab, spike)
    monkeypatch.setattr(
        "mathlib.plots.selection.compute_coefficient_marginals", lambda *_: marginals
    )

    ax = plots.prior_and_posterior(selection, "x1")
    x, density = ax.lines[1].get_xydata().T
    assert_allclose(get_stem_heights(ax), [0.35, 0.3])
    assert 1.8 <= x.max() < 5  # all of the posterior, and not the prior's far tail
    assert "cut off" in ax.get_ylabel()
    assert 0.5 < density[x > 0.5].max() / ax.get_ylim()[1] < 1
    assert np.trapezoid(density, x) == pytest.approx(0.7, abs=1e-3)  # the tails beyond 4 scales


@pytest.mark.slow
def test_traces_and_pip_error_bars_match_mcmc_result():
    result = ml.spike_slab(X, Y, method="mcmc", tolerance=0.02, rng=0)
    plotted = get_lines_by_label(plots.traces(result))
    assert len(plotted) == result.size_trace.shape[1]
    for chain, sizes in result.size_trace.items():
        sweeps, values = plotted[f"chain {chain}"]
        assert_allclose(values, sizes.loc[sweeps])
        assert sweeps[-1] > 0.99 * sizes.index[-1]
    ax = plots.pips(result)
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(np.ptp(bars, axis=1), 4 * result.pip_se[get_row_labels(ax)], atol=1e-15)


@pytest.mark.parametrize(
    ("values", "expected_x", "order"),
    [([0.1, 1e-3], [1e-3, 0.1], [1e-3, 0.1]), ([0, 0.1], [0, 1], [0, 0.1])],
)
def test_sensitivity_plots_pips_against_settings(values, expected_x, order):
    results = {c: ml.spike_slab(X, Y, prior=ml.SpikeSlab(c=c)) for c in values}
    ax = plots.sensitivity(results, "c", names=["x3", "x1"])
    assert list(get_lines_by_label(ax)) == ["x3", "x1"] and ax.get_xlabel() == "c"
    for name, plotted in get_lines_by_label(ax).items():
        assert_allclose(plotted, [expected_x, [results[c].pip[name] for c in order]])
