"""The samplers against enumeration, in units of their own Monte Carlo error."""

import numpy as np
import pandas as pd
import pytest
from support import simulate_spectra

import mathlib as ml

MAX_Z = 4.5  # several hundred comparisons, each with a t distribution on 63 degrees of freedom
RARE_PROBABILITY = (
    1e-3  # a run of 4,096 sweeps may miss a state this rare, and then cannot see its own error
)
SPIKE = ml.SpikeSlab(V=0.5, c=0.05, noise=ml.InverseGamma(2, 1))
PRIORS = {
    "default": ml.SpikeSlab(),
    "default, known noise": ml.SpikeSlab(noise=1.0),
    "fixed": ml.SpikeSlab(c=0.01 / 40),
    "spike": SPIKE,
    "tiny spike": ml.SpikeSlab(c=1e-8),
    "point mass": ml.SpikeSlab(c=0),
    "known noise": ml.SpikeSlab(V=0.5, c=0.05, noise=1.0),
    "g": ml.GPrior(),
    "hyper-g": ml.HyperG(),
    "Zellner-Siow": ml.ZellnerSiow(),
}
METHOD_PRIOR_PAIRS = [
    ("mcmc", "default"),
    ("mcmc", "fixed"),
    ("mcmc", "hyper-g"),
    ("gibbs", "spike"),
]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:The sampler has not converged")]


def simulate_data(n=40, p=6, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    y = X[:, :3] @ [0.6, -0.4, 0.3] + noise * rng.standard_normal(n)
    return pd.DataFrame(X, columns=[*"abcdefghijkl"][:p]), y


def assert_pips_match(X, y, method="mcmc", tolerance=0.01, **settings):
    """Check the pips, and return the sampled and the exact result."""
    exact = ml.spike_slab(X, y, method="exact", **settings)
    fit = ml.spike_slab(X, y, method=method, tolerance=tolerance, rng=0, **settings)
    assert fit.converged
    assert fit.pip_se.max() < tolerance
    assert (abs(fit.pip - exact.pip) <= MAX_Z * fit.pip_se + RARE_PROBABILITY).all()
    return fit, exact


def assert_means_match(fit, exact):
    # An average over the chains has an error of about the posterior sd over the root of the ESS.
    error = fit.diagnostics().ess.min() ** -0.5
    assert (abs(fit.coef - exact.coef) <= MAX_Z * error * exact.sd).all()
    return error


def assert_posterior_matches(X, y, method="mcmc", **settings):
    fit, exact = assert_pips_match(X, y, method, **settings)
    error = assert_means_match(fit, exact)
    # The sd of a slope comes from the share of the draws that include it.
    pip = exact.summary().pip
    assert (abs(fit.sd / exact.sd - 1) <= MAX_Z * error / np.sqrt(pip)).all()
    given = abs(fit.coef_given_inclusion - exact.coef_given_inclusion)
    assert (given <= MAX_Z * error * exact.sd / pip).all()

    def is_close(sampled, expected):
        return (
            abs(sampled - expected) <= MAX_Z * error * np.sqrt(expected) + RARE_PROBABILITY
        ).all()

    assert is_close(fit.model_size, exact.model_size)
    sampled, best = (
        dict(zip(top.terms, top.probability, strict=True))
        for top in (fit.top_models(1000), exact.top_models(5))
    )
    assert is_close(np.array([sampled[terms] for terms in best]), np.array([*best.values()]))
    return fit


@pytest.mark.parametrize("inclusion", [0.5, ml.BetaBinomial(1, 3)], ids=["half", "beta-binomial"])
@pytest.mark.parametrize(
    ("method", "name"),
    [*(("mcmc", name) for name in PRIORS), ("gibbs", "spike"), ("gibbs", "known noise")],
)
def test_sampler_with_each_prior_matches_enumeration(method, name, inclusion):
    assert_posterior_matches(*simulate_data(), method, prior=PRIORS[name], inclusion=inclusion)


def test_sampler_with_default_inclusion_matches_enumeration():
    assert_posterior_matches(*simulate_data())


@pytest.mark.parametrize(("method", "smallest_c"), [("mcmc", 0), ("gibbs", 0.03)])
def test_sampler_with_per_term_settings_matches_enumeration(method, smallest_c):
    prior = ml.SpikeSlab(V=[1, 0.2, 0.5, 2, 1, 0.1], c=[0.05, 0.2, smallest_c, 0.1, 0.05, 0.5])
    assert_posterior_matches(
        *simulate_data(), method, prior=prior, inclusion={"a": 0.1, "d": 0.9, "e": 1}
    )


@pytest.mark.parametrize(("method", "name"), METHOD_PRIOR_PAIRS)
def test_sampler_with_factors_and_forced_terms_matches_enumeration(method, name):
    X, y = simulate_data(p=4)
    rows = np.arange(len(y))
    X = X.assign(site=pd.Categorical(rows % 4), batch=pd.Categorical(rows % 3))
    y = y + 0.3 * (rows % 4)
    fit = assert_posterior_matches(X, y, method, prior=PRIORS[name], always=["d", "batch"])
    assert fit.pip[["d", "batch"]].tolist() == [1, 1]


@pytest.mark.parametrize(("method", "name"), METHOD_PRIOR_PAIRS)
def test_sampler_with_all_terms_forced_matches_enumeration(method, name):
    X, y = simulate_data(p=3)
    fit = assert_posterior_matches(X, y, method, prior=PRIORS[name], always=list(X))
    assert fit.model_size.to_dict() == {3: 1}


@pytest.mark.parametrize(("method", "name"), METHOD_PRIOR_PAIRS)
def test_sampler_with_one_term_matches_enumeration(method, name):
    X, y = simulate_data()
    assert_posterior_matches(X[["c"]], y, method, prior=PRIORS[name])


@pytest.mark.parametrize(
    ("method", "name", "seeds"),
    [
        ("mcmc", "default", 60),
        ("mcmc", "fixed", 60),
        ("mcmc", "Zellner-Siow", 60),
        ("gibbs", "spike", 16),
    ],
)
def test_pip_se_matches_sd_across_seeds(method, name, seeds):
    X, y = simulate_data()
    exact = ml.spike_slab(X, y, prior=PRIORS[name]).pip
    settings = {"prior": PRIORS[name], "method": method, "tolerance": 0.02}
    fits = [ml.spike_slab(X, y, rng=seed, **settings) for seed in range(seeds)]
    differences = np.array([fit.pip - exact for fit in fits])
    errors = np.array([fit.pip_se for fit in fits])
    assert (
        abs(differences.mean(axis=0)) < MAX_Z * differences.std(axis=0, ddof=1) / np.sqrt(seeds)
    ).all()
    # Near 0 or 1 a pip's error is skewed and its estimate noisy, so pool the runs before dividing.
    squares = (differences**2 / (errors**2).mean(axis=0)).mean(axis=1)
    assert abs(np.log(squares.mean())) < 3 * squares.std() / squares.mean() / np.sqrt(seeds)


@pytest.mark.parametrize("name", ["default", "fixed", "tiny spike", "point mass", "g", "hyper-g"])
@pytest.mark.parametrize("perturbation", [0, 2e-5, 1e-2])
def test_sampler_with_duplicate_columns_matches_enumeration(name, perturbation):
    X, y = simulate_data(p=8)
    duplicate = X.a + perturbation * np.random.default_rng(1).standard_normal(len(y))
    assert_means_match(*assert_pips_match(X.assign(duplicate=duplicate), y, prior=PRIORS[name]))


@pytest.mark.parametrize("name", ["default", "fixed", "tiny spike", "g", "hyper-g", "Zellner-Siow"])
@pytest.mark.parametrize(("n", "p"), [(8, 12), (4, 6)])
def test_sampler_with_more_columns_than_rows_matches_enumeration(name, n, p):
    assert_means_match(*assert_pips_match(*simulate_data(n, p, noise=0.3), prior=PRIORS[name]))


@pytest.mark.parametrize(
    "name", ["default", "fixed", "tiny spike", "point mass", "g", "Zellner-Siow"]
)
@pytest.mark.parametrize("noise", [0, 1e-5])
def test_sampler_with_negligible_noise_matches_enumeration(name, noise):
    X, y = simulate_data(noise=noise)
    assert_means_match(*assert_pips_match(X, y, prior=PRIORS[name]))
    assert_pips_match(X.assign(duplicate=X.a), y, prior=PRIORS[name])


def test_sampler_beyond_double_precision_raises_with_working_remedy():
    X, y = simulate_data(n=4000, noise=0)
    X = X.assign(duplicate=X.a)
    with pytest.raises(ValueError, match="Raise c, to 1e-8"):
        ml.spike_slab(X, y, prior=PRIORS["point mass"], method="mcmc", rng=0)
    assert_pips_match(X, y, prior=PRIORS["tiny spike"])


@pytest.mark.parametrize("name", ["default", "fixed", "g"])
def test_sampler_with_jointly_relevant_pair_matches_enumeration(name):
    X, _ = simulate_data(n=200)
    common, difference, noise = np.random.default_rng(1).standard_normal((3, 200))
    X, y = X.assign(u=common, v=common + 0.15 * difference), difference + noise
    assert ml.spike_slab(X.drop(columns="u"), y, prior=PRIORS[name]).pip.max() < 0.5
    fit, exact = assert_pips_match(X, y, prior=PRIORS[name])
    assert_means_match(fit, exact)
    assert fit.median_model == ["u", "v"]


@pytest.mark.parametrize("name", ["default", "fixed", "point mass", "g", "hyper-g", "Zellner-Siow"])
@pytest.mark.parametrize(("seed", "noise"), [(0, 3e-5), (1, 3e-5), (2, 1e-6)])
def test_sampler_with_collinear_columns_matches_enumeration(name, seed, noise):
    X, y = simulate_spectra(seed, noise)
    fit, exact = assert_pips_match(X, y, prior=PRIORS[name], tolerance=0.005)
    error = assert_means_match(fit, exact)
    assert (abs(fit.sd / exact.sd - 1) <= MAX_Z * error / np.sqrt(exact.pip)).all()
    limits = exact.predict_interval(X, of="mean")
    sd = (limits.upper - limits.lower) / 4
    assert (abs(fit.predict(X) - exact.predict(X)) <= MAX_Z * error * sd).all()
    # A 2.5% quantile has 2.7 times the error of a mean, and both sides use 2,000 models.
    allowed = MAX_Z * 2.7 * np.sqrt(error**2 + 2 / 2000) * sd
    assert (fit.predict_interval(X, of="mean") - limits).abs().le(allowed, axis=0).all(axis=None)


def test_sd_of_wide_data_with_collinear_columns_matches_enumeration(monkeypatch):
    monkeypatch.setattr("mathlib.selection.posterior.MAX_LISTED_COLUMNS", 0)
    fit, exact = assert_pips_match(*simulate_spectra(2, 1e-6), tolerance=0.005)
    error = assert_means_match(fit, exact)
    assert (abs(fit.sd / exact.sd - 1) <= MAX_Z * error / np.sqrt(exact.pip)).all()


def test_sd_with_uncertain_spike_width_matches_enumeration():
    """These sds depend on κ, which the stopping rule does not monitor."""
    rng = np.random.default_rng(41)
    X = rng.standard_normal((100, 6)) + 3 * rng.standard_normal((100, 1))
    y = 0.5 * X[:, 0] + rng.standard_normal(100)
    expected = ml.spike_slab(X, y, inclusion=0.05).sd
    settings = {"inclusion": 0.05, "method": "mcmc", "tolerance": 0.003}
    errors = [ml.spike_slab(X, y, rng=seed, **settings).sd / expected - 1 for seed in range(24)]
    # A random walk over κ has a root mean square error of 0.045 here.
    assert np.sqrt(np.mean(np.square(errors))) < 0.03
