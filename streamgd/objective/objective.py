"""What every solver minimises: the weighted mean loss + l2 / 2 * |theta|^2 + l1 * |theta|_1."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from streamgd.objective.loss import Loss
from streamgd.objective.losses import restored_loss

UNCHOSEN = 1e-300
"""Stands for a penalty that is yet to be chosen. With 0, the defaults for an unpenalised fit would apply."""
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

    def penalised(self, penalties: Mapping[str, Any]) -> Self:
        return replace(self, **penalties)

    def penalties(self, names: tuple[str, ...] = ("l1", "l2")) -> dict[str, float]:
        """Those of these that are in force."""
        return {name: value for name in names if (value := getattr(self, name)) and value != UNCHOSEN}

    def state(self) -> dict[str, Any]:
        return asdict(self) | {"loss": {"name": self.loss.name, **asdict(self.loss)}}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        l2 = None if state["l2"] is None else float(state["l2"])
        return cls(
            restored_loss(state["loss"]), float(state["l1"]), l2, bool(state["intercept"]), bool(state["standardize"])
        )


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
