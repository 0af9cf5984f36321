"""``heredity=True``, against brute force over a list of the models that it allows."""

import numpy as np
import pandas as pd
import pytest
from oracles import selection as oracle

import mathlib as ml

FORMULA = "y ~ x * z + I(x**2) + I(x**3) + w"
COLUMNS = ["x", "z", "I(x ** 2)", "I(x ** 3)", "w", "x:z"]
PARENTS = {"x:z": ["x", "z"], "I(x ** 2)": ["x"], "I(x ** 3)": ["x", "I(x ** 2)"]}


def simulate_table(n=60, seed=0, columns="xzw"):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((n, len(columns))), columns=list(columns))
    return data.assign(y=0.5 * data.x * data.z + 0.2 * data.x**3 + rng.standard_normal(n))


def build_columns(data):
    x, z = data.x, data.z
    return pd.DataFrame(dict(zip(COLUMNS, [x, z, x**2, x**3, data.w, x * z], strict=True)))


def build_oracle(data, slab, always=()):
    free = [name for name in COLUMNS if name not in always]

    def compute_log_prior(delta):
        included = {*always, *np.compress(delta, free)}
        is_allowed = all(set(PARENTS.get(name, [])) <= included for name in included)
        return oracle.build_beta_binomial_prior(1, 1)(delta) if is_allowed else -np.inf

    return oracle.BruteForce(build_columns(data), data.y, slab, compute_log_prior, always)


@pytest.mark.slow
@pytest.mark.parametrize("always", [(), ("x",), ("x:z",)])
@pytest.mark.parametrize("method", ["exact", "mcmc", "gibbs"])
def test_heredity_with_each_method_matches_brute_force(method, always):
    data = simulate_table()
    expected = build_oracle(data, oracle.build_normal_slab(0.5, 0.02, (2, 1)), always)
    prior = ml.SpikeSlab(0.5, 0.02, ml.InverseGamma(2, 1))
    settings = {"always": always, "method": method, "tolerance": 0.01, "rng": 0}
    fit = ml.spike_slab(FORMULA, data, prior=prior, heredity=True, **settings)
    assert fit.converged
    pip_tolerance = 1e-6 if method == "exact" else 4.5 * fit.pip_se[COLUMNS] + 1e-3
    assert (abs(fit.pip[COLUMNS] - expected.pip) <= pip_tolerance).all()
    coef_tolerance = 1e-6 if method == "exact" else 4.5 * fit.diagnostics().ess.min() ** -0.5
    assert (abs(fit.coef[COLUMNS] - expected.coef) <= coef_tolerance * expected.sd).all()
    assert all(
        expected.models[tuple(sorted(t, key=COLUMNS.index))] for t in fit.top_models(99).terms
    )


@pytest.mark.parametrize(
    "names",
    [COLUMNS, ["x", "z", "x^2", "x^3", "w", "x z"], ["x", "z", "x**2", "x*x*x", "w", "z*x"]],
)
def test_heredity_without_formula_finds_parents_by_column_name(names):
    data = simulate_table()
    fit = ml.spike_slab(
        build_columns(data).set_axis(names, axis=1), data.y, prior=ml.GPrior(), heredity=True
    )
    assert fit.pip.to_numpy() == pytest.approx(
        build_oracle(data, oracle.build_g_slab(60)).pip, abs=1e-6
    )


@pytest.mark.parametrize(
    ("child", "parents"),
    [
        ("g:center(x)", {"g", "x"}),
        ("I((x - 1.5)**2)", {"x"}),
        ("np.square(z)", {"z"}),
        ("I(2 * x * z)", {"x", "z"}),
        ("I(exp(w)**2)", {"exp(w)"}),
        ("poly(z, 2):g", {"g"}),
    ],
)
def test_heredity_with_expression_requires_expected_parents(child, parents):
    data = simulate_table().assign(g=np.resize([*"abc"], 60))
    fit = ml.spike_slab(f"y ~ x + z + g + exp(w) + {child}", data, heredity=True)
    name = fit.pip.index.difference(["x", "z", "g", "exp(w)"]).item()
    with_child = [set(terms) for terms in fit.top_models(99).terms if name in terms]
    assert set.intersection(*with_child) == parents | {name}


@pytest.mark.slow
def test_heredity_mcmc_with_null_parents_finds_product():
    data = simulate_table(300, columns="xzabc").assign(g=np.resize([*"uvw"], 300))
    data["y"] = 0.4 * data.x * data.z + np.random.default_rng(1).standard_normal(300)
    settings = {"prior": ml.GPrior(3e4), "inclusion": 0.05, "heredity": True}
    exact = ml.spike_slab("y ~ (x + z + a + b + c + g)**2", data, method="exact", **settings)
    fit = ml.spike_slab("y ~ (x + z + a + b + c + g)**2", data, method="mcmc", rng=0, **settings)
    assert exact.pip["x:z"] > 0.05
    assert fit.converged
    assert (abs(fit.pip - exact.pip) <= 4.5 * fit.pip_se + 1e-3).all()


def test_heredity_without_products_warns():
    data = simulate_table()
    with pytest.warns(UserWarning, match="changes nothing"):
        ml.spike_slab(data[["x", "z"]].to_numpy(), data.y, heredity=True)
