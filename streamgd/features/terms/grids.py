"""Turns the positions of rows on the axes of smooth terms into sparse entries, by linear or bilinear interpolation.

A position of 2.25 gives 0.75 to point 2, and 0.25 to point 3. The encoder calls it for all smooth terms at once.
"""

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.jit import kernel, pointer

_START, _OUTER, _INNER, _OUTER_AT, _INNER_AT = range(5)
"""What describes a grid: its first feature index, the sizes of its two axes, and the addresses of their positions.

A curve has only the inner axis, and an outer size of 0.
"""


def grid_entries(starts: list[int], shapes: list[tuple[int, ...]], positions: list[list[Array]]) -> Sparse:
    """Return the rows' entries, given each term's first feature index, shape, and positions on each axis."""
    positions = [[np.ascontiguousarray(along, float) for along in own] for own in positions]  # read through pointers
    rows = len(positions[0][0])
    room = rows * sum(2 ** len(shape) for shape in shapes) + 1
    out = Sparse(np.zeros(rows + 1, np.int64), allocate((room,), np.int32), allocate((room,)))
    count = int(fill_grids(describe_grids(starts, shapes, positions), out))
    return Sparse(out.starts, out.indices[:count], out.values[:count])


def describe_grids(starts: list[int], shapes: list[tuple[int, ...]], positions: list[list[Array]]) -> Array:
    """Return what `fill_grids` needs of each term. It has only the addresses of the positions."""
    grids = [
        (start, shape[0] if len(shape) == 2 else 0, shape[-1], own[0].ctypes.data, own[-1].ctypes.data)
        for start, shape, own in zip(starts, shapes, positions, strict=True)
    ]
    return np.array(grids, np.int64).reshape(len(grids), _INNER_AT + 1)


@kernel
def fill_grids(grids: Array, out: Sparse) -> int:
    """Write the rows' entries into `out`, which needs room for one more, and return their number.

    Every corner is written, and only those with a share are kept. That spares a branch which cannot be predicted.
    """
    count = 0
    for i in range(len(out.starts) - 1):
        for g in range(len(grids)):
            inner, size = pointer(grids[g, _INNER_AT], np.float64)[i], grids[g, _INNER]
            outer = pointer(grids[g, _OUTER_AT], np.float64)[i] if grids[g, _OUTER] else 0.0
            if np.isnan(inner + outer):
                continue
            line, left = int(outer), int(inner)
            right = left + 1 if left + 1 < size else 0  # only a cycle goes past its last point
            along, across = inner - left, outer - line
            for side in range(2 if grids[g, _OUTER] else 1):
                share = across if side else 1 - across
                first = grids[g, _START] + size * (line + side if line + side < grids[g, _OUTER] else 0)
                out.indices[count] = first + left
                out.values[count] = share * (1 - along)
                count += share > 0
                out.indices[count] = first + right
                out.values[count] = share * along
                count += share * along > 0
        out.starts[i + 1] = count
    return count
