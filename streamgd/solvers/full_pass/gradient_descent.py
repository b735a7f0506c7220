"""Batch gradient descent: theta -= rate * gradient of the mean loss, once in each pass."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from streamgd.core.errors import DivergenceError
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.method import FitProgress, Step, StepMethod, standard_gradient
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import Quadratic


@dataclass(frozen=True)
class GradientDescent(StepMethod):
    name: ClassVar[str] = "bgd"
    solver: ClassVar[str] = "bgd"
    most_passes: ClassVar[int] = 2000
    textbook: ClassVar[bool] = True

    rate: float | None = None
    """The user's rate. Without one, it is the inverse of the curvature along the last step (Barzilai and Borwein)."""
    found_rate: float = 0.0

    def span(self, objective: Objective, width: int, size: int) -> int:
        return 0

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        better = super().accepts(sums, best, prior, progress)
        if self.rate is None:
            return better
        if not (better or sums.loss <= max(best.loss, progress.first_loss * (1 + 1e-9))):
            raise DivergenceError(
                f"Training diverged: the loss rose to {sums.loss:.3g} at step {progress.steps}. Lower "
                f"--learning-rate from {self.rate:g}, or leave it out and a safe step is found."
            )
        return True

    def after(self, best: Quadratic | None, sums: Quadratic, prior: Prior) -> tuple[StepMethod, Quadratic]:
        if best:
            step = prior.frame.to_standard(sums.coefficients - best.coefficients)
            change = prior.frame.gradient_to_standard(sums.gradient - best.gradient) + prior.gradient(step)
            if (curvature := np.vdot(step, change)) > 0:
                return replace(self, found_rate=float(sums.weight * curvature / np.vdot(change, change))), sums
        trace = float(prior.diagonal(sums).sum() + prior.ridge.max())  # it bounds the largest curvature
        return replace(self, found_rate=sums.weight / trace if trace else 1.0), sums

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        theta, rate = prior.frame.to_standard(sums.coefficients), (self.rate or self.found_rate) / sums.weight
        moved = theta - rate * standard_gradient(sums, prior)
        moved -= np.clip(moved, -rate * prior.l1, rate * prior.l1)
        return Step(prior.frame.from_standard(moved), float(np.vdot(moved - theta, moved - theta)) / rate)

    def trusts(self, step: Step, sums: Quadratic, progress: FitProgress) -> bool:
        return self.rate is not None

    def tolerance(self, prior: Prior) -> float:
        return 1e-11
