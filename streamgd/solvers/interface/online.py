"""The interface of a solver that also learns events, one row at a time. `training/online/` drives it.

An event must take microseconds. So the `bind_` methods return a kernel that is bound once to a batch of one row,
which the caller fills again for each event. A bound call holds until the solver is changed in any other way.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.jit import Bound
from streamgd.objective.loss import Loss
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import Solver

Deviation = Callable[[], float]
"""A call that returns a standard deviation for the row that is then in its batch."""


class OnlineSolver(Solver):
    """A solver that updates its coefficients after each row, and so needs no pass."""

    remembers_rows: ClassVar[bool] = False
    """Whether it fits earlier rows as it met them, so the scale of a feature may change only through `rescale`."""

    @classmethod
    def from_event(cls, request: Request, first: Batch, layout: Layout) -> Self:
        """Return a solver for a new model of which only the first row is known. It has not yet learned that row."""
        raise NotImplementedError

    def count_from(self, step: int, rows_seen: int) -> None:
        """Set its counts of steps and rows, so that they go on from those of an earlier solver."""
        raise NotImplementedError

    @property
    def calibration(self) -> tuple[float, float]:
        """The slope and intercept that turn a margin into the link's scale."""
        return 1.0, 0.0

    def learn(self, batch: Batch, size: int, loss: Loss) -> "OnlineSolver":
        """Learn rows in their order, given how many feature indices and which labels there are now.

        Return the solver that carries on, which is another if the model has outgrown this one.
        """
        raise NotImplementedError

    def rescale(self, indices: Array, factors: Array) -> None:
        """Adapt to the division of these features by these factors from now on. Few rows have had them."""

    def outcome_for_row(self, indices: list[int], layout: Callable[[], Layout]) -> Outcome:
        """Return its outcome with the weights of `Weights.for_row`. For a large model, it must not read the others."""
        outcome = self.outcome(layout())
        return replace(outcome, weights=outcome.weights.for_row(indices))

    def bind_learn(self, row: Batch, size: int) -> Bound | None:
        """Return a call that learns the row, or None if the next row must go through `learn`.

        The call returns 1, or 0 if it has left the row to `learn`, or less on divergence.
        `size` may leave room for feature indices to come.
        """
        raise NotImplementedError

    def bind_predict(self, row: Batch, margins: Array) -> Bound:
        """Return a call that writes the row's margins into `margins`, and returns the first."""
        raise NotImplementedError

    def bind_margin_deviation(self, row: Batch) -> Deviation | None:
        """Return a call that finds the posterior standard deviation of the row's first margin, if it knows that."""
        return None

    def bind_target_deviation(self, row: Batch) -> Deviation | None:
        """Return a call that finds the standard deviation of the row's target, noise included, if it knows that."""
        return None

    def divergence(self) -> Exception:
        """Return the error that tells the user why the coefficients have overflowed."""
        raise NotImplementedError
