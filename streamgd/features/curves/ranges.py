"""What a model does with a number beyond the range of its curve.

There the model is flat, unless training has found the curve to be a line. Scoring counts such rows, to warn of them.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Table
from streamgd.features.terms.numbers import Clipped, Numbers


def extrapolate_slopes(encoder: Encoder, names: Collection[str]) -> None:
    """Stop clipping these numbers, so that their slopes go on beyond their curves."""
    clipped = [term for term in encoder.dense if isinstance(term, Clipped) and term.name in names]
    encoder.substitute([Numbers(term.name, term.columns) for term in clipped])


def beyond_curves(encoder: Encoder, rows: pa.RecordBatch) -> Array:
    """Return whether each row has a number beyond the range of its curve."""
    table, beyond = Table(rows), np.zeros(rows.num_rows, bool)
    for term in encoder.smooths:
        if (axis := term.number_axis) is not None:
            [values] = table.numbers(term.columns[0])
            beyond |= (values < axis.knots[0]) | (values > axis.knots[-1])
    return beyond
