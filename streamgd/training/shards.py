"""What a cluster's worker does with its shards. It reads them itself, and returns only sums or a model."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from streamgd.batch import Batch
from streamgd.data import Cursor, Source
from streamgd.errors import StreamgdError
from streamgd.features.encoder import Encoder
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.settings import Settings
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.sgd.starting import without_outliers
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums import Question, Sums
from streamgd.solvers.weights import Weights
from streamgd.training.feed import Counts, Part, Work, admitted, part_of
from streamgd.training.local import scores, survey_work
from streamgd.training.plan import shuffling
from streamgd.training.shuffle import Windows, permutation
from streamgd.training.spool import NoRoom, Spool

Shard = tuple[Cursor, Cursor | None]


@dataclass
class Reading:
    source: Source
    encoder: Encoder
    settings: Settings
    rows: int = 0

    def parts(self, shards: list[Shard], work: Work, first: bool = False) -> Iterator[tuple[Batch, Part]]:
        for start, stop in shards:
            for block in self.source.blocks(self.encoder.reads(True, self.source.names), start, stop):
                part = part_of(block, 0, self.encoder, self.settings, work, first)
                self.rows += part.rows_read
                yield work.seen(admitted(part, self.encoder)), part


class Surveyed(NamedTuple):
    """In slots and labels of the worker's own numbering."""

    encoder: Encoder
    statistics: Statistics
    sums: Sums | None
    counts: Counts


def perform(task: Callable[..., Any], arguments: bytes, shards: list[Shard]) -> tuple[int, Any] | StreamgdError:
    """Run a task on a copy of its arguments. A fault in the data is a result: raised, Dask would log the arguments."""
    reading, *rest = pickle.loads(arguments)  # from the job's own driver, like the task itself
    try:
        with threadpool_limits(1, "blas"):
            result = task(reading, shards, *rest)
    except NoRoom as error:
        return StreamgdError(f"A worker is short of disk. {error.message}")
    except StreamgdError as error:
        return type(error)(error.message)
    except OSError as error:  # raised, it would look like a lost connection
        return StreamgdError(f"A worker cannot use its disk: {error}. Mend that, and run the same command again.")
    return reading.rows, result


def survey(
    reading: Reading, shards: list[Shard], origin: Any, question: Question | None, most: int, guarded: Objective | None
) -> Surveyed:
    """For SGD, `guarded` is its objective, and outliers are kept out of the statistics."""
    encoder, statistics = reading.encoder, Statistics(origin, np.zeros((3, len(origin))))
    sums = question and Sums.empty(question.point, len(origin))
    learned, held_out, skipped = 0, 0, Counter[str]()
    work = survey_work(statistics, lambda: question if sums else None)
    for batch, part in reading.parts(shards, work, first=True):
        moments, measured = part.prepared
        if guarded:
            batch = without_outliers(batch, guarded)
            moments = statistics.measure(batch)
        statistics.absorb(batch, moments, encoder.vocabulary.size, len(encoder.target.labels))
        size = len(origin) + encoder.vocabulary.size
        sums = sums if size <= most else None
        if sums and question:
            sums.widen(size, size)
            sums.absorb(batch, measured, question.basis)
        assert part.counts
        learned, held_out = learned + part.counts.learned, held_out + part.counts.held_out
        skipped.update(part.counts.skipped)
    return Surveyed(encoder, statistics, sums, Counts(learned, held_out, dict(skipped)))


def full_pass(reading: Reading, shards: list[Shard], question: Question, span: int) -> Sums:
    sums = Sums.empty(question.point, span)
    for batch, part in reading.parts(shards, Work(lambda batch, _: question.measure(batch))):
        sums.absorb(batch, part.prepared, question.basis)
    return replace(sums, point=sums.point[:0])


def epoch(reading: Reading, shards: list[Shard], solver: SGD, number: int, ordered: bool) -> SGD:
    settings, slots = reading.settings, reading.encoder.vocabulary.size
    batches = (batch for batch, _ in reading.parts(shards, Work()))
    if not ordered:
        for batch in batches:
            solver.learn(batch, slots, permutation(batch.rows, settings.seed, number) if shuffling(settings) else None)
    else:
        own = settings.temp_dir if settings.temp_dir and settings.temp_dir.is_dir() else Path(tempfile.gettempdir())
        with closing(Spool(reading.encoder, own, None)) as spool:
            rows = 0
            for batch in batches:
                spool.write(rows, batch)
                rows += batch.rows
            windows = Windows(rows, spool.row_bytes)
            for window in range(windows.count):
                batch = spool.read(windows.spans(settings.seed, number, window))
                solver.learn(batch, slots, permutation(batch.rows, settings.seed, number))
    solver.flush()
    return solver


def score(reading: Reading, shards: list[Shard], loss: Loss, weights: Weights) -> Any:
    parts = reading.parts(shards, Work(scores=True))
    return sum((np.array(scores(loss, weights, batch)) for batch, _ in parts), np.zeros(4))
