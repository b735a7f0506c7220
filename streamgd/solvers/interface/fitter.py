"""What a solver has learned so far: the part of its interface that only reads.

The job, the reports and a solver that takes over all ask for this, at any moment between two batches.
"""

from streamgd.batches.batch import Layout
from streamgd.objective.objective import Objective
from streamgd.solvers.interface.outcome import MeanLosses, Outcome
from streamgd.solvers.prior.shrinkage import Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary


class Fitter:
    """Something that is fitting a linear model, and can say how far it has come."""

    @property
    def objective(self) -> Objective:
        """The loss and the penalties that it minimises."""
        raise NotImplementedError

    @property
    def statistics(self) -> Statistics:
        """The means, spreads and counts of the rows that it has learned from."""
        raise NotImplementedError

    @property
    def shrinkage(self) -> Shrinkage:
        """What the data has decided of its prior."""
        return Shrinkage()

    @property
    def step(self) -> int:
        """How many times it has updated the coefficients."""
        raise NotImplementedError

    @property
    def losses(self) -> MeanLosses:
        """The mean losses of the model as it stands, where it knows them without a further pass."""
        return MeanLosses()

    @property
    def rows_seen(self) -> int | None:
        """How many rows it has been shown, or None if it leaves the counting to the job."""
        return None

    def outcome(self, layout: Layout) -> Outcome:
        """Return the model as it stands, for scoring and reports."""
        raise NotImplementedError

    def summary(self, layout: Layout) -> Summary:
        """Return what it has learned, for another solver to carry on from."""
        return Summary.of_weights(self.objective, self.outcome(layout).weights, self.statistics.origin, layout)
