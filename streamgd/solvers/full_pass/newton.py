"""What the two ways of finding Newton's step, `cholesky.py` and `schur.py`, have in common.

With the loss's gradient g and Hessian H, and the prior precision S, the step solves (H + S) step = -(g + S theta).
"""

from dataclasses import dataclass
from typing import ClassVar

from streamgd.solvers.full_pass.method import NEAR_OPTIMUM, FitProgress, Step, StepMethod
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

ALMOST_FIXED = 1e-3
"""The share of their prior that levels keep when a feature is fitted from them. It picks one of many equal fits."""
_FEW_ROWS = 10_000  # One more pass over so few costs nothing.


@dataclass(frozen=True)
class Newton(StepMethod):
    """Newton's method. It is exact for least squares after one pass, and takes a handful for other smooth losses."""

    solver: ClassVar[str] = "newton"
    most_passes: ClassVar[int] = 60
    is_newton: ClassVar[bool] = True
    rounding: ClassVar[float] = 1e-9

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        """Least squares cannot overshoot, so its step is always accepted."""
        return prior.objective.loss.quadratic or super().accepts(sums, best, prior, progress)

    def trusts(self, step: Step, sums: Quadratic, progress: FitProgress) -> bool:
        """A step is trusted unless it predicts more than the whole loss. After a refusal, only a small one is."""
        has_refused = progress.steps < progress.passes
        return bool(step.decrease <= sums.totals[LOSS] * (NEAR_OPTIMUM if has_refused else 1))

    def tolerance(self, prior: Prior) -> float:
        """A small classical fit gets all its digits, to agree with `glm`. Any other gets about eight."""
        return 1e-14 if prior.statistics.rows <= _FEW_ROWS and not prior.is_estimated else 1e-8
