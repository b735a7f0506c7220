"""Batch gradient descent: theta -= rate * gradient, once in each pass."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgd.arrays import Array
from streamgd.errors import DivergenceError
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.solver import State
from streamgd.solvers.sums import Sums


@dataclass(kw_only=True)
class BGD(FullPass):
    name: ClassVar[str] = "bgd"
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

    def accepts(self, sums: Sums, best: Sums, penalty: Penalty) -> bool:
        if self.rate is None:
            return super().accepts(sums, best, penalty)
        if not sums.loss <= max(best.loss, self.first_loss * (1 + 1e-9)) and not super().accepts(sums, best, penalty):
            raise DivergenceError(
                f"Training diverged: the loss rose to {sums.loss:.3g} at step {self.step}. Lower "
                f"--learning-rate from {self.rate:g}, or leave it out and a safe step is found."
            )
        return True

    def propose(self, sums: Sums, penalty: Penalty) -> tuple[Array, float]:
        reshrunk, frame = self.reshrink(sums, penalty), penalty.frame
        theta = frame.to_standard(sums.point)
        gradient = frame.gradient_to_standard(sums.gradient) / sums.weight + penalty.gradient(theta)
        rate = self.rate or self._found_rate(sums, penalty)
        moved = theta - rate * gradient
        moved -= np.clip(moved, -rate * penalty.l1, rate * penalty.l1)
        self.best, trial = sums, frame.from_standard(moved)
        if self.rate:
            self.point = trial
        return trial, np.inf if reshrunk else float(np.vdot(moved - theta, moved - theta)) / rate

    def _found_rate(self, sums: Sums, penalty: Penalty) -> float:
        frame = penalty.frame
        if self.best:
            step = frame.to_standard(sums.point - self.best.point)
            change = frame.gradient_to_standard(sums.gradient - self.best.gradient) / sums.weight
            change += penalty.gradient(step)
            if (curvature := np.vdot(step, change)) > 0:
                return float(curvature / np.vdot(change, change))
        # The trace bounds the largest curvature.
        trace = penalty.diagonal(sums).sum() / sums.weight
        return 1 / (float(trace + penalty.ridge.max()) or 1.0)
