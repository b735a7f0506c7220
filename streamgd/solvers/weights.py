"""A linear model's weights, and the margin that they give a row."""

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
    scaling: Array
    dense: Array
    """Outputs by width, on scaled numbers."""
    sparse: Array
    """Indexed features by outputs."""
    unseen: Array
    """For each text column and output, the weight of a level that has no index."""
    counts: Array
    """For each index, the weight of the rows that it has learned from."""

    @classmethod
    def of(cls, scaling: Array, dense: Array, sparse: Array, unseen: Array, counts: Array, layout: Layout) -> "Weights":
        """Weights in which a level that has an index, but has learned nothing, counts as unseen. They own `sparse`."""
        for group, average in zip(layout.groups, unseen, strict=False):
            sparse[group[counts[group] == 0]] = average
        return cls(scaling.copy(), dense.copy(), sparse, unseen, counts)

    def measured_against(self, references: Array, layout: Layout) -> "Weights":
        """The same model with these levels at 0, and their effects in the intercept. Crossed references stay."""
        if not len(references) or len(layout.groups[-1]):  # hashed levels belong to no one factor
            return self
        moved = replace(self, dense=self.dense.copy(), sparse=self.sparse.copy(), unseen=self.unseen.copy())
        for factor, group in enumerate(layout.groups[: layout.plain]):
            if len(own := np.intersect1d(group, references)) == 1:
                effect = self.sparse[own[0]]
                moved.sparse[group] -= effect
                moved.unseen[factor] -= effect
                moved.dense[:, 0] += effect
        return moved

    def margins(self, batch: Batch, values: FloatColumns | None = None) -> Array:
        """`values` stand in for the batch's own. A row that has one too large, or lacks its offset, gets NaN."""
        margins = np.empty((batch.rows, len(self.dense)))
        self.bind_predict(batch, margins, values).run()
        return margins

    def bind_predict(self, batch: Batch, margins: Array, values: FloatColumns | None = None) -> Bound:
        """A call that finds the margins of the rows, and returns the first."""
        outputs, values = len(self.dense), values or FloatColumns.of_matrix(batch.values)
        model = _Model(*map(np.ascontiguousarray, (self.scaling, self.dense, self.sparse, self.unseen)))
        room = _Room(scratch_for(batch), np.zeros(_TILE_ROWS), np.zeros((outputs, _TILE_ROWS)))
        return _margins.bind(batch, values.places, model, margins.reshape(batch.rows, outputs), room)


def row_losses(loss: Loss, batch: Batch, margins: Array) -> Array:
    """Each row's loss times its weight."""
    losses = np.empty(batch.rows)
    _row_losses(row_loss_of(loss), batch.values, margins, losses, np.empty((4, margins.shape[1])))
    return losses


class RowFeatures(NamedTuple):
    """The features of one row, which `expand` fills in."""

    z: Array
    """The dense ones, scaled. The first is the intercept's."""
    active: Array
    amounts: Array
    """The indices of the others, and their values."""


def scratch_for(batch: Batch) -> RowFeatures:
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
    plain, count = factors - (len(numbers) - width), _list_indexed(batch, i, row)
    for c in range(max(0, plain), factors):  # in the first read there are no levels yet
        amounts[c] = numbers[width + c - plain]
    if np.isnan(total(summed)):
        for j in range(1, width):
            if batch.flags[j] >= 0 and np.isnan(numbers[j]):
                active[count] = batch.flags[j]
                amounts[count] = 1.0
                count += 1
    return int(count)


@helper
def _list_indexed(batch: Batch, i: int, row: RowFeatures) -> int:
    """The levels, without their multipliers, and the sparse entries. Returns how many they are."""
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
    summed = 0.0
    for j in range(len(b)):
        summed += a[j] * b[j]
    return summed


@helper
def dense_dot(weights: Array, z: Array) -> float:
    """Of two `aligned` rows."""
    products = 0.0
    for j in spans(1, len(z)):
        products += weights[j] * z[j]
    return float(weights[0] * z[0] + total(products))


@helper
def fetch(array: Array, indices: Array, i: int, first: int, stride: int) -> None:
    """Start loading what `array` holds for the indices of row i."""
    if i < len(indices):
        for c in range(indices.shape[1]):
            prefetch(array, (first + indices[i, c]) * stride)


@helper
def fetch_entries(array: Array, batch: Batch, i: int, first: int, stride: int) -> None:
    """The same for its sparse entries."""
    starts, indices, _ = batch.sparse
    if i + 1 < len(starts):
        for entry in range(starts[i], starts[i + 1]):
            prefetch(array, (first + indices[entry]) * stride)


@helper
def add_indexed(margins: Array, sparse: Array, unseen: Array, row: RowFeatures, count: int) -> None:
    """Add the share of the features that are known by an index. A feature's outputs are neighbours in memory."""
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


class _Model(NamedTuple):
    scaling: Array
    dense: Array
    sparse: Array
    unseen: Array


class _Room(NamedTuple):
    row: RowFeatures
    line: Array
    sums: Array
    """For each output and each row of a tile."""


@kernel
def _margins(batch: Batch, places: Array, model: _Model, out: Array, room: _Room) -> float:
    """Numbers are added up column by column, so they need not first be put into rows."""
    for start in range(0, len(out), _TILE_ROWS):
        count = min(_TILE_ROWS, len(out) - start)
        _add_columns(places, batch.flags, model, start, count, room)
        for k in range(len(model.dense)):
            for i in range(count):
                out[start + i, k] = room.sums[k, i]
        if batch.levels.shape[1] or len(batch.sparse.starts):
            for i in range(start, start + count):
                _add_row(batch, places, model, i, out[i], room.row)
    return float(out[0, 0]) if len(out) else 0.0


@helper
def _add_columns(places: Array, flags: Array, model: _Model, start: int, count: int, room: _Room) -> None:
    """The share of the intercept, the offset and the dense features in a tile's margins."""
    scaling, dense, sparse, _ = model
    _, line, sums = room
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
def _add_row(batch: Batch, places: Array, model: _Model, i: int, margins: Array, row: RowFeatures) -> None:
    """The share of row i's levels and sparse entries."""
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
def _sum_of_levels(levels: Array, i: int, model: _Model) -> float:
    """The same for a model with one output and plain factors, in half the time."""
    weights, later, summed = pointer(model.sparse.ctypes.data, np.float64), min(i + 3 * AHEAD, len(levels) - 1), 0.0
    for c in range(levels.shape[1]):
        prefetch(weights, levels[later, c])
        index = np.uint32(levels[i, c])
        summed += weights[index] if index < len(model.sparse) else model.unseen[c, 0]
    return summed


@kernel
def _row_losses(loss: RowLoss, values: Array, margins: Array, losses: Array, out: Array) -> None:
    for i in range(len(values)):
        for k in range(margins.shape[1]):
            out[MARGIN, k] = margins[i, k]
        losses[i] = values[i, WEIGHT] * row_loss(loss, values[i, TARGET], out)
