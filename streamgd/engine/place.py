"""Where a job stands in its data, and how many rows it has counted.

An executor changes both with each batch. Checkpoints store them, so the fields' names are part of the file format.
"""

from collections import Counter
from dataclasses import dataclass, field

from streamgd.data import Cursor


@dataclass
class Counts:
    """Numbers of rows, by what became of them."""

    rows: int = 0
    """The rows that can be learned from, each counted once."""
    rows_seen: int = 0
    """The rows that were learned from, counted again in each pass."""
    rows_read: int = 0
    """All rows, counted again in each pass."""
    held_out: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    """The rows that were left out, by the reason."""
    filled: int = 0
    """Those of `rows` in which a missing number was filled in."""

    def add(self, other: "Counts") -> None:
        """Add the other counts to these."""
        self.rows += other.rows
        self.rows_seen += other.rows_seen
        self.rows_read += other.rows_read
        self.held_out += other.held_out
        self.filled += other.filled
        self.skipped = dict(Counter(self.skipped) + Counter(other.skipped))


@dataclass
class Place:
    """All that the engine needs in order to resume a pass at the batch where it stopped."""

    # What the first read finds
    first_read: bool = True
    """Whether this is the first pass, in which rows are counted and new levels get their indices."""
    rows: int = 0
    """The rows of the source, whatever became of them."""
    learned: int = 0
    """The rows of the source that can be learned from."""

    # How the job reads, in all its passes
    by_block: bool = False
    """Whether the job began in format 1 or 2, where a row's fold went by its block. It must keep those folds."""
    shuffles: bool = False
    """Whether an epoch draws its rows from all over the spool."""
    round_size: int = 0
    """How many tasks of a cluster learn side by side before they are merged, or 0 before the first round."""
    spool: list[int] | None = None
    """The number of rows in the spool after each batch, or None if there is no spool."""
    spool_path: str | None = None
    """The common start of the paths of the spool's files, if they outlive the process."""
    needs_spool: bool = False
    """Whether the job cannot do without a spool. Otherwise a spool only saves time."""
    adopted: bool = False
    """Whether the spool began with the rows of an earlier job."""

    # The pass that is under way
    cursor: list[int] = field(default_factory=list)
    """The fields of the `Cursor` after the last block. It is empty at the start, and in a pass over the spool."""
    batch: int = 0
    """How many batches, shuffle windows, shards or tasks are done, whichever the pass goes by."""
    bundle: int = 0
    """How many shards the workers merge before the driver gets them, or 0 until that is chosen."""
    row: int = 0
    """The rows that are done: of the current window in a shuffled epoch, and otherwise of the pass."""

    @property
    def start(self) -> Cursor:
        """Where in the source the pass goes on."""
        return Cursor(*self.cursor)

    @property
    def spooled_rows(self) -> int:
        return self.spool[-1] if self.spool else 0

    def rewind(self) -> None:
        """Go back to the start of the data, after a pass has ended."""
        self.first_read = False
        self.cursor = []
        self.batch = self.bundle = self.row = 0
