"""Whether rows are in order."""

import numpy as np

from streamgd.batches.batch import TARGET, Batch

_CHANCE = 6.0  # chance gives eight runs a larger F statistic than this once in two million times


def looks_ordered(rows: Batch, spread: bool) -> bool:
    """Whether the parts of a sample differ, as those of a sorted file do.

    A sample of only the start of the data shows its order also by a column that has not changed yet.
    """
    parts, step = 8, 1 + rows.rows // 16_384
    scrambled = np.sin(rows.levels[::step].astype(np.float32) * 12.9898)
    numbers = np.hstack([rows.values[::step, TARGET:], scrambled])
    numbers = np.where(np.isnan(numbers), np.nan_to_num(np.fmin.reduce(numbers, axis=0, initial=np.inf)), numbers)
    if (length := len(numbers) // parts) < 16:
        return True
    runs = (numbers - numbers[0])[: length * parts].reshape(parts, length, -1)
    with np.errstate(all="ignore"):
        between, within = runs.mean(axis=1).var(axis=0, ddof=1), runs.var(axis=1).mean(axis=0)
    unchanging = between + within == 0
    return bool(unchanging[0] or (unchanging.any() and not spread) or (between * length > _CHANCE * within).any())
