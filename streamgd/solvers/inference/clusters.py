"""Gradients summed within each cluster, and within each pair of two clusters. `meat.py` feeds and combines them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.core.arrays import Array, are_indices, require, scramble
from streamgd.solvers.sums.design import DesignRows, symmetric
from streamgd.solvers.sums.tally import Tally

_MOST_PAIRS = 1 << 20  # that get sums of their own
_MOST_VALUES = 1 << 23  # pairs times columns: 64 MB
_FEWEST_BUCKETS = 1 << 16  # however many columns there are. They give a variance to about 0.6%.


@dataclass
class ClusterSums:
    """A sum of gradients for each key. It takes memory for the dense columns, and for the levels that its rows have."""

    dense: Tally
    """By key, the sums of the dense columns."""
    entries: Tally
    """By a key's position in `dense` and a sparse column, the sum of that column."""
    columns: int
    """The length of a gradient."""

    @classmethod
    def empty(cls, width: int, columns: int) -> Self:
        """Return no sums, for gradients of so many columns, of which the first `width` are dense."""
        return cls(Tally.empty(1, width), Tally.empty(2, 1, np.int32), columns)

    def __len__(self) -> int:
        return len(self.dense)

    def add(self, keys: Array, gradients: DesignRows) -> None:
        """Add each gradient to the sum of its key."""
        positions = self.dense.add(keys[:, None], gradients.dense)
        starts, indices, values = gradients.entries
        if len(values):
            self.entries.add(np.column_stack([np.repeat(positions, np.diff(starts)), indices]), values[:, None])

    def merge(self, other: Self) -> None:
        """Add the sums of other rows."""
        self.add(other.dense.keys[:, 0], other.rows())

    def rows(self) -> DesignRows:
        """Return the sums as a row for each key."""
        positions, indices = self.entries.keys.T
        order = np.argsort(positions, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(positions, minlength=len(self))))
        return DesignRows(self.dense.sums, Sparse(starts, indices[order], self.entries.sums[order, 0]))

    def matrix(self) -> Array:
        """Return the sum of g g' over the keys' sums g."""
        matrix = np.zeros((self.columns, self.columns))
        self.rows().add_gram(matrix)
        return symmetric(matrix)

    def check(self, width: int, columns: int) -> None:
        """Raise ValueError unless restored sums are of such gradients."""
        self.dense.check(1, width)
        self.entries.check(2, 1)
        positions, indices = self.entries.keys.T
        require(self.columns == columns, are_indices(positions, 0, len(self)), are_indices(indices, width, columns))


@dataclass
class PairSums(ClusterSums):
    """A sum of gradients for each pair of clusters, in bounded memory, though a panel has a pair for every row.

    Each pair has a random sign, which g g' does not show. Once the pairs are too many they share B buckets, and the
    signs make the products of different pairs cancel. That is a count sketch (Charikar, Chen and Farach-Colton 2002):
    each variance in `matrix` is then unbiased, with a relative error of at most sqrt(2 / B), whatever the data.
    """

    sketched: bool = False
    """Whether the keys are buckets, and no longer pairs."""

    @property
    def buckets(self) -> int:
        """The most keys that it keeps."""
        return min(_MOST_PAIRS, max(_FEWEST_BUCKETS, _MOST_VALUES // self.columns))

    def add_pairs(self, clusters: Array, gradients: DesignRows) -> None:
        """Add each gradient to the sum of its pair, given a row of two clusters' keys for each."""
        first, second = clusters.view(np.uint64).T
        hashes = scramble(scramble(first) + second).view(np.int64)
        signs = 1.0 - 2.0 * (hashes & 1)
        self.add(hashes >> 1, gradients.times(signs[:, None]))

    def add(self, keys: Array, gradients: DesignRows) -> None:
        super().add(keys % self.buckets if self.sketched else keys, gradients)
        if len(self) > self.buckets:
            self._sketch()

    def merge(self, other: Self) -> None:
        if other.sketched and not self.sketched:
            self._sketch()
        super().merge(other)

    def _sketch(self) -> None:
        """Move the sums so far from their pairs into buckets."""
        pairs = ClusterSums(self.dense, self.entries, self.columns)
        empty = ClusterSums.empty(self.dense.sums.shape[1], self.columns)
        self.dense, self.entries, self.sketched = empty.dense, empty.entries, True
        self.add(pairs.dense.keys[:, 0], pairs.rows())
