"""What the fitting loop asks of a method of stepping. All losses and gradients are sums over the rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.preconditioning import Preconditioner
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import Cells
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

if TYPE_CHECKING:
    from streamgd.solvers.full_pass.schur_complement import ReducedSystem

NEAR = 1e-4
"""A fit with no more than this share of its loss to gain is near its optimum, and its steps can be trusted."""
_MOST_DENSE = 300  # coefficients whose whole curvature is worth summing in every pass


@dataclass(frozen=True)
class FitProgress:
    """Where the loop stands."""

    steps: int = 0
    passes: int = 0
    first_loss: float = 0.0
    """The mean loss of the first pass."""
    decrease: float = 0.0
    """What the last step was predicted to gain, or 0 if it was refused."""
    rate: float | None = None
    """That over the same for the step before, if the two compare."""
    stride: float = 1.0
    """The multiple of the last step that was taken."""
    linear: bool = False
    """Newton's steps each gain a fixed share, as they do while a coefficient runs off to infinity."""
    added_to_targets: float = 0.0
    """If given, this pass only finds a start. As in `glm`, each row's quadratic is taken at its target plus this."""
    information: bool = False
    """The fit is over, and a last pass finds the expected curvature, for standard errors."""
    done: bool = False
    converged: bool = False
    separated: bool = False
    """It has stopped at finite coefficients, though the optimum is infinite."""


class Step(NamedTuple):
    coefficients: Array
    """The point that it leads to."""
    decrease: float
    """By how much the objective is predicted to fall."""
    refine: bool = False
    """It has lost digits to rounding, which another pass would regain."""
    reduced: "ReducedSystem | None" = None
    """Of a Schur step, the system that it has solved."""


@dataclass(frozen=True)
class StepMethod:
    name: ClassVar[str]
    """Its name in a model file."""
    solver: ClassVar[str]
    """Its name for `--solver`."""
    most_passes: ClassVar[int]
    newton: ClassVar[bool] = False
    """Its step goes to the minimum of the quadratic."""
    textbook: ClassVar[bool] = False
    """It takes no prior but `--l1` and `--l2`."""

    def check(self, shape: tuple[int, ...], width: int) -> None:
        """Raise ValueError unless a restored method fits coefficients of this shape."""

    def span(self, objective: Objective, width: int, size: int) -> int:
        """Return for how many of `size` features a pass sums a matrix."""
        return width if width * objective.loss.outputs <= _MOST_DENSE and not objective.l1 else 0

    def blocks(self, objective: Objective, width: int) -> int:
        """Return how many of `Quadratic.blocks` a pass sums."""
        return 0

    def cells(self, layout: Layout) -> Cells | None:
        """Return the empty cells of a pass, if it sums any."""
        return None

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        """Whether the point on trial is no worse than the best so far, but for rounding."""
        return objective_at(sums, prior) <= objective_at(best, prior) * (1 + (1e-9 if self.newton else 1e-13))

    def after(self, best: Quadratic | None, sums: Quadratic, prior: Prior) -> tuple["StepMethod", Quadratic]:
        """Return the method once it has seen a pass that was accepted, and the sums to step from."""
        return self, sums

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        return Preconditioner(sums, prior).posterior()

    def rounds(self, sums: Quadratic, prior: Prior) -> int:
        """Return how often the variances are worth updating before the next pass."""
        return 1

    def fits_from_levels(self, sums: Quadratic, prior: Prior, features: Array) -> Mundlak:
        """Return these features' fits from the shrunk levels, if the sums allow. Each precision is a mean square."""
        return Mundlak.none()

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        raise NotImplementedError

    def first_point(self, sums: Quadratic, prior: Prior) -> Array:
        """Return where to start, given the sums of a pass that took each row's quadratic at its own target."""
        return self.step(sums, prior).coefficients

    def trusts(self, step: Step, sums: Quadratic, progress: FitProgress) -> bool:
        """Whether a step is part of the model before a pass has tried it."""
        refused = progress.steps < progress.passes
        return self.newton and step.decrease <= sums.totals[LOSS] * (NEAR if refused else 1)

    def tolerance(self, prior: Prior) -> float:
        """Return the share of the loss below which a predicted decrease means convergence."""
        raise NotImplementedError

    def following(self) -> "StepMethod":
        """Return the method for the next pass."""
        return self

    def finished(self) -> "StepMethod":
        """Return the method without what only further steps need."""
        return self


def objective_at(sums: Quadratic, prior: Prior) -> float:
    """Return the summed loss plus the penalty."""
    return sums.loss * sums.weight + prior.penalty(sums.coefficients)


def standard_gradient(sums: Quadratic, prior: Prior) -> Array:
    """Return the gradient of the loss and the normal prior, in standard coordinates."""
    frame = prior.frame
    return np.asarray(frame.gradient_to_standard(sums.gradient) + prior.gradient(frame.to_standard(sums.coefficients)))
