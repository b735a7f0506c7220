"""The progressive loss: each event is scored before it is learned, and so is a constant that learns beside it.

It is progressive validation (Blum, Kalai and Langford 1999). `training/online/learner.py` binds this kernel around the
solver's, so an event still takes one call. The sums are stored with the model, for `summary()` and `plot`.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array, require
from streamgd.jit import Bound, helper, kernel, pointer
from streamgd.jit.kernel import Address, run_at
from streamgd.objective.links import LARGEST_LOG, LOG
from streamgd.objective.loss import Loss
from streamgd.objective.losses import GRADIENT, MARGIN, REACH, RowLoss, row_loss, row_loss_of
from streamgd.objective.regression import Huber

_ROWS, _WEIGHT, _LOSS, _CONSTANT_LOSS = range(4)
"""The places of `Progressive.totals`."""
_FIRST_POINT, _GROWTH, _POINTS = 32, 1.25, 100  # each point of the curve has a quarter more rows than the one before
_MEAN, _RATE, _QUANTILE, _SHARES, _MAJORITY = range(5)
"""What the best constant is: a mean, the log of a rate, a quantile, the labels' log-odds, or the commonest label."""


@dataclass
class Progressive:
    """The summed losses of the events that a model has learned. It is stored by its field names."""

    start: int = 0
    """The rows that the model had seen before its first event."""
    totals: Array = field(default_factory=lambda: np.zeros(4))
    """The rows scored, their weight, and the summed losses of the model and of the constant."""
    points: Array = field(default_factory=lambda: np.zeros((_POINTS, 4)))
    """The same for each stretch of the learning curve."""
    sums: Array = field(default_factory=lambda: np.zeros(2))
    """What the constant has learned: see `_teach_constant`."""

    def __post_init__(self) -> None:
        require(self.totals.shape == (4,), self.points.shape == (_POINTS, 4), self.sums.ndim == 1, len(self.sums) > 1)
        require(self.totals[_ROWS] >= 0)

    def means(self, since: Array | float = 0.0) -> tuple[float, float] | tuple[None, None]:
        """Return the mean losses of the model and of the constant, over the rows since `totals` were as given."""
        _, weight, loss, constant = (self.totals - since).tolist()
        return (loss / weight, constant / weight) if weight > 0 else (None, None)

    def curves(self) -> dict[str, list[list[float]]]:
        """Return the two learning curves, as pairs of rows seen and mean loss."""
        points = self.points[self.points[:, _WEIGHT] > 0]
        rows = self.start + points[:, _ROWS].cumsum()
        columns = {"progressive": _LOSS, "constant": _CONSTANT_LOSS}
        return {name: np.c_[rows, points[:, n] / points[:, _WEIGHT]].tolist() for name, n in columns.items()}

    def bind(self, loss: Loss, row: Batch, margins: Array, predicting: Bound, learning: Bound) -> Bound:
        """Return a call that scores the batch's row by `predicting`, which fills `margins`, then runs `learning`."""
        if not (predicting.address and learning.address):  # kernels that run as Python cannot call each other
            return learning
        self.sums = grow_rows(self.sums, loss.labels)
        steepest = float(loss.parameter) if isinstance(loss, Huber) else 1.0
        out = np.zeros((4, loss.outputs))
        scoring = _Scoring(_constant_kind(loss), steepest, row_loss_of(loss), self.totals, self.points, self.sums, out)
        bound = _score_and_learn.bind(scoring, row.values, margins.ctypes.data, predicting.address, learning.address)
        vars(bound)["callees"] = margins, predicting, learning  # it has only their addresses
        return bound


def _constant_kind(loss: Loss) -> int:
    """Return what the best constant is under a loss."""
    if loss.classifies:
        return _SHARES if loss.smooth else _MAJORITY
    if loss.robust:
        return _QUANTILE
    return _RATE if loss.link is LOG else _MEAN


class _Scoring(NamedTuple):
    """The arrays of a `Progressive`, and what the kernel must know of the loss."""

    kind: int
    """What the best constant is."""
    steepest: float
    """A bound on the gradient of a robust loss."""
    loss: RowLoss
    totals: Array
    points: Array
    sums: Array
    out: Array
    """Scratch space for `row_loss`."""


@kernel
def _score_and_learn(scoring: _Scoring, values: Array, margins: int, predicting: Address, learning: Address) -> float:
    """Add the row's loss under the model and under the constant, then learn it and return the solver's result."""
    weight, offset, y, out = values[0, WEIGHT], values[0, OFFSET], values[0, TARGET], scoring.out
    if weight > 0:
        run_at(predicting)
        for k in range(out.shape[1]):
            out[MARGIN, k] = pointer(margins, np.float64)[k]
        loss = row_loss(scoring.loss, y, out)
        for k in range(out.shape[1]):
            out[MARGIN, k] = offset + _constant(scoring, k)
        constant_loss = row_loss(scoring.loss, y, out)
        if not scoring.totals[_ROWS]:  # the constant knows nothing yet, and a guess of 0 could outweigh all later rows
            constant_loss = loss
        if math.isfinite(loss + constant_loss):
            point = min(_POINTS - 1, int(math.log(1 + scoring.totals[_ROWS] / _FIRST_POINT) / math.log(_GROWTH)))
            _add(scoring.totals, weight, loss, constant_loss)
            _add(scoring.points[point], weight, loss, constant_loss)
            _teach_constant(scoring, weight, offset, y)
    return run_at(learning)


@helper
def _add(sums: Array, weight: float, loss: float, constant_loss: float) -> None:
    """Add one row to the totals, or to a point of the curve."""
    sums[_ROWS] += 1
    sums[_WEIGHT] += weight
    sums[_LOSS] += weight * loss
    sums[_CONSTANT_LOSS] += weight * constant_loss


@helper
def _constant(scoring: _Scoring, k: int) -> float:
    """Return the constant's margin in output k. Half a row is added to each count, so that none is 0."""
    sums, rows = scoring.sums, scoring.totals[_ROWS]
    if not rows:
        return 0.0
    half = scoring.totals[_WEIGHT] / rows / 2
    if scoring.kind == _MEAN:
        return float(sums[0] / sums[1])
    if scoring.kind == _RATE:
        return math.log((sums[0] or half) / sums[1])
    if scoring.kind == _QUANTILE:
        return float(sums[0])
    if scoring.out.shape[1] > 1:
        return math.log(sums[k] + half)
    odds = math.log((sums[1] + half) / (sums[0] + half)) * (1 if scoring.loss.parameter else -1)
    return odds if scoring.kind == _SHARES else math.copysign(1.0, odds)


@helper
def _teach_constant(scoring: _Scoring, weight: float, offset: float, y: float) -> None:
    """Let the constant learn a row, whose loss under it has just been found.

    The sums are a mean's numerator and denominator, or each label's weight, or a quantile and its mean error.
    """
    sums, out, rows = scoring.sums, scoring.out, scoring.totals[_ROWS]
    if scoring.kind == _MEAN:
        sums[0] += weight * (y - offset)
        sums[1] += weight
    elif scoring.kind == _RATE:
        sums[0] += weight * y
        sums[1] += weight * math.exp(min(max(offset, -LARGEST_LOG), LARGEST_LOG))
    elif scoring.kind == _QUANTILE:  # Robbins and Monro's steps, which never pass the row's own target
        step = out[REACH, 0]
        if rows > 1:
            sums[1] += (out[REACH, 0] - sums[1]) / (rows - 1)
            step = abs(out[GRADIENT, 0]) / scoring.steepest * sums[1] / math.sqrt(rows)
        sums[0] -= math.copysign(min(step, out[REACH, 0]), out[GRADIENT, 0])
    elif out.shape[1] > 1:
        sums[int(y)] += weight
    else:  # the target may be a proportion
        sums[0] += weight * (1 - y)
        sums[1] += weight * y
