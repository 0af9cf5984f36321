"""Exact spike-and-slab against brute force."""

import tracemalloc
from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from oracles import selection as oracle
from scipy import stats

import mathlib as ml
from mathlib.selection import enumeration_tree as tree

EXACT_TOLERANCE = 1e-6  # the accuracy of method="exact"
PRIOR_NAMES = [
    "default",
    "fixed",
    "spike",
    "point mass",
    "known noise",
    "g",
    "hyper-g",
    "Zellner-Siow",
]
RANDOM_G_NAMES = PRIOR_NAMES[-2:]
UNIFORM_INCLUSION = (0.5, oracle.build_bernoulli_prior(0.5))


def simulate_data(n, slopes, noise=1.0, seed=0):
    """Return correlated columns, named a, b, c, ..., whose units differ."""
    rng, p = np.random.default_rng(seed), len(slopes)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    y = 3 + X @ slopes + noise * rng.standard_normal(n)
    return pd.DataFrame((X + 2) * np.geomspace(0.1, 100, p), columns=[*"abcdefghijklmn"][:p]), y


def build_prior_pair(name, X, y, always=()):
    """Return one prior twice: as mathlib takes it, and as the oracle does."""
    n, V = len(y), np.var(y, ddof=1)
    noise = ml.InverseGamma(2, 0.5)
    return {
        "default": (None, oracle.build_hierarchical_slab(X, always)),
        "fixed": (
            ml.SpikeSlab(V=V),
            oracle.build_normal_slab(V, 0.01 / max(X.shape), (1e-3, 1e-12 * V)),
        ),
        "spike": (ml.SpikeSlab(2, 0.01, noise), oracle.build_normal_slab(2, 0.01, (2, 0.5))),
        "point mass": (ml.SpikeSlab(2, 0, noise), oracle.build_normal_slab(2, 0, (2, 0.5))),
        "known noise": (ml.SpikeSlab(2, 0.01, 1.5), oracle.build_normal_slab(2, 0.01, 1.5)),
        "g": (ml.GPrior(), oracle.build_g_slab(n)),
        "hyper-g": (ml.HyperG(), oracle.build_g_slab(oracle.build_hyper_g_density(3))),
        "Zellner-Siow": (
            ml.ZellnerSiow(),
            oracle.build_g_slab(oracle.build_zellner_siow_density(n)),
        ),
    }[name]


def assert_matches_oracle(X, y, prior, inclusion=UNIFORM_INCLUSION, always=(), **settings):
    """Compare everything that is exact. ``prior`` and ``inclusion`` are (mathlib, oracle) pairs."""
    fit = ml.spike_slab(
        X, y, prior=prior[0], inclusion=inclusion[0], always=always, method="exact", **settings
    )
    reference = oracle.BruteForce(X, y, prior[1], inclusion[1], always, **settings)
    assert fit.pip.to_numpy() == pytest.approx(reference.pip, abs=EXACT_TOLERANCE)
    assert fit.sd.to_numpy() == pytest.approx(reference.sd, rel=EXACT_TOLERANCE, abs=0)
    for name in ("coef", "coef_given_inclusion"):
        expected = getattr(reference, name)
        assert (
            abs(getattr(fit, name) - expected) <= EXACT_TOLERANCE * (reference.sd + abs(expected))
        ).all()
    assert fit.model_size.to_dict() == pytest.approx(
        dict(list(enumerate(reference.size))[len(always) :]), abs=EXACT_TOLERANCE
    )
    top = fit.top_models(10)
    best = sorted(reference.models.values(), reverse=True)[: len(top)]
    assert top.probability.tolist() == pytest.approx(best, abs=EXACT_TOLERANCE)
    assert [reference.models[terms] for terms in top.terms] == pytest.approx(
        best, abs=EXACT_TOLERANCE
    )
    assert top["size"].tolist() == [len(terms) for terms in top.terms]
    return fit, reference


@pytest.mark.parametrize("name", PRIOR_NAMES)
def test_enumeration_each_prior_matches_oracle(name):
    X, y = simulate_data(30, [1, 0, -0.5, 0.2, 0])
    fit, reference = assert_matches_oracle(X, y, build_prior_pair(name, X, y))
    assert fit.median_model == list(X.columns[reference.pip >= 0.5])
    assert fit.converged
    assert not fit.pip_se.any()
    expected = y.mean() + (X - X.mean()) @ reference.coef
    assert fit.predict(X).to_numpy() == pytest.approx(expected, abs=EXACT_TOLERANCE * y.std())


@pytest.mark.parametrize("noise", [0.7, (3, 2)])
@pytest.mark.parametrize("c", [[0.01, 0.3, 1e-8, 0.001], [0, 0.05, 0, 0.001]])
def test_enumeration_per_term_settings_match_oracle(c, noise):
    X, y = simulate_data(25, [1, 0, -0.5, 0.2])
    V, theta = np.array([4, 0.1, 1, 300]), [0.2, 0.5, 0.9, 0.01]
    setting = ml.InverseGamma(*noise) if isinstance(noise, tuple) else noise
    prior = ml.SpikeSlab(dict(zip("dcba", V[::-1], strict=True)), c, setting)
    assert_matches_oracle(
        X,
        y,
        (prior, oracle.build_normal_slab(V, np.array(c), noise)),
        (theta, oracle.build_bernoulli_prior(theta)),
    )


@pytest.mark.parametrize("name", ["default", "spike", "g", "hyper-g"])
@pytest.mark.parametrize("always", [(), ("b",), ("a", "d"), tuple("abcd")])
def test_beta_binomial_with_always_counts_only_free_terms(name, always):
    X, y = simulate_data(30, [1, 0, -0.5, 0.2])
    inclusion = ml.BetaBinomial(2, 5), oracle.build_beta_binomial_prior(2, 5)
    assert_matches_oracle(X, y, build_prior_pair(name, X, y, always), inclusion, always)


def assert_default_matches_oracle(X, y, always=(), noise=None, **settings):
    """Check the hierarchical prior together with its default prior on models."""
    prior = ml.SpikeSlab(noise=ml.InverseGamma(*noise) if isinstance(noise, tuple) else noise)
    slab = oracle.build_hierarchical_slab(X, always, noise)
    assert_matches_oracle(
        X, y, (prior, slab), (None, oracle.build_capped_prior(len(y))), always, **settings
    )


@pytest.mark.parametrize("noise", [None, 0.7, (3, 2)])
@pytest.mark.parametrize("always", [(), ("b",), tuple("abcde")])
@pytest.mark.parametrize("n", [4, 8, 30])  # θ is capped below one half in the first two
def test_default_prior_each_noise_setting_matches_oracle(n, always, noise):
    assert_default_matches_oracle(*simulate_data(n, [1, 0, -0.5, 0.2, 0]), always, noise)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_default_prior_weights_intercept_and_scaling_match_oracle(weighted, intercept, standardize):
    weights = np.random.default_rng(1).uniform(5, 200, 30) if weighted else None
    X, y = simulate_data(30, [1, 0, -0.5, 0.2])
    assert_default_matches_oracle(
        X, y, ("b",), weights=weights, intercept=intercept, standardize=standardize
    )


@pytest.mark.parametrize("n", [16, 70])
@pytest.mark.parametrize("always", [(), ("many",)])
@pytest.mark.parametrize("settings", [{}, {"standardize": False}, {"weights": True}], ids=str)
def test_default_prior_many_level_category_matches_oracle(n, always, settings):
    X, y = simulate_data(n, [0.5, 0])
    level = np.arange(n) % 14
    X = X.assign(many=pd.Categorical(level), three=np.resize([*"uuvw"], n))
    if "weights" in settings:
        settings = {"weights": np.random.default_rng(1).uniform(0.2, 3, n)}
    assert_default_matches_oracle(X, y + np.sin(level), always, **settings)


@pytest.mark.parametrize("noise", [1, 1e-4, 0])
@pytest.mark.parametrize("has_duplicate", [False, True])
def test_default_prior_low_noise_and_duplicate_column_matches_oracle(noise, has_duplicate):
    X, y = simulate_data(20, [2, 0, -1, 0], noise)
    assert_default_matches_oracle(X.assign(duplicate=X.a) if has_duplicate else X, y)


# With the indicator at a noise of 1e-5, reversing the rows moves the oracle's own answer by 3e-6.
@pytest.mark.parametrize(
    ("kind", "noise"),
    [*product(["rescaled", "sum", "nearly equal", "nested factor"], [1, 1e-5]), ("indicator", 1)],
)
@pytest.mark.parametrize("always", [(), ("a", "extra")])
def test_enumeration_with_collinear_columns_matches_oracle(kind, always, noise):
    X, y = simulate_data(36, [1.5, -1, 0, 0.4], noise, seed=7)
    level = np.arange(36) % 12
    X["group"] = pd.Categorical(level % 3)
    X["extra"] = {
        "rescaled": 32 + 1.8 * X.a,
        "sum": X.a + X.b - X.c,
        "nearly equal": X.a + 1e-7 * np.random.default_rng(8).standard_normal(36),
        "indicator": 1.0 * (level % 3 == 0),
        "nested factor": pd.Categorical(level),
    }[kind]
    assert_default_matches_oracle(X, y, always)


@pytest.mark.slow
def test_enumeration_many_always_terms_matches_oracle():
    X, y = np.random.default_rng(0).standard_normal((2, 500, 302))
    assert_matches_oracle(
        pd.DataFrame(X).add_prefix("x"),
        y[:, 0],
        build_prior_pair("g", X, y),
        UNIFORM_INCLUSION,
        [f"x{j}" for j in range(300)],
    )


@pytest.mark.parametrize("name", PRIOR_NAMES)
@pytest.mark.parametrize(("noise", "always"), [(1, ()), (1, ("three",)), (1e-3, ())])
def test_enumeration_categorical_term_matches_oracle(name, noise, always):
    X, y = simulate_data(40, [0.5, 0], noise)
    X.insert(1, "three", np.resize([*"uuvw"], 40))
    X["five"] = np.resize([*"pqrst"], 40)
    assert_matches_oracle(
        X,
        y + (X.three == "v"),
        build_prior_pair(name, X, y + (X.three == "v"), always),
        UNIFORM_INCLUSION,
        always,
    )


@pytest.mark.parametrize("name", PRIOR_NAMES)
def test_enumeration_more_columns_than_rows_matches_oracle(name):
    X, y = simulate_data(6, [2, 0, 0, -1, 0, 0, 0])
    assert_matches_oracle(X, y, build_prior_pair(name, X, y))


def test_g_prior_models_wider_than_rank_have_zero_probability():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((6, 18)), rng.standard_normal(6)
    for prior in (ml.GPrior(), ml.HyperG()):
        size = ml.spike_slab(X, y, prior=prior, method="exact").model_size
        assert size[size > 0].index.max() == 5


@pytest.mark.parametrize("name", PRIOR_NAMES)
@pytest.mark.parametrize("difference_sd", [0, 1e-3])
def test_enumeration_duplicate_columns_match_oracle(name, difference_sd):
    X, y = simulate_data(30, [1, 0, 0.3])
    X["duplicate"] = X.a + difference_sd * X.a.std() * np.random.default_rng(1).standard_normal(30)
    assert_matches_oracle(X, y, build_prior_pair(name, X, y))


@pytest.mark.parametrize("name", PRIOR_NAMES)
def test_enumeration_many_rows_matches_oracle(name):
    X, y = simulate_data(50_000, [1, 0, 0.012])
    assert_matches_oracle(X, y, build_prior_pair(name, X, y))


@pytest.mark.parametrize("name", PRIOR_NAMES)
@pytest.mark.parametrize("n", [7, 200])
def test_enumeration_low_noise_matches_oracle(name, n):
    X, y = simulate_data(n, [1, 0, -3, 2e-4], noise=1e-4)
    assert_matches_oracle(X, y, build_prior_pair(name, X, y))


@pytest.mark.parametrize("name", ["default", "fixed", "g"])
def test_enumeration_perfect_fit_matches_oracle(name):
    X, y = simulate_data(20, [2, 0, -1, 0], noise=0)
    assert_matches_oracle(X, y, build_prior_pair(name, X, y))


@pytest.mark.parametrize("name", RANDOM_G_NAMES)
def test_random_g_perfect_fit_interpolates_response(name):
    X, y = simulate_data(20, [2, 0, -1, 0], noise=0)
    fit = ml.spike_slab(X, y, prior=build_prior_pair(name, X, y)[0])
    assert fit.pip.tolist() == pytest.approx([1, 0, 1, 0], abs=EXACT_TOLERANCE)
    assert fit.predict(X).to_numpy() == pytest.approx(y, abs=EXACT_TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("a", [2.001, 4, 20, 100])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_hyper_g_any_tail_power_matches_oracle(a, noise):
    X, y = simulate_data(300, [0.2, 0, 0.1], noise)
    assert_matches_oracle(
        X, y, (ml.HyperG(a), oracle.build_g_slab(oracle.build_hyper_g_density(a)))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", RANDOM_G_NAMES)
@pytest.mark.parametrize(("n", "noise"), [(12, 1), (442, 0.1)])
def test_random_g_quadrature_matches_mpmath(name, n, noise):
    X, y = simulate_data(n, [1, 0.01], noise)
    density = {
        "hyper-g": lambda g: (1 + g) ** -1.5 / 2,
        "Zellner-Siow": lambda g: mpmath.sqrt(n / (2 * mpmath.pi * g**3) * mpmath.exp(-n / g)),
    }[name]
    assert_matches_oracle(
        X, y, (build_prior_pair(name, X, y)[0], oracle.build_mpmath_g_slab(density))
    )


@pytest.mark.parametrize("c", [0, 1e-8, 0.01, 0.5])
@pytest.mark.parametrize("y", [0.0, 2.5, -6.0])
def test_enumeration_one_coefficient_matches_closed_form(c, y):
    variances, theta, noise = np.array([4, 4 * c]), 0.3, 1.5
    weights = np.array([theta, 1 - theta]) * stats.norm.pdf(y, scale=np.sqrt(noise + variances))
    weights /= weights.sum()
    shrink = variances / (noise + variances)
    mean = weights @ shrink * y
    sd = np.sqrt(weights @ (shrink * noise + (shrink * y - mean) ** 2))
    options = {"standardize": False, "intercept": False}
    fit = ml.spike_slab([1], [y], prior=ml.SpikeSlab(4, c, noise), inclusion=theta, **options)
    actual = [s.item() for s in (fit.pip, fit.coef, fit.sd, fit.coef_given_inclusion)]
    assert actual == pytest.approx([weights[0], mean, sd, shrink[0] * y], abs=1e-12)  # rounding


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "spike", "g", "hyper-g"])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_enumeration_small_batches_match_oracle(name, noise, monkeypatch):
    monkeypatch.setattr(tree, "MAX_BATCH_SIZE", 50)
    monkeypatch.setattr(tree, "TOP_MODEL_COUNT", 10)
    X, y = simulate_data(30, [1, 0, -0.5, 0.2, 0, 0, 0.4], noise)
    assert_matches_oracle(X, y, build_prior_pair(name, X, y))


def build_orthogonal_problem(p):
    """Orthogonal columns and known noise make the terms independent, so any p can be checked."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.standard_normal((40, p)))[0]
    z = rng.normal(0, 2, p)
    slab, spike = stats.norm.pdf(z, scale=np.sqrt([[1 + 9], [1 + 0.09]]))
    options = {"standardize": False, "intercept": False, "method": "exact", "inclusion": 0.5}
    return X, X @ z, options | {"prior": ml.SpikeSlab(9, 0.01, 1)}, z, slab / (slab + spike)


@pytest.mark.slow
def test_enumeration_four_million_models_uses_bounded_memory():
    X, y, options, z, pip = build_orthogonal_problem(22)
    tracemalloc.start()
    fit = ml.spike_slab(X, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 8 * 2**22  # under four numbers for each model
    assert fit.pip.to_numpy() == pytest.approx(pip, abs=EXACT_TOLERANCE)
    shrink = pip * 9 / 10 + (1 - pip) * 0.09 / 1.09
    assert fit.coef.to_numpy() == pytest.approx(shrink * z, abs=EXACT_TOLERANCE)
    best = fit.top_models(1).iloc[0]
    assert best.terms == tuple(fit.pip.index[pip > 0.5])
    assert best.probability == pytest.approx(np.maximum(pip, 1 - pip).prod(), rel=EXACT_TOLERANCE)


@pytest.mark.slow
def test_enumeration_thread_count_does_not_change_result(monkeypatch):
    X, y, options, *_ = build_orthogonal_problem(21)
    fits = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fits.append(ml.spike_slab(X, y, **options))
    assert fits[0].summary().equals(fits[1].summary())
    assert fits[0].top_models(100).equals(fits[1].top_models(100))


@pytest.mark.parametrize(("prior", "p"), [(ml.GPrior(), 33), (None, 30), (None, 2000)])
def test_enumeration_too_many_terms_raises(prior, p):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((50, p)), rng.standard_normal(50)
    with pytest.raises(ValueError, match=rf'2\^{p} models.*method="mcmc"'):
        ml.spike_slab(X, y, prior=prior, method="exact")


def test_diagnostics_after_enumeration_raises():
    fit = ml.spike_slab(*simulate_data(20, [1, 0]))
    assert "exact, over all 4 models" in repr(fit)
    with pytest.raises(ValueError, match="no chains"):
        fit.diagnostics()
