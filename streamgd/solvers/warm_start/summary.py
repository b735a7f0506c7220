"""The one form in which what has been learned passes between solvers, for warm starts and hand-overs.

Every solver gives a `Summary` through `summary`, and can start from one in `take_over`. So no pair of solvers needs a
converter of its own.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Reason, Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import Quadratic
from streamgd.solvers.weights import Weights


@dataclass(frozen=True)
class Summary:
    """A fitted model, with as much as is known of the rows and the prior behind it."""

    objective: Objective
    basis: Basis
    """The coordinates of `coefficients` and `rows`."""
    statistics: Statistics
    """The scales of the columns, and how often each feature has occurred."""
    coefficients: Array
    unseen: Array
    """For each factor and output, the coefficient of a level that is new."""
    rows: Quadratic | None = None
    """The loss of the rows near the coefficients, with a matrix or a diagonal. None leaves only a place to start."""
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    approximate: bool = False
    """Whether the quadratic already holds stand-ins for rows that were known only approximately."""
    step: int = 0
    """How many times the coefficients have been updated."""

    @classmethod
    def of_weights(cls, objective: Objective, weights: Weights, origin: Array, layout: Layout) -> Self:
        """Return the summary of a model that knows nothing of the rows behind it."""
        basis = Basis.shifted(origin, objective.intercept)
        theta = np.vstack([weights.dense.T, weights.sparse])
        coefficients = CoordinateFrame(basis, weights.scaling, layout.flags).from_standard(theta)
        return cls(objective, basis, Statistics.empty(origin), coefficients, weights.unseen)

    @property
    def is_exact(self) -> bool:
        """Whether the quadratic is the rows' loss everywhere, so that adding to it equals training on all rows."""
        return bool(self.rows and self.rows.whole and self.objective.loss.quadratic and not self.approximate)

    def prior(self, layout: Layout) -> Prior:
        """Return the prior that the model was fitted under."""
        return Prior.of(self.objective, self.statistics, self.basis, layout, self.shrinkage)

    def weights(self, layout: Layout) -> Weights:
        """Return the model in the form that scores rows."""
        return self.basis.weights(self.coefficients, self.statistics, self.unseen, layout)

    def shrinkage_for(self, objective: Objective) -> Shrinkage:
        """Return the part of the shrinkage that a fit to more rows keeps. What its sums can show, it finds anew."""
        old, kept, mundlak = self.shrinkage, {Reason.CURVE}, None
        if objective.estimates_prior:
            kept |= {Reason.VALIDATED, Reason.SEPARATION}
            if not self.is_exact:
                kept |= {Reason.APPROXIMATE, Reason.WIDE, Reason.SPARSE}
                mundlak = old.mundlak  # without the matrix, it would be found from the new rows alone
        names = [name for name in old.variances if old.reasons.get(name) in kept]
        return Shrinkage(
            reasons={name: old.reasons[name] for name in names},
            variances={name: old.variances[name] for name in names},
            separating=old.separating,
            mundlak=mundlak,
        )
