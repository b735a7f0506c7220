"""Limited-memory BFGS, for models too wide for a matrix. With an L1 penalty it keeps to one orthant a step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.arrays import Array, require
from streamgd.batch import Layout
from streamgd.objective.links import IDENTITY
from streamgd.solvers.fullpass import REACH, FullPass
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.preconditioning import preconditioner, whitening_of
from streamgd.solvers.quadratic import LOSS, Quadratic, Question
from streamgd.solvers.solver import State

_MOST_DENSE = 300  # weights whose whole curvature is worth summing in every pass
_MOST_IN_A_BLOCK = 64
_MOST_WHITENED = 2100  # dense features
_ROWS_TO_WHITEN = 20  # for each of their coefficients
_MANY = 2000  # coefficients
_NOTHING = 0.001  # of what a fit gains from noise alone
_VALIDATED = 1e-3  # of the loss. A penalty that held-out rows have chosen is known only roughly
_HISTORY_BYTES = 192 << 20


@dataclass(kw_only=True)
class LBFGS(FullPass):
    name: ClassVar[str] = "lbfgs"
    most_passes: ClassVar[int] = 300
    tolerance: ClassVar[float] = 1e-10

    steps: list[Array] = field(default_factory=list)
    changes: list[Array] = field(default_factory=list)
    """How the loss's gradient changed over each step. The penalty is left out, since it may yet change."""
    whitening: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """It undoes the correlations of dense features that are too many to sum in every pass. One pass finds it."""

    def own_state(self) -> State:
        return {"steps": self.steps, "changes": self.changes, "whitening": self.whitening}

    def restore_own(self, state: State) -> None:
        self.steps, self.changes = list(state["steps"]), list(state["changes"])
        self.whitening = np.asarray(state.get("whitening", self.whitening), float)
        require(
            self.whitening.shape in ((0, 0), (len(self.basis.origin),) * 2),
            len(self.steps) == len(self.changes),
            *(a.shape == self.coefficients.shape for a in self.steps + self.changes),
        )

    def span(self, size: int) -> int:
        width = len(self.basis.origin)
        return width if width * self.objective.loss.outputs <= _MOST_DENSE and not self.objective.l1 else 0

    def question(self) -> Question:
        question, width = super().question(), len(self.basis.origin)
        if question.matrix or self.objective.l1:
            return question
        if width <= _MOST_IN_A_BLOCK:
            return question._replace(blocks=self.objective.loss.outputs)
        return question._replace(blocks=int(self._gains_from_whitening and not self.whitening.size))

    @property
    def _gains_from_whitening(self) -> bool:
        """It leads straight to the optimum. Where that is largely noise, the slow way predicts better."""
        width, objective = len(self.basis.origin), self.objective
        held = objective.l2 or self.statistics.evidence >= _ROWS_TO_WHITEN * width * objective.loss.outputs
        return bool(held and width <= _MOST_WHITENED and not (self.earlier or self.validated.any()))

    def close_enough(self, penalty: Penalty) -> float:
        """Shrunk levels, and thousands of coefficients of classes, are so uncertain that more digits would not show."""
        tolerance, objective = 1e-5 if penalty.is_estimated else self.tolerance, self.objective
        tolerance = _VALIDATED if self.validated.any() else tolerance
        free = self.coefficients.size - objective.loss.outputs * sum(map(len, penalty.pools))
        if objective.loss.outputs > 1 and free > _MANY and self.best and not (objective.l1 or objective.l2):
            from_noise = free / 2 / self.statistics.evidence  # in log-likelihood, by Wilks's theorem
            return max(tolerance, _NOTHING * from_noise / max(self.best.loss, from_noise))
        return tolerance

    def accepts(self, quadratic: Quadratic, best: Quadratic, penalty: Penalty) -> bool:
        return self._exact_search or super().accepts(quadratic, best, penalty)

    @property
    def _exact_search(self) -> bool:
        return self.objective.loss.quadratic and not self.objective.l1

    def after_pass(self, layout: Layout, penalty: Penalty | None = None) -> Self:
        new = super().after_pass(layout, penalty)
        if new.done:
            new.steps, new.changes, new.whitening = [], [], np.zeros((0, 0))
        return new

    def propose(self, quadratic: Quadratic, penalty: Penalty) -> tuple[Array, float]:
        frame = penalty.frame
        if len(quadratic.blocks) == 1:  # the block of all outputs
            self.whitening, quadratic = whitening_of(quadratic, penalty), replace(quadratic, blocks=np.zeros((0, 0, 0)))
        if self.best:
            step = frame.to_standard(quadratic.coefficients - self.best.coefficients)
            change = frame.gradient_to_standard(quadratic.gradient - self.best.gradient) / quadratic.weight
            if (curvature := np.vdot(step, change + penalty.gradient(step))) > 0:
                kept = np.clip(_HISTORY_BYTES // (2 * step.nbytes), 3, 30)
                self.steps, self.changes = [*self.steps, step][-kept:], [*self.changes, change][-kept:]
                if self._exact_search:
                    share = -float(np.vdot(step, _gradient(self.best, penalty))) / curvature
                    quadratic = _between(self.best, quadratic, float(share))
        self.best, self.coefficients = quadratic, quadratic.coefficients
        reshrunk = self.reshrink(quadratic, penalty) | self.resmooth(quadratic, penalty)
        theta, gradient = frame.to_standard(quadratic.coefficients), _gradient(quadratic, penalty)
        if self.objective.l1:
            at_zero = gradient - np.clip(gradient, -penalty.l1, penalty.l1)
            theta[np.abs(theta) < 1e-12 * np.abs(theta).max()] = 0  # what the change of coordinates left
            gradient = np.where(theta == 0, at_zero, gradient + penalty.l1 * np.sign(theta))
        precondition = preconditioner(quadratic, penalty, gradient, self.whitening, warm=bool(self.earlier))
        direction = -self._inverse_times(gradient, precondition, penalty)
        if self.objective.l1:
            direction[(theta == 0) & (direction * gradient >= 0) & ~penalty.smooth[:, None]] = 0
        if self.objective.loss.link is not IDENTITY:
            reach = REACH + np.abs(theta[frame.width :]) / 2
            reach[penalty.smooth[frame.width :]] = np.inf  # a curve with some points held back would have kinks
            direction[frame.width :] = np.clip(direction[frame.width :], -reach, reach)
        moved = theta + direction
        if self.objective.l1:
            moved[(moved * theta < 0) & (penalty.l1 > 0)] = 0
        return frame.from_standard(moved), np.inf if reshrunk else -float(np.vdot(gradient, direction)) / 2

    def _inverse_times(self, gradient: Array, precondition: Callable[[Array], Array], penalty: Penalty) -> Array:
        """The two-loop recursion."""
        vector, scale = gradient.copy(), 1.0
        shares: list[tuple[Any, Any]] = []
        for step, change in zip(self.steps[::-1], self.changes[::-1], strict=True):
            change = change + penalty.gradient(step)
            curvature = np.vdot(step, change)
            if not shares:
                scale = curvature / np.vdot(change, precondition(change))
            shares.append((np.vdot(step, vector) / curvature, curvature))
            vector -= shares[-1][0] * change
        vector = precondition(vector) * scale
        for step, change, (share, curvature) in zip(self.steps, self.changes, shares[::-1], strict=True):
            vector += (share - np.vdot(change + penalty.gradient(step), vector) / curvature) * step
        return vector


def _gradient(quadratic: Quadratic, penalty: Penalty) -> Array:
    standard = penalty.frame.gradient_to_standard(quadratic.gradient) / quadratic.weight
    return np.asarray(standard + penalty.gradient(penalty.frame.to_standard(quadratic.coefficients)))


def _between(first: Quadratic, second: Quadratic, share: float) -> Quadratic:
    """The sums of a quadratic loss anywhere on the line through two points, without another pass."""
    step, change = share * (second.coefficients - first.coefficients), share * (second.gradient - first.gradient)
    totals = second.totals.copy()
    totals[LOSS] = first.totals[LOSS] + np.vdot(step, first.gradient + change / 2)
    return replace(second, coefficients=first.coefficients + step, gradient=first.gradient + change, totals=totals)
