"""Passes on a Dask cluster. A worker runs the local executor on its shards, and sends back only the accumulator."""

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
from streamgd.engine.shuffle import dealt
from streamgd.engine.spooling import Spooler
from streamgd.engine.workers import FAN_IN, Workers, branches
from streamgd.features.encoder import Encoder

_SHARDS_IN_A_HAND = 32  # a task of an epoch takes these from all over the data
_CHECKPOINTS = 8  # the least that a pass should allow
_LARGEST_BUNDLE = FAN_IN**2
_MANY_NAMES = 10_000  # in the sample


class Done(NamedTuple):
    accumulator: Accumulator
    counts: Counts
    encoder: Encoder | None
    """In the first read, with the worker's own numbering of levels and labels."""


def _run(shards: list[Shard], reading: BatchReader, accumulator: Accumulator, place: Place) -> Done:
    with closing(Spooler(reading, place, Supervisor())) as spooler:
        local = LocalExecutor(reading, place, spooler=spooler, shards=shards)
        if place.shuffles:
            spooler.open()
            place.spool = spooler.fill(shards)
        local.run(accumulator)
    accumulator.close()
    return Done(accumulator, local.passed, reading.encoder if place.first_read else None)


def _summed(shards: list[Shard], reading: BatchReader, accumulator: Accumulator, place: Place) -> Done:
    """By the same tree as if each branch were a task, so the size of the cluster changes no bit."""
    if len(shards) == 1:
        return _run(shards, _own(reading, place), accumulator.blank(), replace(place))
    parts = (_summed(branch, reading, accumulator, place) for branch in branches(shards))
    return _merged(parts, reading, accumulator, place)


def _merged(parts: Iterable[Done], reading: BatchReader, accumulator: Accumulator, place: Place) -> Done:
    reading, accumulator, counts = _own(reading, place), accumulator.blank(), Counts()
    for done in parts:
        _take_in(done, reading, accumulator)
        counts.add(done.counts)
    accumulator.close()
    return Done(accumulator, counts, reading.encoder if place.first_read else None)


def _own(reading: BatchReader, place: Place) -> BatchReader:
    """In the first read, with an encoder that numbers levels and labels for itself."""
    if not place.first_read:
        return reading
    encoder = reading.encoder.blank()
    encoder.target = copy.copy(encoder.target)
    return replace(reading, encoder=encoder)


def _take_in(done: Done, reading: BatchReader, accumulator: Accumulator) -> None:
    try:
        renumbering = reading.encoder.merge(done.encoder) if done.encoder else None
    except DataError as error:
        raise DataError(f"{reading.source.name}: {error.message}") from None
    accumulator.merge(done.accumulator, renumbering, reading.extent)


@dataclass
class ClusterExecutor(Executor):
    workers: Workers = field(kw_only=True)

    def run(self, accumulator: Accumulator) -> None:
        if isinstance(accumulator, Epoch):
            return self._in_rounds(accumulator)
        place, shards, reading = self.place, self.workers.shards, self.reading
        size = place.bundle = place.bundle or self._bundle()
        hands = [shards[start : start + size] for start in range(place.batch, len(shards), size)]
        theirs = replace(_own(reading, place), inline=True)
        arguments = (theirs, accumulator.blank(), Place(first_read=place.first_read))
        for done in self.workers.results(_summed, hands, arguments, self.supervisor, _merged):
            with self.counting(accumulator, done.counts):
                _take_in(done, reading, accumulator)
                place.batch = min(place.batch + size, len(shards))
            self.supervisor.advanced(done.counts.rows_read, place.batch / len(shards))
        return None

    def _bundle(self) -> int:
        if self.place.first_read and len(self.reading.encoder.vocabulary.names) > _MANY_NAMES:
            return 1  # a worker keeps every name that it meets, and only the driver has a budget
        size = _LARGEST_BUNDLE
        while size > 1 and size * _CHECKPOINTS > len(self.workers.shards):
            size //= FAN_IN
        return size

    def _in_rounds(self, epoch: Epoch) -> None:
        place, shards, seed = self.place, self.workers.shards, self.reading.settings.seed
        size = place.round_size = place.round_size or max(2, self.workers.threads())
        count = -(-len(shards) // _SHARDS_IN_A_HAND)
        count = -(-count // size) * size if count > size else count
        for start in range(place.batch, count, size):
            stop = min(count, start + size)
            if epoch.shuffled:
                chosen = [dealt(len(shards), count, seed, epoch.number, hand) for hand in range(start, stop)]
            else:
                chosen = np.array_split(np.arange(len(shards)), count)[start:stop]
            hands = [[shards[n] for n in hand] for hand in chosen if len(hand)]
            theirs = Place(first_read=False, shuffles=place.shuffles, needs_spool=True)
            arguments, counts = (replace(self.reading, inline=True), epoch.blank(), theirs), Counts()
            for done in self.workers.results(_run, hands, arguments, self.supervisor):
                epoch.merge(done.accumulator, None, self.reading.extent)
                counts.add(done.counts)
            with self.counting(epoch, counts):
                epoch.end_round()
                place.batch = stop
            self.supervisor.advanced(counts.rows_read, stop / count)
