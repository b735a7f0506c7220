"""The best constant, which is the model that uses no column. Training and `evaluate` measure a model against it."""

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.search import golden_section
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.weights import row_losses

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
    return min(start, golden_section(total, start - radius, start + radius), key=total)
