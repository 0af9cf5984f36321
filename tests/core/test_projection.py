"""Unshrunk terms and k by name, against statsmodels and an independent dense implementation."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mathlib as ml
from mathlib.core.projection import FixedPriorProjection
from mathlib.estimators import RidgeRegressor, SpikeSlabRegressor

ROUNDING_TOLERANCE = 1e-9
QUADRATURE_TOLERANCE = 1e-4  # the library's grid of k has an error of about the square of 3e-3
NAMES = list("abcd")
FIXED_PRIOR = ml.SpikeSlab(V=1.5, c=0.01, noise=1.2)
PRIORS = [
    ml.SpikeSlab(),
    FIXED_PRIOR,
    ml.SpikeSlab(V=1),
    ml.GPrior(),
    ml.HyperG(),
    ml.ZellnerSiow(),
]


def simulate_table(n=40, p=4):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * rng.uniform(1, 3, p) + 2
    X = pd.DataFrame(X, columns=[*NAMES, *(f"x{j}" for j in range(4, p))])
    y = 1 + 0.5 * X.a - 0.3 * X.c + rng.normal(size=n)
    return X, y, rng.uniform(0.5, 2, n)


def simulate_panel(units=60, periods=4):
    """Each unit's intercept confounds its dose and its y. The dose's true slope is −0.6."""
    rng = np.random.default_rng(1)
    unit = np.repeat(np.arange(units), periods)
    level = rng.normal(size=units)[unit]
    data = pd.DataFrame(rng.normal(size=(len(unit), 3)), columns=["dose", "x", "y"])
    data["dose"] = level + 0.4 * data.dose
    data["y"] += level - 0.6 * data.dose + 0.5 * data.x
    return data.assign(unit=[f"u{i}" for i in unit], size=rng.normal(size=units)[unit])


class DenseRidge:
    """Generalised ridge on the raw columns. A k of NaN is shared, and integrated over."""

    def __init__(self, X, y, k, w, gamma=0.0, intercept=True, shared=None, centre=None):
        k = np.array(k, dtype=float)
        X, y = np.asarray(X), np.asarray(y)
        gamma = np.broadcast_to(gamma, len(k))
        is_shared = np.isnan(k)
        column_means = np.average(X, axis=0, weights=w) * intercept
        squares = w @ (X - column_means) ** 2 / (len(y) - intercept)
        if shared is None:
            shared = centre or (squares[is_shared].sum() / 4 if is_shared.any() else 1.0)
            ks = shared * np.exp(np.arange(-22, 40, 0.25) if is_shared.any() else [0.0])
        else:
            ks = np.array([shared])
        self.centre = shared
        prior = np.sqrt(shared * ks) / (shared + ks)
        if intercept:
            X = np.column_stack([X, np.ones(len(y))])
            k, gamma = np.append(k, 0), np.append(gamma, 0)
        self.nu = len(y) - (k == 0).sum()
        gram = X.T * w @ X
        parts = []
        for value in ks:
            K = np.where(np.isnan(k), value, k)
            inverse = np.linalg.inv(gram + np.diag(K))
            mean = inverse @ (X.T * w @ y + K * gamma)
            S = w @ (y - X @ mean) ** 2 + K @ (mean - gamma) ** 2
            log_weight = (
                np.log(K[K > 0]).sum() + np.linalg.slogdet(inverse)[1] - self.nu * np.log(S)
            )
            parts.append((mean, inverse, S / self.nu, log_weight / 2, np.trace(inverse @ gram)))
        self.means, self.inverses, self.noise, log_weights, dfs = map(
            np.array, zip(*parts, strict=True)
        )
        self.log_evidence = special.logsumexp(log_weights, b=prior / prior.sum())
        self.weights = special.softmax(log_weights + np.log(prior))
        self.mean = self.weights @ self.means
        self.df = self.weights @ dfs - intercept
        within = np.einsum("k,kij->ij", self.weights * self.noise, self.inverses)
        deviations = self.means - self.mean
        self.covariance = (
            within * self.nu / (self.nu - 2) + deviations.T * self.weights @ deviations
        )

    def build_components(self, row, noise=0.0):
        scales = np.sqrt(self.noise * (row @ self.inverses @ row + noise))
        return stats.t(self.nu, self.means @ row, scales)

    def compute_interval(self, row, noise=0.0):
        components = self.build_components(row, noise)
        return [
            optimize.brentq(lambda x, q=q: self.weights @ components.cdf(x) - q, -1e3, 1e3)
            for q in (0.025, 0.975)
        ]


def build_k_by_name(k):
    return {name: value for name, value in zip(NAMES, k, strict=False) if not np.isnan(value)}


K_VECTORS = [[0, np.nan, np.nan, np.nan], [50, 0, np.nan, np.nan], [50, 0, 3, 1], [5, 5, 5, 5]]


def test_fit_with_every_term_unshrunk_matches_least_squares(fit_function):
    data = simulate_panel(8)
    w = np.linspace(0.5, 2, len(data))
    fit = fit_function("y ~ dose + x + unit", data, unshrunk=["dose", "x", "unit"], weights=w)
    expected = smf.wls("y ~ dose + x + unit", data, weights=w).fit()
    numeric = ["dose", "x"]
    assert_allclose(fit.coef[numeric], expected.params[numeric], ROUNDING_TOLERANCE)
    assert_allclose(
        fit.interval().loc[numeric], expected.conf_int().loc[numeric], ROUNDING_TOLERANCE
    )
    assert_allclose(fit.sigma**2, expected.scale, ROUNDING_TOLERANCE)
    limits = expected.get_prediction(data, weights=w).conf_int(obs=True)
    assert_allclose(fit.predict_interval(data, weights=w), limits, ROUNDING_TOLERANCE)
    contrast = fit.contrast({"unit[u3]": 1, "unit[u0]": -1})
    assert_allclose(
        contrast[["lower", "upper"]], expected.conf_int().loc["unit[T.u3]"], ROUNDING_TOLERANCE
    )


@pytest.mark.parametrize("k", K_VECTORS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(40, 4), (15, 30)])
def test_ridge_with_k_by_name_matches_dense_oracle(k, intercept, shape):
    X, y, w = simulate_table(*shape)
    p = shape[1]
    gamma = np.linspace(-0.2, 0.3, p)
    settings = {"weights": w, "prior_mean": gamma, "intercept": intercept, "standardize": False}
    fit = ml.ridge(X, y, k=build_k_by_name(k), **settings)
    dense = DenseRidge(X, y, k + [np.nan] * (p - 4), w, gamma, intercept)
    assert_allclose(fit.coef, dense.mean[:p], QUADRATURE_TOLERANCE, 1e-6)
    assert_allclose(fit.sd, np.sqrt(np.diag(dense.covariance))[:p], QUADRATURE_TOLERANCE)
    assert_allclose(fit.df, dense.df, QUADRATURE_TOLERANCE)
    assert_allclose(
        fit.interval().loc["a"],
        dense.compute_interval(np.eye(p + intercept)[0]),
        QUADRATURE_TOLERANCE,
    )
    row = np.append(X.iloc[0] + 1, [1] * intercept)
    actual = fit.predict_interval(X[:1] + 1, weights=2).iloc[0]
    assert_allclose(actual, dense.compute_interval(row, 1 / 2), QUADRATURE_TOLERANCE)


def test_sample_with_k_by_name_matches_dense_covariance():
    X, y, w = simulate_table()
    fit = ml.ridge(X, y, k=build_k_by_name(K_VECTORS[1]), weights=w, standardize=False)
    draws = fit.sample(40_000, rng=0, joint=True).drop(columns="(sigma)")
    dense = DenseRidge(X, y, K_VECTORS[1], w)
    sd = np.sqrt(np.diag(dense.covariance))
    assert_allclose((draws.mean() - dense.mean) / sd, 0, atol=0.025)  # 5 standard errors
    assert_allclose((draws.cov() - dense.covariance) / np.outer(sd, sd), 0, atol=0.04)


def test_ridge_with_equal_k_by_name_matches_shared_k():
    X, y, _ = simulate_table()
    named = ml.ridge(X, y, k=dict.fromkeys(NAMES, 7))
    assert_allclose(named.summary(), ml.ridge(X, y, k=7).summary(), ROUNDING_TOLERANCE)


@pytest.mark.parametrize("shape", [(40, 4), (15, 30)])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_path_with_unshrunk_terms_matches_dense_oracle(shape, intercept):
    X, y, w = simulate_table(*shape)
    n, p = shape
    settings = {"weights": w, "intercept": intercept, "standardize": False}
    path = ml.ridge_path(X, y, [0.5, 20], unshrunk=["a", "b"], **settings)
    k = [0, 0] + [np.nan] * (p - 2)
    rows = np.column_stack([X, np.ones((n, int(intercept)))])
    log_weights = []
    for value in path.ks:
        dense = DenseRidge(X, y, k, w, 0, intercept, value)
        log_weights.append(dense.log_evidence)
        errors = [
            y[i]
            - rows[i]
            @ DenseRidge(X.drop(i), y.drop(i), k, np.delete(w, i), 0, intercept, value).mean
            for i in range(n)
        ]
        gcv = n * w @ (y - rows @ dense.mean) ** 2 / (n - intercept - dense.df) ** 2
        assert_allclose(path.coef.loc[value], dense.mean[:p], 1e-7)  # the dense inverse's accuracy
        assert_allclose(path.df[value], dense.df, 1e-7)
        assert_allclose(path.loo[value], np.mean(w * np.square(errors)), 1e-7)
        assert_allclose(path.gcv[value], gcv, 1e-7)
    assert_allclose(np.diff(path.log_evidence), np.diff(log_weights), 1e-7)


def test_path_loo_with_singleton_unshrunk_level_is_unchanged():
    data = simulate_panel(10)
    extended = pd.concat([data, data[:1].assign(unit="alone")], ignore_index=True)
    settings = {"ks": [1, 30], "unshrunk": "unit", "standardize": False}
    paths = [ml.ridge_path("y ~ dose + x + unit", rows, **settings) for rows in (data, extended)]
    assert_allclose(paths[1].loo, paths[0].loo, ROUNDING_TOLERANCE)


def enumerate_by_brute_force(X, y, prior):
    """Score every model of c, d, x4, x5 in the orthogonal complement of 1, a and b."""
    F = sm.add_constant(X[["a", "b"]]).to_numpy()
    complement = np.linalg.svd(F)[0][:, 3:]
    others = X.to_numpy()[:, 2:]
    Z, r = complement.T @ others, complement.T @ y
    log_weights, means = [], []
    models = np.array(list(product([False, True], repeat=4)))
    for model in models:
        if prior is FIXED_PRIOR:
            V = np.diag(np.where(model, 1.5, 0.015))
            covariance = 1.2 * np.eye(len(r)) + Z @ V @ Z.T
            log_weights.append(stats.multivariate_normal(cov=covariance).logpdf(r))
        else:
            V = np.zeros((4, 4))
            V[np.ix_(model, model)] = len(y) * np.linalg.inv(Z[:, model].T @ Z[:, model])
            covariance = np.eye(len(r)) + Z @ V @ Z.T
            S = r @ np.linalg.solve(covariance, r)
            log_weights.append(-(np.linalg.slogdet(covariance)[1] + len(r) * np.log(S)) / 2)
        log_weights[-1] += special.betaln(1 + model.sum(), 5 - model.sum())
        means.append(V @ Z.T @ np.linalg.solve(covariance, r))
    weights = special.softmax(log_weights)
    mean = weights @ means
    if prior is FIXED_PRIOR:
        null = stats.norm(0, np.sqrt(1.2)).logpdf(r).sum()
    else:
        null = -len(r) * np.log(r @ r) / 2
    mean = np.append(np.linalg.lstsq(F, y - others @ mean)[0][1:], mean)
    return weights @ models, mean, special.logsumexp(log_weights) - null


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "method"),
    [*product([FIXED_PRIOR, ml.GPrior()], ["exact", "mcmc"]), (FIXED_PRIOR, "gibbs")],
)
def test_spike_slab_with_unshrunk_terms_matches_brute_force(prior, method):
    X, y, _ = simulate_table(p=6)
    settings = {"prior": prior, "method": method, "standardize": False, "rng": 0}
    fit = ml.spike_slab(X, y, unshrunk=["a", "b"], **settings)
    pip, mean, log_evidence = enumerate_by_brute_force(X, y, prior)
    error = ROUNDING_TOLERANCE if method == "exact" else 0.02  # four times the sampler's tolerance
    assert_allclose(fit.pip, [1, 1, *pip], atol=error)
    assert_allclose(fit.coef, mean, atol=error)
    assert_allclose(fit.log_evidence, log_evidence, atol=5 * error)
    assert list(fit.model_size.index) == [2, 3, 4, 5, 6]
    assert all(terms[:2] == ("a", "b") for terms in fit.top_models().terms)
    assert_allclose(fit.coef_given_inclusion[:2], fit.coef[:2])
    assert method == "exact" or fit.diagnostics().notna().all(axis=None)


def test_spike_slab_unshrunk_term_matches_limit_of_wide_slab():
    X, y, w = simulate_table()
    wide_prior = ml.SpikeSlab(V={"a": 1e7, "b": 1, "c": 1, "d": 1}, c=0, noise=1.0)
    actual = ml.spike_slab(X, y, prior=wide_prior, unshrunk="a", weights=w)
    limit = ml.spike_slab(X, y, prior=wide_prior, always="a", weights=w)
    assert_allclose(actual.summary(), limit.summary(), atol=1e-6)  # ten times 1 / V


@pytest.mark.parametrize("prior", PRIORS)
def test_sample_with_unshrunk_term_matches_selection_moments(prior):
    X, y, w = simulate_table()
    fit = ml.spike_slab(X, y, prior=prior, unshrunk=["b"], weights=w)
    draws = fit.sample(20_000, rng=0)
    # 5 standard errors, plus the error of the sample of models.
    assert_allclose(draws.b.mean(), fit.coef.b, atol=0.05 * fit.sd.b)
    assert_allclose(draws.b.std(), fit.sd.b, rtol=0.03)


def test_heredity_with_unshrunk_product_forces_parents():
    X, y, _ = simulate_table()
    formula = "y ~ a * b + c * d"
    fit = ml.spike_slab(formula, X.assign(y=y), unshrunk=["a:b", "c"], heredity=True)
    assert (fit.pip[["a", "b", "a:b", "c"]] == 1).all()
    models = fit.top_models().query("probability > 0").terms
    assert {frozenset(terms) - {"a", "b", "a:b", "c"} for terms in models} == {
        frozenset(terms) for terms in ([], ["d"], ["d", "c:d"])
    }


@pytest.mark.slow
def test_mcmc_on_wide_data_with_unshrunk_terms_has_consistent_sd():
    X, y, _ = simulate_table(60, 300)
    fit = ml.spike_slab(X, y, unshrunk=["a", "x7"], rng=0, tolerance=0.02)
    summary = fit.summary()
    draws = fit.sample(4000, rng=0)[["a", "x7"]]
    assert np.isfinite(summary).all(axis=None)
    assert_allclose(summary.sd[["a", "x7"]], draws.std(), rtol=0.06)  # 5 standard errors


@pytest.mark.slow
def test_interval_with_unshrunk_confounder_covers_true_slope(fit_function):
    data = simulate_panel(200)
    shrunk = fit_function("y ~ dose + x + unit", data).interval().loc["dose"]
    adjusted = (
        fit_function("y ~ dose + x + unit", data, unshrunk=["dose", "unit"]).interval().loc["dose"]
    )
    assert adjusted.lower < -0.6 < adjusted.upper
    assert shrunk.lower > -0.6


@pytest.mark.parametrize("formula", ["y ~ size + dose + x + unit", "y ~ size + dose + unit"])
def test_aliased_term_posterior_equals_prior(formula):
    data = simulate_panel(10)
    flat = ["dose", "unit"]
    fit = ml.ridge(formula, data, k=4, unshrunk=flat, prior_mean={"size": 2}, standardize=False)
    assert_allclose(fit.coef["size"], 2, ROUNDING_TOLERANCE)
    half_width = stats.t(40 - 1 - 10).ppf(0.975) * fit.sigma / np.sqrt(4)
    assert_allclose(
        fit.interval().loc["size"], [2 - half_width, 2 + half_width], ROUNDING_TOLERANCE
    )
    assert np.isfinite(ml.ridge(formula, data, unshrunk=flat).sd["dose"])
    for prior in PRIORS:
        selection = ml.spike_slab(formula, data, unshrunk=flat, prior=prior, inclusion=0.3)
        has_prior = isinstance(prior, ml.SpikeSlab)  # a g-prior needs independent columns
        assert_allclose(selection.pip["size"], 0.3 * has_prior, atol=ROUNDING_TOLERANCE)
        assert np.isfinite(selection.summary()).all(axis=None)


@pytest.mark.parametrize("fit_function", [ml.ridge, ml.ridge_path, ml.spike_slab])
def test_unshrunk_invalid_selection_raises_with_term_name(fit_function):
    data = simulate_panel(10)
    formula = "y ~ size + dose + x + unit"
    with pytest.raises(ValueError, match=r"unshrunk.*'doze'"):
        fit_function(formula, data, unshrunk=["doze"])
    with pytest.raises(ValueError, match=r"unshrunk 'size'(,| and) 'unit', whose"):
        fit_function(formula, data, unshrunk=["size", "dose", "unit"])
    with pytest.raises(ValueError, match=r"'dose'.*'x' unshrunk needs at least 4 rows"):
        fit_function("y ~ dose + x", data[:3], unshrunk=["dose", "x"])


def test_k_by_name_with_invalid_entry_raises():
    X, y, _ = simulate_table()
    with pytest.raises(ValueError, match="'e'"):
        ml.ridge(X, y, k={"e": 1})
    with pytest.raises(ValueError, match="0 or more"):
        ml.ridge(X, y, k={"a": -1})
    with pytest.raises(ValueError, match="both name 'a'"):
        ml.ridge(X, y, k={"a": 1}, unshrunk="a")


def test_report_with_fixed_terms_names_them_after_pickling():
    X, y, _ = simulate_table()
    ridge = ml.ridge(X.to_numpy(), y.to_numpy(), k={"x1": 50}, unshrunk="x2")
    assert "50 for 'x1'" in repr(ridge)
    for fit in (ridge, ml.spike_slab(X.to_numpy(), y.to_numpy(), unshrunk="x2")):
        assert ["Unshrunk", "'x2'"] in [line.split() for line in repr(fit).splitlines()]
        saved = pickle.dumps(fit)
        assert b"mathlib.core" not in saved
        assert repr(pickle.loads(saved)) == repr(fit)


def test_estimators_with_fixed_terms_match_functions():
    X, y, _ = simulate_table()
    ridge = RidgeRegressor(k={"b": 9}, unshrunk=["a"]).fit(X, y)
    assert_allclose(ridge.result_.summary(), ml.ridge(X, y, k={"a": 0, "b": 9}).summary())
    X = X.assign(**{"b:c": X.b * X.c})
    selection = SpikeSlabRegressor(unshrunk=["a"], heredity=True).fit(X, y)
    expected = ml.spike_slab(X, y, unshrunk="a", heredity=True)
    assert_allclose(selection.result_.summary(), expected.summary())


@pytest.mark.parametrize("k", [*K_VECTORS, [0, 0, 0, 0]])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("shape", "outlier"), [((20, 4), 0), ((20, 4), 300), ((12, 16), 0)])
def test_ridge_loo_and_evidence_with_fixed_terms_match_refits(k, intercept, shape, outlier):
    X, y, w = simulate_table(*shape)
    y[0] += outlier
    fit = ml.ridge(
        X,
        y,
        k=build_k_by_name(k),
        weights=w,
        prior_mean=0.1,
        intercept=intercept,
        standardize=False,
    )
    k = np.append(k, [np.nan] * (shape[1] - 4))
    full_fit = DenseRidge(X, y, k, w, 0.1, intercept)
    null = DenseRidge(X.loc[:, k == 0], y, k[k == 0], w, 0, intercept)
    assert_allclose(
        fit.log_evidence, full_fit.log_evidence - null.log_evidence, atol=QUADRATURE_TOLERANCE
    )
    for i in range(4):
        loo_fit = DenseRidge(
            X.drop(i), y.drop(i), k, np.delete(w, i), 0.1, intercept, centre=full_fit.centre
        )
        row = np.append(X.loc[i], [1] * intercept)
        components = loo_fit.build_components(row, 1 / w[i])
        refit = {
            "loo_residual": y[i] - row @ loo_fit.mean,
            "loo_pit": loo_fit.weights @ components.cdf(y[i]),
            "elpd": special.logsumexp(components.logpdf(y[i]), b=loo_fit.weights),
        }
        actual = fit.residuals().loc[i, list(refit)]
        assert_allclose(actual, list(refit.values()), QUADRATURE_TOLERANCE, QUADRATURE_TOLERANCE)


@pytest.mark.parametrize("prior", [None, *PRIORS[:1], *PRIORS[3:]])
def test_diagnostics_with_every_term_unshrunk_match_ols(prior):
    X, y, _ = simulate_table()
    if prior is None:
        fit = ml.ridge(X, y, unshrunk=NAMES)
    else:
        fit = ml.spike_slab(X, y, unshrunk=NAMES, prior=prior)
    expected = sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(fit.r2, expected.rsquared, ROUNDING_TOLERANCE)
    assert_allclose(fit.residuals().influence, expected.get_influence().cooks_distance[0], 1e-6)
    assert_allclose(fit.log_evidence, 0, atol=1e-6)  # the error of the grid of g


def test_selection_loo_with_unshrunk_terms_matches_refits():
    X, y, w = simulate_table()
    settings = {"prior": FIXED_PRIOR, "unshrunk": ["a", "b"], "standardize": False}
    actual = ml.spike_slab(X, y, weights=w, **settings).residuals().loo_residual
    for i in range(4):
        loo_fit = ml.spike_slab(X.drop(i), y.drop(i), weights=np.delete(w, i), **settings)
        assert_allclose(actual[i], y[i] - loo_fit.predict(X.loc[[i]]).item(), ROUNDING_TOLERANCE)


def test_diagnostics_with_aliased_term_are_unchanged(fit_function):
    data = simulate_panel(10)
    fit = fit_function("y ~ size + dose + unit", data, unshrunk=["dose", "unit"])
    reduced = ml.ridge("y ~ dose + unit", data, k=0)
    assert_allclose(fit.residuals(), reduced.residuals(), QUADRATURE_TOLERANCE)
    assert_allclose(fit.log_evidence, 0, atol=QUADRATURE_TOLERANCE)


@pytest.mark.parametrize("fit_function", [ml.ridge, ml.ridge_path, ml.spike_slab])
def test_unshrunk_constant_term_raises(fit_function):
    X, y, _ = simulate_table()
    with pytest.warns(match="Constant"), pytest.raises(ValueError, match="unshrunk 'b'"):
        fit_function(X.assign(b=1), y, unshrunk=["a", "b"])


@pytest.mark.parametrize("regressor", [RidgeRegressor, SpikeSlabRegressor])
def test_estimator_with_constant_unshrunk_column_ignores_it(regressor):
    X, y, _ = simulate_table()
    actual = regressor(unshrunk=["a", "b"]).fit(X.assign(b=1), y).coef_
    reduced = regressor(unshrunk=["a"]).fit(X.drop(columns="b"), y).coef_
    assert_allclose(actual, np.insert(reduced, 1, 0), ROUNDING_TOLERANCE)


@pytest.mark.slow
def test_mcmc_with_aliased_term_matches_enumeration():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((60, 3)), columns=["x", "z", "y"])
    data["unit"] = np.resize([*"abcdef"], 60)
    data["born"] = np.resize([3.0, 1, 4, 1, 5, 9], 60)
    exact = ml.spike_slab("y ~ .", data, unshrunk=["unit"])
    fit = ml.spike_slab("y ~ .", data, unshrunk=["unit"], method="mcmc", rng=0)
    assert (abs(fit.pip - exact.pip) <= 4.5 * fit.pip_se + 1e-3).all()  # 4.5 standard errors


def test_empty_projection_returns_its_arguments_without_copying():
    fit = ml.ridge(*simulate_table()[:2])
    projection = FixedPriorProjection.create_empty(term_count=4, column_count=4)
    slopes = np.arange(4.0)
    assert projection.expand_slopes(slopes) is slopes
    assert projection.reduce_design(fit._design) is fit._design
    assert fit._posterior is fit._reduced_posterior
    assert fit._reduced_posterior.ridge.spectrum.Z is fit._design.rows.Z
