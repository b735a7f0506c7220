"""What a sample says about its columns: which to leave out, and whether rows are in order."""

import numpy as np
import pyarrow as pa

from streamgd.batches.batch import TARGET, Batch
from streamgd.core.schema import Column, Sample
from streamgd.features.vocabulary import Vocabulary

_ENOUGH_ROWS = 100
_FEW_REPEATS = 0.05
_CHANCE = 6.0  # chance gives eight runs a larger F statistic than this once in two million times


def uselessness(column: Column, sample: Sample) -> str | None:
    """Why a column cannot help to predict other rows, if so."""
    arrays = [run.column(column.name) for run in sample.runs]
    present = sum(len(array) - array.null_count for array in arrays)
    if sample.complete and not present:
        return "empty"
    if column.kind != "text" or present < _ENOUGH_ROWS:
        return None
    # A level has more chances to repeat in the whole data than in a sample of it.
    rows = sum(len(array) for array in arrays)
    chances = 1 if sample.complete else (sample.estimated_rows or 10 * rows) / rows
    for some in (arrays[:1], arrays):  # as a rule the first run has enough repeats
        repeats = sum(len(array) - array.null_count for array in some) - count_levels(some)
        if repeats / present * chances > _FEW_REPEATS:
            return None
    return "different on nearly every row"


def count_levels(arrays: list[pa.Array]) -> int:
    vocabulary = Vocabulary()
    keys = [vocabulary.find("", array).new_keys for array in arrays]
    return int(np.count_nonzero(np.diff(np.sort(np.concatenate(keys))))) + 1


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
