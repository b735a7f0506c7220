"""Runs the pass of `evaluate`, on this machine or on a cluster."""

import copy
from contextlib import ExitStack
from typing import Any

from streamgd.core.errors import DataError
from streamgd.engine.cluster import ClusterExecutor
from streamgd.engine.local import LocalExecutor
from streamgd.engine.place import Place
from streamgd.engine.reading import BatchReader
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.engine.workers import connect
from streamgd.model.evaluation.metrics import Metrics
from streamgd.model.fitted import Fitted
from streamgd.model.scoring import open_for_scoring, with_source_offset
from streamgd.options.settings import Settings


def evaluate(fitted: Fitted, data: Any, given: Settings) -> dict[str, Any]:
    """Return the model's metrics on data that has the target, beside those of the best constant."""
    target = fitted.encoder.target
    with ExitStack() as stack:
        source = stack.enter_context(open_for_scoring(fitted, data, given))
        encoder = copy.copy(with_source_offset(fitted.encoder, source, fitted.settings))
        encoder.absorbed = []  # a row that lacks such a value is scored, as `predict` scores it
        reading, place = BatchReader(source, encoder, given), Place(first_read=False)
        constant = fitted.baseline(lambda: encode_sample(encoder, read_sample(reading), insert=False))
        positive = target.positive_position() if len(target.labels) == 2 else None
        metrics = Metrics(fitted.outcome, constant, positive)
        workers = stack.enter_context(connect(given, source)) if given.on_cluster else None
        executor = ClusterExecutor(reading, place, workers=workers) if workers else LocalExecutor(reading, place)
        executor.run(metrics)
    if not metrics.rows:
        raise DataError(f"{source.name} has no rows with a target to evaluate.")
    return metrics.result() | {"skipped": executor.passed.skipped, "with_unseen_levels": metrics.unseen}
