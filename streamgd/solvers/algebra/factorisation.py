"""The Cholesky factorisation of a matrix that may be singular, for Newton's steps and for covariances.

Like R's `lm`, it keeps the given order of the coefficients and leaves out each that depends on those before it.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.solvers.weights import dot

_PANEL = 96  # columns that are updated in one call of BLAS
_DIRECT = 32  # rows of a triangle that is inverted without halving it
_ROUNDING = 1e-11  # the relative error of a sum over billions of rows


class CholeskyFactor:
    """The factor L with L L' = D matrix D among the `kept` weights, where D = diag(`scale`) makes the diagonal 1.

    It goes through the weights in `order`. One is aliased, and left out, when those before it can do its work, as with
    a duplicated column or the last level of a factor, or when its diagonal is no more than its `floor`.
    """

    def __init__(self, matrix: Array, order: Array, floor: Array | float = 0.0, definite: int = 0) -> None:
        """The first `definite` weights are known not to be aliased, which lets LAPACK take them."""
        diagonal = np.diag(matrix)
        order = order[(diagonal > floor)[order]]
        scale = 1 / np.sqrt(diagonal[order])
        lower = np.ascontiguousarray(matrix[np.ix_(order, order)])
        lower *= scale
        lower *= scale[:, None]
        if definite:  # more on the others' diagonal makes the whole definite, and changes none of the first columns
            rest = lower[definite:, definite:].copy()
            lower[definite:, definite:] += np.eye(len(rest))
            lower = np.linalg.cholesky(lower)
            lower[definite:, definite:] = rest
        kept = _factorise(lower, definite)
        self.size, self.kept, self.scale = len(matrix), order[kept], scale[kept]
        self.lower = lower if kept.all() else lower[np.ix_(kept, kept)]
        for j, row in enumerate(self.lower):
            row[j + 1 :] = 0

    @property
    def smallest_pivot(self) -> float:
        """The least share of a kept weight's curvature that the weights before it leave."""
        return float(np.diag(self.lower).min(initial=1.0) ** 2)

    def solve(self, vector: Array) -> Array:
        """Return the x with matrix x = vector in which the aliased weights are 0."""
        solution = np.zeros(self.size)
        scaled = vector[self.kept] * self.scale
        _substitute(self.lower, scaled, True)
        solution[self.kept] = scaled * self.scale
        return solution

    def whiten(self, weights: Array) -> Array:
        """Return z = L' D^-1 w, for weights whose aliased ones are 0. In z, the matrix is the identity."""
        return np.asarray((weights[self.kept] / self.scale) @ self.lower)

    def whiten_gradients(self, gradients: Array) -> Array:
        """Return L^-1 D g for each column g: the gradient by that z, given the gradient by the weights."""
        from scipy.linalg import solve_triangular  # most jobs start sooner without it

        return np.asarray(solve_triangular(self.lower, gradients[self.kept] * self.scale[:, None], lower=True))

    def inverse_diagonal(self) -> Array:
        """Return the diagonal of the inverse, with 0 for aliased weights."""
        root, diagonal = self.lower.copy(), np.zeros(self.size)
        _invert(root)
        diagonal[self.kept] = (root**2).sum(axis=0) * self.scale**2
        return diagonal


def _factorise(lower: Array, first: int) -> Array:
    """Turn the columns from `first` on into those of the Cholesky factor, and return a mask of the ones that are kept.

    The matrix has a unit diagonal. An aliased weight gets the row and column of the identity.
    """
    kept = np.ones(len(lower), bool)
    for start in range(first, len(lower), _PANEL):
        stop = start + _PANEL
        lower[start:, start:stop] -= lower[start:, :start] @ lower[start:stop, :start].T
        for j in range(start, min(stop, len(lower))):
            lower[j:, j] -= lower[j:, start:j] @ lower[j, start:j]
            kept[j] = _is_real(lower, j)
            if kept[j]:
                lower[j:, j] /= np.sqrt(lower[j, j])
            else:
                lower[j:, j] = lower[j, :j] = 0
                lower[j, j] = 1
    return kept


def inverse_root(matrix: Array) -> Array:
    """Return the inverse W of a positive definite matrix's Cholesky factor, so that W' W is the matrix's inverse."""
    lower = np.linalg.cholesky(matrix)
    _invert(lower)
    return lower


def _invert(lower: Array) -> None:
    """Invert a lower triangle in place, by halves. NumPy has only a general inverse, which is several times slower."""
    if len(lower) <= _DIRECT:
        lower[:] = np.tril(np.linalg.inv(lower))
        return
    half = len(lower) // 2
    _invert(lower[:half, :half])
    _invert(lower[half:, half:])
    corner, step = lower[half:, :half], max(_PANEL, half // 4)
    for start in range(0, half, step):  # in strips, which skip most of the zeros
        corner[:, start : start + step] = corner[:, start:] @ lower[start:half, start : min(start + step, half)]
    for stop in range(len(corner), 0, -step):
        start = max(0, stop - step)
        corner[start:stop] = -lower[half + start : half + stop, half : half + stop] @ corner[:stop]


def _is_real(lower: Array, j: int) -> bool:
    """Return whether pivot j is more than the rounding error of what was subtracted to get it."""
    if lower[j, j] > 1e-2 or lower[j, j] <= _ROUNDING:
        return bool(lower[j, j] > _ROUNDING)
    multiples = lower[j, :j].copy()
    _substitute(lower, multiples, False)
    return bool(lower[j, j] > _ROUNDING * (1 + multiples @ multiples))


@kernel
def _substitute(lower: Array, x: Array, both: bool) -> None:
    """Overwrite x with the y for which L L' y = x, or without `both` L' y = x."""
    if both:
        for i in range(len(x)):
            x[i] = (x[i] - dot(lower[i], x[:i])) / lower[i, i]
    for i in range(len(x) - 1, -1, -1):
        x[i] = known = x[i] / lower[i, i]
        for j in range(i):
            x[j] -= lower[i, j] * known
