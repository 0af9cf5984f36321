"""Batched Gaussian elimination and back-substitution, for one level of the enumeration tree.

Matrices have the shape (row, column, branch, grid point), and their last column is y. They are
Gram matrices or, while columns are nearly collinear, triangular factors R of a Gram matrix R'R.
R has the square root of the condition number, but deleting a column from it is slower.
"""

from typing import NamedTuple

import numpy as np

from mathlib._typing import Array
from mathlib.selection.slab import DEPENDENCE_TOLERANCE

MIN_BLOCK_WIDTH = 8  # columns; LAPACK is faster from this width, and elementwise NumPy below it
# A pivot that is this fraction of its diagonal entry keeps 8 digits in a Gram matrix, and
# enumeration promises 6. A larger value would take ordinary correlated data off the fast path.
MIN_PIVOT_RATIO = 1e-8


class EliminationStep(NamedTuple):
    """The conditional posterior of the eliminated coefficients, given the later ones, b.

    Its mean is ``-slopes @ b``, and its covariance is ``inverse`` times the slab's spread.
    """

    slopes: Array  # (eliminated columns, later columns and y, branch, grid point)
    inverse: Array  # the inverse of the eliminated columns' pivot block


# The steps, the increase in log |A|, and whether the term is collinear with the included columns.
type Elimination = tuple[list[EliminationStep], Array, Array | bool]


def eliminate_in_gram(gram: Array, width: int, penalty: Array, out: Array) -> Elimination:
    """Regress the first ``width`` columns out of ``gram``; write the Schur complement to ``out``.

    ``penalty`` is the ridge penalty at each grid point, and so a lower bound on every pivot.
    """
    if width >= MIN_BLOCK_WIDTH and penalty.all():
        gram = _swap_batch_axes(gram)
        block, cross = gram[..., :width, :width], gram[..., :width, width:]
        slopes = np.linalg.solve(block, cross)
        out[...] = _swap_batch_axes(gram[..., width:, width:] - cross.mT @ slopes)
        step = EliminationStep(_swap_batch_axes(slopes), _swap_batch_axes(np.linalg.inv(block)))
        return [step], np.linalg.slogdet(block).logabsdet, False

    steps = []
    log_det = np.zeros(1)
    is_dependent: Array | bool = False
    for column in range(width):
        pivot = np.maximum(gram[0, 0], penalty)
        if not penalty.any() and pivot.min() <= DEPENDENCE_TOLERANCE:
            is_dependent = is_dependent | (pivot <= DEPENDENCE_TOLERANCE)
            pivot = np.where(pivot <= DEPENDENCE_TOLERANCE, 1e300, pivot)  # makes the slopes 0
        log_det = log_det + np.log(pivot)
        inverse = 1 / pivot
        slopes = gram[0, 1:] * inverse
        explained = np.multiply(gram[1:, :1], slopes, out=out if column == width - 1 else None)
        gram = np.subtract(gram[1:, 1:], explained, out=explained)
        steps.append(EliminationStep(slopes[None], inverse[None, None]))
    return steps, log_det, is_dependent


def eliminate_in_factor(factor: Array, width: int, out: Array) -> Elimination:
    """Regress the first ``width`` columns out of triangular ``factor``, and write to ``out``."""
    out[...] = factor[width:, width:]
    pivots = np.einsum("ii...->i...", factor[:width, :width]) ** 2
    steps = [
        EliminationStep(factor[j : j + 1, j + 1 :] / factor[j, j], 1 / pivots[j][None, None])
        for j in range(width)
    ]
    return steps, np.log(pivots).sum(axis=0), False


def delete_from_gram(gram: Array, shift: Array, out: Array) -> None:
    """Write ``gram`` without its first ``len(shift)`` columns to ``out``.

    Those columns times ``shift`` had been subtracted from y, and are added back.
    """
    width = len(shift)
    out[...] = gram[width:, width:]
    if shift.any():
        products = np.tensordot(shift, gram[:width], 1)
        out[-1] += products[width:]
        out[:, -1] += products[width:]
        out[-1, -1] += np.tensordot(shift, products[:width], 1)


def delete_from_factor(factor: Array, shift: Array, out: Array) -> None:
    """Write the triangular ``factor`` without its first ``len(shift)`` columns to ``out``.

    Those columns times ``shift`` had been subtracted from y, and are added back. Householder
    reflections then merge their rows into the remaining triangle.
    """
    width = len(shift)
    rows = factor[:width, width:].copy()
    if shift.any():
        rows[:, -1] += np.tensordot(shift, factor[:width, :width], (0, 1))
    for j, triangle_row in enumerate(factor[width:, width:]):
        diagonal, column = triangle_row[j], rows[:, j]
        norm = np.sqrt(diagonal**2 + np.einsum("i...,i...->...", column, column))
        out[j, :j] = 0
        out[j, j] = norm
        if j + 1 < len(out):
            old_row, remaining = triangle_row[j + 1 :], rows[:, j + 1 :]
            products = np.einsum("i...,ij...->j...", column, remaining)
            products += diagonal * old_row
            new_row = np.divide(products, norm, out=out[j, j + 1 :])
            # The diagonal is positive, so norm + diagonal does not cancel.
            remaining -= (column / (norm + diagonal))[:, None] * (old_row + new_row)


def is_gram_accurate(factor: Array) -> bool:
    """Return whether every pivot of R'R is at least ``MIN_PIVOT_RATIO`` of its diagonal entry.

    Deleting a column only increases the later pivots, so this covers every descendant branch.
    """
    pivots = np.einsum("ii...->i...", factor) ** 2
    diagonal = np.einsum("ij...,ij...->j...", factor, factor)
    return bool((pivots >= MIN_PIVOT_RATIO * diagonal).all())


def substitute_back(moments: Array, step: EliminationStep, spread: Array) -> Array:
    """Return the second ``moments`` of b, extended in front by the coefficients of ``step``.

    ``spread``, of shape (branch, grid point), is the weighted sum of the slab's spread.
    """
    width, later_count = step.slopes.shape[:2]
    extended = np.empty((width + len(moments), width + len(moments), *moments.shape[2:]))
    extended[width:, width:] = moments
    cross = multiply_matrices(step.slopes, moments[:later_count])
    np.negative(cross, out=extended[:width, width:])
    extended[width:, :width] = extended[:width, width:].swapaxes(0, 1)
    mean_squares = multiply_matrices(step.slopes, cross[:, :later_count].swapaxes(0, 1))
    np.add(mean_squares, spread * step.inverse, out=extended[:width, :width])
    return extended


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return ``left @ right`` for each branch and grid point."""
    if len(left) < MIN_BLOCK_WIDTH:
        return np.einsum("ij...,jk...->ik...", left, right)
    return _swap_batch_axes(_swap_batch_axes(left) @ _swap_batch_axes(right))


def _swap_batch_axes(array: Array) -> Array:
    """Exchange the two matrix axes with the two batch axes; ``np.linalg`` needs matrices last."""
    return array.transpose(2, 3, 0, 1)
