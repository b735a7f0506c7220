"""What a solver contributes to standard errors. `solvers/inference/` turns that into a covariance."""

from streamgd.batches.batch import MANY_LEVELS, Layout
from streamgd.solvers.inference.information import Information
from streamgd.solvers.interface.fitter import Fitter


class SupportsErrors(Fitter):
    """A solver whose model may get standard errors. The defaults suit one that keeps no curvature."""

    def why_no_errors(self, layout: Layout) -> str | None:
        """Return why its model can have no standard errors, if so. `core/notes.py` has the words for each reason."""
        if self.objective.is_penalised:
            return "penalised"
        if layout.grids:
            return "curves"
        sizes = [*map(len, layout.groups), sum(len(bag.indices) for bag in layout.bags)]
        return "shrunk by steps" if max(sizes) > MANY_LEVELS else None

    @property
    def has_information(self) -> bool:
        """Whether it knows the curvature at its fit. If not, standard errors take a pass to find that."""
        return False

    def information(self, layout: Layout) -> Information:
        """Return the curvature at its fit. Call it only if `has_information`."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what only the standard errors needed, now that they have been found."""
