"""Limited-memory BFGS, for models too wide for a matrix (Nocedal and Wright, Numerical Optimization, chapter 7).

With an L1 penalty it keeps to one orthant in each step (Andrew and Gao, 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from streamgd.core.arrays import Array, require
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.method import FitProgress, Step, StepMethod, standard_gradient
from streamgd.solvers.full_pass.preconditioning import REACH, Preconditioner, Spectrum
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.prior import Prior, Reason
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

MOST_IN_A_SPECTRUM = 2100
"""Of more numbers than this, only the diagonal of the curvature is known."""
_MOST_IN_A_BLOCK = 64
_HISTORY_BYTES = 192 << 20


@dataclass(frozen=True)
class LBFGS(StepMethod):
    name: ClassVar[str] = "lbfgs"
    solver: ClassVar[str] = "lbfgs"
    most_passes: ClassVar[int] = 300

    steps: list[Array] = field(default_factory=list)
    changes: list[Array] = field(default_factory=list)
    """How the loss's gradient changed over each step. The prior is left out, since it may yet change."""
    spectrum: Spectrum | None = None
    least_tolerance: float = 1e-10

    def check(self, shape: tuple[int, ...], width: int) -> None:
        require(len(self.steps) == len(self.changes), *(own.shape == shape for own in self.steps + self.changes))
        if self.spectrum:
            require(self.spectrum.values.shape == (width,), self.spectrum.vectors.shape == (width, width))

    def blocks(self, objective: Objective, width: int) -> int:
        if self.span(objective, width, width) or objective.l1:
            return 0
        if width <= _MOST_IN_A_BLOCK:
            return objective.loss.outputs
        return int(width <= MOST_IN_A_SPECTRUM and not self.spectrum)

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        return _has_exact_search(prior) or super().accepts(sums, best, prior, progress)

    def after(self, best: Quadratic | None, sums: Quadratic, prior: Prior) -> tuple[StepMethod, Quadratic]:
        method, frame = self, prior.frame
        if len(sums.blocks) == 1:
            method, sums = replace(self, spectrum=Spectrum.of(sums, prior)), replace(sums, blocks=np.zeros((0, 0, 0)))
        if not best:
            return method, sums
        step = frame.to_standard(sums.coefficients - best.coefficients)
        change = frame.gradient_to_standard(sums.gradient - best.gradient)
        if (curvature := float(np.vdot(step, change + prior.gradient(step)))) > 0:
            kept = np.clip(_HISTORY_BYTES // (2 * step.nbytes), 3, 30)
            method = replace(method, steps=[*self.steps, step][-kept:], changes=[*self.changes, change][-kept:])
            if _has_exact_search(prior):
                sums = _between(best, sums, -float(np.vdot(step, standard_gradient(best, prior))) / curvature)
        return method, sums

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        return Preconditioner(sums, prior, self.spectrum).posterior()

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        frame, l1 = prior.frame, prior.objective.l1
        theta, gradient = frame.to_standard(sums.coefficients), standard_gradient(sums, prior)
        if l1:
            at_zero = gradient - np.clip(gradient, -prior.l1, prior.l1)
            theta[np.abs(theta) < 1e-12 * np.abs(theta).max()] = 0  # what the change of coordinates left
            gradient = np.where(theta == 0, at_zero, gradient + prior.l1 * np.sign(theta))
        precondition = Preconditioner(sums, prior, self.spectrum).for_steps(gradient)
        direction = -self._inverse_times(gradient, precondition, prior)
        if l1:
            direction[(theta == 0) & (direction * gradient >= 0) & ~prior.in_curves[:, None]] = 0
        if prior.objective.loss.link is not IDENTITY:
            reach = REACH + np.abs(theta[frame.width :]) / 2
            reach[prior.in_curves[frame.width :]] = np.inf  # a curve with some points held back would have kinks
            direction[frame.width :] = np.clip(direction[frame.width :], -reach, reach)
        moved = theta + direction
        if l1:
            moved[(moved * theta < 0) & (prior.l1 > 0)] = 0
        return Step(frame.from_standard(moved), -float(np.vdot(gradient, direction)) / 2)

    def _inverse_times(self, gradient: Array, precondition: Callable[[Array], Array], prior: Prior) -> Array:
        """Return the estimated inverse of the curvature times the gradient, by the two-loop recursion."""
        vector, scale = gradient.copy(), 1.0
        pairs: list[tuple[Array, Array, Any, Any]] = []
        for step, change in zip(self.steps[::-1], self.changes[::-1], strict=True):
            whole = change + prior.gradient(step)
            if not (curvature := np.vdot(step, whole)) > 0:
                continue
            if not pairs:
                scale = curvature / np.vdot(whole, precondition(whole))
            pairs.append((step, change, share := np.vdot(step, vector) / curvature, curvature))
            vector -= share * whole
        vector = precondition(vector) * scale
        for step, change, share, curvature in reversed(pairs):
            vector += (share - np.vdot(change + prior.gradient(step), vector) / curvature) * step
        return vector

    def tolerance(self, prior: Prior) -> float:
        """Variances from the data are so uncertain that more digits would not show, those from held-out rows most."""
        validated = Reason.VALIDATED in prior.shrinkage.reasons.values()
        return max(self.least_tolerance, 1e-3 if validated else 1e-5 if prior.is_estimated else 0.0)

    def finished(self) -> StepMethod:
        return LBFGS()


def _has_exact_search(prior: Prior) -> bool:
    return prior.objective.loss.quadratic and not prior.objective.l1


def _between(first: Quadratic, second: Quadratic, share: float) -> Quadratic:
    """Return the sums of a quadratic loss anywhere on the line through two points, without another pass."""
    step, change = share * (second.coefficients - first.coefficients), share * (second.gradient - first.gradient)
    totals = second.totals.copy()
    totals[LOSS] = first.totals[LOSS] + np.vdot(step, first.gradient + change / 2)
    return replace(second, coefficients=first.coefficients + step, gradient=first.gradient + change, totals=totals)
