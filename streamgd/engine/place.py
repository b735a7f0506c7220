"""Where a reading of the data stands, and what it has counted."""

from collections import Counter
from dataclasses import dataclass, field

from streamgd.data import Cursor


@dataclass
class Counts:
    rows: int = 0
    """That can be learned from, in one pass."""
    rows_seen: int = 0
    """Learned from, over all passes."""
    rows_read: int = 0
    held_out: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    """By reason."""

    def add(self, other: "Counts") -> None:
        self.rows += other.rows
        self.rows_seen += other.rows_seen
        self.rows_read += other.rows_read
        self.held_out += other.held_out
        self.skipped = dict(Counter(self.skipped) + Counter(other.skipped))


@dataclass
class Place:
    first_read: bool = True
    """Rows are still being counted, and levels admitted."""
    rows: int = 0
    """In one reading of the data, whatever became of them."""
    learned: int = 0
    """Those that can be learned from."""

    by_block: bool = False
    """The job began in format 1 or 2, where a row's fold went by its block. It must keep its folds to the end."""
    shuffles: bool = False
    """An epoch draws its rows from all over the spool."""
    round_size: int = 0
    """How many tasks of a cluster learn side by side before they are merged."""
    spool: list[int] | None = None
    """If there is a spool, the number of rows in it after each batch."""
    spool_path: str | None = None
    needs_spool: bool = False
    adopted: bool = False
    """The spool began with the rows of an earlier job."""

    cursor: list[int] = field(default_factory=list)
    batch: int = 0
    """How many batches, shuffle windows or shards of this pass are done."""
    bundle: int = 0
    """How many shards of this pass the workers merge before the driver gets them."""
    row: int = 0
    """The rows done of the window under way, or the rows read in this pass of the source."""

    @property
    def start(self) -> Cursor:
        return Cursor(*self.cursor)

    def rewind(self) -> None:
        """A pass has ended."""
        self.first_read = False
        self.cursor = []
        self.batch = self.bundle = self.row = 0
