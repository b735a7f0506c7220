"""What every solver minimises: the weighted mean loss + l2 / 2 * |theta|^2 + l1 * |theta|_1."""

from dataclasses import dataclass

from streamgd.objective.loss import Loss

LEVEL_SPREAD = 0.35
"""How far apart levels are taken to lie until the data says otherwise: in standard deviations of the
target, or in units of a logarithmic link."""


@dataclass(frozen=True)
class Objective:
    loss: Loss
    l1: float = 0.0
    l2: float | None = None
    """None shrinks the levels of columns that have many, and nothing else."""
    intercept: bool = True
    standardize: bool = True


@dataclass(frozen=True)
class Limits:
    """The user's own reasons to stop."""

    epochs: int | None = None
    max_steps: int | None = None
    tol: float | None = None
    stop_loss: float | None = None

    def satisfied(self, loss: float, previous: float | None) -> bool:
        if self.stop_loss is not None and loss <= self.stop_loss:
            return True
        return self.tol is not None and previous is not None and abs(loss - previous) < self.tol
