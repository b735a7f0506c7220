"""How good predictions are, summed batch by batch beside those of a constant."""

from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch
from streamgd.objective.loss import Loss
from streamgd.solvers.weights import row_losses

_BINS = 1 << 20
_LARGEST = 8.0  # of asinh(margin), which is a margin of 1,490


class Metrics:
    def __init__(self, loss: Loss, constant: Array, positive: int | None) -> None:
        """`positive` is the position of the positive label, if there are two."""
        self.loss, self.constant, self.positive = loss, constant, positive
        self.rows, self.sums = 0, np.zeros(1)
        self.ranks = np.zeros((2, _BINS if positive is not None else 0))
        self.constant_margins = loss.margins_of(np.maximum(constant, 1e-15) if loss.classifies else constant)

    def add(self, batch: Batch, margins: Array) -> None:
        weight, target = batch.weight.copy(), batch.target.copy()
        constant = np.tile(self.constant_margins, (batch.rows, 1))
        sums = [weight.sum(), row_losses(self.loss, batch, margins).sum(), row_losses(self.loss, batch, constant).sum()]
        expected = self.loss.expected(margins)
        if self.loss.classifies:
            sums += [weight @ (chosen == target) for chosen in (self.loss.chosen(margins), self.constant.argmax())]
        else:
            errors = (expected[:, 0] - target, self.constant[0] - target)
            sums += [*(weight @ e**2 for e in errors), *(weight @ abs(e) for e in errors), weight @ errors[1]]
        if self.positive is not None:
            score = (
                margins[:, 0] if self.loss.outputs == 1 else margins[:, self.positive] - margins[:, 1 - self.positive]
            )
            bins = ((np.arcsinh(score) / _LARGEST + 1) * (_BINS / 2)).clip(0, _BINS - 1).astype(np.intp)
            np.add.at(self.ranks.reshape(-1), bins + _BINS * (target == self.positive), weight)
        self.rows, self.sums = self.rows + batch.rows, self.sums + sums

    def result(self) -> dict[str, Any]:
        """Each metric of the model, and the same under `baseline`. One that is not defined is None."""
        means = (self.sums[1:] / self.sums[0]).tolist()
        pairs: dict[str, list[Any]] = {}
        if self.loss.classifies:
            pairs = {"hinge_loss" if self.loss.name == "hinge" else "log_loss": means[:2], "accuracy": means[2:4]}
        else:
            variance = means[3] - means[6] ** 2
            explained = [1 - error / variance if variance > 1e-13 * means[3] else None for error in means[2:4]]
            pairs = {"rmse": [error**0.5 for error in means[2:4]], "mae": means[4:6], "r2": explained}
            if not self.loss.quadratic:
                pairs[f"{self.loss.name}_loss"] = means[:2]
        if self.positive is not None:
            negative, positive = self.ranks
            below, total = np.cumsum(negative) - negative / 2, negative.sum() * positive.sum()
            pairs["auc"] = [float(positive @ below / total), 0.5] if total else [None, None]
        own, baseline = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
        return {"rows": self.rows, **own, "baseline": baseline}
