"""Batch gradient descent, for `--solver bgd`: theta -= rate * gradient of the mean loss, once in each pass.

It works in standard coordinates. With an L1 penalty, each step ends with soft thresholding (proximal gradient).
"""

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
    """Gradient descent at the user's rate, or at one that it finds anew for each step."""

    name: ClassVar[str] = "bgd"
    solver: ClassVar[str] = "bgd"
    most_passes: ClassVar[int] = 2000
    is_textbook: ClassVar[bool] = True

    rate: float | None = None
    """The user's `--learning-rate`."""
    found_rate: float = 0.0
    """The rate for the next step if the user gave none."""

    def span(self, objective: Objective, width: int, size: int) -> int:
        return 0

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        """A step at the user's rate is never refused, but raises DivergenceError if the loss exceeds the first."""
        better = super().accepts(sums, best, prior, progress)
        if self.rate is None:
            return better
        if not (better or sums.loss <= max(best.loss, progress.first_loss * (1 + 1e-9))):
            raise DivergenceError(
                f"Training diverged: the loss rose to {sums.loss:.3g} at step {progress.steps}. Lower "
                f"--learning-rate from {self.rate:g}, or leave it out and a safe step is found."
            )
        return True

    def after_accepting(
        self, sums: Quadratic, previous: Quadratic | None, prior: Prior
    ) -> tuple[StepMethod, Quadratic]:
        """Find the next rate: s'y / y'y for the last step s and its change y in the gradient (Barzilai and Borwein).

        Failing that, it is 1 over the Hessian's trace, which bounds the largest curvature.
        """
        if previous:
            step = prior.frame.to_standard(sums.coefficients - previous.coefficients)
            change = prior.frame.gradient_to_standard(sums.gradient - previous.gradient) + prior.gradient(step)
            if (curvature := np.vdot(step, change)) > 0:
                return replace(self, found_rate=float(sums.weight * curvature / np.vdot(change, change))), sums
        trace = float(prior.loss_diagonal(sums).sum() + prior.ridge.max())
        return replace(self, found_rate=sums.weight / trace if trace else 1.0), sums

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        """Return the gradient step, with the decrease that it would give if the objective were linear."""
        theta, rate = prior.frame.to_standard(sums.coefficients), (self.rate or self.found_rate) / sums.weight
        moved = theta - rate * standard_gradient(sums, prior)
        moved -= np.clip(moved, -rate * prior.l1, rate * prior.l1)
        return Step(prior.frame.from_standard(moved), float(np.vdot(moved - theta, moved - theta)) / rate)

    def trusts(self, step: Step, sums: Quadratic, progress: FitProgress) -> bool:
        """At the user's rate, n passes give the model after n steps, as in a textbook."""
        return self.rate is not None

    def tolerance(self, prior: Prior) -> float:
        """One step gains only a small share of what is left, so the tolerance is tight."""
        return 1e-11
