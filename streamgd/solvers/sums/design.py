"""Rows of the design matrix, written out, and the sums of their products.

The design has the features that get a matrix: all but the levels of large factors. `cells.py` sums their curvature,
and `inference/` the products of their gradients.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout, Sparse
from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.solvers.basis import Basis, Coordinates, mix
from streamgd.solvers.weights import RowFeatures, expand, scratch_for

_SLICE_VALUES = 1 << 17  # stay in the cache


class DesignRows(NamedTuple):
    """Rows of a matrix whose first columns are dense and the others sparse. The entries' indices count all columns."""

    dense: Array
    entries: Sparse

    @classmethod
    def of(cls, dense: Array) -> Self:
        """Return the rows of a matrix that is all dense."""
        return cls(dense, Sparse(np.zeros(len(dense) + 1, np.int64)))

    def take(self, rows: slice) -> "DesignRows":
        """Return a slice of the rows."""
        first, stop, _ = rows.indices(len(self.dense))
        starts, indices, values = self.entries
        entries = slice(starts[first], starts[stop])
        return DesignRows(
            self.dense[rows], Sparse(starts[first : stop + 1] - starts[first], indices[entries], values[entries])
        )

    def times(self, factors: Array) -> "DesignRows":
        """Return each row's Kronecker product with its row of factors, in which a feature's outputs are neighbours."""
        (starts, indices, values), outputs = self.entries, factors.shape[1]
        dense = (self.dense[:, :, None] * factors[:, None]).reshape(len(factors), self.dense.shape[1] * outputs)
        if not len(values):
            return DesignRows(dense, self.entries)
        values = values[:, None] * np.repeat(factors, np.diff(starts), axis=0)
        indices = indices[:, None] * np.int32(outputs) + np.arange(outputs, dtype=np.int32)
        return DesignRows(dense, Sparse(starts * outputs, indices.ravel(), values.ravel()))

    def whole(self, columns: int) -> Array:
        """Return the rows as a dense matrix of so many columns."""
        if columns == self.dense.shape[1]:
            return self.dense
        whole = np.zeros((len(self.dense), columns))
        self.add_to(whole, np.arange(len(whole)), np.ones(len(whole)))
        return whole

    def add_to(self, sums: Array, places: Array, factors: Array) -> None:
        """Add each row, times its factor, to the row of `sums` at its place. A place of -1 is skipped."""
        _add_to(self, np.ascontiguousarray(places, np.int64), np.ascontiguousarray(factors), sums)

    def add_gram(self, matrix: Array) -> None:
        """Add the rows' outer products to the lower triangle."""
        width = self.dense.shape[1]
        matrix[:width, :width] += self.dense.T @ self.dense
        _add_entries(self, matrix)

    def forms(self, matrix: Array) -> Array:
        """Return the quadratic form x' matrix x for each row x."""
        width = self.dense.shape[1]
        forms = np.einsum("ij,ij->i", self.dense @ matrix[:width, :width], self.dense)
        _add_forms(self, matrix, forms)
        return np.asarray(forms)


class Design(NamedTuple):
    """The features that get a matrix: all dense ones, in a basis, and then some of the indexed ones."""

    basis: Basis
    features: Array
    """The dense ones first, then width + index."""
    columns: Array
    """For each feature index, its place among `features`, or -1."""
    shifted_by: tuple[int, ...] = ()
    """The factors whose levels take their row of `shifts` from the dense features. See `Cells.shifts`."""
    shifts: Array = np.zeros((0, 0))

    @classmethod
    def of(cls, basis: Basis, features: Array, layout: Layout) -> Self:
        """Return the design of these features."""
        columns = np.full(layout.width + layout.size, -1, np.int32)
        columns[features] = np.arange(len(features))
        return cls(basis, features, columns[layout.width :])

    def rows(self, batch: Batch) -> DesignRows:
        """Return the batch's rows of the design matrix."""
        flagged = int(np.count_nonzero(batch.flags >= 0))
        most = batch.levels.size + len(batch.sparse.indices) + batch.rows * flagged
        dense = allocate((batch.rows, batch.width))
        entries = Sparse(np.zeros(batch.rows + 1, np.int64), allocate((most,), np.int32), allocate((most,)))
        count = int(_rows(batch, self.basis.coordinates, self.columns, DesignRows(dense, entries), scratch_for(batch)))
        for factor in self.shifted_by:
            dense -= self.shifts[batch.levels[:, factor]]
        return DesignRows(dense, Sparse(entries.starts, entries.indices[:count], entries.values[:count]))


def slices(rows: int, width: int) -> Iterator[slice]:
    """Return one or more slices that cover the rows, each so short that an array of this width stays in the cache."""
    length = max(256, _SLICE_VALUES // width)
    return (slice(start, start + length) for start in range(0, max(1, rows), length))


def symmetric(lower: Array) -> Array:
    """Return the symmetric matrix that has this lower triangle."""
    return np.tril(lower) + np.tril(lower, -1).T


@kernel
def _rows(batch: Batch, coordinates: Coordinates, columns: Array, out: DesignRows, row: RowFeatures) -> int:
    """Write the batch's rows of the design into `out`, and return how many sparse entries they have."""
    z, active, amounts = row
    starts, indices, values = out.entries
    z[0] = coordinates.intercept
    count = 0
    for i in range(len(batch.values)):
        for c in range(expand(batch, i, coordinates.scaling, row)):
            if 0 <= active[c] < len(columns) and columns[active[c]] >= 0:
                indices[count] = columns[active[c]]
                values[count] = amounts[c]
                count += 1
        starts[i + 1] = count
        mix(z, coordinates.dependent, coordinates.mixes)
        for j in range(len(z)):
            out.dense[i, j] = z[j]
    return count


@kernel
def _add_to(rows: DesignRows, places: Array, factors: Array, sums: Array) -> None:
    """Do the work of `DesignRows.add_to`."""
    starts, indices, values = rows.entries
    for i in range(len(places)):
        if places[i] >= 0:
            for j in range(rows.dense.shape[1]):
                sums[places[i], j] += factors[i] * rows.dense[i, j]
            for entry in range(starts[i], starts[i + 1]):
                sums[places[i], indices[entry]] += factors[i] * values[entry]


@kernel
def _add_entries(rows: DesignRows, matrix: Array) -> None:
    """Add to the lower triangle the rows' products of each sparse entry with the dense values and the other entries."""
    starts, indices, values = rows.entries
    for i in range(len(rows.dense)):
        for entry in range(starts[i], starts[i + 1]):
            line, value = matrix[indices[entry]], values[entry]
            for j in range(rows.dense.shape[1]):
                line[j] += value * rows.dense[i, j]
            for other in range(starts[i], starts[i + 1]):
                if indices[other] <= indices[entry]:
                    line[indices[other]] += value * values[other]


@kernel
def _add_forms(rows: DesignRows, matrix: Array, forms: Array) -> None:
    """Add to each row's quadratic form the terms that involve its sparse entries."""
    starts, indices, values = rows.entries
    for i in range(len(forms)):
        for entry in range(starts[i], starts[i + 1]):
            line, product = matrix[indices[entry]], 0.0
            for j in range(rows.dense.shape[1]):
                product += 2 * line[j] * rows.dense[i, j]
            for other in range(starts[i], starts[i + 1]):
                product += line[indices[other]] * values[other]
            forms[i] += values[entry] * product
