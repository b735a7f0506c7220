"""A linear model's weights, and the margin that they give a row."""

from dataclasses import dataclass

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import OFFSET, TARGET, WEIGHT, Batch, Layout
from streamgd.buffers import lined
from streamgd.jit import Bound, filled, helper, kernel, prefetch, spans, total, within
from streamgd.objective.losses import MARGIN, Loss, row_loss

CENTER, FILL, INVERSE = range(3)
"""The rows of a scaling: a number x becomes (x - center) * inverse, and a gap counts as fill."""
AHEAD = 6
"""How many rows ahead sparse weights are fetched into the cache."""


@dataclass(frozen=True)
class Weights:
    scaling: Array
    dense: Array
    """Outputs by width, on scaled numbers."""
    sparse: Array
    """Slots by outputs."""
    unseen: Array
    """For each text column and output, the weight of a level that has no slot."""
    counts: Array
    """For each slot, the weight of the rows that it has learned from."""

    @classmethod
    def of(cls, scaling: Array, dense: Array, sparse: Array, unseen: Array, counts: Array, layout: Layout) -> "Weights":
        """Weights in which a level that has a slot, but has learned nothing, counts as unseen."""
        sparse = sparse.copy()
        for group, average in zip(layout.groups, unseen, strict=False):
            sparse[group[counts[group] == 0]] = average
        return cls(scaling.copy(), dense.copy(), sparse, unseen, counts)

    def margins(self, batch: Batch) -> Array:
        margins = np.empty((batch.rows, len(self.dense)))
        self.predicting(batch, margins).run()
        return margins

    def predicting(self, batch: Batch, margins: Array) -> Bound:
        """A call that finds the margins of the rows, and returns the first."""
        weights = (lined(self.scaling), lined(self.dense), self.sparse, self.unseen)
        return _margins.bound(*batch, *weights, margins.reshape(batch.rows, len(self.dense)), *room_for(batch))


def row_losses(loss: Loss, batch: Batch, margins: Array) -> Array:
    """Each row's loss times the size of its weight."""
    losses = np.empty(batch.rows)
    _row_losses(loss.family.code, float(loss.parameter), batch.values, margins, losses, np.empty((4, margins.shape[1])))
    return losses


def room_for(batch: Batch) -> tuple[Array, Array, Array]:
    """The arrays that `expand` fills. It leaves the amount of a plain slot at 1."""
    width, most = len(batch.gaps), batch.slots.shape[1] + len(batch.gaps)
    return lined(np.zeros(width)), np.empty(most, np.int64), np.ones(most)


@helper
def expand(
    values: Array, slots: Array, gaps: Array, i: int, scaling: Array, z: Array, active: Array, amounts: Array
) -> int:
    """Scale row i's numbers into z[1:], list its slots and their amounts, and return how many there are.

    The slots of the text columns come first, in place, and the flags of any gaps after them.
    """
    width, count, row, summed = len(z), slots.shape[1], values[i, TARGET:], 0.0
    for j in spans(1, width):
        x = within(row, j, width)
        z[j] = (filled(x, scaling[FILL][j]) - scaling[CENTER][j]) * scaling[INVERSE][j]
        summed += x
    plain = plain_slots(values, slots, width)
    for c in range(count):
        active[c] = slots[i, c]
    for c in range(plain, count):
        amounts[c] = values[i, TARGET + width + c - plain]
    if np.isnan(total(summed)):
        for j in range(1, width):
            if gaps[j] >= 0 and np.isnan(values[i, TARGET + j]):
                active[count] = gaps[j]
                count += 1
    return int(count)


@helper
def plain_slots(values: Array, slots: Array, width: int) -> int:
    """How many of a row's slots come without an amount."""
    return int(slots.shape[1] - (values.shape[1] - TARGET - width))


@helper
def dot(a: Array, b: Array) -> float:
    summed = 0.0
    for j in range(len(b)):
        summed += a[j] * b[j]
    return summed


@helper
def dense_dot(weights: Array, z: Array) -> float:
    """Of two `lined` rows."""
    products = 0.0
    for j in spans(1, len(z)):
        products += weights[j] * z[j]
    return float(weights[0] * z[0] + total(products))


@helper
def fetch(array: Array, slots: Array, i: int, first: int, stride: int) -> None:
    """Start loading what `array` holds for the slots of row i."""
    if i < len(slots):
        for c in range(slots.shape[1]):
            prefetch(array, (first + slots[i, c]) * stride)


@kernel
def _margins(
    values: Array, slots: Array, gaps: Array, scaling: Array, dense: Array, sparse: Array, unseen: Array, out: Array,
    z: Array, active: Array, amounts: Array,
) -> float:  # fmt: skip
    outputs, z[0] = len(dense), 1
    for i in range(len(values)):
        fetch(sparse, slots, i + AHEAD, 0, outputs)
        count = expand(values, slots, gaps, i, scaling, z, active, amounts)
        for k in range(outputs):
            margin = values[i, OFFSET] + dense_dot(dense[k], z)
            for c in range(count):
                if 0 <= active[c] < len(sparse):
                    margin += sparse[active[c], k] * amounts[c]
                elif c < len(unseen):
                    margin += unseen[c, k] * amounts[c]
            out[i, k] = margin
    return float(out[0, 0]) if len(values) else 0.0


@kernel
def _row_losses(code: int, parameter: float, values: Array, margins: Array, losses: Array, out: Array) -> None:
    for i in range(len(values)):
        for k in range(margins.shape[1]):
            out[MARGIN, k] = margins[i, k]
        losses[i] = abs(values[i, WEIGHT]) * row_loss(code, parameter, values[i, TARGET], 0.0, 0.0, out)
