"""What a sample says about its columns: which to leave out, and whether rows are in order."""

import numpy as np
import pyarrow as pa

from streamgd.core.schema import Column, Sample
from streamgd.features.vocabulary.vocabulary import Vocabulary

_ENOUGH_ROWS = 100
_FEW_REPEATS = 0.05


def why_useless(column: Column, sample: Sample) -> str | None:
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
