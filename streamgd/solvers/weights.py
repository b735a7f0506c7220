"""A linear model's weights, and the margin that they give a row.

margin = offset + intercept + sum(weight * scaled number) + sum(weight * value of each feature that has an index).
Every solver's outcome has a `Weights`, by which models predict. The solvers' kernels read rows with the helpers here.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch, Layout
from streamgd.batches.buffers import aligned
from streamgd.batches.columns import TOO_LARGE, FloatColumns, copy_tile
from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST
from streamgd.jit import Bound, filled, helper, kernel, pointer, prefetch, spans, total, within
from streamgd.objective.loss import Loss
from streamgd.objective.losses import MARGIN, RowLoss, row_loss, row_loss_of

CENTER, FILL, INVERSE = range(3)
"""The rows of a scaling: a number x becomes (x - center) * inverse, and a missing one counts as fill."""
AHEAD = 6
"""How many rows ahead sparse weights are fetched into the cache."""
_TILE_ROWS = 200  # no power of two, so that the outputs' sums do not share cache sets


@dataclass(frozen=True)
class Weights:
    """The coefficients of a model, with the scaling of the numbers that they apply to. It is stored by field names."""

    scaling: Array
    """The rows CENTER, FILL and INVERSE, with a column for each dense feature."""
    dense: Array
    """For each output, the intercept and then the weights of the scaled numbers."""
    sparse: Array
    """For each feature index, its weight in each output."""
    unseen: Array
    """For each factor and output, the weight of a level that has no index."""
    counts: Array
    """For each index, the weight of the rows that it has learned from."""

    @classmethod
    def of(cls, scaling: Array, dense: Array, sparse: Array, unseen: Array, counts: Array, layout: Layout) -> "Weights":
        """Return weights in which a level that has learned nothing counts as unseen. It changes and keeps `sparse`."""
        for group, average in zip(layout.groups, unseen, strict=False):
            sparse[group[counts[group] == 0]] = average
        return cls(scaling.copy(), dense.copy(), sparse, unseen, counts)

    def for_row(self, indices: list[int]) -> "Weights":
        """Return the weights of one row's feature indices alone, in their order. Its levels come first.

        At -1 the count is 0, and the weight is that of an unseen level, or else 0.
        """
        sparse, counts = np.zeros((len(indices), len(self.dense))), np.zeros(len(indices))
        sparse[: len(self.unseen)] = self.unseen
        for n, index in enumerate(indices):
            if index >= 0:
                sparse[n], counts[n] = self.sparse[index], self.counts[index]
        return Weights(self.scaling, self.dense, sparse, self.unseen, counts)

    def measured_against(self, references: Array, layout: Layout) -> "Weights":
        """Return the same model with these levels at 0 and their effects in the intercept. Crossed ones stay put."""
        if not len(references) or len(layout.groups[-1]):  # hashed levels belong to no one factor
            return self
        moved = replace(self, dense=self.dense.copy(), sparse=self.sparse.copy(), unseen=self.unseen.copy())
        for factor, group in enumerate(layout.groups[: layout.plain]):
            own = np.intersect1d(group, references)
            if len(own) == 1:
                effect = self.sparse[own[0]]
                moved.sparse[group] -= effect
                moved.unseen[factor] -= effect
                moved.dense[:, 0] += effect
        return moved

    def margins(self, batch: Batch, values: FloatColumns | None = None) -> Array:
        """Return each row's margins. A row that has too large a value, or lacks its offset, gets NaN.

        If `values` are given, the numbers are read from those columns in place of the batch's own.
        """
        margins = np.empty((batch.rows, len(self.dense)))
        self.bind_predict(batch, margins, values).run()
        return margins

    def bind_predict(self, batch: Batch, margins: Array, values: FloatColumns | None = None) -> Bound:
        """Return a call that writes the rows' margins into `margins`, and returns the first."""
        outputs = len(self.dense)
        values = values or FloatColumns.of_matrix(batch.values)
        model = _Weights(*map(np.ascontiguousarray, (self.scaling, self.dense, self.sparse, self.unseen)))
        scratch = _Scratch(scratch_for(batch), np.zeros(_TILE_ROWS), np.zeros((outputs, _TILE_ROWS)))
        return _margins.bind(batch, values.places, model, margins.reshape(batch.rows, outputs), scratch)


def row_losses(loss: Loss, batch: Batch, margins: Array) -> Array:
    """Return each row's loss at these margins, times its weight."""
    losses = np.empty(batch.rows)
    _row_losses(row_loss_of(loss), batch.values, margins, losses, np.empty((4, margins.shape[1])))
    return losses


class RowFeatures(NamedTuple):
    """The features of one row, which `expand` fills in."""

    z: Array
    """The dense ones, scaled. The first is the intercept's."""
    active: Array
    """The indices of the others, or -1 for one that the model lacks."""
    amounts: Array
    """The value of each of those."""


def scratch_for(batch: Batch) -> RowFeatures:
    """Return a `RowFeatures` that is large enough for any row of the batch."""
    most = batch.levels.shape[1] + batch.sparse.longest + batch.width
    return RowFeatures(aligned(np.zeros(batch.width)), np.empty(most, np.int64), np.ones(most))


@helper
def expand(batch: Batch, i: int, scaling: Array, row: RowFeatures) -> int:
    """Fill in row i, but for `z[0]`, and return how many of its features are known by an index.

    The factors' levels come first, in place, then the sparse entries, then the flags of what is missing.
    """
    z, active, amounts = row
    width, factors = len(z), batch.levels.shape[1]
    numbers = batch.values[i, TARGET:]
    summed = 0.0
    for j in spans(1, width):
        x = within(numbers, j, width)
        z[j] = (filled(x, scaling[FILL][j]) - scaling[CENTER][j]) * scaling[INVERSE][j]
        summed += x
    plain = factors - (len(numbers) - width)
    count = _list_indexed(batch, i, row)
    for c in range(max(0, plain), factors):  # in the first read there are no levels yet
        amounts[c] = numbers[width + c - plain]
    if np.isnan(total(summed)):  # some number is missing
        for j in range(1, width):
            if batch.flags[j] >= 0 and np.isnan(numbers[j]):
                active[count] = batch.flags[j]
                amounts[count] = 1.0
                count += 1
    return int(count)


@helper
def _list_indexed(batch: Batch, i: int, row: RowFeatures) -> int:
    """List row i's levels, without their multipliers, and its sparse entries. Return how many they are."""
    _, active, amounts = row
    count = batch.levels.shape[1]
    for c in range(count):
        active[c] = batch.levels[i, c]
    if len(batch.sparse.starts):
        for entry in range(batch.sparse.starts[i], batch.sparse.starts[i + 1]):
            active[count] = batch.sparse.indices[entry]
            amounts[count] = batch.sparse.values[entry]
            count += 1
    return int(count)


@helper
def dot(a: Array, b: Array) -> float:
    """Return the inner product of b with as much of a."""
    summed = 0.0
    for j in range(len(b)):
        summed += a[j] * b[j]
    return summed


@helper
def dense_dot(weights: Array, z: Array) -> float:
    """Return the inner product of two `aligned` rows, eight numbers at a time."""
    products = 0.0
    for j in spans(1, len(z)):
        products += weights[j] * z[j]
    return float(weights[0] * z[0] + total(products))


@helper
def fetch(array: Array, indices: Array, i: int, first: int, stride: int) -> None:
    """Start loading what `array` holds for the indices of row i, at (first + index) * stride."""
    if i < len(indices):
        for c in range(indices.shape[1]):
            prefetch(array, (first + indices[i, c]) * stride)


@helper
def fetch_entries(array: Array, batch: Batch, i: int, first: int, stride: int) -> None:
    """Start loading what `array` holds for the sparse entries of row i, at (first + index) * stride."""
    starts, indices, _ = batch.sparse
    if i + 1 < len(starts):
        for entry in range(starts[i], starts[i + 1]):
            prefetch(array, (first + indices[entry]) * stride)


@helper
def add_indexed(margins: Array, sparse: Array, unseen: Array, row: RowFeatures, count: int) -> None:
    """Add to a row's margins the share of its first `count` features that are known by an index."""
    _, active, amounts = row
    if len(margins) == 1:
        margin = margins[0]
        for c in range(count):
            if 0 <= active[c] < len(sparse):
                margin += sparse[active[c], 0] * amounts[c]
            elif c < len(unseen):
                margin += unseen[c, 0] * amounts[c]
        margins[0] = margin
        return
    for c in range(count):
        index, amount = active[c], amounts[c]
        if 0 <= index < len(sparse):
            for k in range(len(margins)):
                margins[k] += sparse[index, k] * amount
        elif c < len(unseen):
            for k in range(len(margins)):
                margins[k] += unseen[c, k] * amount


class _Weights(NamedTuple):
    """The weights as an argument of a kernel."""

    scaling: Array
    dense: Array
    sparse: Array
    unseen: Array


class _Scratch(NamedTuple):
    """The working memory of `_margins`."""

    row: RowFeatures
    line: Array
    """One column's values in a tile of rows."""
    sums: Array
    """For each output, the margin of each row of the tile."""


@kernel
def _margins(batch: Batch, places: Array, model: _Weights, out: Array, scratch: _Scratch) -> float:
    """Fill `out` with the margins, and return the first. `places` has the address and stride of each column.

    Numbers are added up column by column, a tile of rows at a time, so they need not first be put into rows.
    """
    for start in range(0, len(out), _TILE_ROWS):
        count = min(_TILE_ROWS, len(out) - start)
        _add_columns(places, batch.flags, model, start, count, scratch)
        for k in range(len(model.dense)):
            for i in range(count):
                out[start + i, k] = scratch.sums[k, i]
        if batch.levels.shape[1] or len(batch.sparse.starts):
            for i in range(start, start + count):
                _add_row(batch, places, model, i, out[i], scratch.row)
    return float(out[0, 0]) if len(out) else 0.0


@helper
def _add_columns(places: Array, flags: Array, model: _Weights, start: int, count: int, scratch: _Scratch) -> None:
    """Set a tile's margins to the share of the intercept, the offset and the dense features."""
    scaling, dense, sparse, _ = model
    _, line, sums = scratch
    for k in range(len(dense)):
        for span in spans(0, count):
            sums[k][span] = dense[k, 0]
    for place in range(len(places) - 1, WEIGHT, -1):
        if place != TARGET and copy_tile(places, place, start, count, line) & TOO_LARGE:
            for i in range(count):
                if abs(line[i]) > LARGEST:
                    sums[:, i] = np.nan
        j = place - TARGET
        for k in range(len(dense)):
            if place == OFFSET:
                for span in spans(0, count):
                    sums[k][span] += line[span]
            elif 0 < j < len(flags):
                center, slope = scaling[CENTER, j], scaling[INVERSE, j] * dense[k, j]
                flagged = sparse[flags[j], k] if 0 <= flags[j] < len(sparse) else 0.0
                missing = (scaling[FILL, j] - center) * slope + flagged
                for span in spans(0, count):
                    sums[k][span] += filled((line[span] - center) * slope, missing)


@helper
def _add_row(batch: Batch, places: Array, model: _Weights, i: int, margins: Array, row: RowFeatures) -> None:
    """Add the share of row i's levels and sparse entries to its margins."""
    factors, multipliers = batch.levels.shape[1], len(places) - TARGET - len(batch.flags)
    if len(margins) == 1 and not (multipliers or len(batch.sparse.starts)) and len(model.unseen) >= factors:
        margins[0] += _sum_of_levels(batch.levels, i, model)
        return
    fetch(model.sparse, batch.levels, i + AHEAD, 0, len(margins))
    for c in range(max(0, factors - multipliers), factors):
        address, stride = places[len(places) - factors + c]
        row.amounts[c] = pointer(address, np.float64)[i * stride]
    add_indexed(margins, model.sparse, model.unseen, row, _list_indexed(batch, i, row))


@helper
def _sum_of_levels(levels: Array, i: int, model: _Weights) -> float:
    """Return the sum of the weights of row i's levels. For one output and plain factors, this halves the time."""
    weights = pointer(model.sparse.ctypes.data, np.float64)
    later = min(i + 3 * AHEAD, len(levels) - 1)
    summed = 0.0
    for c in range(levels.shape[1]):
        prefetch(weights, levels[later, c])
        index = np.uint32(levels[i, c])  # so that -1 is out of range too
        summed += weights[index] if index < len(model.sparse) else model.unseen[c, 0]
    return summed


@kernel
def _row_losses(loss: RowLoss, values: Array, margins: Array, losses: Array, out: Array) -> None:
    """Fill `losses` with each row's weighted loss. `out` is scratch for `row_loss`."""
    for i in range(len(values)):
        for k in range(margins.shape[1]):
            out[MARGIN, k] = margins[i, k]
        losses[i] = values[i, WEIGHT] * row_loss(loss, values[i, TARGET], out)
