"""Tells whether data to score numbers its entries as the model does, from 0 or from 1. `scoring.py` asks.

An entry is named by its index. A matrix counts from 0 and most libsvm files from 1, and scikit-learn's
`load_svmlight_file` moves such a file down to 0. The indices that the model has learned mostly show such a shift.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_strings, to_entries, to_numpy
from streamgd.core.errors import DataError
from streamgd.data import Source
from streamgd.data.memory import matrices
from streamgd.features.encoder import Encoder
from streamgd.values import arrow

LABEL, FEATURES = "label", "features"
"""The columns of a libsvm file."""
_SAMPLED_ENTRIES = 1 << 15  # enough to show a shift, and quick to look at


def has_libsvm_columns(encoder: Encoder) -> bool:
    """Return whether the model's columns are named as those of a libsvm file."""
    columns = [(column.name, column.kind) for column in encoder.columns]
    return columns == [(FEATURES, "sparse")] and encoder.target.column.name == LABEL


def first_index(encoder: Encoder, matrix: Any) -> int:
    """Return the model's index for a matrix's first column, 0 or 1, or raise a DataError if that is unclear."""
    known, width = _known_indices(encoder), matrix.shape[-1]
    if not len(known) or known.min() == 0 or not len(used := matrices.used_columns(matrix)):
        return 0
    gain, certain = _gain_from_shift(known, used, 1)
    uses_first, spare_columns = used.min() == 0, width - known.max()
    if certain:
        return int(gain > 0)
    # The indices in use do not tell, so the width must: counting from 1, the largest index needs no spare column.
    if (uses_first and spare_columns <= 0) or (gain > 0 and spare_columns == 0):
        return 1
    if not uses_first and (gain < 0 or (gain == 0 and spare_columns > 0)):
        return 0
    raise DataError(
        f"The model's indices run from {known.min()} to {known.max()}, and it is unclear whether the first of this "
        f"matrix's {width} columns is index 0 or 1. Pass the libsvm file itself. Or pass {{{FEATURES!r}: X}}, which "
        "counts from 0, as load_svmlight_file does with zero_based=True."
    )


def check_counts_alike(encoder: Encoder, source: Source) -> None:
    """Refuse a libsvm file that counts from 1, if the model is seen to count from 0."""
    if source.in_python or not source.repeatable or not has_libsvm_columns(encoder):
        return
    if source.names != [LABEL, FEATURES] or not len(known := _known_indices(encoder)):
        return
    if (block := next(source.blocks(encoder.columns), None)) is None:
        return
    used = _as_indices(to_entries(block.decode().table[0])[1][:_SAMPLED_ENTRIES].unique())
    if not len(used) or used.min() == 0:
        return
    gain, certain = _gain_from_shift(known, used, -1)
    if gain > 0 and (certain or (known.min() == 0 and used.max() == known.max() + 1)):
        raise DataError(
            f"{source.name} seems to count its indices from 1, but the model counts from 0, as a matrix does. "
            "Score the matrix that scikit-learn's load_svmlight_file makes of it, or train on a file that counts alike."
        )


def _known_indices(encoder: Encoder) -> Array:
    """Return the indices that the model has weights for, or none if its names are not all whole numbers."""
    common = next((term.common_entries() for term in encoder.dense if term.name == FEATURES), None) or []
    return _as_indices(pa.concat_arrays([from_strings(common), *encoder.vocabulary.levels([FEATURES])]))


def _as_indices(names: pa.Array) -> Array:
    """Return the names as whole numbers, or none of them if one is something else."""
    try:
        return to_numpy(arrow.compute().cast(names, pa.int64()))
    except pa.ArrowInvalid:
        return np.zeros(0, np.int64)


def _gain_from_shift(known: Array, used: Array, shift: int) -> tuple[int, bool]:
    """Return how many more of the used indices are known after the shift, and whether a sign test rules out chance."""
    changes = np.isin(used + shift, known).astype(int) - np.isin(used, known)
    gain = int(changes.sum())
    deviation = np.sqrt(np.count_nonzero(changes))  # of the gain, if each change were as likely up as down
    return gain, bool(abs(gain) > 3 * deviation)
