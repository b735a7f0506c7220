"""Tests whether the rows of a sample are in some order, as those of a sorted file are.

SGD then shuffles them, and planning draws rows from all over the data before it places knots.
"""

import numpy as np

from streamgd.batches.batch import TARGET, Batch

_CRITICAL_F = 6.0
"""Chance gives eight parts a larger F statistic than this once in two million times."""
_MOST_ROWS = 16_384
"""More rows would only take longer."""


def looks_ordered(rows: Batch, spread: bool) -> bool:
    """Return whether the target or any feature differs between eight consecutive parts of a sample.

    The test is a one-way analysis of variance. A target that never changes counts as order too, and so does any such
    column unless the sample is `spread` over the data.
    """
    parts, step = 8, 1 + rows.rows // _MOST_ROWS
    scrambled = np.sin(rows.levels[::step].astype(np.float32) * 12.9898)  # an arbitrary number for each level
    numbers = np.hstack([rows.values[::step, TARGET:], scrambled])
    numbers = np.where(np.isnan(numbers), np.nan_to_num(np.fmin.reduce(numbers, axis=0, initial=np.inf)), numbers)
    if (length := len(numbers) // parts) < 16:  # too few to tell
        return True
    runs = (numbers - numbers[0])[: length * parts].reshape(parts, length, -1)
    with np.errstate(all="ignore"):
        between, within = runs.mean(axis=1).var(axis=0, ddof=1), runs.var(axis=1).mean(axis=0)
    unchanging = between + within == 0
    return bool(unchanging[0] or (unchanging.any() and not spread) or (between * length > _CRITICAL_F * within).any())
