"""What a solver is, and what it may ask of the job that drives it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import MANY_LEVELS, Batch, Layout
from streamgd.core.arrays import Array
from streamgd.core.history import History
from streamgd.core.notes import Note
from streamgd.jit import Bound
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.solvers.interface.outcome import MeanLosses, Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.prior.prior import Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary

if TYPE_CHECKING:
    from streamgd.solvers.inference.information import Information

State = dict[str, Any]
"""JSON values and arrays, in dicts and lists."""
Deviation = Callable[[], float]


class Sampled(NamedTuple):
    rows: Batch
    complete: bool
    """They are all the data."""
    spread: bool
    """They come from all over the data, not only from its start."""


class Needs(NamedTuple):
    """What a solver's passes will need of the data."""

    rereads: bool
    """There will be more than one."""
    many: bool = False
    """So many that looking up the levels only once is worth a spool."""
    shuffles: bool = False
    """Rows must be drawn from all over the data."""


class JobView(Protocol):
    history: History

    @property
    def request(self) -> Request:
        """With the loss for the labels that have been met so far."""

    @property
    def layout(self) -> Layout: ...

    @property
    def rows(self) -> int | None:
        """That one pass learns from. Before the first has ended, an estimate."""

    @property
    def rows_seen(self) -> int: ...

    @property
    def repeatable(self) -> bool:
        """The source can be read again."""

    @property
    def spooled(self) -> bool: ...

    @property
    def on_cluster(self) -> bool: ...

    def sample(self) -> Sampled: ...

    def hand_over(self, solver: "Solver") -> None:
        """In the middle of a pass, another solver takes the place of the job's."""

    def looks_ordered(self) -> bool: ...

    def names(self, features: Array) -> list[str]:
        """The terms that have these coefficients: the dense ones first, then width + index."""


class Solver:
    """A job runs the pass that `next_pass` gives, takes `solved` in this one's place, and calls `end_pass`."""

    name: ClassVar[str]
    """Its name in a model file."""
    cheap_to_score: ClassVar[bool] = True
    """One more pass, to find its loss, is little beside those that it has taken."""

    @property
    def objective(self) -> Objective:
        raise NotImplementedError

    @property
    def statistics(self) -> Statistics:
        raise NotImplementedError

    @property
    def shrinkage(self) -> Shrinkage:
        """What the data has decided of its prior."""
        return Shrinkage()

    @property
    def step(self) -> int:
        raise NotImplementedError

    @property
    def passes(self) -> int:
        """Those of this job that have learned."""
        raise NotImplementedError

    @classmethod
    def start(cls, request: Request, sample: Sampled, layout: Layout) -> "Solver":
        raise NotImplementedError

    @classmethod
    def take_over(cls, earlier: "Solver", request: Request, layout: Layout, rereads: bool) -> "Solver":
        """One that adds to what another has learned. With `rereads`, the rows of its unfinished job come again."""
        raise NotImplementedError

    def summary(self, layout: Layout) -> Summary:
        """Return what it has learned, for another solver to carry on from."""
        return Summary.of_weights(self.objective, self.outcome(layout).weights, self.statistics.origin, layout)

    @classmethod
    def restore(cls, state: State, layout: Layout) -> "Solver":
        """Raises ValueError, TypeError or LookupError unless the parts fit together: kernels check no index."""
        raise NotImplementedError

    def state(self) -> State:
        raise NotImplementedError

    def prepare(self, job: JobView) -> Needs:
        """Before a job's first pass."""
        raise NotImplementedError

    def next_pass(self, job: JobView) -> Accumulator | None:
        """The pass that is under way or due, or None once it is done."""
        raise NotImplementedError

    def solved(self, job: JobView) -> "Solver":
        """After a pass, the work that takes long. This one is left whole, for a checkpoint to save."""
        return self

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        """After `solved`, the changes that must be whole."""

    def end_job(self, job: JobView) -> list[Note]:
        """Once `next_pass` has given None."""
        return []

    @property
    def losses(self) -> MeanLosses:
        return MeanLosses()

    @property
    def rows_seen(self) -> int | None:
        """If it counts them itself."""
        return None

    @property
    def stands_for_rows_read(self) -> bool:
        """In an unfinished job: what it has read so far need not be read again."""
        return True

    @property
    def has_learned_every_row(self) -> bool:
        return True

    def check_finite(self) -> None:
        """Raises DivergenceError unless it is fit to be saved."""

    def outcome(self, layout: Layout) -> Outcome:
        raise NotImplementedError

    def why_no_errors(self, layout: Layout) -> str | None:
        """Why its model can have no standard errors. `notes.py` has the words for each reason."""
        if self.objective.is_penalised:
            return "penalised"
        sizes = [*map(len, layout.groups), sum(len(bag.indices) for bag in layout.bags)]
        return "shrunk by steps" if max(sizes) > MANY_LEVELS else None

    @property
    def has_information(self) -> bool:
        """It knows the curvature at its fit. If not, errors take a pass to find that."""
        return False

    def information(self, layout: Layout) -> "Information":
        raise NotImplementedError

    def release(self) -> None:
        """The errors have been found, so what only they need can go."""

    def covariance(self, layout: Layout) -> Array | None:
        """Of all coefficients, given the data and the penalty: the dense ones first, then width + index."""
        return None

    def add_numbers(self, place: int, typical: Array) -> None:
        """Take in dense features that the earlier rows lacked."""
        raise NotImplementedError

    def add_factor(self, place: int) -> None:
        """Take in a factor that the earlier rows lacked."""

    def add_slopes(self, place: int) -> None:
        """Take in a last factor, whose multiplier was 0 in the earlier rows."""

    @property
    def counts_earlier_rows_as_missing(self) -> bool:
        """It wants `mark_missing_so_far` for each feature that joins."""
        return False

    def mark_missing_so_far(self, index: int) -> None:
        """All earlier rows had the feature of this index: a new column's missing flag or missing level."""

    def as_online(self) -> "OnlineSolver | None":
        """Itself, if it can learn events."""
        return None


class OnlineSolver(Solver):
    """A solver that also learns one event at a time."""

    remembers_rows: ClassVar[bool] = False
    """It fits earlier rows as it met them, so the scale of a feature may change only through `rescale`."""

    @classmethod
    def from_event(cls, request: Request, first: Batch, layout: Layout) -> Self:
        raise NotImplementedError

    def as_online(self) -> "OnlineSolver | None":
        return self

    def count_from(self, step: int, rows_seen: int) -> None:
        raise NotImplementedError

    @property
    def calibration(self) -> tuple[float, float]:
        """As in its outcome."""
        return 1.0, 0.0

    def learn(self, batch: Batch, size: int, loss: Loss) -> "OnlineSolver":
        """Learn rows in their order, given how many feature indices and which labels there are now.

        Returns the solver that carries on, which is another if the model has outgrown this one.
        """
        raise NotImplementedError

    def rescale(self, indices: Array, factors: Array) -> None:
        """These features, which few rows have had, are from now on divided by these factors."""

    def bind_learn(self, row: Batch, size: int) -> Bound | None:
        """A call that does the same for whichever row is in that batch, and returns 1.

        It returns 0 if it has left the row to `learn`, and less on divergence. It holds until the solver changes
        otherwise. `size` may leave room for indices to come. None if the next row must go through `learn`.
        """
        raise NotImplementedError

    def bind_predict(self, row: Batch, margins: Array) -> Bound:
        """A call that finds the margins of whichever row is in that batch, and returns the first."""
        raise NotImplementedError

    def bind_target_deviation(self, row: Batch) -> Deviation | None:
        """A call that finds the standard deviation of the target of whichever row is in that batch, if it can."""
        return None

    def bind_margin_deviation(self, row: Batch) -> Deviation | None:
        """The same for the posterior of the row's first margin, which leaves out the noise."""
        return None

    def divergence(self) -> Exception:
        raise NotImplementedError
