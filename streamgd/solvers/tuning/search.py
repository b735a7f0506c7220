"""What `TuningSolver` asks of a search for the penalty. `matrix_search.py` and `refit_search.py` each have one."""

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
    """Where a search stands after a pass."""

    fit: Fit
    """The model so far."""
    search: "PenaltySearch | None"
    """The search for the next pass. It is None once the choice is made, and the fit is left to converge."""
    path: PenaltyPath | None = None
    """The held-out losses, if this pass has given any."""


@dataclass
class PenaltySearch:
    """A way to find the penalty with the least held-out loss. It holds the sums of the pass under way."""

    name: ClassVar[str]
    """Its name in a checkpoint."""

    def next_pass(self, fit: Fit, layout: Layout) -> ByFold:
        """Return the pass that is under way or due, which sums into this search."""
        raise NotImplementedError

    def after_pass(self, fit: Fit, job: JobView) -> SearchResult:
        """Return what follows from that pass. This search and the fit are left whole, for a checkpoint to save."""
        raise NotImplementedError

    def check(self, fit: Fit, layout: Layout) -> None:
        """Raise ValueError unless a restored search suits the fit."""
        raise NotImplementedError


def check_enough_folds(weights: Array, least: int) -> None:
    """Raise DataError unless at least so many folds have rows, given the weight of each."""
    if np.count_nonzero(weights) < least:
        raise DataError("There are too few rows, or clusters, to cross-validate. Give the penalty as a number.")
