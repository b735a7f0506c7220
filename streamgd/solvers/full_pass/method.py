"""What the fitting loop asks of a step method, and the values that pass between the two.

`cholesky.py`, `schur.py`, `lbfgs.py` and `gradient_descent.py` each have one method. All losses and gradients here are
sums over the rows, and the *objective* is the summed loss plus the prior's penalty.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.preconditioning import Preconditioner
from streamgd.solvers.full_pass.schur_complement import ReducedSystem
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import Cells
from streamgd.solvers.sums.quadratic import Quadratic

NEAR_OPTIMUM = 1e-4
"""A fit with no more than this share of its loss to gain is near its optimum, and its steps can be trusted."""
_MOST_DENSE = 300  # coefficients of numbers whose Hessian is cheap enough to sum in every pass


@dataclass(frozen=True)
class FitProgress:
    """How far the loop has come."""

    steps: int = 0
    """How many points have been accepted."""
    passes: int = 0
    first_loss: float = 0.0
    """The mean loss of the first pass."""
    decrease: float = 0.0
    """The predicted decrease of the last step, or 0 if that step was refused."""
    rate: float | None = None
    """The rate of convergence: that decrease over the one before, if the two are of the same objective."""
    stride: float = 1.0
    """The multiple of the last step that was taken. It is above 1 if the step was extrapolated."""
    linear: bool = False
    """Whether Newton's steps converge only linearly, as they do while a coefficient diverges to infinity."""
    added_to_targets: float = 0.0
    """If not 0, this pass only finds a start. As in `glm`, each row's quadratic is taken at its target plus this."""
    information: bool = False
    """Whether the fit is over, and a last pass finds the expected curvature, for standard errors."""
    loss_changed: bool = False
    """Whether the loss has had a new parameter since the best sums were taken, so the next cannot be compared."""
    done: bool = False
    converged: bool = False
    separated: bool = False
    """Whether the fit has stopped at finite coefficients, though the optimum is infinite."""
    binding: tuple[str, ...] = ()
    """The monotone columns whose constraints have held the last step back."""


class Step(NamedTuple):
    """A step that a method proposes."""

    coefficients: Array
    """The point that it leads to."""
    decrease: float
    """By how much the objective is predicted to fall."""
    needs_refining: bool = False
    """Whether it has lost digits to rounding, which another pass would regain."""
    reduced: ReducedSystem | None = None
    """The system that a Schur step has solved, which standard errors need."""
    binding: tuple[str, ...] = ()
    """The monotone columns whose constraints hold it back."""


@dataclass(frozen=True)
class StepMethod:
    """A way to find a step from the sums of a pass. A subclass gives `step` and `tolerance`, and stores its fields."""

    name: ClassVar[str]
    """Its name in a model file."""
    solver: ClassVar[str]
    """Its name for `--solver`."""
    most_passes: ClassVar[int]
    """The default of `--epochs`."""
    is_newton: ClassVar[bool] = False
    """Whether its step goes to the minimum of the objective's quadratic approximation."""
    is_textbook: ClassVar[bool] = False
    """Whether it is kept as textbooks give it, so it takes no prior but `--l1` and `--l2`."""
    rounding: ClassVar[float] = 1e-13
    """The share of the objective by which a point may seem worse than the best, and still be accepted."""

    def check(self, shape: tuple[int, ...], width: int) -> None:
        """Raise ValueError unless a restored method suits coefficients of this shape, of which `width` are dense."""

    # What a pass sums for it

    def span(self, objective: Objective, width: int, size: int) -> int:
        """Return for how many of the `size` features, of which the first `width` are dense, a pass sums the Hessian."""
        return width if width * objective.loss.outputs <= _MOST_DENSE and not objective.l1 else 0

    def hessian_blocks(self, objective: Objective, width: int) -> int:
        """Return how many Hessians among the dense features a pass sums into `Quadratic.blocks`."""
        return 0

    def cells(self, layout: Layout) -> Cells | None:
        """Return the empty cells of a pass, if it sums any."""
        return None

    def left_out(self, layout: Layout) -> Array:
        """Return a mask of the absorbed levels whose rows a pass leaves out. It is empty if there are none."""
        return np.zeros(0, bool)

    # Stepping

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        """Return whether the point on trial is no worse than the best so far, but for rounding."""
        return objective_at(sums, prior) <= objective_at(best, prior) * (1 + self.rounding)

    def after_accepting(
        self, sums: Quadratic, previous: Quadratic | None, prior: Prior
    ) -> tuple["StepMethod", Quadratic]:
        """Return the method with what it learns from the move from `previous` to `sums`, and the sums to step from."""
        return self, sums

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        """Return the step from the point of these sums."""
        raise NotImplementedError

    def first_point(self, sums: Quadratic, prior: Prior) -> Array:
        """Return where to start, given the sums of a pass that took each row's quadratic at its own target."""
        return self.step(sums, prior).coefficients

    def trusts(self, step: Step, sums: Quadratic, progress: FitProgress) -> bool:
        """Return whether a step is part of the model before a pass has tried it, should the fit be cut short."""
        return False

    def tolerance(self, prior: Prior) -> float:
        """Return the share of the loss below which a predicted decrease means convergence."""
        raise NotImplementedError

    def for_next_pass(self, step: Step | None, layout: Layout) -> "StepMethod":
        """Return the method for the pass after this step, or after a refusal. It is usually this one."""
        return self

    def without_history(self) -> "StepMethod":
        """Return the method without what only further steps need."""
        return self

    # What the prior's update needs

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        """Return the posterior of the coefficients, as nearly as the sums tell."""
        return Preconditioner(sums, prior).posterior()

    def variance_rounds(self, sums: Quadratic, prior: Prior) -> int:
        """Return how many rounds of empirical Bayes are worth their time before the next pass."""
        return 1

    def fits_from_levels(self, sums: Quadratic, prior: Prior, features: Array) -> Mundlak:
        """Return these features' least-squares fits from the shrunk levels, or none if the sums do not allow that.

        In place of each multiple's prior precision it gives the feature's mean square, for the caller to scale.
        """
        return Mundlak.empty()


def objective_at(sums: Quadratic, prior: Prior) -> float:
    """Return the summed loss plus the penalty, at the point of these sums."""
    return sums.loss * sums.weight + prior.penalty(sums.coefficients)


def standard_gradient(sums: Quadratic, prior: Prior) -> Array:
    """Return the gradient of the objective without its lasso term, in standard coordinates."""
    frame = prior.frame
    return np.asarray(frame.gradient_to_standard(sums.gradient) + prior.gradient(frame.to_standard(sums.coefficients)))
