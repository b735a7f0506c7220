"""The best constant, which is the model that uses no column. Training and `evaluate` measure a model against it."""

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.weights import row_losses

_GOLDEN = (5**0.5 - 1) / 2
_SEARCH_STEPS = 50  # they leave 4e-11 of the first bracket
_SEARCH_RADIUS = 20.0  # on the scale of a logarithm or of log-odds, where it is a factor of 500 million


def mean_is_best(loss: Loss, has_offset: bool) -> bool:
    """Return whether the best constant is the mean of the target, or each label's share."""
    return loss.outputs > 1 or (loss.smooth and not loss.robust and not has_offset)


def best_constant(loss: Loss, rows: Batch) -> float:
    """Return the intercept with the least loss on these rows, by golden-section search."""

    def total(intercept: float) -> float:
        return float(row_losses(loss, rows, rows.offset[:, None] + intercept).sum())

    start = float(loss.constant(rows)[0])
    radius = float(np.ptp(rows.target - rows.offset)) if loss.link is IDENTITY else _SEARCH_RADIUS
    low, high = start - radius, start + radius
    for _ in range(_SEARCH_STEPS):
        step = _GOLDEN * (high - low)
        low, high = (low, low + step) if total(high - step) < total(low + step) else (high - step, high)
    return min(start, (low + high) / 2, key=total)
