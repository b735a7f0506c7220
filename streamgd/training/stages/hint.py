"""The note which says that a linear model would gain much from `--curves`.

Once a job is over, `solvers/screening/nonlinearity.py` looks for curves in the residuals of a few rows of the sample.
"""

import numpy as np

from streamgd.core.notes import Note, join_names, note
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.solvers.screening.nonlinearity import find_nonlinearity, subsample
from streamgd.solvers.screening.residuals import Residuals
from streamgd.training.job import Job

_LEAST_GAIN = 0.05  # as a share of the loss, below which a hint would only distract
_MOST_FEATURES = 1 << 17  # beyond which the check would slow a job noticeably
_EXACT = 1e-12  # a loss below this share of the target's variance is only rounding


def curves_hint(job: Job) -> list[Note]:
    """Return a note that names the columns whose curves would lower the loss by much, if there are any."""
    state, settings, outcome = job.state, job.state.settings, job.state.fitted().outcome
    features, loss = state.encoder.features, outcome.loss
    may_curve = [feature["kind"] in ("number", "time") for feature in features]
    if settings.curves or settings.warm_start or not any(may_curve):
        return []
    if not loss.smooth or loss.robust or job.layout.size > _MOST_FEATURES:
        return []
    rows = job.rows_for_hint
    if rows is None:  # the job was resumed
        rows = subsample(encode_sample(state.encoder, read_sample(job.reader), insert=False))
    if not rows.weight.any():
        return []
    with np.errstate(all="ignore"):
        residuals = Residuals.of(loss, outcome.weights, rows, job.layout)
        if not residuals.loss > _EXACT * rows.target.var() * rows.weight.sum():
            return []
        found = find_nonlinearity(rows, residuals)
    names = [repr(features[n]["name"]) for n in found.features if may_curve[n]]
    if not (names and found.gain > _LEAST_GAIN):
        return []
    return [note("curves", columns=join_names(names), gain=min(round(found.gain, 2), 0.99))]
