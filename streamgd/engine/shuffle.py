"""Seeded shuffling in bounded memory, for the epochs of stochastic solvers.

The spooled rows are dealt into *windows* that fit in memory, and the rows of each window are then permuted. Each
window draws from every part of the data, however that is sorted. A cluster deals its shards to tasks in the same way.
"""

import functools

import numpy as np

from streamgd.core.arrays import Array

WINDOW_BYTES = 32 << 20  # about the memory that one window takes
_STRATA = 1024  # the most spans of rows in a window: many mix the data well, and few are quick to read
_SHIFTS, _ORDER = 0, 1  # each use of the seed has its own stream; `folds.py` has the next ones


@functools.lru_cache(maxsize=4)
def permutation(rows: int, seed: int, epoch: int) -> Array:
    """Return the order of the rows within a window or a batch. Those of one length share it, as their rows differ."""
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(rows)


def deal(items: int, groups: int, seed: int, epoch: int, group: int) -> Array:
    """Return the items of one group, when each stretch of `groups` neighbouring items gives one to every group."""
    strata = np.arange(-(-items // groups))
    shifts = np.random.default_rng([seed, _SHIFTS, epoch]).integers(groups, size=len(strata))
    chosen = strata * groups + (shifts + group) % groups
    return np.asarray(chosen[chosen < items])


class Windows:
    """The division of so many rows into `count` windows, of about `WINDOW_BYTES` each."""

    def __init__(self, rows: int, row_bytes: int) -> None:
        self.rows = rows
        self.count = max(1, min(rows, -(-rows * row_bytes // WINDOW_BYTES)))

    def spans(self, seed: int, epoch: int, window: int) -> list[tuple[int, int]]:
        """Return the start and stop of each span of rows that a window has in this epoch."""
        if self.count == 1:
            return [(0, self.rows)]
        spans = self.count * min(_STRATA, self.rows // self.count)
        chosen = deal(spans, self.count, seed, epoch, window).tolist()
        return [(span * self.rows // spans, (span + 1) * self.rows // spans) for span in chosen]
