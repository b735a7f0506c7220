"""Sizes."""

from collections.abc import Sequence

from streamgd.core.schema import Column

BLOCK_ROWS = 65_536
SAMPLE_CHUNK_ROWS = 16_384
SAMPLE_CHUNK_BYTES = 2 << 20


def rows_in(size: int, row_bytes: float, most: int) -> int:
    """How many rows fit into `size` bytes."""
    return max(1, min(most, int(size / max(row_bytes, 1))))


def rows_decoded_in(size: int, columns: Sequence[Column]) -> int:
    """Return how many rows fit into `size` bytes once they are decoded. A missing value takes as much as any other."""
    return rows_in(size, 8 * sum(column.size for column in columns), size)


def even_size(rows: int, most: int) -> int:
    """The size that cuts these rows into the fewest chunks of at most `most`, all about equal."""
    return -(-rows // -(-rows // most)) if rows else 1
