"""What a file format provides: a reader that lists the columns of one file, and cuts it into chunks.

The subclasses are in `formats/` and `memory/`. `SourceFile` wraps each, and does what all formats share: matching
names, adding partitions and splitting long chunks.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from streamgd.data.chunk import Chunk, Cursor, Wanted
from streamgd.data.pandas_metadata import PandasMetadata


class Reader(ABC):
    """Reads one file or table. Between calls it holds nothing open."""

    name: str
    """What messages call the file."""
    names: Sequence[str]
    """The names of its columns."""
    unlisted: tuple[str, ...] = ()
    """Further columns, which are read only if they are asked for."""
    weight: str | None = None
    """The column that the format means as the rows' weights."""
    offset: str | None = None
    """The column that the format means as the rows' offsets, if a row has been seen with one."""
    any_offset: str | None = None
    """That column even if none has been seen. It is 0 in a row that gives no offset."""
    maps: tuple[str, ...] | None = None
    """In a format that can read an inner object as a map or as columns, the objects that it has found to be maps."""
    pandas = PandasMetadata()
    open_ended = False
    """It may hold columns that `names` does not list, and can be asked for any."""
    sparse = False
    """Any column that it does not list is a sparse one without entries, unless some turn up."""
    cheap = False
    """Reading it again costs little."""

    @property
    def footprint(self) -> int:
        """About how many bytes of memory the reader itself takes."""
        return 4000 + 250 * len(self.names)

    @abstractmethod
    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        """Yield the chunks from `start` to `stop` or the end. The file's last one ends where the next file starts."""

    @abstractmethod
    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        """Return a short chunk as near to `share` of the way through as is cheap to reach, or None without rows.

        `file` is the file's index in its source, for the cursors.
        """

    def with_max_rows(self, rows: int) -> "Reader":
        """Return a reader whose chunks have at most so many rows, if that saves memory. Longer ones are split later."""
        return self

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        """Return the starts of later chunks, about `size` stored bytes apart, at which reading can begin at once."""
        return []

    def value_ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """Return the least and greatest value of those number columns for which the file records them."""
        return {}
