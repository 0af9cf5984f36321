"""The equations of the default prior, against numerical integration, SymPy and simulation."""

import csv
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, linalg, special, stats

import mathlib as ml

X = stats.zscore([[-2.0, -1.0], [-1.0, -1.5], [0.0, 0.5], [1.0, 0.5], [2.0, 1.5]], ddof=1)
Y = np.array([-1.9, -0.4, -0.3, 1.2, 1.4])  # centred, like the columns of X
N, P = X.shape
NU = N - 1
KAPPA, TAU, SIGMA2 = 2.5, 1.3, 0.7
MODELS = [np.array(delta) for delta in product([False, True], repeat=P)]
DOUBLINGS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20])

ROUNDING = 1e-9
QUADRATURE = 1e-7  # quad aims at 1.5e-8
MAX_STANDARD_ERRORS = 4
DRAW_COUNT = 200_000


def compute_covariances(delta, kappa, tau, X=X):
    R = np.eye(len(X)) + kappa / max(X.shape) * X @ X.T
    return R, R + tau**2 * X[:, delta] @ X[:, delta].T


def compute_evidence(delta, kappa, tau, X=X, y=Y):
    """Return the evidence by the chapter's formula, up to a constant."""
    R, _ = compute_covariances(delta, kappa, tau, X)
    A = X[:, delta].T @ np.linalg.solve(R, X[:, delta]) + np.eye(delta.sum()) / tau**2
    z = X[:, delta].T @ np.linalg.solve(R, y)
    S = y @ np.linalg.solve(R, y) - z @ np.linalg.solve(A, z)
    complexity_penalty = (
        np.linalg.det(R) ** -0.5 * tau ** -float(delta.sum()) * np.linalg.det(A) ** -0.5
    )
    return complexity_penalty * S ** (-(len(y) - 1) / 2)


def compute_tau_prior(taus):
    return np.diff(np.arctan(np.append(taus, np.inf))) / (np.pi / 2 - np.arctan(taus[0]))


def compute_model_prior(m, n, p):
    cap = min(1 / 2, n / (4 * p))
    integral = integrate.quad(lambda theta: theta**m * (1 - theta) ** (p - m), 0, cap)[0]
    return cap**m * (1 - cap) ** (p - m) / 2 + integral / (2 * cap)


def assert_mean(draws, expected):
    assert np.all(np.abs(draws.mean(axis=0) - expected) < MAX_STANDARD_ERRORS * stats.sem(draws))


@pytest.mark.slow
@pytest.mark.equation("learnt-prior", "learnt-noise", "learnt-covariance")
def test_prior_covariances_match_simulation():
    rng = np.random.default_rng(0)
    delta = np.array([True, False])
    w = KAPPA / max(N, P)
    r = rng.normal(0, np.sqrt(w * SIGMA2), (DRAW_COUNT, P))
    b = rng.normal(0, TAU * np.sqrt(SIGMA2), (DRAW_COUNT, P)) * delta
    noise = r @ X.T + rng.normal(0, np.sqrt(SIGMA2), (DRAW_COUNT, N))
    y = b @ X.T + noise

    R, M = compute_covariances(delta, KAPPA, TAU)
    U, d, _ = np.linalg.svd(X, full_matrices=False)
    for line in (R, np.eye(N) + w * U @ np.diag(d**2) @ U.T):
        assert_mean(noise[:, :, None] * noise[:, None, :], SIGMA2 * line)
    assert_mean((noise @ U) ** 2, SIGMA2 * (1 + w * d**2))
    assert_mean(y[:, :, None] * y[:, None, :], SIGMA2 * M)


@pytest.mark.equation("learnt-density")
@pytest.mark.parametrize("delta", MODELS, ids=str)
def test_marginal_density_matches_integral_over_slopes(delta):
    # A step well below every posterior sd sums a normal density to rounding error.
    axis, step = np.linspace(-9, 9, 241, retstep=True)
    betas = np.array(list(product(axis, axis)))
    likelihood = stats.norm.pdf(Y, betas @ X.T, np.sqrt(SIGMA2)).prod(axis=1)
    prior = stats.norm.pdf(betas, 0, np.sqrt(SIGMA2 * (KAPPA / N + delta * TAU**2))).prod(axis=1)

    _, M = compute_covariances(delta, KAPPA, TAU)
    S = Y @ np.linalg.solve(M, Y)
    first = stats.multivariate_normal(cov=SIGMA2 * M).pdf(Y)
    second = (2 * np.pi * SIGMA2) ** (-N / 2) * np.linalg.det(M) ** -0.5 * np.exp(-S / (2 * SIGMA2))
    np.testing.assert_allclose([first, second], likelihood @ prior * step**2, rtol=ROUNDING)


def integrate_evidence(delta, kappa, tau):
    """Project out the intercept, and integrate the contrasts' normal density over σ²."""
    contrasts = linalg.helmert(N)
    Z = contrasts @ X
    shape = np.eye(NU) + Z @ np.diag(kappa / N + delta * tau**2) @ Z.T

    def compute_density(v):
        return stats.multivariate_normal(cov=v * shape).pdf(contrasts @ Y) / v

    return integrate.quad(compute_density, 0, np.inf, epsabs=0)[0]


@pytest.mark.equation("learnt-integral", "learnt-evidence")
@pytest.mark.parametrize("delta", MODELS, ids=str)
@pytest.mark.parametrize(("kappa", "tau"), [(0, 4.0), (KAPPA, TAU)])
def test_evidence_matches_integral_over_noise_variance(delta, kappa, tau):
    _, M = compute_covariances(delta, kappa, tau)
    S = Y @ np.linalg.solve(M, Y)
    complexity_penalty = np.linalg.det(M) ** -0.5
    integral = integrate.quad(lambda v: v ** (-NU / 2 - 1) * np.exp(-S / (2 * v)), 0, np.inf)[0]
    omitted_constant = special.gamma(NU / 2) * 2 ** (NU / 2)
    lines = [
        complexity_penalty * integral,
        complexity_penalty * special.gamma(NU / 2) * (S / 2) ** (-NU / 2),
        omitted_constant * complexity_penalty * S ** (-NU / 2),
        omitted_constant * compute_evidence(delta, kappa, tau),
    ]
    expected = (2 * np.pi) ** (NU / 2) * integrate_evidence(delta, kappa, tau)
    np.testing.assert_allclose(lines, expected, rtol=QUADRATURE)


@pytest.mark.equation("learnt-small")
def test_woodbury_forms_hold_in_exact_arithmetic():
    columns = sp.Matrix([[1, 2, 0], [-1, 0, 3], [2, -1, 1], [-2, -1, -4]])
    y = sp.Matrix([3, -1, 2, -4])
    tau = sp.Rational(7, 3)
    included = columns[:, :2]
    R = sp.eye(4) + columns * columns.T / 5
    M = R + tau**2 * included * included.T
    A = included.T * R.inv() * included + sp.eye(2) / tau**2
    z = included.T * R.inv() * y
    assert M.det() == R.det() * (tau**2 * sp.eye(2)).det() * A.det() == R.det() * tau**4 * A.det()
    assert M.inv() == R.inv() - R.inv() * included * A.inv() * included.T * R.inv()
    assert y.T * M.inv() * y == y.T * R.inv() * y - z.T * A.inv() * z


@pytest.mark.equation("learnt-t")
def test_t_statistic_variance_matches_simulation():
    rng = np.random.default_rng(0)
    row_count = 200  # so n − 1 is within a Monte Carlo error of n
    draw_count = 10_000
    delta = np.array([0, 1])
    Z = np.sqrt(row_count - 1) * linalg.helmert(row_count)[:2].T
    beta = rng.normal(0, np.sqrt(KAPPA * SIGMA2 / row_count), (draw_count, 2))
    beta += delta * rng.normal(0, TAU * np.sqrt(SIGMA2), (draw_count, 2))
    y = beta @ Z.T + rng.normal(0, np.sqrt(SIGMA2), (draw_count, row_count))
    t = np.linalg.lstsq(Z, y.T)[0].T * np.sqrt(row_count / SIGMA2)
    assert_mean(t**2, 1 + KAPPA + delta * row_count * TAU**2)


@pytest.mark.equation("learnt-total")
def test_signal_variance_of_independent_slopes_matches_simulation():
    Z = X * [0.5, 2.0]
    v = 0.3
    signal = np.random.default_rng(0).normal(0, np.sqrt(v), (DRAW_COUNT, P)) @ Z.T
    double_sum = np.sum(v * np.eye(P) * (Z.T @ Z)) / (N - 1)
    for line in (double_sum, v * np.trace(Z.T @ Z) / (N - 1), v * Z.var(axis=0, ddof=1).sum()):
        assert_mean(signal.var(axis=1, ddof=1), line)


@pytest.mark.equation("learnt-tau")
@pytest.mark.parametrize("n", [10, 100, 5000])
def test_tau_prior_matches_half_cauchy_intervals(n):
    taus = 6 / np.sqrt(n) * 2**DOUBLINGS
    tail_probabilities = stats.halfcauchy.sf(np.append(taus, np.inf))
    np.testing.assert_allclose(
        compute_tau_prior(taus), -np.diff(tail_probabilities) / tail_probabilities[0], atol=ROUNDING
    )


@pytest.mark.equation("learnt-models")
@pytest.mark.parametrize(("n", "cap"), [(100, 1 / 2), (6, 0.3)])
def test_model_prior_matches_simulation(n, cap):
    p = 5
    rng = np.random.default_rng(0)
    theta = np.where(rng.random(DRAW_COUNT) < 1 / 2, cap, rng.uniform(0, cap, DRAW_COUNT))
    indicators = rng.random((DRAW_COUNT, p)) < theta[:, None]
    for m in range(p + 1):
        assert_mean((indicators == (np.arange(p) < m)).all(axis=1), compute_model_prior(m, n, p))


@pytest.mark.slow
@pytest.mark.equation("learnt-prior", "learnt-posterior")
@pytest.mark.parametrize(("n", "p"), [(30, 3), (5, 6)])
def test_chapter_posterior_matches_library(n, p):
    rng = np.random.default_rng(0)
    Z = stats.zscore(rng.normal(size=(n, p)), ddof=1)
    y = 0.5 * Z[:, 0] + rng.normal(size=n)
    y -= y.mean()
    kappas = {0: 1 / 2} | {2.5 / 2**halvings: 1 / 14 for halvings in range(7)}
    taus = 6 / np.sqrt(n) * 2**DOUBLINGS

    models = np.array(list(product([False, True], repeat=p)))
    weights = np.zeros(len(models))
    for i, delta in enumerate(models):
        for kappa, prior in kappas.items():
            evidences = [compute_evidence(delta, kappa, tau, Z, y) for tau in taus]
            weights[i] += prior * compute_tau_prior(taus) @ evidences
        weights[i] *= compute_model_prior(delta.sum(), n, p)
    pips = weights @ models / weights.sum()
    np.testing.assert_allclose(ml.spike_slab(Z, y).pip, pips, rtol=QUADRATURE)


def test_chapter_scorecard_matches_benchmarks():
    root = Path(__file__).parents[2]
    chapter = next((root / "chapters").glob("*-default.ipynb"))
    cells = json.loads(chapter.read_text(encoding="utf-8"))["cells"]
    sources = ["".join(cell["source"]) for cell in cells]
    table = next(source for source in sources if source.startswith("SCORES")).split('"""')[1]
    printed = list(csv.DictReader(table.strip().splitlines(), delimiter=";"))

    benchmarks = (root / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    lines = (
        benchmarks[benchmarks.index("| Case | Shape | Default |") :].split("\n\n")[0].splitlines()
    )
    header, _, *rows = [[entry.strip() for entry in line.split("|")[1:-1]] for line in lines]
    measured = [dict(zip(header, row, strict=True)) for row in rows]
    assert printed == [{column: row[column] for column in printed[0]} for row in measured]
