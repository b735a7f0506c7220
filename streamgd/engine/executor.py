"""What runs a pass, and what it tells the job that it runs for."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from streamgd.batches.accumulator import Accumulator
from streamgd.engine.place import Counts, Place
from streamgd.engine.reading import BatchReader


class Supervisor:
    """This one saves nothing and shows nothing."""

    checkpoint_rows: float = math.inf
    """It wants a chance to save at least this often."""

    def held(self) -> AbstractContextManager[None]:
        """Around a change that must be whole before anything is saved."""
        return nullcontext()

    def advanced(self, rows: int, fraction: float | None = None) -> None:
        """Between changes. With no rows, the pass is only waiting."""


@dataclass
class Executor:
    reading: BatchReader
    place: Place = field(default_factory=Place)
    counts: Counts = field(default_factory=Counts)
    supervisor: Supervisor = field(default_factory=Supervisor)
    passed: Counts = field(default_factory=Counts, init=False)
    """Of all batches that this executor has been through, in whichever pass."""

    def run(self, accumulator: Accumulator) -> None:
        """The rest of the pass that `place` is in."""
        raise NotImplementedError

    @contextmanager
    def counting(self, accumulator: Accumulator, more: Counts) -> Iterator[None]:
        """Around the change that takes in some rows. They are sorted into kinds only in the first read."""
        with self.supervisor.held():
            yield
            self.passed.add(more)
            seen = more.rows * accumulator.learns
            if self.place.first_read:
                self.counts.add(Counts(more.rows, seen, more.rows_read, more.held_out, more.skipped))
                self.place.rows += more.rows_read
                self.place.learned += more.rows
            else:
                self.counts.add(Counts(rows_seen=seen, rows_read=more.rows_read))
