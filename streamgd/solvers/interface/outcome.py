"""What a solver hands to the fitted model. It is stored apart from the solver, so serving needs no solver."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.objective.loss import Loss
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights


class MeanLosses(NamedTuple):
    """The mean losses of a solver's model as it stands, where they are known."""

    training: float | None = None
    holdout: float | None = None


@dataclass
class Outcome:
    """All that scoring and reports need of a solver."""

    solver: str
    """The name of the method, as reports show it."""
    loss: Loss
    step: int
    weights: Weights
    statistics: Statistics
    total_weight: float
    """The total weight of the rows that were learned, in the units of `weights.counts`."""
    details: dict[str, Any] = field(default_factory=dict)
    """The solver's own entries in the summary."""
    calibration: tuple[float, float] = (1.0, 0.0)
    """The slope and intercept that turn a margin into the link's scale."""
    inferable: bool = False
    """Whether the solver may have standard errors."""
    freedoms: Array = field(default_factory=lambda: np.zeros(0))
    """The degrees of freedom of each curve and then each shrunk factor, as far as the solver knows them, or NaN."""

    def for_serving(self) -> "Outcome":
        """Return it without the statistics that only learning needs."""
        statistics = self.statistics
        return replace(self, statistics=Statistics(statistics.origin, statistics.moments, classes=statistics.classes))

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless a restored model fits these features, since kernels check no index."""
        weights, outputs, width = self.weights, self.loss.outputs, layout.width
        require(weights.scaling.shape == (3, width), weights.dense.shape == (outputs, width))
        require(weights.sparse.shape == (layout.size, outputs), weights.counts.shape == (layout.size,))
        require(weights.unseen.shape == (len(layout.groups) - 1, outputs))
        require(len(self.calibration) == 2, self.freedoms.ndim == 1)
        self.statistics.check(width)
