"""A penalty path: the held-out loss at each penalty that cross-validation has tried."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamgd.core.arrays import Array, require
from streamgd.objective.objective import Objective

_CLEARLY_WORSE = 1.02  # times the least loss
_SIGNIFICANT = 2.0  # standard errors


@dataclass(frozen=True)
class PenaltyPath:
    names: tuple[str, ...]
    """Of the penalties that are chosen: l1, l2 or both, or blocks of the prior."""
    penalties: Array
    """Candidates by names. Stronger ones come first."""
    losses: Array
    """Candidates by folds: the summed loss of a fold under the model that has not learned it."""
    weights: Array
    """Of each fold's rows."""

    @classmethod
    def empty(cls, names: tuple[str, ...], weights: Array) -> Self:
        return cls(names, np.zeros((0, len(names))), np.zeros((0, len(weights))), weights)

    def extended(self, penalties: Any, losses: Any) -> Self:
        return replace(self, penalties=np.vstack([self.penalties, penalties]), losses=np.vstack([self.losses, losses]))

    @property
    def means(self) -> Array:
        return np.asarray(np.nan_to_num(self.losses.sum(axis=1) / self.weights.sum(), nan=np.inf))

    @property
    def best(self) -> int:
        return int(self.means.argmin())

    @property
    def vertex(self) -> Array:
        """The lowest point of a parabola through the best candidate and its neighbours, in the log of the penalties."""
        around = slice(self.best - 1, self.best + 2)
        if len(losses := self.means[around]) < 3 or not np.isfinite(losses).all():
            return np.asarray(self.penalties[self.best])
        steps = np.log(self.penalties[around, 0] / self.penalties[self.best, 0])
        square, slope, _ = np.polyfit(steps, losses, 2)
        return np.asarray(self.penalties[self.best] * np.exp(np.clip(-slope / (2 * square), steps[2], steps[0])))

    @property
    def chosen(self) -> dict[str, float]:
        return dict(zip(self.names, self.penalties[self.best].tolist(), strict=True))

    def applied(self, objective: Objective) -> Objective:
        return objective.with_penalties(self.chosen)

    def _errors(self, losses: Array) -> Array:
        """The standard error of the mean of each row of summed losses, from how the folds differ."""
        folds, shares = len(self.weights), self.weights / self.weights.sum()
        deviations = (losses - losses.sum(axis=-1, keepdims=True) * shares) / self.weights.sum()
        return np.asarray(np.sqrt((deviations**2).sum(axis=-1) * folds / max(1, folds - 1)))

    @property
    def has_turned(self) -> bool:
        """Whether the last candidate overfits so clearly that weaker penalties need not be tried."""
        least, last = self.means[[self.best, -1]]
        error = self._errors(self.losses[-1] - self.losses[self.best])
        return bool(last > max(_CLEARLY_WORSE * least, least + _SIGNIFICANT * error))

    def cautious(self) -> Self:
        """Only as far as the first candidate that is within a standard error of the best, and has most of its gain."""
        least = self.means[self.best]
        slack = min(self._errors(self.losses[self.best]), (self.means[0] - least) / 4)
        stop = int((self.means <= least + slack).argmax()) + 1
        return replace(self, penalties=self.penalties[:stop], losses=self.losses[:stop])

    def details(self) -> dict[str, Any]:
        """Its entries in the summary."""
        path = dict(zip(self.names, self.penalties.T.tolist(), strict=True))
        path |= {"loss": self.means.tolist(), "standard_error": self._errors(self.losses).tolist()}
        return self.chosen | {"cross_validation": {"folds": len(self.weights), **path}}

    def check(self) -> None:
        """Raise ValueError unless the parts of a restored path fit together."""
        require({*self.names} <= {"l1", "l2"}, self.losses.shape == (len(self.penalties), len(self.weights)))
        require(self.penalties.shape == (len(self.losses), len(self.names)))
