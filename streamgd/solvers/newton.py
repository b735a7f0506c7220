"""Newton's method: exact for least squares after one pass, and a handful of passes for other smooth losses."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.objective.links import IDENTITY
from streamgd.solvers import aliasing
from streamgd.solvers.confounding import Confounding
from streamgd.solvers.fullpass import NEAR, REACH, FullPass
from streamgd.solvers.linear import Factor, lasso
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.quadratic import CURVATURE, LOSS, Quadratic, Question
from streamgd.solvers.solver import State

_SMALL = 10_000  # rows, over which one more pass costs nothing
_STEADY = 0.05  # a step that changes no curvature by more than this share is one on a parabola, nearly
_NEXT_TO_LAST = 1e-6  # of the loss. After such a step on a parabola, the next would promise about its square.
_ILL_CONDITIONED = 1e-7  # a pivot this small leaves fewer than nine digits


@dataclass(kw_only=True)
class Newton(FullPass):
    name: ClassVar[str] = "newton"
    keeps_matrix: ClassVar[bool] = True
    most_passes: ClassVar[int] = 60
    tolerance: ClassVar[float] = 1e-8
    rounding: ClassVar[float] = 1e-9
    patience: ClassVar[float] = 0.02

    promise: float = 0.0
    gain: float = 0.0
    """The promise of this step over that of the one before."""
    steady: bool = False
    """The step before hardly changed the curvature of any coefficient."""
    stride: float = 1.0
    information: bool = False
    """The fit is over, and this pass only finds what standard errors need."""

    def own_state(self) -> State:
        return {
            "promise": float(self.promise),
            "stride": self.stride,
            "information": self.information,
        }

    def restore_own(self, state: State) -> None:
        self.promise = float(state["promise"])
        self.stride = float(state["stride"])
        self.information = bool(state["information"])

    @property
    def learns_in_scan(self) -> bool:
        return self.objective.loss.quadratic

    @property
    def wants_sample(self) -> bool:
        return not (self.objective.loss.robust or self.earlier)

    @property
    def loss(self) -> float | None:
        return self.best.at(self.coefficients).loss if self.best and self.done else super().loss

    def _loss_is_current(self) -> bool:
        """A last step that is tiny, or on a quadratic, does what it promises."""
        tiny = self.converged and self.limits.tol is None and self.limits.stop_loss is None
        return tiny or self.objective.loss.quadratic or super()._loss_is_current()

    def close_enough(self, penalty: Penalty) -> float:
        """Small data gets all digits, unless a level is running off: then each step gains only a fixed share."""
        closing_in = self.gain < 0.01 or self.step == self.last_pulled + 1 or self.objective.loss.link is IDENTITY
        small = self.statistics.rows <= _SMALL and self.step < self.most_passes / 2 and not penalty.is_estimated
        if small:
            return 1e-14 if closing_in else self.tolerance
        return _NEXT_TO_LAST if self.steady and 0 < self.gain < 0.01 else self.tolerance

    def span(self, size: int) -> int:
        return size

    def question(self) -> Question:
        return super().question()._replace(information=self.information)

    def accepts(self, quadratic: Quadratic, best: Quadratic, penalty: Penalty) -> bool:
        accepted = self.information or self.objective.loss.quadratic or super().accepts(quadratic, best, penalty)
        if not accepted:
            self.promise, self.stride = 0.0, 1.0
        return accepted

    def propose(self, quadratic: Quadratic, penalty: Penalty) -> tuple[Array, float]:
        before, self.best = self.best, quadratic
        if self.information:
            return quadratic.coefficients, 0.0
        if self.objective.loss.quadratic:
            return self._solve_exactly(quadratic, penalty), np.inf
        changed = self.reshrink(quadratic, penalty) | self.resmooth(quadratic, penalty)
        promise = self._step(quadratic, penalty)
        if not changed and promise < NEAR * quadratic.loss and self._deconfound(quadratic, penalty):
            changed, promise = True, self._step(quadratic, penalty)
        smooth = self.objective.loss.likelihood and not (self.objective.l1 or self.earlier)
        self.steady = bool(smooth and before and np.allclose(quadratic.diagonal, before.diagonal, _STEADY, 0))
        self.gain = promise / self.promise if self.promise else 0.0
        trial, refused = self._hastened(quadratic, promise, changed), self.step < self.passes
        if promise > quadratic.loss * (NEAR if refused else 1):  # such a step is no model until it has been tried
            self.coefficients = quadratic.coefficients
        return trial, np.inf if changed else promise

    def _step(self, quadratic: Quadratic, penalty: Penalty) -> float:
        """Move to the minimum of the quadratic, and return how much lower it is."""
        self.coefficients, _ = self._minimum(quadratic, penalty)
        before, after = (
            penalty.of(penalty.frame.to_standard(coefficients))
            for coefficients in (quadratic.coefficients, self.coefficients)
        )
        return float(
            (quadratic.totals[LOSS] - quadratic.at(self.coefficients).totals[LOSS]) / quadratic.weight + before - after
        )

    def _deconfound(self, quadratic: Quadratic, penalty: Penalty) -> bool:
        """With the matrix at hand this takes no pass. Says whether it changed the objective."""
        if not self.may_be_confounded(penalty):
            return False
        (size, outputs), evidence = (
            quadratic.coefficients.shape,
            penalty.evidence(quadratic.at(self.coefficients), quadratic),
        )
        evidence = evidence._replace(diagonal=penalty.diagonal(quadratic))
        summed = np.einsum("ikjk->ij", quadratic.hessian().reshape(size, outputs, size, outputs))
        curvature = penalty.frame.matrix_to_standard(summed, 1)
        self.confounding = Confounding.start(evidence)
        while self.confounding.pending:
            self.confounding = self.confounding.after(curvature @ self.confounding.directions, evidence)
        if self.objective.loss.classifies and len(self.confounding.features):
            self.confounding = None  # for classes the matrix only raises a suspicion, which passes then look into
            return False
        self.reshrinks = 0
        penalty.shrink(self.strengths, self.confounding)
        return bool(len(self.confounding.features))

    def _hastened(self, quadratic: Quadratic, promise: float, reshrunk: bool) -> Array:
        """Towards separation each of Newton's steps gains only a fixed share, so several are taken at once."""
        last, stride, self.promise, self.stride = self.promise, self.stride, promise, 1.0
        if reshrunk or self.objective.l1 or not last:
            return self.coefficients
        if self.objective.loss.classifies and 0.2 * quadratic.loss < promise < quadratic.loss < 0.2:
            return 2.5 * self.coefficients  # all rows are coming apart, and only the scale is wanting
        if last < 0.9 * quadratic.loss and 0.25 < promise / last * np.exp(stride - 1) < 0.5:
            self.stride = 3.0  # the rows of some level are
        return np.asarray(quadratic.coefficients + self.stride * (self.coefficients - quadratic.coefficients))

    def _solve_exactly(self, quadratic: Quadratic, penalty: Penalty) -> Array:
        self.reshrink(quadratic, penalty)
        changed = True
        while changed:
            self.resmooth(quadratic, penalty)
            self.coefficients, pivot = self._minimum(quadratic, penalty)
            self.best = quadratic.at(self.coefficients)
            changed = self.reshrink(self.best, penalty) or self._deconfound(self.best, penalty)
        refine = pivot < _ILL_CONDITIONED and self.may_refine and self.passes == 1 and self.limits.epochs != 1
        self.converged = not refine or bool(penalty.layout.grids)  # with curves, those digits mean nothing
        return self.coefficients

    def after_pass(self, layout: Layout, penalty: Penalty | None = None) -> Self:
        new, loss = super().after_pass(layout, penalty), self.objective.loss
        if self.information:
            new.step, new.converged, new.done = self.step, True, True
        elif new.converged and new.passes != self.limits.epochs and not (loss.canonical or self.approximate):
            new.information, new.done = True, False
            new.start_at(new.coefficients)
        return new

    def _minimum(self, quadratic: Quadratic, penalty: Penalty) -> tuple[Array, float]:
        """The minimum of the penalised quadratic, and the smallest pivot on the way."""
        frame, (size, outputs) = penalty.frame, quadratic.coefficients.shape
        hessian, ridge = quadratic.hessian(), np.repeat(penalty.ridge * quadratic.weight, outputs)
        if self.objective.l1:
            theta = frame.to_standard(quadratic.coefficients).ravel()
            matrix = frame.matrix_to_standard(hessian, outputs) + np.diag(ridge)
            penalty.smoothing.add_to(matrix, 1.0, outputs)
            gradient = frame.gradient_to_standard(quadratic.gradient) + penalty.smoothing.gradient(
                quadratic.coefficients
            )
            gradient = gradient.ravel() + ridge * theta
            theta = lasso(matrix, gradient, theta, np.repeat(penalty.l1 * quadratic.weight, outputs))
            return frame.from_standard(theta.reshape(size, outputs)), 1.0
        bowl = np.kron(penalty.matrix(), quadratic.weight * np.eye(outputs))
        factor = self.factor(hessian + bowl, quadratic, penalty)
        start = np.zeros(size * outputs)
        start[factor.kept] = quadratic.coefficients.ravel()[factor.kept]
        if (
            dropped := quadratic.coefficients.ravel() - start
        ).any():  # the others take over the work of a new reference
            start += factor.solve((hessian + bowl) @ dropped)
        gradient = quadratic.gradient.ravel() + hessian @ (start - quadratic.coefficients.ravel()) + bowl @ start
        step = factor.solve(gradient)
        if self.objective.loss.link is not IDENTITY:
            # A rare level can be thrown so far that no curvature is left to bring it back. Damping holds it near.
            reach = np.where(np.arange(len(start)) < frame.width * outputs, np.inf, REACH + abs(start) / 2)
            if (abs(step) > reach).any():
                damped = hessian + bowl + np.diag(abs(gradient) / reach)
                step = Factor(damped, factor.kept, definite=int(penalty.smooth.sum()) * outputs).solve(gradient)
        return (start - step).reshape(size, outputs), factor.smallest_pivot

    def factor(self, matrix: Array, quadratic: Quadratic, penalty: Penalty, fixed: Array | None = None) -> Factor:
        """What comes last becomes the reference, such as the most common class."""
        (size, outputs), statistics = quadratic.coefficients.shape, self.statistics
        weights = aliasing.order(quadratic.diagonal, self.objective.loss, statistics, penalty.layout, fixed)
        smooth = np.flatnonzero(penalty.smooth)
        weights = np.append(smooth, weights[~penalty.smooth[weights]])
        classes = np.argsort(statistics.classes, kind="stable") if outputs > 1 else np.zeros(1, int)
        floor = aliasing.floors(self.basis, statistics, quadratic.totals[CURVATURE], size)
        floors = np.repeat(floor[:, None], outputs, axis=1)
        if outputs > 1:  # beside a class that a level all but lacks, rounding would hide that the last is redundant
            floors[penalty.free, classes[-1]] = np.inf
        return Factor(matrix, (weights[:, None] * outputs + classes).ravel(), floors.ravel(), len(smooth) * outputs)

    def settled(self, layout: Layout) -> Self:
        """Least squares has an answer in the middle of its first pass too."""
        unsolved = self.objective.loss.quadratic and not self.best and self.running.weight > 0
        return self.after_pass(layout) if unsolved else self
