"""How many rows to take at a time, so that memory stays flat however wide the rows are.

Readers size their chunks by these, and the sampler and the engine their tables.
"""

from collections.abc import Sequence

from streamgd.core.schema import Column

BLOCK_ROWS = 65_536
"""The most rows in a chunk of a typed format. They are enough to hide the work that Python does for each block."""
SAMPLE_CHUNK_ROWS, SAMPLE_CHUNK_BYTES = 16_384, 2 << 20
"""The most that a sample reads at one place of a typed format. All its places together take 16 MiB."""


def rows_in(size: int, row_bytes: float, most: int) -> int:
    """Return how many rows of `row_bytes` fit into `size` bytes, but at least 1 and at most `most`."""
    return max(1, min(most, int(size / max(row_bytes, 1))))


def rows_decoded_in(size: int, columns: Sequence[Column]) -> int:
    """Return how many rows fit into `size` bytes once they are decoded. A missing value takes as much as any other."""
    return rows_in(size, 8 * sum(column.size for column in columns), size)


def even_size(rows: int, most: int) -> int:
    """Return the length that cuts these rows into the fewest slices of at most `most`, all about equal."""
    if not rows:
        return 1
    slices = -(-rows // most)
    return -(-rows // slices)
