"""The two sides of a pass: an `Executor` runs it, and reports to the `Supervisor` that it runs for.

`local.py` and `cluster.py` have the executors. A training job is the supervisor that saves and shows progress.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from streamgd.batches.accumulator import Accumulator
from streamgd.engine.place import Counts, Place
from streamgd.engine.reading import BatchReader


class Supervisor:
    """Whoever a pass is run for. This base class saves nothing and shows nothing."""

    checkpoint_rows: float = math.inf
    """The most rows that should go by between two calls of `on_progress`."""

    def uninterrupted(self) -> AbstractContextManager[None]:
        """Return a context for a change that must be whole before anything is saved."""
        return nullcontext()

    def on_progress(self, rows: int, fraction: float | None = None) -> None:
        """Hear that so many more rows are done, and what fraction of the pass. The state is now fit to be saved.

        With no rows, the pass is only waiting.
        """


@dataclass
class Executor:
    """Runs passes over one source, and keeps `place` and `counts` up to date as it goes."""

    reader: BatchReader
    place: Place = field(default_factory=Place)
    counts: Counts = field(default_factory=Counts)
    """The job's counts, in which only the first read says how many rows there are of each kind."""
    supervisor: Supervisor = field(default_factory=Supervisor)
    passed: Counts = field(default_factory=Counts, init=False)
    """The plain sum of the counts of all batches that this executor has been through, in whichever pass."""

    def run(self, accumulator: Accumulator) -> None:
        """Feed the accumulator the rest of the pass that `place` is in."""
        raise NotImplementedError

    @contextmanager
    def taking_rows(self, accumulator: Accumulator, more: Counts) -> Iterator[None]:
        """Enclose the change that takes in some rows, and count them. No checkpoint can come between the two."""
        with self.supervisor.uninterrupted():
            yield
            self.passed.add(more)
            seen = more.rows if accumulator.learns else 0
            if self.place.first_read:
                self.counts.add(replace(more, rows_seen=seen))
                self.place.rows += more.rows_read
                self.place.learned += more.rows
            else:
                self.counts.add(Counts(rows_seen=seen, rows_read=more.rows_read))
