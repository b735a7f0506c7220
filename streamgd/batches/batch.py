"""Rows as numbers: what the encoder makes and the solvers learn from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array

WEIGHT, OFFSET, TARGET = 0, 1, 2
"""The first places of a row of `Batch.values`."""
HELD_OUT = 1
"""The fold that is scored but not learned."""
FIRST_FOLD, FOLDS = 2, 10
"""Those of cross-validation come after it."""
MANY_LEVELS = 200
"""A factor with more levels is large. It is no regressor that people read level by level."""


class Sparse(NamedTuple):
    """Rows of any length, as in a CSR matrix. Where no row can have an entry, `starts` is empty too."""

    starts: Array = np.zeros(0, np.int64)
    indices: Array = np.zeros(0, np.int32)
    """Feature indices, or -1 for a feature that the model lacks."""
    values: Array = np.zeros(0)

    @property
    def longest(self) -> int:
        """The most entries that a row has. A single row may be filled again, up to the room that it has."""
        return len(self.indices) if len(self.starts) < 3 else int(np.diff(self.starts).max())

    def take(self, rows: slice | Array) -> "Sparse":
        if not len(self.starts):
            return self
        firsts, lengths = self.starts[:-1][rows], np.diff(self.starts)[rows]
        starts = np.append(0, np.cumsum(lengths))
        entries = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
        return Sparse(starts, self.indices[entries], self.values[entries])

    @staticmethod
    def join(parts: list["Sparse"]) -> "Sparse":
        if not (parts := [part for part in parts if len(part.starts)]):
            return Sparse()
        starts, indices, values = zip(*parts, strict=True)
        lengths = np.concatenate([np.diff(part) for part in starts])
        return Sparse(np.append(0, np.cumsum(lengths)), np.concatenate(indices), np.concatenate(values))


class Batch(NamedTuple):
    """Dense features have a place in every row. All others, such as levels, are known by a feature index.

    The dense columns are counted from the target: place 0 holds the target in a row or a statistic,
    and the intercept among weights. Their number, with that one, is the width.
    """

    values: Array
    """For each row: weight, offset, target, the dense features (NaN where missing), then the multipliers.

    They lie together because SGD visits rows in random order. A label is given by its position.
    """
    levels: Array
    """For each row and factor, the index of its level or -1. With m multipliers, the last m levels have them."""
    flags: Array
    """For each dense column, the index of the feature that says it is missing, or -1."""
    sparse: Sparse = Sparse()
    fold: Array = np.zeros(0, np.int8)
    """Each row's fold, or empty if all are in fold 0."""
    group: Array = np.zeros(0, np.int64)
    """A key for each row's cluster, or empty if rows are not clustered."""

    @classmethod
    def of_numbers(cls, values: Array) -> "Batch":
        """Rows that have only dense features, and no flags."""
        return cls(values, np.zeros((len(values), 0), np.int32), np.full(values.shape[1] - TARGET, -1, np.int32))

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return len(self.flags)

    @property
    def weight(self) -> Array:
        return self.values[:, WEIGHT]

    @property
    def offset(self) -> Array:
        return self.values[:, OFFSET]

    @property
    def target(self) -> Array:
        return self.values[:, TARGET]

    @property
    def dense(self) -> Array:
        """The target, then the dense features."""
        return self.values[:, TARGET : TARGET + self.width]

    @property
    def held_out(self) -> Array:
        return np.asarray(self.fold == HELD_OUT if len(self.fold) else np.zeros(self.rows, bool))

    def class_weights(self, labels: int) -> Array:
        """The weight of each label. A proportion is shared between the two."""
        if labels == 2:
            return np.array([self.weight @ (1 - self.target), self.weight @ self.target])
        return np.bincount(self.target.astype(int), self.weight, labels)

    def without_dense(self) -> "Batch":
        """Without the dense features, so that NumPy need not go through whole rows."""
        return self._replace(values=self.values[:, : TARGET + 1].copy(order="F"), flags=self.flags[:1])

    def for_training(self) -> "Batch":
        """The batch as solvers see it: rows that are held out have no weight."""
        if not (self.fold == HELD_OUT).any():
            return self
        values = self.values.copy()
        values[self.held_out, WEIGHT] = 0
        return self._replace(values=values, fold=self.fold[:0])

    def take(self, rows: slice | Array) -> "Batch":
        fold = self.fold[rows] if len(self.fold) else self.fold
        group = self.group[rows] if len(self.group) else self.group
        return Batch(self.values[rows], self.levels[rows], self.flags, self.sparse.take(rows), fold, group)

    @staticmethod
    def join(batches: list["Batch"]) -> "Batch":
        values, levels, flags, sparse, folds, groups = zip(*batches, strict=True)
        return Batch(
            np.concatenate(values),
            np.concatenate(levels),
            flags[-1],
            Sparse.join([*sparse]),
            np.concatenate(folds),
            np.concatenate(groups),
        )


class Bag(NamedTuple):
    """The features of one sparse term."""

    indices: Array
    favours_rare: bool = False
    """The fewer rows a feature has, the larger its effect is expected to be."""


class Grid(NamedTuple):
    """The features of a curve or a surface, which have neighbouring indices."""

    start: int
    size: int
    covariances: Callable[[], Array]
    """Matrices, of which the prior of its coefficients is a mix."""


class Layout(NamedTuple):
    """What the feature indices stand for, as far as a solver needs to know."""

    size: int
    flags: Array
    groups: list[Array]
    """The indices of each factor's levels, in the order of `Batch.levels`, then those of the hashed table."""
    plain: int
    """How many of the factors come without a multiplier."""
    bags: tuple[Bag, ...] = ()
    """One for each sparse term. Where no factor uses the hashed table, the first term that does has it."""
    absorbed: tuple[int, ...] = ()
    """The factors that are fixed effects."""
    references: Array = np.zeros(0, np.int64)
    """The indices of the levels that the user wants others to be measured against."""
    grids: tuple[Grid, ...] = ()

    @classmethod
    def of_numbers(cls, width: int) -> "Layout":
        return cls(0, np.full(width, -1, np.int32), [np.zeros(0, int)], 0)

    @property
    def width(self) -> int:
        return len(self.flags)

    @property
    def large_factors(self) -> list[int]:
        """The factors that have many levels and no multiplier."""
        return [n for n, group in enumerate(self.groups[: self.plain]) if len(group) > MANY_LEVELS]

    def features_without(self, factors: list[int]) -> Array:
        """Return all features but the levels of these factors: the dense ones first, then width + index."""
        used = np.ones(self.width + self.size, bool)
        for factor in factors:
            used[self.width + self.groups[factor]] = False
        return np.flatnonzero(used)
