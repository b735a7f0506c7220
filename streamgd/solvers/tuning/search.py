"""What a way of searching for the penalty is."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.tuning.passes import ByFold


class SearchResult(NamedTuple):
    """Where things stand after a pass."""

    fit: Fit
    """The model so far."""
    search: "PenaltySearch | None"
    """None once the choice is made, and the fit is left to converge."""
    path: PenaltyPath | None = None


@dataclass
class PenaltySearch:
    name: ClassVar[str]

    def next_pass(self, fit: Fit, layout: Layout) -> ByFold:
        raise NotImplementedError

    def after_pass(self, fit: Fit, job: JobView) -> SearchResult:
        """This search and the fit are left whole, for a checkpoint to save."""
        raise NotImplementedError

    def check(self, fit: Fit, layout: Layout) -> None:
        """Raise ValueError unless a restored search suits the fit."""
        raise NotImplementedError


def with_rows(weights: Array, least: int) -> Array:
    """The folds that have rows."""
    if len(used := np.flatnonzero(weights)) < least:
        raise DataError("There are too few rows, or clusters, to cross-validate. Give the penalty as a number.")
    return used
