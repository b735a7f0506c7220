"""What a way of searching for the penalty is."""

from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.errors import DataError
from streamgd.objective.objective import Limits
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.solver import Job, State
from streamgd.solvers.tuning.passes import ByFold
from streamgd.solvers.tuning.path import PenaltyPath


class Found(NamedTuple):
    """Where things stand after a pass."""

    method: FullPass
    """The model so far."""
    search: "Search | None"
    """None once the choice is made, and the method is left to converge."""
    path: PenaltyPath | None = None


class Search:
    name: ClassVar[str]

    def next_pass(self, method: FullPass, layout: Layout) -> ByFold:
        raise NotImplementedError

    def after_pass(self, method: FullPass, job: Job) -> Found:
        """This search and the method are left whole, for a checkpoint to save."""
        raise NotImplementedError

    def state(self, method: FullPass) -> State:
        raise NotImplementedError

    @classmethod
    def restore(cls, stored: State, method: FullPass, layout: Layout) -> Self:
        raise NotImplementedError


def unending(limits: Limits) -> Limits:
    """A fit that has converged must go on while its penalty may change."""
    return replace(limits, tol=0.0, stop_loss=None)


def with_rows(weights: Array, least: int) -> Array:
    """The folds that have rows."""
    if len(used := np.flatnonzero(weights)) < least:
        raise DataError("There are too few rows, or clusters, to cross-validate. Give the penalty as a number.")
    return used
