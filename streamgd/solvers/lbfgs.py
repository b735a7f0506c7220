"""Limited-memory BFGS, for models too wide for a matrix. With an L1 penalty it keeps to one orthant a step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.arrays import Array, require
from streamgd.batch import Layout
from streamgd.objective.links import IDENTITY
from streamgd.solvers.fullpass import REACH, FullPass
from streamgd.solvers.linear import Factor
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.quadratic import LOSS, Quadratic, Question
from streamgd.solvers.solver import State

_MOST_DENSE = 300  # weights whose whole curvature is worth summing in every pass
_MOST_IN_A_BLOCK = 64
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

    def own_state(self) -> State:
        return {"steps": self.steps, "changes": self.changes}

    def restore_own(self, state: State) -> None:
        self.steps, self.changes = list(state["steps"]), list(state["changes"])
        require(
            len(self.steps) == len(self.changes),
            *(a.shape == self.coefficients.shape for a in self.steps + self.changes),
        )

    def span(self, size: int) -> int:
        width = len(self.basis.origin)
        return width if width * self.objective.loss.outputs <= _MOST_DENSE and not self.objective.l1 else 0

    def question(self) -> Question:
        question, outputs = super().question(), self.objective.loss.outputs
        fits = outputs > 1 and len(self.basis.origin) <= _MOST_IN_A_BLOCK and not self.objective.l1
        return question._replace(blocks=fits and not question.matrix)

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
            new.steps, new.changes = [], []
        return new

    def propose(self, quadratic: Quadratic, penalty: Penalty) -> tuple[Array, float]:
        frame = penalty.frame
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
        direction = -self._inverse_times(gradient, preconditioner(quadratic, penalty, gradient), penalty)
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


def preconditioner(quadratic: Quadratic, penalty: Penalty, gradient: Array) -> Callable[[Array], Array]:
    """The inverse of the curvature that a pass finds: whole among the numbers, diagonal among the levels."""
    inverse = penalty.smoothing.preconditioner(quadratic, _block_inverse(quadratic, penalty, gradient))
    if not (confounding := penalty.confounding):
        return inverse
    # A feature and its fit from the levels all but cancel, so moving both has far less curvature than either.
    contrasts = confounding.contrasts(len(quadratic.coefficients))
    curvatures = (
        (confounding.unexplained + confounding.precisions)[:, None] / quadratic.weight / quadratic.coefficients.shape[1]
    )
    return lambda vector: inverse(vector) + contrasts @ (contrasts.T @ vector / curvatures)


def _dense_inverse(quadratic: Quadratic, penalty: Penalty) -> Callable[[Array], Array]:
    frame, outputs = penalty.frame, quadratic.coefficients.shape[1]
    if quadratic.span:
        block = frame.matrix_to_standard(quadratic.hessian(), outputs) / quadratic.weight
        block += np.diag(np.repeat(penalty.ridge[: frame.width], outputs))
        factor = Factor(block, np.arange(len(block)))
        return lambda vector: factor.solve(vector.ravel()).reshape(vector.shape)
    change = frame.gradient_to_standard(np.eye(frame.width))
    blocks = change @ quadratic.blocks @ change.T / quadratic.weight + np.diag(penalty.ridge[: frame.width, 0])
    diagonals = np.einsum("kjj->kj", blocks)
    diagonals += 1e-6 * diagonals + (diagonals <= 0)  # columns may be duplicates, or constant
    inverses = np.linalg.inv(blocks)
    return lambda vector: np.einsum("kij,jk->ik", inverses, vector)


def _block_inverse(quadratic: Quadratic, penalty: Penalty, gradient: Array) -> Callable[[Array], Array]:
    width, diagonal = penalty.frame.width, penalty.diagonal(quadratic) / quadratic.weight
    if penalty.objective.loss.link is not IDENTITY:
        diagonal[width:] = np.maximum(diagonal[width:], np.abs(gradient[width:]) / REACH - penalty.ridge[width:])
    ridge = penalty.ridge
    if penalty.shrinks_bags:  # a rare word moves with the others in its row, and so meets the curvature of them all
        ridge = ridge + penalty.row_curvatures(quadratic) / quadratic.weight
    inverse = np.divide(1, diagonal + ridge, where=diagonal > 0, out=np.zeros_like(diagonal))
    if not (quadratic.span or quadratic.blocks.size):
        return lambda vector: inverse * vector
    dense_inverse = _dense_inverse(quadratic, penalty)
    # Every column of levels adds up to the intercept. Centring them removes that overlap.
    shares = np.zeros_like(diagonal)
    if penalty.objective.intercept:
        for group in [*penalty.groups[: penalty.layout.plain], penalty.groups[-1]]:
            shares[group] = quadratic.diagonal[group] / quadratic.diagonal[0]

    def precondition(vector: Array) -> Array:
        result = inverse * (vector - shares * vector[0])
        result[:width] = dense_inverse(vector[:width])
        result[0] -= np.einsum("pk,pk->k", shares, result)
        return np.asarray(result)

    return precondition


def _gradient(quadratic: Quadratic, penalty: Penalty) -> Array:
    standard = penalty.frame.gradient_to_standard(quadratic.gradient) / quadratic.weight
    return np.asarray(standard + penalty.gradient(penalty.frame.to_standard(quadratic.coefficients)))


def _between(first: Quadratic, second: Quadratic, share: float) -> Quadratic:
    """The sums of a quadratic loss anywhere on the line through two points, without another pass."""
    step, change = share * (second.coefficients - first.coefficients), share * (second.gradient - first.gradient)
    totals = second.totals.copy()
    totals[LOSS] = first.totals[LOSS] + np.vdot(step, first.gradient + change / 2)
    return replace(second, coefficients=first.coefficients + step, gradient=first.gradient + change, totals=totals)
