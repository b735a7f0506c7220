"""Limited-memory BFGS, for models too wide for a matrix (Nocedal and Wright, Numerical Optimization, chapter 7).

It works in standard coordinates, and starts each step from `preconditioning.py`. There is no line search: the loop
retreats from a step that fails, and least squares finds the exact minimum along a step without a further pass. With an
L1 penalty it keeps to one orthant in each step (OWL-QN; Andrew and Gao, 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from streamgd.core.arrays import Array, require
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.method import FitProgress, Step, StepMethod, standard_gradient
from streamgd.solvers.full_pass.preconditioning import MOST_LEVEL_MOVE, Preconditioner, Spectrum
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Reason
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

MOST_IN_A_SPECTRUM = 2100
"""An embedding of 2,048 numbers and a few more. Of more numbers than this, only the Hessian's diagonal is known."""
_MOST_IN_A_BLOCK = 64  # numbers whose Hessian is cheap enough to sum for each class in every pass
_HISTORY_BYTES = 192 << 20  # bounds the memory of a model with millions of coefficients
_FEWEST_PAIRS, _MOST_PAIRS = 3, 30  # in the history. Each costs a few products with all coefficients in every step.


@dataclass(frozen=True)
class LBFGS(StepMethod):
    """L-BFGS, with its history of steps, oldest first."""

    name: ClassVar[str] = "lbfgs"
    solver: ClassVar[str] = "lbfgs"
    most_passes: ClassVar[int] = 300

    steps: list[Array] = field(default_factory=list)
    changes: list[Array] = field(default_factory=list)
    """How the loss's gradient changed over each step. The prior is left out, since it may yet change."""
    spectrum: Spectrum | None = None
    """The correlations of numbers that are too many to sum in every pass, once the first has found them."""
    least_tolerance: float = 1e-10

    def check(self, shape: tuple[int, ...], width: int) -> None:
        require(len(self.steps) == len(self.changes), *(array.shape == shape for array in self.steps + self.changes))
        if self.spectrum:
            require(self.spectrum.values.shape == (width,), self.spectrum.vectors.shape == (width, width))

    def hessian_blocks(self, objective: Objective, width: int) -> int:
        """Where the numbers have no whole Hessian, few get one for each output, and many get one for the spectrum."""
        if self.span(objective, width, width) or objective.l1:
            return 0
        if width <= _MOST_IN_A_BLOCK:
            return objective.loss.outputs
        return 1 if width <= MOST_IN_A_SPECTRUM and not self.spectrum else 0

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        """With an exact line search, even a step that went too far leads to the best point along it."""
        return _has_exact_search(prior) or super().accepts(sums, best, prior, progress)

    def after_accepting(
        self, sums: Quadratic, previous: Quadratic | None, prior: Prior
    ) -> tuple[StepMethod, Quadratic]:
        """Add the last step to the history, if the objective is convex along it."""
        method, frame = self, prior.frame
        if len(sums.blocks) == 1:
            method = replace(self, spectrum=Spectrum.of(sums, prior))
            sums = replace(sums, blocks=np.zeros((0, 0, 0)))
        if not previous:
            return method, sums
        step = frame.to_standard(sums.coefficients - previous.coefficients)
        change = frame.gradient_to_standard(sums.gradient - previous.gradient)
        if (curvature := float(np.vdot(step, change + prior.gradient(step)))) > 0:
            pairs = np.clip(_HISTORY_BYTES // (2 * step.nbytes), _FEWEST_PAIRS, _MOST_PAIRS)
            method = replace(method, steps=[*self.steps, step][-pairs:], changes=[*self.changes, change][-pairs:])
            if _has_exact_search(prior):
                slope = float(np.vdot(step, standard_gradient(previous, prior)))
                sums = _interpolate(previous, sums, -slope / curvature)
        return method, sums

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        """Return the step -B g for the estimated inverse Hessian B, with the predicted decrease g' B g / 2."""
        frame, has_l1 = prior.frame, bool(prior.objective.l1)
        theta, gradient = frame.to_standard(sums.coefficients), standard_gradient(sums, prior)
        if has_l1:
            theta[np.abs(theta) < 1e-12 * np.abs(theta).max()] = 0  # what the change of coordinates has left of a 0
            gradient = _pseudo_gradient(theta, gradient, prior.l1)
        precondition = Preconditioner(sums, prior, self.spectrum).for_steps(gradient)
        direction = -self._inverse_times(gradient, precondition, prior)
        if has_l1:  # a coefficient leaves 0 only downhill
            direction[(theta == 0) & (direction * gradient >= 0) & ~prior.in_curves[:, None]] = 0
        if prior.objective.loss.link is not IDENTITY:
            indexed = slice(frame.width, None)
            most_move = MOST_LEVEL_MOVE + np.abs(theta[indexed]) / 2
            most_move[prior.in_curves[indexed]] = np.inf  # a curve with some points held back would have kinks
            direction[indexed] = np.clip(direction[indexed], -most_move, most_move)
        moved = theta + direction
        if has_l1:  # and stops at 0 rather than cross it
            moved[(moved * theta < 0) & (prior.l1 > 0)] = 0
        return Step(frame.from_standard(moved), -float(np.vdot(gradient, direction)) / 2)

    def _inverse_times(self, gradient: Array, precondition: Callable[[Array], Array], prior: Prior) -> Array:
        """Return the estimated inverse Hessian times the gradient, by the two-loop recursion (their algorithm 7.4).

        The prior's share of each change is added anew in both loops, which spares a second history's memory.
        """
        vector, scale = gradient.copy(), 1.0
        first_loop: list[tuple[Array, Array, float, float]] = []
        for step, loss_change in zip(self.steps[::-1], self.changes[::-1], strict=True):
            change = loss_change + prior.gradient(step)
            if not (curvature := np.vdot(step, change)) > 0:
                continue
            if not first_loop:
                scale = curvature / np.vdot(change, precondition(change))
            alpha = np.vdot(step, vector) / curvature
            first_loop.append((step, loss_change, alpha, curvature))
            vector -= alpha * change
        vector = precondition(vector) * scale
        for step, loss_change, alpha, curvature in reversed(first_loop):
            beta = np.vdot(loss_change + prior.gradient(step), vector) / curvature
            vector += (alpha - beta) * step
        return vector

    def tolerance(self, prior: Prior) -> float:
        """Variances from the data are so uncertain that more digits would not show, those from held-out rows most."""
        if Reason.VALIDATED in prior.shrinkage.reasons.values():
            return max(self.least_tolerance, 1e-3)
        if prior.is_estimated:
            return max(self.least_tolerance, 1e-5)
        return self.least_tolerance

    def without_history(self) -> StepMethod:
        return LBFGS()

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        return Preconditioner(sums, prior, self.spectrum).posterior()


def _pseudo_gradient(theta: Array, gradient: Array, l1: Array) -> Array:
    """Return the subgradient of least size of the objective with its L1 penalty, given the gradient without it."""
    return np.asarray(np.where(theta == 0, gradient - np.clip(gradient, -l1, l1), gradient + l1 * np.sign(theta)))


def _has_exact_search(prior: Prior) -> bool:
    """Return whether the objective is quadratic, so that the sums at two points give its minimum along their line."""
    return prior.objective.loss.quadratic and not prior.objective.l1


def _interpolate(first: Quadratic, second: Quadratic, share: float) -> Quadratic:
    """Return the sums of a quadratic loss at first + share * (second - first), without another pass."""
    step, change = share * (second.coefficients - first.coefficients), share * (second.gradient - first.gradient)
    totals = second.totals.copy()
    totals[LOSS] = first.totals[LOSS] + np.vdot(step, first.gradient + change / 2)
    return replace(second, coefficients=first.coefficients + step, gradient=first.gradient + change, totals=totals)
