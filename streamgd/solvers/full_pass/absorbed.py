"""What the cells tell of absorbed levels: which have no finite effect, and how many effects the data decides.

`schur.py` sets the infinite effects, and `fit_information.py` needs the degrees of freedom. Everywhere, `keys` has a
row of feature indices for each cell, with a column for each absorbed factor.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.core.errors import DataError
from streamgd.jit import helper, kernel
from streamgd.objective.links import LOGIT
from streamgd.objective.loss import Loss
from streamgd.solvers.sums.cells import OUTCOMES, ROWS, Cells


@dataclass(frozen=True)
class InfiniteEffects:
    """The absorbed levels whose rows all have one label, or only targets of 0. Those rows tell nothing else.

    Without those rows, a level of another factor may have one label too. Its effect is also infinite, but must not
    outweigh that of the first level in the rows that they share.
    """

    levels: Integers
    """Their feature indices."""
    multiples: Array
    """Each one's effect, as a multiple of a very large number."""
    rows: int
    """How many rows have such a level."""

    @classmethod
    def of(cls, cells: Cells, loss: Loss, layout: Layout) -> Self:
        """Return those of a pass's cells, under a log or a logit link. Raise DataError if they leave no row."""
        keys, sums = cells.keys_of(layout.absorbed), cells.tally.sums
        outcomes = np.where(sums[:, OUTCOMES] == 0, -1, 0)
        if loss.link is LOGIT:
            outcomes[sums[:, OUTCOMES] == 2 * sums[:, ROWS]] = 1
            if not loss.parameter:  # the first label is the positive one
                outcomes = -outcomes
        counted = sums[:, ROWS] > 0
        multiples = _separating_effects(keys[counted], outcomes[counted], layout.size)
        rows = sums[multiples[keys].any(axis=1), ROWS].sum()
        if rows == sums[:, ROWS].sum():
            raise DataError(
                "Every row is in an absorbed level whose rows all have the same outcome, so nothing is left to fit. "
                "Absorb fewer columns, or ones with fewer levels."
            )
        levels = np.flatnonzero(multiples)
        return cls(levels, multiples[levels], int(rows))

    def check(self, size: int) -> None:
        """Raise ValueError unless restored effects are among so many feature indices."""
        require(self.levels.ndim == 1, self.levels.shape == self.multiples.shape, are_indices(self.levels, 0, size))

    def mask(self, size: int) -> Array:
        """Return whether each of so many feature indices is one of the levels."""
        return np.bincount(self.levels, minlength=size) > 0


def _separating_effects(keys: Array, outcomes: Array, size: int) -> Array:
    """Return `InfiniteEffects.multiples` for every feature index, with 0 where the effect is finite.

    A cell's outcome is -1 or 1 if all its rows want a margin of minus or plus infinity, and otherwise 0.
    """
    rounds = []
    while True:
        counts, totals = _by_level(keys, np.ones(len(keys)), size), _by_level(keys, outcomes, size)
        has_one_outcome = (abs(totals) == counts)[keys]
        dropped = has_one_outcome.any(axis=1)
        if not dropped.any():
            break
        rounds.append((keys[dropped], outcomes[dropped], has_one_outcome[dropped]))
        keys, outcomes = keys[~dropped], outcomes[~dropped]

    effects = np.zeros(size)
    for keys, outcomes, has_one_outcome in reversed(rounds):  # so that each round can outweigh the later ones
        needed = 1 + np.maximum(0, -outcomes * effects[keys].sum(axis=1))
        cells, factors = np.nonzero(has_one_outcome)
        levels = keys[cells, factors]
        np.maximum.at(effects, levels, needed[cells])
        effects[levels] *= outcomes[cells]
    return effects


def _by_level(keys: Array, values: Array, size: int) -> Array:
    """Return for each feature index the sum of a value of each cell that has this level."""
    return np.bincount(keys.ravel(), np.repeat(values, keys.shape[1]), size)


def without_information(keys: Array, rows: Array, size: int) -> Array:
    """Return a mask of the feature indices that have no row left once singletons are dropped, given each cell's rows.

    A singleton is a level's only row. It is fitted exactly, and tells nothing else. Dropping it can make more of them.
    """
    while True:
        counts = _by_level(keys, rows, size)
        if not (single := counts == 1).any():
            return np.asarray(counts == 0)
        kept = ~single[keys].any(axis=1)
        keys, rows = keys[kept], rows[kept]


def degrees_of_freedom(keys: Array, size: int) -> Array:
    """Return how many effects of each factor these cells decide, beside an intercept and the larger factors.

    In each connected group of two factors' levels, one effect is redundant (Abowd, Creecy and Kramarz 2002), so a
    factor that a larger one determines takes none. Beyond two factors this is an upper bound, as in reghdfe.
    """
    counts = np.array([np.count_nonzero(np.bincount(column)) for column in keys.T])
    order, degrees = np.argsort(-counts, kind="stable"), np.maximum(counts - 1.0, 0)
    for place, factor in enumerate(order):
        for larger in order[:place]:
            rank = _count_joins(np.ascontiguousarray(keys[:, [larger, factor]]), np.arange(size))
            degrees[factor] = min(degrees[factor], rank - counts[larger])
    return np.asarray(degrees)


@kernel
def _count_joins(pairs: Array, parents: Array) -> int:
    """Return how many of the pairs join two groups of levels: the levels less the groups that remain (union-find)."""
    joins = 0
    for n in range(len(pairs)):
        first, second = _root(parents, pairs[n, 0]), _root(parents, pairs[n, 1])
        parents[max(first, second)] = min(first, second)
        joins += first != second
    return joins


@helper
def _root(parents: Array, level: int) -> int:
    """Return the level that stands for this one's group, and halve the path to it."""
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level
