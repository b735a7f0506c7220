"""Passes on a Dask cluster. A worker runs the local executor on its shards, and sends back only the accumulator."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamgd.accumulator import Accumulator, Epoch
from streamgd.engine.executor import Executor, Supervisor
from streamgd.engine.local import Local
from streamgd.engine.place import Counts, Place
from streamgd.engine.reading import Reading, Shard
from streamgd.engine.shuffle import dealt
from streamgd.engine.spooling import Spooler
from streamgd.engine.workers import Workers
from streamgd.errors import DataError
from streamgd.features.encoder import Encoder

_SHARDS_IN_A_HAND = 32  # a task of an epoch takes these from all over the data


class Done(NamedTuple):
    accumulator: Accumulator
    counts: Counts
    encoder: Encoder | None
    """In the first read, with the worker's own numbering of levels and labels."""


def _run(shards: list[Shard], reading: Reading, accumulator: Accumulator, place: Place) -> Done:
    with closing(Spooler(reading, place, Supervisor())) as spooler:
        local = Local(reading, place, spooler=spooler, shards=shards)
        if place.shuffles:
            spooler.open()
            place.spool = spooler.fill(shards)
        local.run(accumulator)
    accumulator.close()
    return Done(accumulator, local.passed, reading.encoder if place.first_read else None)


@dataclass
class Cluster(Executor):
    workers: Workers = field(kw_only=True)

    def run(self, accumulator: Accumulator) -> None:
        if isinstance(accumulator, Epoch):
            return self._in_rounds(accumulator)
        place, shards, reading = self.place, self.workers.shards, self.reading
        theirs = replace(reading, encoder=reading.encoder.blank() if place.first_read else reading.encoder, inline=True)
        hands = [[shard] for shard in shards[place.batch :]]
        arguments = (theirs, accumulator.blank(), Place(first_read=place.first_read))
        for done in self.workers.results(_run, hands, arguments, self.supervisor):
            with self.counting(accumulator, done.counts):
                try:
                    renumbering = reading.encoder.merge(done.encoder) if done.encoder else None
                except DataError as error:
                    raise DataError(f"{reading.source.name}: {error.message}") from None
                accumulator.merge(done.accumulator, renumbering, reading.extent)
                place.batch += 1
            self.supervisor.advanced(done.counts.rows_read, place.batch / len(shards))
        return None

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
