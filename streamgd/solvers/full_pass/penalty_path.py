"""A penalty path: the held-out loss at each candidate penalty that cross-validation has tried.

`fold_fits.py` and `tuning/` build one, and a model keeps that of `--l1 auto` or `--l2 auto` for reports and plots.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamgd.core.arrays import Array, require
from streamgd.objective.objective import Objective

_CLEARLY_WORSE = 1.02  # times the least loss. A smaller rise may be a bump that weaker penalties get past.
_SIGNIFICANT = 2.0  # standard errors


@dataclass(frozen=True)
class PenaltyPath:
    """The candidates that have been tried, stronger ones first, and their losses in each fold."""

    names: tuple[str, ...]
    """What is being chosen: "l1", "l2" or both, or the precisions of these blocks of the prior."""
    penalties: Array
    """A row for each candidate, and a column for each name."""
    losses: Array
    """A row for each candidate, with each fold's summed loss under the model that has not learned it."""
    weights: Array
    """The weight of each fold's rows."""

    @classmethod
    def empty(cls, names: tuple[str, ...], weights: Array) -> Self:
        """Return a path without candidates, for folds of these weights."""
        return cls(names, np.zeros((0, len(names))), np.zeros((0, len(weights))), weights)

    def check(self) -> None:
        """Raise ValueError unless the parts of a restored path fit together."""
        require({*self.names} <= {"l1", "l2"}, self.losses.shape == (len(self.penalties), len(self.weights)))
        require(self.penalties.shape == (len(self.losses), len(self.names)))

    def with_candidates(self, penalties: Any, losses: Any) -> Self:
        """Return the path with one or more rows of penalties and losses appended."""
        return replace(self, penalties=np.vstack([self.penalties, penalties]), losses=np.vstack([self.losses, losses]))

    def only(self, candidates: Array | slice) -> Self:
        """Return the path with only the candidates that this mask or slice picks."""
        return replace(self, penalties=self.penalties[candidates], losses=self.losses[candidates])

    @property
    def mean_losses(self) -> Array:
        """Each candidate's mean held-out loss. One that could not be computed is infinite."""
        return np.asarray(np.nan_to_num(self.losses.sum(axis=1) / self.weights.sum(), nan=np.inf))

    @property
    def best(self) -> int:
        """The position of the candidate with the least held-out loss."""
        return int(self.mean_losses.argmin())

    @property
    def chosen(self) -> dict[str, float]:
        """The best candidate's penalties, by name."""
        return dict(zip(self.names, self.penalties[self.best].tolist(), strict=True))

    def apply_to(self, objective: Objective) -> Objective:
        """Return the objective with the best candidate's `l1` or `l2`."""
        return objective.with_penalties(self.chosen)

    @property
    def interpolated_best(self) -> Array:
        """The penalties at the minimum of a parabola through the best candidate and its neighbours, on a log scale."""
        best = self.penalties[self.best]
        around = slice(self.best - 1, self.best + 2)
        losses = self.mean_losses[around]
        if len(losses) < 3 or not np.isfinite(losses).all():
            return np.asarray(best)
        logs = np.log(self.penalties[around, 0] / best[0])
        square, slope, _ = np.polyfit(logs, losses, 2)
        return np.asarray(best * np.exp(np.clip(-slope / (2 * square), logs[2], logs[0])))

    def _standard_errors(self, losses: Array) -> Array:
        """Return the standard error of the mean loss for each row of summed losses, from how its folds differ."""
        folds, shares = len(self.weights), self.weights / self.weights.sum()
        deviations = (losses - losses.sum(axis=-1, keepdims=True) * shares) / self.weights.sum()
        return np.asarray(np.sqrt((deviations**2).sum(axis=-1) * folds / max(1, folds - 1)))

    @property
    def ends_in_overfitting(self) -> bool:
        """Whether the last candidate is so clearly worse than the best that weaker penalties need not be tried."""
        least, last = self.mean_losses[[self.best, -1]]
        error = self._standard_errors(self.losses[-1] - self.losses[self.best])
        return bool(last > max(_CLEARLY_WORSE * least, least + _SIGNIFICANT * error))

    def up_to_one_standard_error(self) -> Self:
        """Return the path up to the first candidate within a standard error of the best that has 3/4 of its gain."""
        means = self.mean_losses
        least = means[self.best]
        slack = min(self._standard_errors(self.losses[self.best]), (means[0] - least) / 4)
        return self.only(slice(int((means <= least + slack).argmax()) + 1))

    def details(self) -> dict[str, Any]:
        """Return the chosen penalties and the whole path, as a model's summary shows them."""
        path = dict(zip(self.names, self.penalties.T.tolist(), strict=True))
        path |= {"loss": self.mean_losses.tolist(), "standard_error": self._standard_errors(self.losses).tolist()}
        return self.chosen | {"cross_validation": {"folds": len(self.weights), **path}}
