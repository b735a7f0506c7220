"""The one form in which what has been learned passes between solvers, for warm starts and hand-overs."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.prior.prior import Prior, Reason, Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import Quadratic
from streamgd.solvers.weights import Weights


@dataclass(frozen=True)
class Summary:
    objective: Objective
    basis: Basis
    statistics: Statistics
    """The scales of the columns, and how often each feature has occurred."""
    coefficients: Array
    unseen: Array
    """For each factor and output, the coefficient of a level that is new."""
    rows: Quadratic | None = None
    """The loss of the rows near the coefficients, with a matrix or a diagonal. None leaves only a place to start."""
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    approximate: bool = False
    """The quadratic already holds stand-ins for rows that were known only approximately."""
    step: int = 0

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
        return Prior.of(self.objective, self.statistics, self.basis, layout, self.shrinkage)

    def weights(self, layout: Layout) -> Weights:
        return self.basis.weights(self.coefficients, self.statistics, self.unseen, layout)

    def shrinkage_for(self, objective: Objective) -> Shrinkage:
        """Return what a fit to more rows keeps of the prior. All that the sums can show, it decides anew."""
        reasons, variances = self.shrinkage.reasons, self.shrinkage.variances
        kept = {Reason.CURVE} if not objective.estimates_prior else {Reason.CURVE, Reason.VALIDATED, Reason.SEPARATION}
        if objective.estimates_prior and not self.is_exact:
            kept |= {Reason.APPROXIMATE, Reason.WIDE, Reason.SPARSE}
        names = [name for name in variances if reasons.get(name) in kept]
        shrinkage = Shrinkage(
            {name: reasons[name] for name in names},
            {name: variances[name] for name in names},
            separating=self.shrinkage.separating,
        )
        # Without the matrix, the correction would be found from the new rows alone.
        return (
            shrinkage
            if self.is_exact or not objective.estimates_prior
            else replace(shrinkage, mundlak=self.shrinkage.mundlak)
        )
