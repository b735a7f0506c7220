"""Runs passes on a Dask cluster. A worker runs the local executor on its shards, and sends back only the accumulator.

Sums are merged along a fixed tree over each *bundle* of neighbouring shards, and the driver takes in the bundles in
the order of the data. An epoch goes in *rounds*: several tasks learn side by side from the same model, and the driver
merges them. `workers.py` has all that speaks to Dask.
"""

import copy
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamgd.batches.accumulator import Accumulator, Epoch
from streamgd.core.errors import DataError
from streamgd.engine.executor import Executor, Supervisor
from streamgd.engine.local import LocalExecutor
from streamgd.engine.place import Counts, Place
from streamgd.engine.reading import BatchReader, Shard
from streamgd.engine.shuffle import deal
from streamgd.engine.spooling import Spooler
from streamgd.engine.workers import FAN_IN, Workers, branches
from streamgd.features.encoder import Encoder

_SHARDS_IN_A_TASK = 32  # of an epoch, which takes them from all over the data so that its rows are well mixed
_CHECKPOINTS = 8  # the fewest bundles in a pass, since a checkpoint can only come between two
_LARGEST_BUNDLE = FAN_IN**2  # shards, which spares the driver most of the merging
_MANY_NAMES = 10_000  # in the sample, beyond which the levels of a whole bundle might not fit in a worker


class TaskResult(NamedTuple):
    """What a worker sends back for some shards."""

    accumulator: Accumulator
    counts: Counts
    encoder: Encoder | None
    """In the first read, the encoder with the worker's own numbering of levels and labels."""


@dataclass
class ClusterExecutor(Executor):
    """Hands shards to the workers, and merges their results into the driver's accumulator."""

    workers: Workers = field(kw_only=True)

    def run(self, accumulator: Accumulator) -> None:
        if isinstance(accumulator, Epoch):
            self._run_in_rounds(accumulator)
        else:
            self._run_in_bundles(accumulator)

    def _run_in_bundles(self, accumulator: Accumulator) -> None:
        """Run a pass that only sums, and take in its bundles in order."""
        place, shards = self.place, self.workers.shards
        size = place.bundle = place.bundle or self._bundle_size()
        bundles = [shards[start : start + size] for start in range(place.batch, len(shards), size)]
        their_reader = replace(_reader_for_task(self.reader, place), inline=True)
        arguments = (their_reader, accumulator.blank(), Place(first_read=place.first_read))
        for result in self.workers.results(_sum_shards, bundles, arguments, self.supervisor, _merge_results):
            with self.taking_rows(accumulator, result.counts):
                _merge_into(accumulator, self.reader, result)
                place.batch = min(place.batch + size, len(shards))
            self.supervisor.on_progress(result.counts.rows_read, place.batch / len(shards))

    def _bundle_size(self) -> int:
        """Return the number of shards in a bundle, which is a power of `FAN_IN`."""
        if self.place.first_read and len(self.reader.encoder.vocabulary.names) > _MANY_NAMES:
            return 1  # a worker keeps every name that it meets, and only the driver has a budget
        size = _LARGEST_BUNDLE
        while size > 1 and size * _CHECKPOINTS > len(self.workers.shards):
            size //= FAN_IN
        return size

    def _run_in_rounds(self, epoch: Epoch) -> None:
        """Run an epoch in rounds of one task for each of the cluster's threads."""
        place = self.place
        size = place.round_size = place.round_size or max(2, self.workers.threads())
        tasks = -(-len(self.workers.shards) // _SHARDS_IN_A_TASK)
        if tasks > size:  # so that all rounds are full
            tasks = -(-tasks // size) * size
        for start in range(place.batch, tasks, size):
            stop = min(tasks, start + size)
            groups = [shards for task in range(start, stop) if (shards := self._shards_of_task(epoch, task, tasks))]
            their_place = Place(first_read=False, shuffles=place.shuffles, needs_spool=True)
            arguments = (replace(self.reader, inline=True), epoch.blank(), their_place)
            counts = Counts()
            for result in self.workers.results(_run_locally, groups, arguments, self.supervisor):
                epoch.merge(result.accumulator, None, self.reader.extent)
                counts.add(result.counts)
            with self.taking_rows(epoch, counts):
                epoch.end_round()
                place.batch = stop
            self.supervisor.on_progress(counts.rows_read, stop / tasks)

    def _shards_of_task(self, epoch: Epoch, task: int, tasks: int) -> list[Shard]:
        """Return the shards of one of an epoch's tasks: dealt at random if it is shuffled, and otherwise in order."""
        shards = self.workers.shards
        if epoch.shuffled:
            chosen = deal(len(shards), tasks, self.reader.settings.seed, epoch.number, task)
        else:
            chosen = np.array_split(np.arange(len(shards)), tasks)[task]
        return [shards[n] for n in chosen]


def _run_locally(shards: list[Shard], reader: BatchReader, accumulator: Accumulator, place: Place) -> TaskResult:
    """Run a pass over these shards, on a worker. If it shuffles, they are first written to a temporary spool."""
    with closing(Spooler(reader, place, Supervisor())) as spooler:
        local = LocalExecutor(reader, place, spooler=spooler, shards=shards)
        if place.shuffles:
            spooler.open()
            place.spool = spooler.fill(shards)
        local.run(accumulator)
    accumulator.close()
    return TaskResult(accumulator, local.passed, reader.encoder if place.first_read else None)


def _sum_shards(shards: list[Shard], reader: BatchReader, accumulator: Accumulator, place: Place) -> TaskResult:
    """Sum over shards by the same tree as if each branch were a task, so the size of the cluster changes no bit."""
    if len(shards) == 1:
        return _run_locally(shards, _reader_for_task(reader, place), accumulator.blank(), replace(place))
    results = (_sum_shards(branch, reader, accumulator, place) for branch in branches(shards))
    return _merge_results(results, reader, accumulator, place)


def _merge_results(
    results: Iterable[TaskResult], reader: BatchReader, accumulator: Accumulator, place: Place
) -> TaskResult:
    """Return the results of neighbouring branches as one, on a worker."""
    reader, accumulator, counts = _reader_for_task(reader, place), accumulator.blank(), Counts()
    for result in results:
        _merge_into(accumulator, reader, result)
        counts.add(result.counts)
    accumulator.close()
    return TaskResult(accumulator, counts, reader.encoder if place.first_read else None)


def _merge_into(accumulator: Accumulator, reader: BatchReader, result: TaskResult) -> None:
    """Add a task's sums to the accumulator, and in the first read its levels and labels to the reader's encoder."""
    try:
        renumbering = reader.encoder.merge(result.encoder) if result.encoder else None
    except DataError as error:
        raise DataError(f"{reader.source.name}: {error.message}") from None
    accumulator.merge(result.accumulator, renumbering, reader.extent)


def _reader_for_task(reader: BatchReader, place: Place) -> BatchReader:
    """Return the reader, or in the first read a copy whose encoder numbers levels and labels for itself."""
    if not place.first_read:
        return reader
    encoder = reader.encoder.blank()
    encoder.target = copy.copy(encoder.target)
    return replace(reader, encoder=encoder)
