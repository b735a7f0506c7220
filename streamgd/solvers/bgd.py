"""Batch gradient descent: theta -= rate * gradient, once in each pass."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgd.arrays import Array
from streamgd.errors import DivergenceError
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.quadratic import Quadratic
from streamgd.solvers.solver import State


@dataclass(kw_only=True)
class BGD(FullPass):
    name: ClassVar[str] = "bgd"
    options: ClassVar[tuple[str, ...]] = ("learning_rate",)
    exact: ClassVar[bool] = False
    most_passes: ClassVar[int] = 2000
    tolerance: ClassVar[float] = 1e-11

    rate: float | None = None
    """None takes the inverse of the curvature along the last step (Barzilai and Borwein)."""

    def own_state(self) -> State:
        return {"rate": self.rate}

    def restore_own(self, state: State) -> None:
        self.rate = state["rate"] and float(state["rate"])

    @property
    def _pull(self) -> float:
        return 0.0

    def accepts(self, quadratic: Quadratic, best: Quadratic, penalty: Penalty) -> bool:
        if self.rate is None:
            return super().accepts(quadratic, best, penalty)
        if not quadratic.loss <= max(best.loss, self.first_loss * (1 + 1e-9)) and not super().accepts(
            quadratic, best, penalty
        ):
            raise DivergenceError(
                f"Training diverged: the loss rose to {quadratic.loss:.3g} at step {self.step}. Lower "
                f"--learning-rate from {self.rate:g}, or leave it out and a safe step is found."
            )
        return True

    def propose(self, quadratic: Quadratic, penalty: Penalty) -> tuple[Array, float]:
        reshrunk, frame = self.reshrink(quadratic, penalty), penalty.frame
        theta = frame.to_standard(quadratic.coefficients)
        gradient = frame.gradient_to_standard(quadratic.gradient) / quadratic.weight + penalty.gradient(theta)
        rate = self.rate or self._found_rate(quadratic, penalty)
        moved = theta - rate * gradient
        moved -= np.clip(moved, -rate * penalty.l1, rate * penalty.l1)
        self.best, trial = quadratic, frame.from_standard(moved)
        if self.rate:
            self.coefficients = trial
        return trial, np.inf if reshrunk else float(np.vdot(moved - theta, moved - theta)) / rate

    def _found_rate(self, quadratic: Quadratic, penalty: Penalty) -> float:
        frame = penalty.frame
        if self.best:
            step = frame.to_standard(quadratic.coefficients - self.best.coefficients)
            change = frame.gradient_to_standard(quadratic.gradient - self.best.gradient) / quadratic.weight
            change += penalty.gradient(step)
            if (curvature := np.vdot(step, change)) > 0:
                return float(curvature / np.vdot(change, change))
        # The trace bounds the largest curvature.
        trace = penalty.diagonal(quadratic).sum() / quadratic.weight
        return 1 / (float(trace + penalty.ridge.max()) or 1.0)
