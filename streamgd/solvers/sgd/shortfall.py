"""What the beliefs say of their own fit. By that, `solvers/polishing.py` decides whether full passes are worth it."""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.state import COUNT, PRECISION, PRIOR, SETTING, usual_dispersion

_MOST_CONSULTED = 100_000  # features


def prior_precisions(sgd: SGD, indices: Array) -> Array:
    """Return the precision of the prior of each of these features, for rows whose mean weight is 1."""
    return np.asarray(sgd.arrays.blocks[PRIOR, SETTING][sgd.arrays.owners[indices]])


def with_only(sgd: SGD, indices: Array) -> SGD:
    """Return an optimizer to read weights from, which has only these beliefs, numbered from 0."""
    arrays = sgd.arrays
    return replace(sgd, arrays=arrays._replace(sparse=arrays.sparse[indices], owners=arrays.owners[indices]))


def share_of_loss(sgd: SGD) -> float:
    """Return about what share of the loss a full fit of the sparse weights would save on new rows, after one epoch.

    A full fit counts all of a weight's rows alike, and has their curvature H. Its noise adds dispersion / 2 times
    H / (H + p) to the summed loss. A belief has only n, since it discounted the rows whose other weights were unsure,
    and has forgotten some. Uneven discounts add noise by their variance, which is about ((H - n) / (H + p))^2.
    """
    arrays, [estimates] = sgd.arrays, sgd.arrays.estimates
    step = 1 + len(arrays.sparse) // _MOST_CONSULTED
    beliefs, prior = arrays.sparse[::step], prior_precisions(sgd, np.arange(0, len(arrays.sparse), step))[:, None]
    full = beliefs[:, :1, COUNT] * estimates["curvature"]
    discounts = (full - beliefs[:, :, PRECISION]) / (full + prior)
    freedoms = step * float((discounts**2 * full / (full + prior)).sum())
    dispersion = 1.0 if sgd.objective.loss.classifies else usual_dispersion(estimates)
    loss, weight = sgd.loss_totals
    return dispersion * freedoms / (2 * sgd.effective_rows * loss / weight) if loss > 0 else 0.0
