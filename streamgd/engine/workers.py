"""Tasks on a Dask cluster, with their results in the order of the data, whichever comes first."""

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

from streamgd.core.errors import StreamgdError, UsageError
from streamgd.core.messages import log, without_secrets
from streamgd.core.threads import single_threaded_blas
from streamgd.data import Source
from streamgd.engine.executor import Supervisor
from streamgd.engine.reading import Shard
from streamgd.engine.spool import NoRoom
from streamgd.options.settings import Settings

_CONNECT_SECONDS = 10
_ALONE_SECONDS = 300  # without any worker
_SHARD_BYTES = (1 << 18, 1 << 28)
_SHARDS = 128  # in data that is neither small nor huge
_TASKS_FOR_A_THREAD = 8  # so that none is long idle at the end of a pass
FAN_IN = 4


@contextmanager
def connect(settings: Settings, source: Source) -> Iterator["Workers"]:
    if not source.resumable:
        raise UsageError("Workers read the data themselves, so a cluster needs files or URLs that they all can open.")
    try:
        from distributed import Client
    except ImportError:
        raise StreamgdError("A cluster needs Dask. Install streamgd with its dask extra.") from None
    try:
        given = settings.client and nullcontext(settings.client)
        own = given or Client(settings.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError):
        address = without_secrets(str(settings.scheduler)).rpartition("@")[2].partition("?")[0]
        raise StreamgdError(f"No Dask scheduler answers at {address}. Check --scheduler, and that it runs.") from None
    with own as client:
        yield Workers(client, source.shards(int(np.clip(source.stored_bytes // _SHARDS, *_SHARD_BYTES))))


def _installation_finder() -> Callable[[], str | None]:
    """A function that gives a digest of the installed source. Being local, it is sent whole, and needs no streamgd."""

    def installation() -> str | None:
        if not (spec := find_spec("streamgd")) or not spec.origin:
            return None
        sources = sorted(path.read_text("utf-8") for path in Path(spec.origin).parent.rglob("*.py"))
        return sha256("".join(sources).encode()).hexdigest()

    return installation


def branches(shards: list[Shard]) -> list[list[Shard]]:
    """The first split of the tree over these shards. It depends on their number alone."""
    size = 1
    while size * FAN_IN < len(shards):
        size *= FAN_IN
    return [shards[start : start + size] for start in range(0, len(shards), size)]


def _perform(task: Callable[..., Any], inputs: list[Any], arguments: bytes) -> Any:
    """Run a task on a copy of its arguments. A fault in the data is a result: raised, Dask would log the arguments."""
    if faults := [found for found in inputs if isinstance(found, StreamgdError)]:
        return faults[0]
    try:
        with single_threaded_blas():
            return task(inputs, *pickle.loads(arguments))  # from the job's own driver, like the task itself
    except NoRoom as error:
        return StreamgdError(f"A worker is short of disk. {error.message}")
    except StreamgdError as error:
        return type(error)(error.message)
    except OSError as error:  # raised, it would look like a lost connection
        return StreamgdError(f"A worker cannot use its disk: {error}. Mend that, and run the same command again.")


class Workers:
    def __init__(self, client: Any, shards: list[Shard]) -> None:
        self.client = client
        self.shards = shards
        self._installed = _installation_finder()
        self._ours = self._installed()
        self._checked: set[str] = set()

    def threads(self) -> int:
        return int(sum(self.client.nthreads().values()))

    def results(
        self,
        task: Callable[..., Any],
        hands: list[list[Shard]],
        arguments: tuple[Any, ...],
        supervisor: Supervisor,
        merge: Callable[..., Any] | None = None,
    ) -> Iterator[Any]:
        """`task(shards, *arguments)` for each hand of shards.

        With `merge(results, *arguments)`, which gives the same from a hand's `branches`, workers may share a hand.
        """
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        submit, waiting = self.client.submit, deque[Any]()

        def started(hand: list[Shard], number: int) -> Any:
            if merge and len(hand) > grain:
                parts = [started(branch, number) for branch in branches(hand)]
                return submit(_perform, merge, parts, shared, pure=False, priority=-number)
            return submit(_perform, task, hand, shared, pure=False, priority=-number)

        try:
            self._check_installations()
            # Unlike scattered data, a task's result is made again when its worker dies.
            shared, threads = submit(bytes, pickle.dumps(arguments), pure=False), max(1, self.threads())
            grain = max(1, sum(map(len, hands)) // (_TASKS_FOR_A_THREAD * threads))
            tasks_in_a_hand = max(1, len(hands[0]) // grain) if merge and hands else 1
            depth = 2 * threads // tasks_in_a_hand + 2
            for number in range(len(hands)):
                waiting += [started(hands[n], n) for n in range(number + len(waiting), min(number + depth, len(hands)))]
                if isinstance(result := self._awaited(waiting.popleft(), supervisor), StreamgdError):
                    raise result
                yield result
        except KilledWorker:
            raise StreamgdError("One task has killed several workers. Give them more memory, and run again.") from None
        except (CommClosedError, CancelledError, OSError):
            raise StreamgdError("The Dask scheduler has gone. Run the same command again to carry on.") from None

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

    def _awaited(self, future: Any, supervisor: Supervisor) -> Any:
        alone = 0
        while alone < _ALONE_SECONDS:
            try:
                future.exception(timeout=1)  # only waits: fetching a large result may take longer
                return future.result()
            except TimeoutError:
                supervisor.advanced(0)
                self._check_installations()
                if (alone := 0 if self.threads() else alone + 1) == _CONNECT_SECONDS:
                    log.info("The cluster has no workers. Waiting for one.")
        raise StreamgdError("The cluster has no workers. Start some, and run the same command again.")
