"""What every solver minimises, and when the user wants it to stop.

The objective is the weighted mean loss + l2 / 2 * |theta|^2 + l1 * |theta|_1, where theta leaves out the intercept.
Both classes are stored in models by their field names.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from streamgd.objective.loss import Loss

UNCHOSEN = 1e-300
"""Stands for a penalty that cross-validation is yet to choose.

It changes no sum, but counts as a penalty. With 0, the defaults for an unpenalised fit would apply.
"""


@dataclass(frozen=True)
class Objective:
    """A loss with its penalties, and the options that decide which model is the best one."""

    loss: Loss
    l1: float = 0.0
    l2: float | None = None
    """The option as it is stored. Ask `estimates_prior`, `forbids_prior` or `ridge` for what it means."""
    intercept: bool = True
    standardize: bool = True
    """Whether the penalties apply to the coefficients of standardised numbers."""
    weight_kind: str | None = None
    """It is "counts" if a weight stands for so many identical rows, or "relative". None leaves that to the weights."""
    inference: bool = False
    """Whether the user wants standard errors, so that numbers and small factors are shrunk only if they must be."""

    @property
    def estimates_prior(self) -> bool:
        """Whether the data is to decide the prior, since the user gave no `--l2`."""
        return self.l2 is None

    @property
    def forbids_prior(self) -> bool:
        """Whether the user asked for the classical fit, with `--l2 0`."""
        return self.l2 == 0

    @property
    def ridge(self) -> float:
        """The strength of the L2 penalty on the mean loss, or 0 if there is none."""
        return float(self.l2 or 0)

    @property
    def is_penalised(self) -> bool:
        """Whether an L1 or L2 penalty is given or being tuned. A prior that the data decides does not count."""
        return bool(self.l1 or self.l2)

    def with_penalties(self, penalties: Mapping[str, Any]) -> Self:
        """Return a copy with these values of `l1` and `l2`."""
        return replace(self, **penalties)

    def penalties(self, names: tuple[str, ...] = ("l1", "l2")) -> dict[str, float]:
        """Return the strength of each of these penalties that is above 0 and not waiting to be chosen."""
        return {name: value for name in names if (value := getattr(self, name)) and value != UNCHOSEN}


@dataclass(frozen=True)
class Limits:
    """The user's own reasons to stop."""

    epochs: int | None = None
    max_steps: int | None = None
    tol: float | None = None
    stop_loss: float | None = None

    def satisfied(self, loss: float, previous: float | None) -> bool:
        """Return whether the loss has reached `stop_loss`, or changed by less than `tol` since the previous pass."""
        if self.stop_loss is not None and loss <= self.stop_loss:
            return True
        return self.tol is not None and previous is not None and abs(loss - previous) < self.tol
