"""What a file format provides: a reader that cuts its file into chunks, each with an address."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from streamgd.data.chunk import Chunk, Cursor, Wanted
from streamgd.data.pandas_metadata import PandasMetadata


class Reader(ABC):
    """One file or table. Between calls it holds nothing open."""

    name: str
    names: Sequence[str]
    unlisted: tuple[str, ...] = ()
    """Further columns, which are read only if they are asked for."""
    weight: str | None = None
    offset: str | None = None
    """The columns that the format means as the rows' weights and offsets."""
    any_offset: str | None = None
    """The column of offsets, even where none has been seen. It is 0 in a row that gives none."""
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
        """About the bytes that it takes to keep it."""
        return 4000 + 250 * len(self.names)

    @abstractmethod
    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        """The chunks from `start` to `stop` or the end. The last one ends where the next file starts."""

    @abstractmethod
    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        """A short chunk as near to `share` of the way through as is cheap to reach, if there are rows."""

    def with_max_rows(self, rows: int) -> "Reader":
        """Return a reader whose chunks have at most so many rows, if that saves memory. Longer ones are split later."""
        return self

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        """Starts of chunks, about `size` stored bytes apart, at which reading can begin at once."""
        return []

    def value_ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The least and greatest value of those number columns for which the file records them."""
        return {}
