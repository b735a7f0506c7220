"""Rows as numbers: what the encoder makes and the solvers learn from."""

from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array

WEIGHT, OFFSET, TARGET = 0, 1, 2
MANY_LEVELS = 200
"""The levels of a column that has more than this many are shrunk."""


class Batch(NamedTuple):
    """Rows with a dense part, the numbers, and a sparse part, whose weights live in numbered slots.

    The dense columns are counted from the target: place 0 holds the target in a row or a statistic,
    and the intercept among weights. Their number, with that one, is the width.
    """

    values: Array
    """For each row: weight, offset, target, the numbers (NaN in a gap), then the amounts.

    A held-out row has its weight negated. A class is given by its position among the labels.
    """
    slots: Array
    """For each row and text column, the slot of its level or -1. With m amounts in `values`, the last
    m slots are multiplied by them."""
    gaps: Array
    """For each dense column, the slot of its flag for a gap, or -1."""

    @property
    def rows(self) -> int:
        return len(self.values)

    def take(self, rows: slice | Array) -> "Batch":
        return Batch(self.values[rows], self.slots[rows], self.gaps)

    @staticmethod
    def join(batches: list["Batch"]) -> "Batch":
        values, slots, gaps = zip(*batches, strict=True)
        return Batch(np.concatenate(values), np.concatenate(slots), gaps[-1])


class Layout(NamedTuple):
    """What the slots stand for, as far as a solver needs to know."""

    size: int
    gaps: Array
    groups: list[Array]
    """The slots of each column of `Batch.slots` that has levels, then those of the hashed table."""
    plain: int
    """How many of the groups come without an amount."""
