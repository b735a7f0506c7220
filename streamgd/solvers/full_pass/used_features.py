"""Renumbering a sample to the features that it uses, so that work on it does not grow with millions of others.

`sample_validation.py` fits such a sample, and `polishing.py` scores one.
"""

from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array


class UsedFeatures(NamedTuple):
    """Some of a model's feature indices, numbered anew from 0."""

    indices: Array
    """The old indices, in rising order."""
    new_indices: Array
    """For each old index the new one, or -1. A last entry keeps the index -1, which means none, as it is."""

    @classmethod
    def of(cls, rows: Batch, layout: Layout) -> Self:
        """Return the features that these rows have, with all missing flags and the points of all curves."""
        used = np.zeros(layout.size + 1, bool)
        for indices in (rows.levels, rows.sparse.indices, layout.flags):
            used[indices] = True
        for grid in layout.grids:
            used[grid.start : grid.start + grid.size] = True
        indices, new_indices = np.flatnonzero(used[:-1]), np.full(layout.size + 1, -1, np.int32)
        new_indices[indices] = np.arange(len(indices))
        return cls(indices, new_indices)

    def renumber_rows(self, rows: Batch) -> Batch:
        """Return the rows with the new indices."""
        sparse = rows.sparse._replace(indices=self.new_indices[rows.sparse.indices])
        return rows._replace(levels=self.new_indices[rows.levels], flags=self.new_indices[rows.flags], sparse=sparse)

    def renumber_layout(self, layout: Layout) -> Layout:
        """Return the layout of only these features, with the new indices."""
        return layout._replace(
            size=len(self.indices),
            flags=self.new_indices[layout.flags],
            groups=[self._only_used(group) for group in layout.groups],
            bags=tuple(bag._replace(indices=self._only_used(bag.indices)) for bag in layout.bags),
            references=self._only_used(layout.references),
            grids=tuple(grid._replace(start=int(self.new_indices[grid.start])) for grid in layout.grids),
            monotone=(),  # such fits only choose a prior and a start
        )

    def _only_used(self, indices: Array) -> Array:
        """Return the new indices of those of these features that are used."""
        new = self.new_indices[indices]
        return np.asarray(new[new >= 0])
