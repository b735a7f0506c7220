"""What a pass over the data works out. One executor runs any of these, on threads or on a cluster."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from streamgd.batches.batch import Batch
from streamgd.batches.columns import FloatColumns
from streamgd.core.arrays import Array


class Extent(NamedTuple):
    """How many feature indices and labels have been handed out. In the first read these grow."""

    size: int
    labels: int


class Renumbering(NamedTuple):
    """The driver's number for each label and feature index that a worker has handed out in the first read."""

    labels: Array
    indices: Array


class Verdict(Enum):
    STOP = auto()
    """End the pass here."""
    KEEP = auto()
    """This batch and all later ones will be needed again, though they come from a stream."""


class Accumulator:
    """Sums over rows. This one sums nothing, so its pass only counts rows and finds levels."""

    activity = "Reading"
    """What a progress display says."""
    sees_held_out = False
    """It gets held-out rows with their weights."""
    learns = False
    """Its rows count as learned from."""
    measure_columns: Callable[[FloatColumns], Any] | None = None
    """`measure` from the bare target and numbers, which spares making a batch. It may decline with None."""

    def measure(self, batch: Batch) -> Any:
        """The costly share of the work. It runs on any thread, ahead of `update`, and changes nothing.

        In the first read the batch has no feature indices yet.
        """

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        """Take in a batch, in the order of the data."""
        return None

    def blank(self) -> Self:
        """One that has seen no row, for a worker. It is pickled."""
        return self

    def close(self) -> None:
        """A worker has given it all its rows, and is about to send it back."""

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        """Take in a worker's, in the order of the data."""

    def state(self) -> Any:
        """For a checkpoint: JSON values and arrays. None if it sums into something that is stored anyway."""

    def restore(self, state: Any) -> None:
        """Take up a checkpoint's state."""

    def running_loss(self) -> float | None:
        """For a progress display."""
        return None


class Epoch(Accumulator):
    """A pass that learns as it goes, so that the order of the rows matters.

    `update` gets the rows to learn, in order, as `measured`. On a cluster, workers learn side by side in rounds.
    """

    number: int
    shuffled: bool

    def arrange(self, batch: Batch, order: Array) -> Array:
        """The order in which to learn a shuffled batch that holds all the rows. It depends on them alone."""
        return order

    def end_round(self) -> None:
        """All workers of a round have been merged."""
