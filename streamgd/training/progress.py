"""Where a job stands. A checkpoint is the model plus this."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from streamgd.data import Cursor

Stage = Literal["survey", "pass", "epoch", "scoring", "done"]


@dataclass
class Progress:
    options: dict[str, Any]
    """As they were given, which a resumed job must repeat."""
    fingerprint: Any
    stage: Stage = "survey"
    shuffles: bool = False
    """SGD draws its rows from all over the spool."""
    on_cluster: bool = False
    round_size: int = 0
    """How many tasks of a cluster learn side by side before their models are merged."""
    first_read: bool = True
    """Rows are still being counted, and levels admitted."""
    rows: int = 0
    """In one reading of the data, whatever became of them."""
    learned: int = 0
    last_step: int | None = None

    spool: list[int] | None = None
    """If there is a spool, the number of rows in it after each batch."""
    spool_path: str | None = None
    needs_spool: bool = False
    adopted: bool = False
    """The spool began with the rows of an earlier job."""

    files: list[Any] = field(default_factory=list)
    """The records of the files that the model will have learned when the job ends."""

    cursor: list[int] = field(default_factory=list)
    batch: int = 0
    """How many batches, shuffle windows or shards of this pass are done."""
    row: int = 0
    """The rows done of the window under way, or the rows read in this pass of the source."""

    scores: list[float] = field(default_factory=lambda: [0.0] * 4)
    """Summed loss and weight of the learned rows, then of the held-out ones."""
    epoch_mark: list[float] = field(default_factory=lambda: [0.0, 0.0])
    curve_mark: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """SGD's summed loss and weight when the epoch began, and at the last point of the learning curve."""
    last_score: float | None = None
    satisfied: bool = False
    best_epoch: int = 0
    best_losses: list[float] = field(default_factory=list)

    @property
    def start(self) -> Cursor:
        return Cursor(*self.cursor)

    def begin(self, stage: Stage) -> None:
        self.stage, self.first_read, self.cursor, self.batch, self.row = stage, False, [], 0, 0


class Status(NamedTuple):
    """What a progress display shows."""

    activity: str
    fraction: float | None
    rows_read: int
    loss: float | None
