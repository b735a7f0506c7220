"""Rows as numbers: what the encoder makes and the solvers learn from.

A `Batch` holds the rows, and the `Layout` says what their feature indices stand for. Kernels take a batch as it is,
so its fields are all arrays, and one that is absent is empty.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array

WEIGHT, OFFSET, TARGET = 0, 1, 2
"""The first three columns of `Batch.values`."""
HELD_OUT = 1
"""The fold that is scored but not learned."""
FIRST_FOLD, FOLDS = 2, 10
"""The first of the folds of cross-validation, and how many there are."""
MANY_LEVELS = 200
"""A factor with more levels is large. It is no regressor that people read level by level."""


class Sparse(NamedTuple):
    """The sparse entries of some rows, as in a CSR matrix. Where no row can have an entry, `starts` is empty too."""

    starts: Array = np.zeros(0, np.int64)
    """Row i has the entries from `starts[i]` to `starts[i + 1]`."""
    indices: Array = np.zeros(0, np.int32)
    """Feature indices, or -1 for a feature that the model lacks."""
    values: Array = np.zeros(0)

    @property
    def longest(self) -> int:
        """The most entries that a row has. For a single row, which events fill again and again, it is the capacity."""
        return len(self.indices) if len(self.starts) < 3 else int(np.diff(self.starts).max())

    def take(self, rows: slice | Array) -> "Sparse":
        """Return the entries of the rows that a slice or an array of indices picks."""
        if not len(self.starts):
            return self
        firsts, lengths = self.starts[:-1][rows], np.diff(self.starts)[rows]
        starts = np.append(0, np.cumsum(lengths))
        entries = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
        return Sparse(starts, self.indices[entries], self.values[entries])

    @staticmethod
    def join(parts: list["Sparse"]) -> "Sparse":
        """Return the rows of all the parts, one after another."""
        parts = [part for part in parts if len(part.starts)]
        if not parts:
            return Sparse()
        starts, indices, values = zip(*parts, strict=True)
        lengths = np.concatenate([np.diff(part) for part in starts])
        return Sparse(np.append(0, np.cumsum(lengths)), np.concatenate(indices), np.concatenate(values))


class Batch(NamedTuple):
    """Some rows as numbers. Dense features have a place in every row, and all others are known by a feature index.

    Dense columns are counted from the target: column 0 is the target in a row or a statistic, and the intercept among
    coefficients. The *width* is their number, with column 0.
    """

    values: Array
    """For each row: weight, offset, target, the dense features (NaN where missing), then the multipliers.

    They lie together because SGD visits rows in random order. A class label is given by its position.
    A *multiplier* is the number by which a level counts, where a factor is crossed with a number.
    """
    levels: Array
    """For each row and factor, the index of its level or -1. With m multipliers, the last m levels have them."""
    flags: Array
    """For each dense column, the index of the feature that says it is missing, or -1."""
    sparse: Sparse = Sparse()
    fold: Array = np.zeros(0, np.int8)
    """Each row's fold, or empty if all are in fold 0."""
    group: Array = np.zeros(0, np.int64)
    """The keys of `clusters`, row after row, or empty if rows are not clustered."""

    @classmethod
    def of_numbers(cls, values: Array) -> "Batch":
        """Return a batch of rows that have only dense features, without flags for missing values."""
        return cls(values, np.zeros((len(values), 0), np.int32), np.full(values.shape[1] - TARGET, -1, np.int32))

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        """The number of dense features, plus one for the target."""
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
        """The dense columns of the rows: the target, and then the dense features."""
        return self.values[:, TARGET : TARGET + self.width]

    @property
    def clusters(self) -> Array:
        """For each row and each column of `--cluster-by`, the key of its cluster."""
        return self.group.reshape(self.rows, len(self.group) // max(1, self.rows))

    @property
    def held_out(self) -> Array:
        """For each row, whether it is held out."""
        return np.asarray(self.fold == HELD_OUT if len(self.fold) else np.zeros(self.rows, bool))

    def class_weights(self, labels: int) -> Array:
        """Return the total weight of each label. With two, a target that is a proportion shares its weight out."""
        if labels == 2:
            return np.array([self.weight @ (1 - self.target), self.weight @ self.target])
        return np.bincount(self.target.astype(int), self.weight, labels)

    def without_dense(self) -> "Batch":
        """Return a copy without the dense features, whose weights, offsets and targets are each contiguous."""
        return self._replace(values=self.values[:, : TARGET + 1].copy(order="F"), flags=self.flags[:1])

    def for_training(self) -> "Batch":
        """Return the batch as solvers see it, in which held-out rows have weight 0."""
        if not (self.fold == HELD_OUT).any():
            return self
        values = self.values.copy()
        values[self.held_out, WEIGHT] = 0
        return self._replace(values=values, fold=self.fold[:0])

    def take(self, rows: slice | Array) -> "Batch":
        """Return the rows that a slice or an array of indices picks."""
        fold = self.fold[rows] if len(self.fold) else self.fold
        group = self.clusters[rows].ravel() if len(self.group) else self.group
        return Batch(self.values[rows], self.levels[rows], self.flags, self.sparse.take(rows), fold, group)

    def without_levels(self, factors: Sequence[int], marked: Array) -> "Batch":
        """Return the batch with no weight on the rows that have a marked feature index in one of these factors."""
        if not marked.any():
            return self
        batch = self._replace(values=self.values.copy())
        batch.weight[np.any([marked[self.levels[:, factor]] for factor in factors], axis=0)] = 0
        return batch

    @staticmethod
    def join(batches: list["Batch"]) -> "Batch":
        """Return the rows of all the batches, one after another, with the flags of the last."""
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
    """The feature indices of one sparse term, such as the words of a text."""

    indices: Array
    favours_rare: bool = False
    """Whether a feature in fewer rows is expected to have a larger effect."""


class Grid(NamedTuple):
    """The features of a curve or a surface, which have the `size` indices from `start` on."""

    start: int
    size: int
    covariances: Callable[[], Array]
    """Returns the matrices whose weighted sum is the prior covariance of the coefficients."""


class Slopes(NamedTuple):
    """A term's slope in one number: (w[upper] - w[lower]) * rates, for the coefficients w and w[-1] = 0.

    Each array has a column for each segment of the number's range, and a row for each case that the rest of a row can
    put the term in, such as a level that the number is crossed with. Dense coefficients come first in w.
    """

    upper: Array
    lower: Array
    rates: Array


class Monotone(NamedTuple):
    """A column whose terms' slopes must add up to at least 0. For a decreasing column they are negated."""

    name: str
    terms: list[Slopes]


class Layout(NamedTuple):
    """What the feature indices stand for, as far as a solver needs to know."""

    size: int
    """The number of feature indices."""
    flags: Array
    """For each dense column, the index of the feature that says it is missing, or -1."""
    groups: list[Array]
    """The indices of each factor's levels, in the order of `Batch.levels`, then those of the hashed table."""
    plain: int
    """How many of the factors, which come first, have no multiplier."""
    bags: tuple[Bag, ...] = ()
    """One for each sparse term. Where no factor uses the hashed table, the first term that does has it."""
    absorbed: tuple[int, ...] = ()
    """The positions in `groups` of the factors that are fixed effects."""
    references: Array = np.zeros(0, np.int64)
    """The indices of the levels that the user wants others to be measured against."""
    grids: tuple[Grid, ...] = ()
    """One for each curve or surface."""
    monotone: tuple[Monotone, ...] = ()
    """One for each column in which the prediction may only rise, or only fall."""

    @classmethod
    def of_numbers(cls, width: int) -> "Layout":
        """Return the layout of a model that has only dense features, without flags for missing values."""
        return cls(0, np.full(width, -1, np.int32), [np.zeros(0, int)], 0)

    @property
    def width(self) -> int:
        """The number of dense features, plus one for the intercept."""
        return len(self.flags)

    @property
    def large_factors(self) -> list[int]:
        """The positions in `groups` of the factors that have over `MANY_LEVELS` levels and no multiplier."""
        return [n for n, group in enumerate(self.groups[: self.plain]) if len(group) > MANY_LEVELS]

    def features_without(self, factors: list[int]) -> Array:
        """Return all features but the levels of these factors. Dense ones come first, and index i is `width + i`."""
        used = np.ones(self.width + self.size, bool)
        for factor in factors:
            used[self.width + self.groups[factor]] = False
        return np.flatnonzero(used)
