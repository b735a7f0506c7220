"""How good predictions are, summed batch by batch beside those of a constant."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.weights import row_losses

_BINS = 1 << 20
_LARGEST = 8.0  # of asinh(margin), which is a margin of 1,490
_GOLDEN = (5**0.5 - 1) / 2


def mean_is_best(loss: Loss, has_offset: bool) -> bool:
    """Whether the best constant is the mean of the target, or each label's share."""
    return loss.outputs > 1 or (loss.smooth and not loss.robust and not has_offset)


def best_constant(loss: Loss, rows: Batch) -> float:
    """The intercept with the least loss on these rows, by golden-section search."""

    def total(intercept: float) -> float:
        return float(row_losses(loss, rows, rows.offset[:, None] + intercept).sum())

    start = float(loss.constant(rows)[0])
    reach = float(np.ptp(rows.target - rows.offset)) if loss.link is IDENTITY else 20.0
    low, high = start - reach, start + reach
    for _ in range(50):
        step = _GOLDEN * (high - low)
        low, high = (low, low + step) if total(high - step) < total(low + step) else (high - step, high)
    return min(start, (low + high) / 2, key=total)


def calibrate(calibration: tuple[float, float], margins: Array) -> Array:
    """Margins on the link's scale."""
    slope, intercept = calibration
    return margins if calibration == (1, 0) else slope * margins + intercept


def count_unseen_rows(levels: Array) -> int:
    return int((levels < 0).any(axis=1).sum()) if levels.min(initial=0) < 0 else 0


class _Measured(NamedTuple):
    sums: dict[str, Array]
    bins: Array
    targets: Batch


class Metrics(Accumulator):
    def __init__(self, outcome: Outcome, constant: Array, positive: int | None) -> None:
        """`constant` has the baseline's margins, and `positive` the position of the positive label of two."""
        self.loss = outcome.loss
        self.outcome: Outcome | None = outcome
        self.constant = constant
        self.positive = positive
        self.rows = self.unseen = 0
        self.sums: dict[str, Array] = {}
        """Each measure, of the model and of the constant."""
        self.ranks = np.zeros((2, 0))
        """The weight of the negative and of the positive rows in each bin of the margin."""
        self.bins: Array | slice = slice(None)
        """Which bins those are."""
        self.has_offset = False

    def measure(self, batch: Batch) -> _Measured:
        assert self.outcome
        margins, batch = self.outcome.weights.margins(batch), batch.without_dense()
        constant = self.constant + batch.offset[:, None]
        own = self._measures(batch, margins, calibrate(self.outcome.calibration, margins))
        sums = {name: np.array([own[name], value]) for name, value in self._measures(batch, constant, constant).items()}
        return _Measured(sums, self._bins(margins), batch)

    def _bins(self, margins: Array) -> Array:
        if self.positive is None:
            return np.zeros(0, np.intp)
        score = margins[:, 0] if self.loss.outputs == 1 else margins[:, self.positive] - margins[:, 1 - self.positive]
        return np.asarray(((np.arcsinh(score) / _LARGEST + 1) * (_BINS / 2)).clip(0, _BINS - 1).astype(np.intp))

    def update(self, batch: Batch, measured: _Measured, extent: Extent) -> None:
        sums, bins, batch = measured
        self._add(sums, batch.rows, count_unseen_rows(batch.levels), bool(batch.offset.any()))
        if len(bins):
            share = batch.target if self.positive else 1 - batch.target
            np.add.at(self.ranks[0], bins, batch.weight * (1 - share))
            np.add.at(self.ranks[1], bins, batch.weight * share)

    def _measures(self, batch: Batch, margins: Array, on_link: Array) -> dict[str, Any]:
        weight, target = batch.weight, batch.target
        sums = {"weight": weight.sum(), "loss": row_losses(self.loss, batch, margins).sum()}
        if self.loss.classifies:  # a proportion is right in part
            return sums | {"right": weight @ np.maximum(0, 1 - abs(self.loss.chosen(on_link) - target))}
        errors, centred = self.loss.expected(on_link)[:, 0] - target, target - self.loss.expected(self.constant)
        sums |= {"squared": weight @ errors**2, "absolute": weight @ abs(errors)}
        return sums | {"target": weight @ centred, "squared target": weight @ centred**2}

    def _add(self, sums: dict[str, Array], rows: int, unseen: int, has_offset: bool) -> None:
        self.sums |= {name: self.sums.get(name, 0) + pair for name, pair in sums.items()}
        self.rows += rows
        self.unseen += unseen
        self.has_offset |= has_offset
        if rows and self.positive is not None and not self.ranks.size:
            self.ranks = np.zeros((2, _BINS))

    def blank(self) -> Self:
        assert self.outcome
        return type(self)(self.outcome, self.constant, self.positive)

    def close(self) -> None:
        self.bins = np.flatnonzero(self.ranks.any(axis=0))
        self.ranks, self.outcome = self.ranks[:, self.bins], None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self._add(other.sums, other.rows, other.unseen, other.has_offset)
        self.ranks[:, other.bins] += other.ranks

    def result(self) -> dict[str, Any]:
        """Each metric of the model, and the same under `baseline`. One that is not defined is None."""
        means = {name: (pair / self.sums["weight"]).tolist() for name, pair in self.sums.items()}
        loss = {
            "log_loss" if self.loss.classifies and self.loss.likelihood else f"{self.loss.name}_loss": means["loss"]
        }
        if self.loss.classifies:
            pairs = loss | {"accuracy": means["right"]}
        else:
            squares = means["squared target"][0]
            variance = squares - means["target"][0] ** 2
            pairs = {"rmse": [error**0.5 for error in means["squared"]], "mae": means["absolute"]}
            pairs["r2"] = [1 - error / variance if variance > 1e-13 * squares else None for error in means["squared"]]
            pairs |= {} if self.loss.quadratic else loss
        if self.positive is not None:
            negative, positive = self.ranks
            below, total = np.cumsum(negative) - negative / 2, negative.sum() * positive.sum()
            pairs["auc"] = (
                [float(positive @ below / total), None if self.has_offset else 0.5] if total else [None, None]
            )
        own, baseline = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
        return {"rows": self.rows, **own, "baseline": baseline}
