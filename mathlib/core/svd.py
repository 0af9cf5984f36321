"""The singular value decomposition of a regression, by the fastest algorithm that is accurate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from mathlib._typing import Array

EPSILON = np.finfo(float).eps
# Up to this condition number, a Gram matrix's eigenvalues keep 12 digits. QR is slower.
MAX_GRAM_CONDITION = 1e4
# Above this ratio of squared column norms, the usual SVD loses digits. Jacobi's method is slower.
MAX_COLUMN_SQUARES_RATIO = 1e4


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The thin SVD ``Z = U diag(d) W'`` without its zero singular values, and y in that basis.

    ``stored_U`` and ``stored_W`` are the factors that the decomposition produced. One that is None
    is computed on first use, because it is large and often not needed.
    """

    d: Array  # (rank,): the singular values
    z: Array  # (rank,): U'y
    rss: float  # that of least squares, raised to its rounding error if it is smaller
    m: int  # the maximum rank of Z: n, less the columns projected out, such as the intercept
    stored_U: Array | None  # (n, rank)
    stored_W: Array | None  # (q, rank)
    Z: Array | None  # (n, q); None after without_rows
    y: Array | None  # (n,); None after without_rows

    @property
    def rank(self) -> int:
        return len(self.d)

    @property
    def saturated(self) -> bool:
        """Whether least squares fits every possible y exactly."""
        return self.rank == self.m

    @property
    def orthogonal_rss(self) -> float:
        """The squared norm of y orthogonal to Z: ``rss``, but exactly 0 if saturated."""
        return 0.0 if self.saturated else self.rss

    @property
    def total_squares(self) -> float:
        """The squared norm of y; at least ``rss``, so positive."""
        assert self.y is not None
        return max(float(self.y @ self.y), self.rss)

    @cached_property
    def U(self) -> Array:
        """The left singular vectors, of shape (n, rank)."""
        if self.stored_U is not None:
            return self.stored_U
        assert self.Z is not None
        return self.Z @ (self.W / self.d)

    @cached_property
    def W(self) -> Array:
        """The right singular vectors, of shape (q, rank)."""
        if self.stored_W is not None:
            return self.stored_W
        assert self.Z is not None
        return self.Z.T @ (self.U / self.d)

    @cached_property
    def residual(self) -> Array:
        """The least-squares residuals, of shape (n,)."""
        if self.saturated:
            return np.zeros(len(self.U))
        assert self.y is not None
        return self.y - self.U @ self.z

    def with_response(self, y: Array) -> Self:
        """Return the spectrum of the same Z with another response ``y``."""
        z = y @ self.U
        rss = 0.0 if self.saturated else float(np.sum((y - self.U @ z) ** 2))
        rss = max(rss, EPSILON**2 * self.total_squares)  # an rss of 0 has no proper posterior
        return replace(self, y=y, z=z, rss=rss, stored_U=self.U, stored_W=self.W)

    def without_rows(self) -> Self:
        """Return a copy without Z, y and U, from which training rows could be recovered."""
        return replace(self, stored_U=None, stored_W=self.W, Z=None, y=None)

    def find_dependent_columns(self) -> Array:
        """Return the indices of the columns of Z that are part of a linear dependence."""
        identity = sparse.eye_array(len(self.W), format="csr")
        null_space_norms = np.sqrt(compute_null_space_squares(identity, self.W, self.W))
        column_norms = np.linalg.norm(self.W * self.d, axis=1)
        contributions = null_space_norms * column_norms  # independent of each column's units
        return np.flatnonzero(contributions > 1e-6 * contributions.max())


def compute_spectrum(Z: Array, y: Array, m: int, rounding_errors: Array) -> Spectrum:
    """Decompose ``Z = U diag(d) W'`` as in :eq:`id-svd`, and project y on U.

    Z is (n, q), with a rank of at most ``m``. ``rounding_errors``, of shape (q,), holds the norm of
    each column's error. A singular value within those errors counts as 0.
    """
    decompose_gram = _decompose_column_gram if Z.shape[1] < m else _decompose_row_gram
    spectrum = decompose_gram(Z, y, m) or _decompose_by_qr(Z, y, m, rounding_errors)
    floor = compute_rss_floor(y, rounding_errors)
    return replace(spectrum, rss=max(spectrum.orthogonal_rss, floor))


def compute_rss_floor(y: Array, rounding_errors: Array) -> float:
    """Return a positive lower limit for the rss, because a perfect fit has no proper posterior.

    It is the rounding error of y, or a far smaller multiple of the columns' if y is 0.
    """
    return float(EPSILON**2 * (y @ y) or rounding_errors.max() ** 2 * EPSILON)


def compute_svd(R: Array) -> tuple[Array, Array, Array]:
    """Factor a square or wide ``R = U diag(d) W'``, accurately even if it is badly scaled."""
    if not _is_badly_scaled(R):
        W, d, Ut = linalg.svd(R.T, full_matrices=False, check_finite=False)
        return Ut.T, d, W
    # Jacobi's method is more accurate on R than on its transpose, but rejects a wide matrix.
    if R.shape[0] == R.shape[1]:
        return _compute_jacobi_svd(R)
    W, d, U = _compute_jacobi_svd(R.T)
    return U, d, W


def compute_null_space_squares(rows: Array, projected: Array, W: Array) -> Array:
    """Return the squared norm of each row's component orthogonal to the columns of ``W``.

    ``rows`` is (r, q), dense or sparse; ``W`` is (q, rank), orthonormal; ``projected`` is
    ``rows @ W``. A result within rounding error of 0 is exactly 0.
    """
    if projected.shape[1] == rows.shape[1]:
        return np.zeros(rows.shape[0])
    row_squares = (rows * rows).sum(axis=1)
    null_squares = row_squares - np.einsum("ij,ij->i", projected, projected)
    cancelled = np.flatnonzero(null_squares < 1e-4 * row_squares)
    if len(cancelled):  # subtracting the vectors loses half as many digits as subtracting squares
        differences = rows[cancelled] - projected[cancelled] @ W.T
        null_squares[cancelled] = np.sum(differences**2, axis=1)
    return np.where(null_squares > 1e-24 * row_squares, null_squares, 0)


def _decompose_column_gram(Z: Array, y: Array, m: int) -> Spectrum | None:
    """Return the spectrum from the eigenvectors of Z'Z, or None if that is ill-conditioned."""
    eigenvalues, W = np.linalg.eigh(Z.T @ Z)
    if eigenvalues[0] * MAX_GRAM_CONDITION < eigenvalues[-1]:
        return None
    d = np.sqrt(eigenvalues)
    z = (y @ Z) @ W / d
    # One step of iterative refinement recovers the digits that forming Z'Z loses.
    residual = y - Z @ (W @ (z / d))
    correction = (residual @ Z) @ W / d
    rss = float(residual @ residual - correction @ correction)
    return Spectrum(d, z + correction, rss, m, stored_U=None, stored_W=W, Z=Z, y=y)


def _decompose_row_gram(Z: Array, y: Array, m: int) -> Spectrum | None:
    """Return the spectrum from the top m eigenvectors of ZZ', or None if ill-conditioned."""
    eigenvalues, U = np.linalg.eigh(Z @ Z.T)
    eigenvalues, U = eigenvalues[-m:], U[:, -m:]
    if eigenvalues[0] * MAX_GRAM_CONDITION < eigenvalues[-1]:
        return None
    return Spectrum(np.sqrt(eigenvalues), y @ U, 0.0, m, stored_U=U, stored_W=None, Z=Z, y=y)


def _decompose_by_qr(Z: Array, y: Array, m: int, rounding_errors: Array) -> Spectrum:
    """Return the spectrum from an SVD of Z, or of its QR factor R if Z is tall."""
    n, q = Z.shape
    is_tall = n > q
    R, rotated_y = _reduce_by_qr(Z, y) if is_tall else (Z, y)
    U, d, W = compute_svd(R[:q])

    d_errors = rounding_errors @ np.abs(W)
    if not _is_badly_scaled(R):  # unlike Jacobi's method, the usual SVD errs relative to d[0]
        d_errors += EPSILON * d[0]
    is_nonzero = d > (4 + np.sqrt(max(n, q))) * d_errors
    is_nonzero[m:] = False
    if not is_nonzero.all():
        U, d, W = U[:, is_nonzero], d[is_nonzero], W[:, is_nonzero]

    z = rotated_y[:q] @ U
    rss = float(np.sum((rotated_y[:q] - U @ z) ** 2) + np.sum(rotated_y[q:] ** 2))
    return Spectrum(d, z, rss, m, stored_U=None if is_tall else U, stored_W=W, Z=Z, y=y)


def _reduce_by_qr(Z: Array, y: Array) -> tuple[Array, Array]:
    """Return a triangular (q + 1, q) matrix and a response with the inner products of Z and y."""
    augmented = np.empty((len(Z), Z.shape[1] + 1), order="F")
    augmented[:, :-1] = Z
    augmented[:, -1] = y
    _, R = linalg.qr(augmented, mode="raw", overwrite_a=True, check_finite=False)
    return R[:, :-1], R[:, -1]


def _compute_jacobi_svd(R: Array) -> tuple[Array, Array, Array]:
    """Return U, d and W of a square or tall matrix, with a small relative error in every d."""
    d, U, W, work, _, info = linalg.lapack.dgejsv(R, joba=2, jobu=0, jobv=0, jobr=0)
    if info:
        raise np.linalg.LinAlgError(
            f"The decomposition of the predictors failed (LAPACK's dgejsv returned {info}). Their "
            "scales differ greatly: use standardize=True, or values of V and c that differ less."
        )
    scale = work[0] / work[1]  # LAPACK returns d in two factors, to avoid overflow
    return U, scale * d, W


def _is_badly_scaled(R: Array) -> bool:
    column_squares = np.einsum("ij,ij->j", R, R)
    return bool(column_squares.max() > MAX_COLUMN_SQUARES_RATIO * column_squares.min())
