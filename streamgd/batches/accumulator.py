"""The interface of a pass over the data. An `Accumulator` says what to compute, and `engine/` feeds it the batches.

Each batch goes to `measure`, on any thread, and then to `update`, in the order of the data. On a cluster, each worker
fills a `blank` accumulator, which the driver takes in with `merge`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from streamgd.batches.batch import Batch
from streamgd.batches.columns import FloatColumns
from streamgd.core.arrays import Array


class Extent(NamedTuple):
    """How many feature indices (`size`) and class labels there are so far. In the first read these grow."""

    size: int
    labels: int


class Renumbering(NamedTuple):
    """The driver's number for each label and feature index that a worker has handed out in the first read."""

    labels: Array
    indices: Array


class Verdict(Enum):
    """What an accumulator may ask of the engine after a batch."""

    STOP = auto()
    """End the pass here."""
    KEEP = auto()
    """This batch and all later ones will be needed again, though they come from a stream."""


class Accumulator:
    """The base of all sums over rows. It sums nothing itself, so its pass only counts rows and finds levels."""

    activity = "Reading"
    """What a progress display says."""
    sees_held_out = False
    """Whether held-out rows keep their weights in its batches. Otherwise they have weight 0."""
    learns = False
    """Whether its rows add to the count of rows that the model has seen."""
    measure_columns: Callable[[FloatColumns], Any] | None = None
    """A quicker `measure` that takes the columns of the target and the numbers. If it returns None, a batch is made."""

    def measure(self, batch: Batch) -> Any:
        """Do the costly work on a batch, and return what `update` needs of it.

        It runs on any thread, ahead of `update`, and must change nothing. In the first read the batch has no feature
        indices yet.
        """

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        """Add a batch, and what `measure` returned for it, to the sums. Batches come in the order of the data."""
        return None

    def blank(self) -> Self:
        """Return an accumulator for the same pass that has seen no row. It is pickled, and sent to a worker."""
        return self

    def close(self) -> None:
        """Finish the sums on a worker, which has no more rows and is about to send them back."""

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        """Add a worker's sums, in the order of the data. Only in the first read is there a `renumbering`."""

    def state(self) -> Any:
        """Return the sums as JSON values and arrays for a checkpoint, or None if the solver stores them itself."""

    def restore(self, state: Any) -> None:
        """Take up the sums that `state` returned, to resume a pass."""

    def running_loss(self) -> float | None:
        """Return the mean loss of the pass so far for a progress display, or None if it is not known."""
        return None


class Epoch(Accumulator):
    """A pass that learns as it goes, so that the order of the rows matters.

    As `measured`, `update` gets the indices of the rows to learn, in order. On a cluster, workers learn side by side
    in rounds.
    """

    number: int  # of the epoch, which seeds its shuffle
    shuffled: bool  # whether the rows are to come in random order
    tile_rows = 1  # so many may be learned together, so an order is cut only at multiples of it

    def arrange(self, batch: Batch, order: Array) -> Array:
        """Return the order in which to learn a batch that holds all the data, given a random order of its rows."""
        return order

    def end_round(self) -> None:
        """Finish a round on a cluster, once all its workers' results have been merged."""
