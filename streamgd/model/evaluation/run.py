"""Runs the pass of `evaluate`, on this machine or on a cluster, and returns its report.

`Evaluation` is the accumulator. With `--by`, a `GroupingReader` hands it the group of each row as well.
"""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering
from streamgd.batches.batch import Batch, Sparse
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import Block
from streamgd.engine.cluster import ClusterExecutor
from streamgd.engine.local import LocalExecutor
from streamgd.engine.place import Place
from streamgd.engine.reading import BatchReader, PreparedBatch, count_rows, locating_rows
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.engine.workers import connect
from streamgd.features.encoder import Encoder
from streamgd.model.evaluation.groups import MOST_GROUPS, Grouping, Key, Rest, column_to_group_by
from streamgd.model.evaluation.metrics import Criteria, Measurement, Totals
from streamgd.model.fitted import Fitted
from streamgd.model.scoring import open_for_scoring, with_source_offset
from streamgd.objective.links import LOG
from streamgd.options.settings import Settings
from streamgd.solvers.weights import Weights

_BINS = 1 << 15  # of the predictions. The rows in one count as tied, which moves Gini by about a millionth
_BINS_OF_A_GROUP = 1 << 11  # fewer, since there may be hundreds of groups


def evaluate(fitted: Fitted, data: Any, given: Settings, by: str | None = None) -> dict[str, Any]:
    """Return the model's metrics on data that has the target, and under `by` those of each group of that column."""
    with ExitStack() as stack:
        source = stack.enter_context(open_for_scoring(fitted, data, given))
        encoder = copy.copy(with_source_offset(fitted.encoder, source, fitted.settings))
        encoder.absorbed, encoder.drops_missing = [], False  # a row that lacks a value is scored, as by `predict`
        reader, place = BatchReader(source, encoder, given), Place(first_read=False)
        criteria, grouping = _criteria(fitted, reader), None
        if by is not None:
            reader = GroupingReader(source, encoder, given, column=column_to_group_by(source, reader.columns, by))
            grouping = Grouping.from_sample(reader.column, read_sample(reader))
        evaluation = Evaluation(fitted.outcome.weights, criteria, grouping)
        workers = stack.enter_context(connect(given, source)) if given.on_cluster else None
        executor = ClusterExecutor(reader, place, workers=workers) if workers else LocalExecutor(reader, place)
        executor.run(evaluation)
    if not evaluation.overall.rows:
        raise DataError(f"{source.name} has no rows with a target to evaluate.")
    return evaluation.report() | _captions(criteria, encoder) | {"skipped": executor.passed.skipped}


def _criteria(fitted: Fitted, reader: BatchReader) -> Criteria:
    """Return what to measure of the model. Under a log link, any offset is taken for the logarithm of an exposure."""
    encoder, target = reader.encoder, reader.encoder.target
    return Criteria(
        fitted.loss,
        fitted.outcome.calibration,
        constant=fitted.baseline(lambda: encode_sample(encoder, read_sample(reader), insert=False)),
        positive=target.positive_position() if len(target.labels) == 2 else None,
        has_offset=bool(encoder.offset),
        has_exposure=bool(encoder.offset) and fitted.loss.link is LOG,
    )


def _captions(criteria: Criteria, encoder: Encoder) -> dict[str, str]:
    """Return in words what a report's `actual` and `expected` are the means of, and what its `weight` is the sum of."""
    target = encoder.target.column.name
    if criteria.has_exposure:
        return {"mean_of": f"{target} per unit of exposure", "weight_of": "exposure"}
    if criteria.positive is not None:
        mean_of = f"share of {target} = {encoder.target.labels[criteria.positive]}"
    elif criteria.loss.classifies:
        mean_of = f"share of {target} predicted rightly"
    else:
        mean_of = target if criteria.predicts_mean else f"share of {target} at or below the prediction"
    return {"mean_of": mean_of, "weight_of": "weight" if encoder.weight else "rows"}


class _Measured(NamedTuple):
    """What one batch adds to an evaluation."""

    overall: Measurement
    groups: dict[Key, Measurement]


class Evaluation(Accumulator):
    """Sums the metrics of a model over a pass: for all rows, and for each group if there is a `grouping`."""

    def __init__(self, weights: Weights, criteria: Criteria, grouping: Grouping | None) -> None:
        self.weights: Weights | None = weights
        self.criteria = criteria
        self.grouping = grouping
        self.overall = Totals(_BINS)
        self.groups: dict[Key, Totals] = {}

    def measure(self, batch: Batch) -> _Measured:
        return self.measure_groups(batch, [], np.zeros(0, np.intp))

    def measure_groups(self, batch: Batch, keys: list[Key], positions: Array) -> _Measured:
        """Measure a batch and each of its groups. `positions` says which of the `keys` each row has."""
        assert self.weights
        margins, batch = self.weights.margins(batch), batch.without_dense()._replace(sparse=Sparse())
        order = np.argsort(positions.astype(np.uint16), kind="stable")  # NumPy sorts short integers in linear time
        groups = {}
        for key, rows in zip(keys, np.split(order, np.cumsum(np.bincount(positions))), strict=False):
            if len(rows):
                groups[key] = self.criteria.measure(batch.take(rows).without_dense(), margins[rows])
        return _Measured(self.criteria.measure(batch, margins), groups)

    def update(self, batch: Batch, measured: _Measured, extent: Extent) -> None:
        self.overall.add(measured.overall)
        for key, measurement in measured.groups.items():
            self._totals_of(key).add(measurement)
        self._limit_groups()

    def blank(self) -> Self:
        assert self.weights
        return type(self)(self.weights, self.criteria, self.grouping)

    def close(self) -> None:
        self.weights = None  # the driver has them

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self.overall.merge(other.overall)
        for key, totals in other.groups.items():
            self._totals_of(key).merge(totals)
        self._limit_groups()

    def _totals_of(self, key: Key) -> Totals:
        """Return the totals of a group, which are made when it is first met."""
        if key not in self.groups:
            self.groups[key] = Totals(_BINS_OF_A_GROUP)
        return self.groups[key]

    def _limit_groups(self) -> None:
        """Once there have been too many groups, join all but the commonest. No level is ever reported in part."""
        if self.grouping and (Rest.OTHER in self.groups or len(self.groups) > MOST_GROUPS):
            kept = set(self.grouping.lasting_keys())
            for key in [key for key in self.groups if key not in kept]:
                self._totals_of(Rest.OTHER).merge(self.groups.pop(key))

    def report(self) -> dict[str, Any]:
        """Return the report of all rows, with that of each group under `by`."""
        dispersion = self.overall.dispersion()
        report = self.overall.report(self.criteria, dispersion)
        if self.grouping:
            names = self.grouping.names(self.groups)
            report["by_column"] = self.grouping.column.name
            report["by"] = {name: self.groups[key].report(self.criteria, dispersion) for key, name in names.items()}
        return report


@dataclass
class GroupingReader(BatchReader):
    """Reads one more column than the model does, and has an `Evaluation` measure the rows in its groups."""

    column: Column = field(kw_only=True)

    @property
    def columns(self) -> list[Column]:
        return list(dict.fromkeys([*super().columns, self.column]))

    def prepare(self, block: Block, accumulator: Accumulator, first_read: bool) -> PreparedBatch:
        assert isinstance(accumulator, Evaluation) and accumulator.grouping
        table, bad, _ = block.decode()
        with locating_rows(block.place):
            pending = self.encoder.prepare(table, bad, self.settings.on_bad_rows == "skip")
            batch = self.encoder.finish(pending, insert=False)
        keys, positions = accumulator.grouping.split(table, pending.used)
        slices = self._slices(accumulator, batch, first_read)
        measured = [accumulator.measure_groups(batch.take(rows), keys, positions[rows]) for rows in slices]
        counts = replace(count_rows(batch), rows_read=table.num_rows, skipped=dict(pending.skipped))
        return PreparedBatch(batch, measured, counts, block.fraction, block.end)

    def update(self, accumulator: Accumulator, batch: Batch, measured: Any, first_read: bool) -> None:
        for of_slice in measured:
            accumulator.update(batch, of_slice, self.extent)
