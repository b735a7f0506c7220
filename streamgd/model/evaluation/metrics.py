"""How good predictions are: RMSE, MAE, R², loss, accuracy and AUC, each beside that of the best constant.

`Metrics` is the pass that `evaluate` runs, in constant memory.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.model.scoring import calibrate, count_unseen_rows
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.weights import row_losses

_BINS = 1 << 20  # of asinh(margin), for AUC. Rows in one bin count as tied, so memory does not grow with the rows
_LARGEST_ASINH = 8.0  # a margin of 1,490
_ROUNDING = 1e-13  # of the mean square. A smaller variance is that of a constant target, which has no R²


class _Measured(NamedTuple):
    """What one batch adds to the metrics."""

    sums: dict[str, Array]
    """Each sum, for the model and for the constant."""
    bins: Array
    """Each row's bin of the margin, if there is to be an AUC."""
    targets: Batch
    """The batch without its dense features."""


class Metrics(Accumulator):
    """Sums the errors of a model and of a constant over a pass, and gives the metrics with `result`."""

    def __init__(self, outcome: Outcome, constant: Array, positive: int | None) -> None:
        """`constant` has the baseline's margins, and `positive` the position of the positive label of two."""
        self.loss = outcome.loss
        self.outcome: Outcome | None = outcome
        self.constant = constant
        self.positive = positive
        self.rows = 0
        self.unseen = 0
        """How many rows have a level that the model has not met."""
        self.sums: dict[str, Array] = {}
        """Each weighted sum, as a pair: for the model and for the constant."""
        self.histogram = np.zeros((2, 0))
        """The weight of the negative and of the positive rows in each bin of the margin."""
        self.bins: Array | slice = slice(None)
        """Which bins those are. A worker sends back only those that it has used."""
        self.has_offset = False

    def measure(self, batch: Batch) -> _Measured:
        assert self.outcome
        margins, batch = self.outcome.weights.margins(batch), batch.without_dense()
        constant = self.constant + batch.offset[:, None]
        own = self._sums(batch, margins, calibrate(self.outcome.calibration, margins))
        baseline = self._sums(batch, constant, constant)
        sums = {name: np.array([own[name], baseline[name]]) for name in own}
        return _Measured(sums, self._bins(margins), batch)

    def _bins(self, margins: Array) -> Array:
        """Return each row's bin, evenly spaced in asinh(margin), or nothing unless there are two labels."""
        if self.positive is None:
            return np.zeros(0, np.intp)
        score = margins[:, 0] if self.loss.outputs == 1 else margins[:, self.positive] - margins[:, 1 - self.positive]
        return np.asarray(((np.arcsinh(score) / _LARGEST_ASINH + 1) * (_BINS / 2)).clip(0, _BINS - 1).astype(np.intp))

    def update(self, batch: Batch, measured: _Measured, extent: Extent) -> None:
        sums, bins, batch = measured
        self._add(sums, batch.rows, count_unseen_rows(batch.levels), bool(batch.offset.any()))
        if len(bins):
            share = batch.target if self.positive else 1 - batch.target
            np.add.at(self.histogram[0], bins, batch.weight * (1 - share))
            np.add.at(self.histogram[1], bins, batch.weight * share)

    def _sums(self, batch: Batch, margins: Array, on_link: Array) -> dict[str, Any]:
        """Return the weighted sums for one set of margins, given as they are and on the link's scale."""
        weight, target = batch.weight, batch.target
        sums = {"weight": weight.sum(), "loss": row_losses(self.loss, batch, margins).sum()}
        if self.loss.classifies:  # a proportion is right in part
            return sums | {"right": weight @ np.maximum(0, 1 - abs(self.loss.chosen(on_link) - target))}
        errors, centred = self.loss.expected(on_link)[:, 0] - target, target - self.loss.expected(self.constant)
        sums |= {"squared": weight @ errors**2, "absolute": weight @ abs(errors)}
        return sums | {"target": weight @ centred, "squared target": weight @ centred**2}

    def _add(self, sums: dict[str, Array], rows: int, unseen: int, has_offset: bool) -> None:
        """Add the sums and counts of a batch or a worker. The first rows also make room for the histogram."""
        self.sums |= {name: self.sums.get(name, 0) + pair for name, pair in sums.items()}
        self.rows += rows
        self.unseen += unseen
        self.has_offset |= has_offset
        if rows and self.positive is not None and not self.histogram.size:
            self.histogram = np.zeros((2, _BINS))

    def blank(self) -> Self:
        assert self.outcome
        return type(self)(self.outcome, self.constant, self.positive)

    def close(self) -> None:
        self.bins = np.flatnonzero(self.histogram.any(axis=0))
        self.histogram, self.outcome = self.histogram[:, self.bins], None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self._add(other.sums, other.rows, other.unseen, other.has_offset)
        self.histogram[:, other.bins] += other.histogram

    def result(self) -> dict[str, Any]:
        """Return each metric of the model, and the same under `baseline`. One that is not defined is None."""
        means = {name: (pair / self.sums["weight"]).tolist() for name, pair in self.sums.items()}
        loss_key = "log_loss" if self.loss.classifies and self.loss.likelihood else f"{self.loss.name}_loss"
        if self.loss.classifies:
            pairs = {loss_key: means["loss"], "accuracy": means["right"]}
        else:
            pairs = {"rmse": [error**0.5 for error in means["squared"]], "mae": means["absolute"], "r2": _r2(means)}
            if not self.loss.quadratic:
                pairs[loss_key] = means["loss"]
        if self.positive is not None:
            pairs["auc"] = self._auc()
        own, baseline = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
        return {"rows": self.rows, **own, "baseline": baseline}

    def _auc(self) -> list[float | None]:
        """Return the chance that a positive row has a larger margin than a negative one, and the constant's.

        A tie counts half. With an offset the constant ranks the rows too, and its AUC is not known.
        """
        negative, positive = self.histogram
        pairs = negative.sum() * positive.sum()
        if not pairs:
            return [None, None]
        negative_below = np.cumsum(negative) - negative / 2
        return [float(positive @ negative_below / pairs), None if self.has_offset else 0.5]


def _r2(means: dict[str, list[float]]) -> list[float | None]:
    """Return R² = 1 - mean squared error / the target's variance, for the model and for the constant."""
    mean_square = means["squared target"][0]
    variance = mean_square - means["target"][0] ** 2
    return [1 - error / variance if variance > _ROUNDING * mean_square else None for error in means["squared"]]
