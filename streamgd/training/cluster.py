"""Passes over the data on a Dask cluster. Results are added in the order of the data, whichever comes first."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.data import Source
from streamgd.errors import DataError, StreamgdError, UsageError
from streamgd.features.encoder import Encoder
from streamgd.messages import public
from streamgd.settings import Settings
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.newton import Newton
from streamgd.solvers.sgd.merging import Merger
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.sums import ROWS
from streamgd.training import shards, solvers
from streamgd.training.job import Job, log
from streamgd.training.local import first_question
from streamgd.training.plan import learns_in_survey, shuffling
from streamgd.training.shards import Reading, Shard, Surveyed
from streamgd.training.shuffle import dealt

_CONNECT_SECONDS = 10
_ALONE_SECONDS = 300  # without any worker
_SHARD_BYTES = (1 << 18, 1 << 28)
_SHARDS = 128  # in data that is neither small nor huge
_SHARDS_IN_A_HAND = 32  # an SGD task takes these from all over the data


@contextmanager
def connected(settings: Settings, source: Source, client: Any) -> Iterator["Cluster"]:
    if not source.resumable:
        raise UsageError("Workers read the data themselves, so a cluster needs files or URLs that they all can open.")
    try:
        from distributed import Client
    except ImportError:
        raise StreamgdError("A cluster needs Dask. Install streamgd with its dask extra.") from None
    try:
        own = (
            nullcontext(client)
            if client
            else Client(settings.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        )
    except (OSError, ValueError, KeyError):
        address = public(str(settings.scheduler)).rpartition("@")[2].partition("?")[0]
        raise StreamgdError(f"No Dask scheduler answers at {address}. Check --scheduler, and that it runs.") from None
    with own as client:
        yield Cluster(client, source.shards(int(np.clip(source.stored_bytes // _SHARDS, *_SHARD_BYTES))))


def _installation_finder() -> Callable[[], str | None]:
    """A function that gives a digest of the installed source. Being local, it is sent whole, and needs no streamgd."""

    def installation() -> str | None:
        if not (spec := find_spec("streamgd")) or not spec.origin:
            return None
        sources = sorted(path.read_text("utf-8") for path in Path(spec.origin).parent.rglob("*.py"))
        return sha256("".join(sources).encode()).hexdigest()

    return installation


class Cluster:
    def __init__(self, client: Any, pieces: list[Shard]) -> None:
        self.client = client
        self.shards = pieces
        self._installed = _installation_finder()
        self._ours = self._installed()
        self._checked: set[str] = set()

    def _check_installations(self) -> None:
        """Without streamgd, a scheduler would refuse the tasks with a traceback, and a worker would exit."""
        found = {} if self._checked else {"scheduler": self.client.run_on_scheduler(self._installed)}
        if new := [address for address in self.client.nthreads() if address not in self._checked]:
            answers = self.client.run(self._installed, workers=new, on_error="ignore")  # one may have just died
            found |= {f"worker at {address}": answer for address, answer in answers.items()}
        self._checked |= {"scheduler", *new}
        for where, theirs in found.items():
            if theirs != self._ours:
                has = "another version of streamgd" if theirs else "no streamgd"
                raise StreamgdError(f"The Dask {where} has {has}. Install the same one there as here, and restart it.")

    def _threads(self) -> int:
        return int(sum(self.client.nthreads().values()))

    def _results(self, job: Job, task: Callable[..., Any], hands: list[list[Shard]], *arguments: Any) -> Iterator[Any]:
        """The rows read and the result of each task, in order."""
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        submit, waiting = self.client.submit, deque[Any]()
        try:
            self._check_installations()
            # Unlike scattered data, a task's result is made again when its worker dies.
            shared, depth = submit(bytes, pickle.dumps(arguments), pure=False), 2 * self._threads() + 2
            for number in range(len(hands)):
                more = hands[number + len(waiting) : number + depth]
                waiting += [submit(shards.perform, task, shared, hand, pure=False, priority=-number) for hand in more]
                if isinstance(result := self._awaited(job, waiting.popleft()), StreamgdError):
                    raise result
                yield result
        except KilledWorker:
            raise StreamgdError("One task has killed several workers. Give them more memory, and run again.") from None
        except (CommClosedError, CancelledError, OSError):
            raise StreamgdError("The Dask scheduler has gone. Run the same command again to carry on.") from None

    def _awaited(self, job: Job, future: Any) -> Any:
        alone = 0
        while alone < _ALONE_SECONDS:
            try:
                future.exception(timeout=1)  # only waits: fetching a large result may take longer
                return future.result()
            except TimeoutError:
                job.advanced(0)
                self._check_installations()
                if (alone := 0 if self._threads() else alone + 1) == _CONNECT_SECONDS:
                    log.info("The cluster has no workers. Waiting for one.")
        raise StreamgdError("The cluster has no workers. Start some, and run the same command again.")

    def _sweep(self, job: Job, activity: str, absorb: Callable[[int, Any], None], task: Any, *arguments: Any) -> None:
        progress, job.activity = job.progress, activity
        for rows, result in self._results(job, task, [[shard] for shard in self.shards[progress.batch :]], *arguments):
            with job.signals.held():
                absorb(rows, result)
                progress.batch, job.fit.tally.rows_read = progress.batch + 1, job.fit.tally.rows_read + rows
            job.fraction = progress.batch / len(self.shards)
            job.advanced(rows)

    def survey(self, job: Job) -> None:
        fit, solver, question = job.fit, job.fit.started, first_question(job.fit)
        most = solvers.MOST_WEIGHTS.get(job.settings.solver, 0)
        if isinstance(solver, SGD):
            if job.settings.max_steps:
                raise UsageError("Workers step side by side, so --max-steps does not go with SGD on a cluster.")
            if not (job.progress.batch or job.settings.warm_start):
                solver.forget_moments()

        def absorb(rows: int, found: Surveyed) -> None:
            labels, slots = _admit(fit.encoder, found.encoder, job.source.name)
            solver.statistics.add(found.statistics, slots, fit.encoder.vocabulary.size, labels)
            width = len(fit.encoder.gaps)
            size = width + fit.encoder.vocabulary.size
            if isinstance(solver, SGD):
                fit.follow_labels(solver)
            elif isinstance(fit.solver, Newton) and learns_in_survey(fit):
                if found.sums is None or size > most:
                    fit.solver = solvers.without_matrix(fit.solver, keep_sums=False)
                else:
                    fit.solver.running.widen(size, size)
                    fit.solver.running.add(found.sums, np.append(range(width), width + slots))
                    fit.tally.rows_seen += found.counts.learned
            job.count(rows, found.counts)

        reading = Reading(job.source, fit.encoder.blank(), job.given)
        guarded = solver.objective if isinstance(solver, SGD) and not solver.method.traits.textbook else None
        arguments = (reading, solver.statistics.origin, question, most, guarded)
        self._sweep(job, "Pass 1" if question else "Reading", absorb, shards.survey, *arguments)
        if isinstance(solver, SGD):
            with job.signals.held():
                solver.adopt_moments()  # all workers must scale alike

    def full_pass(self, job: Job, solver: FullPass) -> None:
        def absorb(_: int, sums: Any) -> None:
            solver.running.add(sums)
            job.fit.tally.rows_seen += int(sums.totals[ROWS])

        size = len(job.fit.encoder.gaps) + job.fit.encoder.vocabulary.size
        solver.running.widen(size, solver.span(size))
        arguments = (_reading(job), solver.question(), solver.running.span)
        self._sweep(job, f"Pass {solver.passes + 1}", absorb, shards.full_pass, *arguments)

    def epoch(self, job: Job, solver: SGD) -> None:
        fit, progress, number, count = job.fit, job.progress, job.fit.tally.epochs, len(self.shards)
        progress.round_size, job.activity = progress.round_size or max(2, self._threads()), f"Epoch {number + 1}"
        hands, layout = -(-count // _SHARDS_IN_A_HAND), fit.encoder.layout()
        hands = -(-hands // progress.round_size) * progress.round_size if hands > progress.round_size else hands
        solver.grow(layout.size)
        for start in range(progress.batch, hands, progress.round_size):
            stop = min(hands, start + progress.round_size)
            if shuffling(job.settings):
                chosen = [dealt(count, hands, job.settings.seed, number, hand) for hand in range(start, stop)]
            else:
                chosen = np.array_split(np.arange(count), hands)[start:stop]
            dealt_shards = [[self.shards[n] for n in hand] for hand in chosen]
            merged, rows = Merger(solver, layout), 0
            arguments = (_reading(job), solver, number, progress.shuffles)
            for read, learned in self._results(job, shards.epoch, dealt_shards, *arguments):
                merged.add(learned)
                rows += read
            with job.signals.held():
                fit.record("running", merged.apply())
                fit.tally.rows_seen, progress.batch = fit.rows_seen, stop
                fit.tally.rows_read += rows
            job.fraction = stop / hands
            job.advanced(rows)

    def score(self, job: Job) -> None:
        def absorb(_: int, more: Array) -> None:
            job.progress.scores = (more + job.progress.scores).tolist()

        self._sweep(job, "Scoring", absorb, shards.score, _reading(job), job.fit.loss, job.fit.weights())


def _reading(job: Job) -> Reading:
    return Reading(job.source, job.fit.encoder, job.given)


def _admit(encoder: Encoder, theirs: Encoder, source: str) -> tuple[Array, Array]:
    """Take in what a worker has met. Returns our number for each of its labels, and for each of its feature indices."""
    try:
        return encoder.merge(theirs)
    except DataError as error:
        raise DataError(f"{source}: {error.message}") from None
