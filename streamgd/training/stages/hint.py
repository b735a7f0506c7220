"""The note which says that a linear model would gain much from curves."""

import numpy as np

from streamgd.core.notes import Note, join_names, note
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.solvers.screening.nonlinearity import find_nonlinearity, subsample
from streamgd.solvers.screening.residuals import Residuals
from streamgd.training.job import Job

_MUCH = 0.05  # of the loss
_MOST_FEATURES = 1 << 17
_EXACT = 1e-12  # of the target's variance


def hint(job: Job) -> list[Note]:
    state, settings, outcome = job.state, job.state.settings, job.state.fitted().outcome
    features, loss = state.encoder.features, outcome.loss
    bendy = any(feature["kind"] in ("number", "time") for feature in features)
    if settings.curves or settings.warm_start or not (bendy and loss.smooth) or job.layout.size > _MOST_FEATURES:
        return []
    rows = job.glimpse or subsample(encode_sample(state.encoder, read_sample(job.reader), insert=False))
    if not rows.weight.any() or loss.robust:
        return []
    with np.errstate(all="ignore"):
        residuals = Residuals.of(loss, outcome.weights, rows, job.layout)
        if not residuals.loss > _EXACT * rows.target.var() * rows.weight.sum():
            return []
        found = find_nonlinearity(rows, residuals)
    names = [repr(features[n]["name"]) for n in found.features if features[n]["kind"] in ("number", "time")]
    if not (names and found.gain > _MUCH):
        return []
    return [note("curves", columns=join_names(names), gain=min(round(found.gain, 2), 0.99))]
