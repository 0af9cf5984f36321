"""The appendix of identities, in exact arithmetic or by quadrature."""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

ROUNDING = 1e-12  # a few operations on small, well-conditioned matrices
QUADRATURE = 1e-7  # SciPy's quad aims at 1.5e-8


def create_symbol_matrix(name, rows, columns):
    return sp.Matrix(rows, columns, lambda i, j: sp.Symbol(f"{name}{i}{j}", real=True))


def create_integer_matrix(seed, rows, columns):
    return sp.Matrix(np.random.default_rng(seed).integers(-9, 10, (rows, columns)))


def create_positive_definite(seed, size):
    root = create_integer_matrix(seed, size, size)
    return root * root.T + sp.eye(size)


def assert_all_equal(*lines):
    """Check that each line of a derivation is exactly the one before it."""
    for left, right in pairwise(lines):
        assert (sp.Matrix([left]) - sp.Matrix([right])).applyfunc(sp.cancel).is_zero_matrix


def integrate_over_plane(integrand):
    """Sum ``integrand(points)`` over a grid, which is exact to rounding for a Gaussian."""
    axis, step = np.linspace(-15, 15, 201, retstep=True)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return integrand(points).sum(axis=0) * step**2


@pytest.mark.equation("id-product")
def test_matrix_product_matches_elementwise_sum():
    A, B = create_symbol_matrix("a", 2, 3), create_symbol_matrix("b", 3, 2)
    assert_all_equal(A * B, sp.Matrix(2, 2, lambda i, j: sum(A[i, m] * B[m, j] for m in range(3))))
    assert (np.array([[1, 2], [3, 4]]) @ [5, 6]).tolist() == [17, 39]


@pytest.mark.equation("id-transpose")
def test_transpose_rules_hold_exactly():
    A, B, C = (
        create_symbol_matrix("a", 2, 3),
        create_symbol_matrix("b", 3, 2),
        create_symbol_matrix("c", 2, 3),
    )
    assert_all_equal((A * B).T, B.T * A.T)
    assert_all_equal((A + C).T, A.T + C.T)
    assert_all_equal(A[:, 0].T * C[:, 0], C[:, 0].T * A[:, 0])


@pytest.mark.equation("id-inverse")
def test_inverse_rules_hold_exactly():
    A, B, s = create_integer_matrix(0, 3, 3), create_integer_matrix(1, 3, 3), sp.Symbol("s")
    assert_all_equal((A * B).inv(), B.inv() * A.inv())
    assert_all_equal(A.T.inv(), A.inv().T)
    assert_all_equal((s * A).inv(), A.inv() / s)


@pytest.mark.equation("id-positive-definite")
def test_ridge_matrix_is_positive_definite():
    X, v, k = create_symbol_matrix("x", 2, 3), create_symbol_matrix("v", 3, 1), sp.Symbol("k")
    assert_all_equal(
        v.T * (X.T * X + k * sp.eye(3)) * v,
        v.T * X.T * X * v + k * v.T * v,
        (X * v).T * (X * v) + k * v.T * v,
    )
    wide = np.random.default_rng(0).normal(size=(2, 5))
    min_eigenvalue = np.linalg.eigvalsh(wide.T @ wide + 0.1 * np.eye(5))[0]
    assert_allclose(min_eigenvalue, 0.1, rtol=ROUNDING)  # with p > n, the bound is reached


@pytest.mark.equation("id-trace")
def test_trace_is_cyclic():
    A, B = create_symbol_matrix("a", 2, 3), create_symbol_matrix("b", 3, 2)
    assert_all_equal(
        (A * B).trace(),
        sum(A[i, m] * B[m, i] for i in range(2) for m in range(3)),
        sum(B[m, i] * A[i, m] for m in range(3) for i in range(2)),
        (B * A).trace(),
    )


@pytest.mark.equation("id-determinant")
def test_determinant_rules_hold_exactly():
    A, B, s = create_integer_matrix(0, 3, 3), create_integer_matrix(1, 3, 3), sp.Symbol("s")
    assert_all_equal((A * B).det(), A.det() * B.det())
    assert_all_equal(A.inv().det(), 1 / A.det())
    assert_all_equal((s * A).det(), s**3 * A.det())


@pytest.mark.equation("id-svd")
def test_svd_from_eigenvectors_matches_numpy():
    X = np.random.default_rng(0).normal(size=(7, 3))
    eigenvalues, W = np.linalg.eigh(X.T @ X)
    d, W = np.sqrt(eigenvalues[::-1]), W[:, ::-1]
    U = X @ W / d
    assert_allclose(d, np.linalg.svd(X, compute_uv=False), rtol=ROUNDING)
    assert_allclose(U @ np.diag(d) @ W.T, X, atol=ROUNDING)
    assert_allclose(sum(d[m] * np.outer(U[:, m], W[:, m]) for m in range(3)), X, atol=ROUNDING)
    assert_allclose([U.T @ U, W.T @ W, W @ W.T], [np.eye(3)] * 3, atol=ROUNDING)


@pytest.mark.equation("id-woodbury", "id-woodbury-step", "id-woodbury-proof")
@pytest.mark.parametrize(("n", "p"), [(4, 2), (2, 4)])
def test_woodbury_identity_holds_exactly(n, p):
    X, R, L = (
        create_integer_matrix(0, n, p),
        create_positive_definite(1, n),
        create_positive_definite(2, p),
    )
    M, Ri = R + X * L * X.T, R.inv()
    A = L.inv() + X.T * Ri * X
    assert_all_equal(M.inv(), Ri - Ri * X * A.inv() * X.T * Ri)
    assert_all_equal(M * Ri * X, X + X * L * X.T * Ri * X, X * L * A)
    assert_all_equal(
        M * Ri - M * Ri * X * A.inv() * X.T * Ri,
        M * Ri - X * L * A * A.inv() * X.T * Ri,
        (M - X * L * X.T) * Ri,
        sp.eye(n),
    )


@pytest.mark.equation("id-determinant-blocks")
def test_block_factorisations_are_equal():
    def join_blocks(*rows):
        return sp.BlockMatrix(rows).as_explicit()

    B, C = create_symbol_matrix("b", 3, 2), create_symbol_matrix("c", 2, 3)
    lower = join_blocks([sp.eye(3), sp.zeros(3, 2)], [-C, sp.eye(2)])
    assert_all_equal(
        join_blocks([sp.eye(3) + B * C, B], [sp.zeros(2, 3), sp.eye(2)]) * lower,
        join_blocks([sp.eye(3), B], [-C, sp.eye(2)]),
        lower * join_blocks([sp.eye(3), B], [sp.zeros(2, 3), sp.eye(2) + C * B]),
    )


@pytest.mark.equation("id-determinant-lemma", "id-determinant-lemma-proof")
@pytest.mark.parametrize(("n", "p"), [(4, 2), (2, 4)])
def test_determinant_lemma_holds_exactly(n, p):
    X, R, L = (
        create_integer_matrix(0, n, p),
        create_positive_definite(1, n),
        create_positive_definite(2, p),
    )
    assert_all_equal(
        (R + X * L * X.T).det(),
        R.det() * (sp.eye(n) + R.inv() * X * L * X.T).det(),
        R.det() * (sp.eye(p) + L * X.T * R.inv() * X).det(),
        R.det() * L.det() * (L.inv() + X.T * R.inv() * X).det(),
    )


@pytest.mark.equation("id-linear-moments", "id-linear-moments-proof")
def test_linear_map_moments_match_discrete_distribution():
    rng = np.random.default_rng(0)
    z, probabilities = rng.normal(size=(6, 3)), rng.dirichlet(np.ones(6))
    A, b, m = rng.normal(size=(2, 3)), rng.normal(size=2), probabilities @ z
    image = z @ A.T + b
    assert_allclose(probabilities @ image, A @ m + b, atol=ROUNDING)
    for line in (
        np.average([np.outer(A @ e, A @ e) for e in z - m], axis=0, weights=probabilities),
        np.average([A @ np.outer(e, e) @ A.T for e in z - m], axis=0, weights=probabilities),
        A @ np.cov(z.T, aweights=probabilities, ddof=0) @ A.T,
    ):
        assert_allclose(line, np.cov(image.T, aweights=probabilities, ddof=0), atol=ROUNDING)


@pytest.mark.equation("id-total-variance", "id-total-variance-proof")
def test_total_variance_matches_joint_table():
    z = np.array([-2.0, 0.0, 1.0, 5.0])
    joint = np.random.default_rng(0).dirichlet(np.ones(12)).reshape(3, 4)
    marginal = stats.rv_discrete(values=(z, joint.sum(axis=0)))
    probabilities = joint.sum(axis=1)
    conditional = joint / probabilities[:, None]
    m = conditional @ z
    v = (conditional * (z - m[:, None]) ** 2).sum(axis=1)
    assert_allclose(probabilities @ m, marginal.mean(), rtol=ROUNDING)
    lines = [
        marginal.moment(2) - marginal.mean() ** 2,
        probabilities @ conditional @ z**2 - (probabilities @ m) ** 2,
        probabilities @ (v + m**2) - (probabilities @ m) ** 2,
        probabilities @ v + probabilities @ (m - probabilities @ m) ** 2,
    ]
    assert_allclose(lines, marginal.var(), rtol=ROUNDING)


@pytest.mark.equation("id-normal-density")
def test_normal_density_matches_scipy():
    x, m = np.random.default_rng(0).normal(size=(2, 3))
    Sigma, v = np.array(create_positive_definite(0, 3), dtype=float), 2.5
    univariate = (2 * np.pi * v) ** -0.5 * np.exp(-((x - m) ** 2) / (2 * v))
    assert_allclose(univariate, stats.norm.pdf(x, m, np.sqrt(v)), rtol=ROUNDING)
    square = (x - m) @ np.linalg.solve(Sigma, x - m)
    multivariate = (2 * np.pi) ** (-3 / 2) * np.linalg.det(Sigma) ** -0.5 * np.exp(-square / 2)
    assert_allclose(multivariate, stats.multivariate_normal.pdf(x, m, Sigma), rtol=ROUNDING)


@pytest.mark.equation("id-complete-square", "id-complete-square-proof")
def test_completed_square_equals_quadratic_form():
    A, x, b = (
        create_positive_definite(0, 3),
        create_symbol_matrix("x", 3, 1),
        create_symbol_matrix("b", 3, 1),
    )
    m = A.inv() * b
    square = (x - m).T * A * (x - m)
    assert_all_equal(x.T * A * x - 2 * b.T * x, square - b.T * A.inv() * b)
    assert_all_equal(
        square,
        x.T * A * x - x.T * A * m - m.T * A * x + m.T * A * m,
        x.T * A * x - x.T * b - b.T * x + b.T * m,
        x.T * A * x - 2 * b.T * x + b.T * A.inv() * b,
    )


@pytest.mark.equation("id-normal-integral")
def test_normal_integral_matches_grid_sum():
    A, b = np.array([[2.0, 0.6], [0.6, 1.0]]), np.array([0.7, -0.4])
    total = integrate_over_plane(lambda x: np.exp(-0.5 * (x @ A * x).sum(axis=1) + x @ b))
    formula = 2 * np.pi * np.linalg.det(A) ** -0.5 * np.exp(0.5 * b @ np.linalg.solve(A, b))
    assert_allclose(formula, total, rtol=ROUNDING)


@pytest.mark.equation("id-gamma-integral", "id-gamma-integral-proof")
@pytest.mark.parametrize(("a", "b"), [(1.0, 0.5), (3.5, 2.0)])
def test_gamma_integral_matches_quadrature(a, b):
    for integrand in (
        lambda v: v ** (-a - 1) * np.exp(-b / v),
        lambda t: (b / t) ** (-a - 1) * np.exp(-t) * b / t**2,
        lambda t: b**-a * t ** (a - 1) * np.exp(-t),
    ):
        total = integrate.quad(integrand, 0, np.inf)[0]
        assert_allclose(total, special.gamma(a) / b**a, rtol=QUADRATURE)


@pytest.mark.equation("id-inverse-gamma")
def test_inverse_gamma_matches_scipy_and_is_conjugate():
    a, b, v = 3.5, 2.0, np.array([0.2, 1.0, 7.0])
    prior = stats.invgamma(a, scale=b)
    density = b**a / special.gamma(a) * v ** (-a - 1) * np.exp(-b / v)
    assert_allclose(density, prior.pdf(v), rtol=ROUNDING)
    assert_allclose(prior.expect(), b / (a - 1), rtol=QUADRATURE)

    errors = np.array([0.3, -1.2, 0.8])
    likelihood = stats.norm.pdf(errors[:, None], scale=np.sqrt(v)).prod(axis=0)
    posterior = stats.invgamma.pdf(v, a + 3 / 2, scale=b + errors @ errors / 2)
    ratio = density * likelihood / posterior
    assert_allclose(ratio, ratio[0], rtol=ROUNDING)
