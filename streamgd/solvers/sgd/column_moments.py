"""Finds a batch's moments straight from its columns, where all are plain numbers.

The scan that precedes SGD on a cluster uses this, and so need not put the values into rows.
"""

import numpy as np

from streamgd.batches.columns import FloatColumns
from streamgd.core.arrays import Array
from streamgd.jit import kernel, pointer
from streamgd.solvers.sgd.kernel.outliers import erase_outliers
from streamgd.solvers.statistics import SUM, SUM_OF_SQUARES, WIDE, Moments

_FEW_ROWS = 1000  # fewer are quick enough as rows
_SAFE = 6.0  # standard deviations. Even as many outliers as there may be would lie farther out than this.


def moments_of_columns(origin: Array, classifies: bool, floats: FloatColumns) -> Moments | None:
    """Return what `Statistics.measure` would give, or None if a value is missing, too large or an outlier."""
    rows, width = floats.rows, floats.width
    columns = [floats.column(j) for j in range(width)]
    if rows < _FEW_ROWS or width >= WIDE or (classifies and columns[0].max() > 1):
        return None
    moments = np.full((3, width), float(rows))
    for j, column in enumerate(columns):
        far = _add_up(*floats.places[j].tolist(), rows, float(origin[j]), moments[:, j])
        if not moments[SUM_OF_SQUARES, j] < 1e200:
            return None
        if far and j >= classifies and erase_outliers(column[:, None].copy()):
            return None
    seconds = columns[0].sum() if classifies else 0.0
    return Moments(moments, rows, classes=np.array([rows - seconds, seconds])[: 2 * classifies])


@kernel
def _add_up(address: int, stride: int, rows: int, origin: float, moments: Array) -> int:
    """Put a column's sum and sum of squares about `origin` into `moments`, and return how many values are far out."""
    column, summed, squares = pointer(address, np.float64), 0.0, 0.0
    for i in range(rows):
        deviation = column[i * stride] - origin
        summed += deviation
        squares += deviation * deviation
    moments[SUM] = summed
    moments[SUM_OF_SQUARES] = squares
    shift, far = summed / rows, 0
    limit = _SAFE * np.sqrt(max(0.0, squares / rows - shift * shift))
    for i in range(rows):
        far += abs(column[i * stride] - origin - shift) > limit
    return far
