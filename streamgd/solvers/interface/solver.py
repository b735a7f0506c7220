"""The contract between a solver and the job that feeds it passes over the data.

`training/stages/solving.py` drives it:

    solver.prepare(job)
    while accumulator := solver.next_pass(job):
        job.run(accumulator)
        solver = solver.solve(job)
        solver.end_pass(accumulator, job)
    solver.end_job(job)
"""

from typing import ClassVar, NamedTuple, Protocol

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.core.history import History
from streamgd.core.notes import Note
from streamgd.solvers.interface.errors import SupportsErrors
from streamgd.solvers.interface.fitter import Fitter
from streamgd.solvers.interface.new_columns import TakesNewColumns
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.storing import Storable


class EncodedSample(NamedTuple):
    """A sample of the source as numbers, from which a solver plans its work."""

    rows: Batch
    complete: bool
    """Whether they are all the data."""
    spread: bool
    """Whether they come from all over the data, not only from its start."""


class Needs(NamedTuple):
    """What a solver's passes will need of the data, so that the job can decide on a spool and a shuffle."""

    rereads: bool
    """Whether there will be more than one pass."""
    many: bool = False
    """Whether there will be so many that looking up the levels only once is worth a spool."""
    shuffles: bool = False
    """Whether rows must be drawn from all over the data."""


class JobView(Protocol):
    """What a solver may ask of the job that drives it."""

    history: History
    """The losses along the way, for plots. The solver records them."""

    @property
    def request(self) -> Request:
        """What the user asks for, with the loss for the labels that have been met so far."""

    @property
    def layout(self) -> Layout:
        """What the feature indices that have been handed out so far stand for."""

    @property
    def rows(self) -> int | None:
        """How many rows one pass learns from. Until the first has ended it is an estimate, or None."""

    @property
    def rows_seen(self) -> int:
        """How many rows have been learned from, counting each once in every pass."""

    @property
    def repeatable(self) -> bool:
        """Whether the source can be read again."""

    @property
    def spooled(self) -> bool:
        """Whether the encoded rows are kept for later passes."""

    @property
    def on_cluster(self) -> bool:
        """Whether passes run on Dask workers."""

    def sample(self) -> EncodedSample:
        """Return a sample of the rows."""

    def hand_over(self, solver: "Solver") -> None:
        """Let this solver take the place of the job's, in the middle of a pass."""

    def looks_ordered(self) -> bool:
        """Return whether the rows seem to be sorted, so that their order would mislead stochastic steps."""

    def names(self, features: Array) -> list[str]:
        """Return the names of the terms that have these coefficients: the dense ones first, then width + index."""


class LearnsByPasses:
    """A solver that asks for one pass over the data at a time, and takes a step from what each has summed."""

    cheap_to_score: ClassVar[bool] = True
    """Whether one more pass, to find its loss, is little beside those that it has taken."""

    def prepare(self, job: JobView) -> Needs:
        """Get ready for a job's first pass, and return what the passes will need."""
        raise NotImplementedError

    def next_pass(self, job: JobView) -> Accumulator | None:
        """Return the pass that is under way or due, or None once the fit is done."""
        raise NotImplementedError

    def solve(self, job: JobView) -> "Solver":
        """Do the slow work that follows a pass, and return the solver that carries on.

        A signal may interrupt it, so it must leave this solver whole for a checkpoint to save.
        """
        raise NotImplementedError

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        """Make the quick changes that follow `solve`. Signals wait meanwhile."""

    def end_job(self, job: JobView) -> list[Note]:
        """Finish the fit once `next_pass` has given None, and return the notes for the user."""
        return []

    @property
    def passes(self) -> int:
        """How many passes of this job it has learned from."""
        raise NotImplementedError

    @property
    def stands_for_rows_read(self) -> bool:
        """Whether it holds all that the rows of an unfinished job have told, so that they need not be read again."""
        return True

    @property
    def has_learned_every_row(self) -> bool:
        """Whether it has gone through all the rows at least once, which a limit on its steps may prevent."""
        return True


class Solver(LearnsByPasses, Storable, TakesNewColumns, SupportsErrors, Fitter):
    """A method of fitting the model. `choice.py` picks one for a new model, and `hand_over.py` for a trained one."""

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> "Solver":
        """Return a solver for a new model."""
        raise NotImplementedError

    @classmethod
    def take_over(cls, earlier: "Solver", request: Request, layout: Layout, rereads: bool) -> "Solver":
        """Return a solver that adds to what another has learned.

        With `rereads`, the rows of the other's unfinished job will come again.
        """
        raise NotImplementedError

    def solve(self, job: JobView) -> "Solver":
        return self
