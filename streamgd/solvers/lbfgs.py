"""Limited-memory BFGS, for models too wide for a matrix. With an L1 penalty it keeps to one orthant a step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.solvers.fullpass import FullPass, State, require
from streamgd.solvers.linear import Factor
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.sums import LOSS, Sums

_MOST_DENSE = 300  # weights whose whole curvature is worth summing in every pass
_HISTORY_BYTES = 192 << 20


@dataclass(kw_only=True)
class LBFGS(FullPass):
    name: ClassVar[str] = "lbfgs"
    most_passes: ClassVar[int] = 300
    tolerance: ClassVar[float] = 1e-10

    steps: list[Array] = field(default_factory=list)
    changes: list[Array] = field(default_factory=list)
    """How the loss's gradient changed over each step. The penalty is left out, since it may yet change."""

    def own_state(self) -> State:
        return {"steps": self.steps, "changes": self.changes}

    def restore_own(self, state: State) -> None:
        self.steps, self.changes = list(state["steps"]), list(state["changes"])
        require(len(self.steps) == len(self.changes), *(a.shape == self.point.shape for a in self.steps + self.changes))

    def span(self, size: int) -> int:
        width = len(self.basis.origin)
        return width if width * self.objective.loss.outputs <= _MOST_DENSE and not self.objective.l1 else 0

    def close_enough(self, penalty: Penalty) -> float:
        # Shrunk levels are so uncertain that further digits would not show in predictions.
        return 1e-5 if any(penalty.shrunk) else self.tolerance

    def accepts(self, sums: Sums, best: Sums, penalty: Penalty) -> bool:
        return self._exact_search or super().accepts(sums, best, penalty)

    @property
    def _exact_search(self) -> bool:
        return self.objective.loss.quadratic and not self.objective.l1

    def after_pass(self, layout: Layout, penalty: Penalty | None = None) -> Self:
        new = super().after_pass(layout, penalty)
        if new.done:
            new.steps, new.changes = [], []
        return new

    def propose(self, sums: Sums, penalty: Penalty) -> tuple[Array, float]:
        frame = penalty.frame
        if self.best:
            step = frame.to_standard(sums.point - self.best.point)
            change = frame.gradient_to_standard(sums.gradient - self.best.gradient) / sums.weight
            if (curvature := np.vdot(step, change + penalty.ridge * step)) > 0:
                kept = np.clip(_HISTORY_BYTES // (2 * step.nbytes), 3, 30)
                self.steps, self.changes = [*self.steps, step][-kept:], [*self.changes, change][-kept:]
                if self._exact_search:
                    share = -float(np.vdot(step, _gradient(self.best, penalty))) / curvature
                    sums = _between(self.best, sums, float(share))
        self.best, self.point = sums, sums.point
        reshrunk = self.reshrink(sums, penalty)
        theta, gradient = frame.to_standard(sums.point), _gradient(sums, penalty)
        if self.objective.l1:
            at_zero = gradient - np.clip(gradient, -penalty.l1, penalty.l1)
            theta[np.abs(theta) < 1e-12 * np.abs(theta).max()] = 0  # what the change of coordinates left
            gradient = np.where(theta == 0, at_zero, gradient + penalty.l1 * np.sign(theta))
        direction = -self._inverse_times(gradient, self._preconditioner(sums, penalty), penalty.ridge)
        if self.objective.l1:
            direction[(theta == 0) & (direction * gradient >= 0)] = 0
        moved = theta + direction
        if self.objective.l1:
            moved[1:][(moved * theta < 0)[1:]] = 0
        return frame.from_standard(moved), np.inf if reshrunk else -float(np.vdot(gradient, direction)) / 2

    def _inverse_times(self, gradient: Array, precondition: Callable[[Array], Array], ridge: Array) -> Array:
        """The two-loop recursion."""
        vector, scale = gradient.copy(), 1.0
        shares: list[tuple[Any, Any]] = []
        for step, change in zip(self.steps[::-1], self.changes[::-1], strict=True):
            change = change + ridge * step
            curvature = np.vdot(step, change)
            if not shares:
                scale = curvature / np.vdot(change, precondition(change))
            shares.append((np.vdot(step, vector) / curvature, curvature))
            vector -= shares[-1][0] * change
        vector = precondition(vector) * scale
        for step, change, (share, curvature) in zip(self.steps, self.changes, shares[::-1], strict=True):
            vector += (share - np.vdot(change + ridge * step, vector) / curvature) * step
        return vector

    def _preconditioner(self, sums: Sums, penalty: Penalty) -> Callable[[Array], Array]:
        """The inverse of the curvature that a pass finds: whole among the numbers, diagonal among the slots."""
        width, outputs = penalty.frame.width, sums.point.shape[1]
        diagonal = sums.diagonal / sums.weight
        diagonal[:width] = penalty.dense_curvature(sums)
        inverse = np.divide(1, diagonal + penalty.ridge, where=diagonal > 0, out=np.zeros_like(diagonal))
        if not sums.span:
            return lambda vector: inverse * vector
        block = penalty.frame.matrix_to_standard(sums.hessian(), outputs) / sums.weight
        block += np.diag(np.repeat(penalty.ridge[:width], outputs))
        factor = Factor(block, np.arange(len(block)))
        # Every column of levels adds up to the intercept. Centring them removes that overlap.
        shares = np.zeros_like(diagonal)
        if self.objective.intercept:
            for group in [*penalty.groups[: penalty.layout.plain], penalty.groups[-1]]:
                shares[group] = sums.diagonal[group] / sums.diagonal[0]

        def precondition(vector: Array) -> Array:
            result = inverse * (vector - shares * vector[0])
            result[:width] = factor.solve(vector[:width].ravel()).reshape(width, outputs)
            result[0] -= np.einsum("pk,pk->k", shares, result)
            return np.asarray(result)

        return precondition


def _gradient(sums: Sums, penalty: Penalty) -> Array:
    standard = penalty.frame.gradient_to_standard(sums.gradient) / sums.weight
    return np.asarray(standard + penalty.ridge * penalty.frame.to_standard(sums.point))


def _between(first: Sums, second: Sums, share: float) -> Sums:
    """The sums of a quadratic loss anywhere on the line through two points, without another pass."""
    step, change = share * (second.point - first.point), share * (second.gradient - first.gradient)
    totals = second.totals.copy()
    totals[LOSS] = first.totals[LOSS] + np.vdot(step, first.gradient + change / 2)
    return replace(second, point=first.point + step, gradient=first.gradient + change, totals=totals)
