"""Finds the columns that cannot help to predict other rows: empty ones, and text that never repeats.

Training leaves them out unless the user names them, and says why in its summary.
"""

import numpy as np
import pyarrow as pa

from streamgd.core.schema import Column, Sample
from streamgd.features.vocabulary.vocabulary import Vocabulary

_ENOUGH_ROWS = 100
"""Fewer values than this may fail to repeat by chance."""
_FEW_REPEATS = 0.05
"""Text is useless if at most this share of its values is expected to repeat an earlier one."""


def why_useless(column: Column, sample: Sample) -> str | None:
    """Return why a column cannot help to predict other rows, or None if it may."""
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
    """Return the number of distinct values in these text arrays. Missing counts as one."""
    vocabulary = Vocabulary()
    keys = [vocabulary.find("", array).new_keys for array in arrays]
    return int(np.count_nonzero(np.diff(np.sort(np.concatenate(keys))))) + 1
