"""Least-squares fits from the levels of large factors, without a matrix among the levels. The Schur step needs them.

A cell is a combination of levels that occurs. The largest factor is eliminated exactly, and the others are found by
preconditioned conjugate gradients, each step of which reads the cells once. Where few cells link the levels, the
diagonal is a poor preconditioner, and an approximate factorisation (`laplacian.py`) takes its place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.solvers.sums.laplacian import Graph, LaplacianFactor

_DIAGONAL_STEPS = 100  # which cost about as much as a factorisation and the steps after it
_MOST_STEPS = 20_000  # only a guard: the caller is told, and refines the step
_ROUNDING = 1e-12  # of a level's curvature. If other levels leave it less, it has nothing to fit.
_TOGETHER = 8  # columns, which fill a cache line


class LevelFits(NamedTuple):
    """The fits of some columns from the levels."""

    effects: Array
    """For each feature index and column, the level's effect."""
    explained: Array
    """The part of the columns' products with each other that the fits explain."""
    converged: bool


class _Cells(NamedTuple):
    """The cells, sorted into runs that share a level of the largest factor."""

    starts: Array
    """The first cell of each run, and then the number of cells."""
    totals: Array
    """For each run, its curvature and penalty."""
    curvatures: Array
    others: Array
    """The positions of each cell's other levels."""


class Effects:
    """The system C x = b, where C is the curvature among the levels of some factors plus a ridge."""

    def __init__(self, levels: Array, curvatures: Array, ridge: Array) -> None:
        """`levels` has a row of feature indices for each cell, and `ridge` a penalty for each index."""
        size = len(ridge)
        levels, curvatures = levels[curvatures > 0], curvatures[curvatures > 0]
        used = [np.bincount(column, minlength=size) > 0 for column in levels.T]
        largest = int(np.argmax([mask.sum() for mask in used]))
        self._first = np.flatnonzero(used.pop(largest))
        self._rest = np.flatnonzero(np.any([np.zeros(size, bool), *used], axis=0))
        positions = np.zeros(size, np.int32)
        for indices in (self._first, self._rest):
            positions[indices] = np.arange(len(indices))
        order = np.argsort(levels[:, largest], kind="stable")
        runs, curvatures = positions[levels[order, largest]], curvatures[order]
        others = np.ascontiguousarray(positions[np.delete(levels, largest, axis=1)[order]])
        totals = np.bincount(runs, curvatures) + ridge[self._first]
        self._cells = _Cells(np.append(0, np.cumsum(np.bincount(runs))), totals, curvatures, others)
        self._first_ridge, self._ridge = ridge[self._first], ridge[self._rest, None]
        self._longest = int(np.diff(self._cells.starts).max(initial=0))
        self._least_pivots = _ROUNDING * self._by_level(curvatures)
        left = self._by_level(curvatures * (1 - curvatures / totals[runs]))
        self._inverse_diagonal = np.divide(1, left, where=left > self._least_pivots, out=np.zeros_like(left))
        self._factored: Callable[[Array], Array] | None = None

    def _by_level(self, values: Array) -> Array:
        """Return for each level of the smaller factors its ridge plus the sum of its cells' values."""
        others = self._cells.others
        sums = np.bincount(others.ravel(), np.repeat(values, others.shape[1]), len(self._rest))
        return np.asarray(sums[:, None] + self._ridge)

    def fit(self, sums: Array, enough: Array) -> LevelFits:
        """Fit some columns, given their weighted sums by level and for each a sum of squares that is negligible."""
        converged = True
        fits, residuals = np.zeros_like(sums), np.zeros((len(self._rest), sums.shape[1]))
        for start in range(0, sums.shape[1], _TOGETHER):
            columns = slice(start, start + _TOGETHER)
            first, rest = (np.ascontiguousarray(sums[indices, columns]) for indices in (self._first, self._rest))
            means = first / self._cells.totals[:, None]
            _spread(self._cells, -means, rest)
            solution, residuals[:, columns], solved = self._solve(rest, enough[columns])
            converged &= solved
            _gather(self._cells, -solution, first)
            fits[self._first, columns] = first / self._cells.totals[:, None]
            fits[self._rest, columns] = solution
        # With the residuals' share, the error in the products is the square of that in the fits.
        explained = sums.T @ fits + fits[self._rest].T @ residuals
        return LevelFits(fits, (explained + explained.T) / 2, converged)

    def _solve(self, residuals: Array, enough: Array) -> tuple[Array, Array, bool]:
        """Return the smaller factors' effects for these right-hand sides, the residuals, and whether all converged."""
        start = np.zeros_like(residuals)
        if not self._factored:
            start, residuals, converged = self._conjugate_gradients(
                residuals, enough, lambda vectors: self._inverse_diagonal * vectors, _DIAGONAL_STEPS
            )
            if converged:
                return start, residuals, True
            self._factored = self._factorise()
        change, residuals, converged = self._conjugate_gradients(residuals, enough, self._factored, _MOST_STEPS)
        return start + change, residuals, converged

    def _factorise(self) -> Callable[[Array], Array]:
        """Return a preconditioner that nearly solves for each smaller factor as if only the largest were beside it.

        So the graph has a copy of the largest factor's levels for each. The other levels follow, the rarest first.
        """
        starts, _, curvatures, others = self._cells
        copies = others.shape[1]
        first = copies * len(self._first)
        order = np.argsort(np.bincount(others.ravel()), kind="stable")
        places = np.argsort(order)
        bounds = starts + len(curvatures) * np.arange(copies)[:, None]
        following = np.arange(1, others.size + 1)
        following[bounds[:, 1:] - 1] = -1
        graph = Graph(
            heads=np.append(bounds[:, :-1], np.full(len(order), -1)),
            ridge=np.append(np.tile(self._first_ridge, copies), self._ridge[order]),
            following=following,
            ends=first + places[others.T.ravel()],
            weights=np.tile(curvatures, copies),
        )
        factor, least_pivots = LaplacianFactor.of(graph, first), self._least_pivots[order, 0]
        return lambda vectors: factor.solve(vectors[order], least_pivots)[places]

    def _conjugate_gradients(
        self, residuals: Array, enough: Array, precondition: Callable[[Array], Array], steps: int
    ) -> tuple[Array, Array, bool]:
        """Return what `_solve` does, after at most so many steps with this preconditioner."""
        solution, direction = np.zeros_like(residuals), precondition(residuals)
        left = _dots(residuals, direction)
        for _ in range(steps):
            if not (moving := left > enough).any():
                return solution, residuals, True
            product = self._ridge * direction
            product[:, moving] += self._product(np.ascontiguousarray(direction[:, moving]))
            curvature = _dots(direction, product)
            moving &= curvature > 0
            step = np.divide(left, curvature, where=moving, out=np.zeros_like(left))
            solution += step * direction
            residuals = residuals - step * product
            descent, before = precondition(residuals), left
            left = _dots(residuals, descent) * moving
            direction = descent + np.divide(left, before, where=moving, out=np.zeros_like(left)) * direction
        return solution, residuals, False

    def _product(self, vectors: Array) -> Array:
        """Return the vectors times the curvature that is left once the largest factor is eliminated."""
        product = np.zeros_like(vectors)
        _multiply(self._cells, vectors, product, np.zeros(self._longest))
        return product


def _dots(first: Array, second: Array) -> Array:
    """Return the inner product of each column of the first with the same column of the second."""
    return np.asarray(np.einsum("pk,pk->k", first, second))


@kernel
def _spread(cells: _Cells, first: Array, rest: Array) -> None:
    """Add to `rest` the curvature between the other levels and those of the largest factor, times `first`."""
    for run in range(len(cells.totals)):
        for cell in range(cells.starts[run], cells.starts[run + 1]):
            for c in range(cells.others.shape[1]):
                for k in range(first.shape[1]):
                    rest[cells.others[cell, c], k] += cells.curvatures[cell] * first[run, k]


@kernel
def _gather(cells: _Cells, rest: Array, first: Array) -> None:
    """Add to `first` the same curvature, transposed, times `rest`."""
    for run in range(len(cells.totals)):
        for cell in range(cells.starts[run], cells.starts[run + 1]):
            for c in range(cells.others.shape[1]):
                for k in range(first.shape[1]):
                    first[run, k] += cells.curvatures[cell] * rest[cells.others[cell, c], k]


@kernel
def _multiply(cells: _Cells, vectors: Array, out: Array, changes: Array) -> None:
    """Add to `out` the vectors times the curvature that the largest factor leaves. `changes` is scratch for a run."""
    starts, totals, curvatures, others = cells
    for run in range(len(totals)):
        first, stop = starts[run], starts[run + 1]
        if curvatures[first] == totals[run]:  # it explains its one cell in full
            continue
        for k in range(vectors.shape[1]):
            mean = 0.0
            for cell in range(first, stop):
                change = 0.0
                for c in range(others.shape[1]):
                    change += vectors[others[cell, c], k]
                changes[cell - first] = change
                mean += curvatures[cell] * change
            mean /= totals[run]
            for cell in range(first, stop):
                for c in range(others.shape[1]):
                    out[others[cell, c], k] += curvatures[cell] * (changes[cell - first] - mean)
