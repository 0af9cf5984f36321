"""A category is shrunk and selected as one term, and has no reference level."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import mathlib as ml

rng = np.random.default_rng(0)
n = 60
TABLE = pd.DataFrame(
    {
        "g": rng.choice(list("abcd"), n, p=[0.4, 0.25, 0.2, 0.15]),
        "h": rng.choice(list("uvw"), n),
        "x": rng.normal(size=n),
    }
)
TABLE["y"] = 0.8 * (TABLE.g == "b") + 0.9 * TABLE.x * (TABLE.h == "u") + rng.normal(size=n)
RENAMED = TABLE.assign(
    g=TABLE.g.map(dict(zip("abcd", "SPRQ", strict=True))),
    h=pd.Categorical(TABLE.h, ["w", "unused", "u", "v"], ordered=True),
)
FORMULA = "y ~ g + h * x"
assert_close = partial(assert_allclose, rtol=1e-8, atol=1e-10)  # rounding
METHODS = {
    "ridge": ml.ridge,
    "unscaled": partial(ml.ridge, k=3, standardize=False),
    "no intercept": partial(ml.ridge, intercept=False),
    "weighted": partial(ml.ridge, weights=rng.uniform(0.2, 3, n)),
    "spike": ml.spike_slab,
    "g-prior": partial(ml.spike_slab, prior=ml.GPrior()),
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ g * h", "y ~ x:g + h"])
def test_coding_renamed_or_reordered_levels_keep_results(method, formula):
    fit, renamed = method(formula, TABLE), method(formula, RENAMED)
    assert_close(renamed.predict(RENAMED), fit.predict(TABLE))
    assert_close(np.sort(renamed.sd), np.sort(fit.sd))
    if isinstance(fit, ml.Selection):
        assert_close(renamed.pip, fit.pip)
    else:
        assert_close(
            renamed.predict_interval(RENAMED, weights=1), fit.predict_interval(TABLE, weights=1)
        )


def test_ridge_category_matches_penalised_indicators():
    X = pd.get_dummies(TABLE[["x", "g", "h"]], dtype=float)
    X -= X.mean()
    expected = np.linalg.solve(X.T @ X + 3 * np.eye(8), X.T @ TABLE.y)
    assert_close(ml.ridge("y ~ x + g + h", TABLE, k=3, standardize=False).coef, expected)


def test_g_prior_category_counts_columns_and_one_term():
    models, log_posteriors = np.array([*product([False, True], repeat=3)]), []
    for model in models:
        fit = smf.ols(" + ".join(["y ~ 1", *np.array(["g", "h", "x"])[model]]), TABLE).fit()
        evidence = fit.df_resid * np.log1p(n) - (n - 1) * np.log1p(n * (1 - fit.rsquared))
        log_posteriors.append(evidence / 2 + special.betaln(1 + model.sum(), 4 - model.sum()))
    assert_close(
        ml.spike_slab("y ~ .", TABLE, prior=ml.GPrior()).pip,
        special.softmax(log_posteriors) @ models,
    )


@pytest.mark.parametrize(
    ("method", "prior"),
    [("mcmc", ml.GPrior()), ("mcmc", ml.SpikeSlab()), ("gibbs", ml.SpikeSlab(c=0.1))],
)
@pytest.mark.slow
def test_sampler_category_matches_enumeration(method, prior):
    select = partial(ml.spike_slab, FORMULA, prior=prior, inclusion=0.5)
    sampled = select(RENAMED, method=method, tolerance=0.01, rng=0)
    error = (sampled.pip - select(TABLE, method="exact").pip).abs()
    assert error.index.tolist() == ["g", "h", "x", "h:x"]
    assert (error <= 4 * sampled.pip_se).all()  # four Monte Carlo errors


def test_sample_category_levels_enter_jointly_and_sum_to_zero():
    draws = ml.spike_slab(FORMULA, TABLE, prior=ml.GPrior(), inclusion=0.8).sample(500, rng=0)
    levels = draws[["g[a]", "g[b]", "g[c]", "g[d]"]]
    assert set((levels != 0).sum(axis=1)) == {0, 4}
    assert_close(levels.sum(axis=1), 0)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_coding_table_without_formula_matches_formula(fit_function, dtype):
    X = TABLE[["g", "x"]].astype({"g": dtype, "x": "Float64"})
    fit, expected = fit_function(X, TABLE.y), fit_function("y ~ g + x", TABLE)
    assert_close(fit.coef, expected.coef)
    assert_close(fit.predict(TABLE[5:6]), expected.predict(X)[5:6])


def test_coding_two_levels_match_boolean(fit_function):
    boolean_table = TABLE.assign(g=TABLE.g == "b")
    text = boolean_table.assign(g=np.where(boolean_table.g, "yes", "no"))
    assert_close(
        fit_function("y ~ g + x", text).predict(text),
        fit_function("y ~ g + x", boolean_table).predict(boolean_table),
    )


def test_always_category_accepts_term_and_rejects_label():
    assert ml.spike_slab(FORMULA, TABLE, always="h").pip["h"] == 1
    with pytest.raises(ValueError, match=r"always names 'h\[u\]'"):
        ml.spike_slab(FORMULA, TABLE, always="h[u]")


def test_coding_single_level_is_constant():
    with pytest.warns(UserWarning, match="Constant.*'g'"):
        fit = ml.spike_slab("y ~ g + x", TABLE.assign(g="a"))
    assert_close(fit.pip, [0, ml.spike_slab("y ~ x", TABLE).pip["x"]])


@pytest.mark.parametrize(
    "levels", [["18-25", "26-35", "36+"], ["Market 1", "Market 2", "May"], ["A", "A+", "A-"]]
)
def test_coding_number_like_levels_are_accepted(levels):
    fit = ml.ridge("y ~ g", TABLE.assign(g=levels * 20))
    assert fit.coef.index.tolist() == [f"g[{level}]" for level in levels]
