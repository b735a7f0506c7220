"""Runs tasks on a Dask cluster, and gives their results in the order of the data, whichever is ready first.

This is all that speaks to Dask: it connects, checks the workers' installations, and words Dask's failures for the
user. `cluster.py` says what the tasks of a pass are, and predictions have tasks of their own.
"""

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
from streamgd.engine.spool import DiskFullError
from streamgd.options.settings import Settings

_CONNECT_SECONDS = 10  # of waiting for a scheduler, and for a worker before the user is told
_ALONE_SECONDS = 300  # of waiting without any worker, which gives an adaptive cluster time to start one
_SHARD_BYTES = (1 << 18, 1 << 28)  # a smaller shard is not worth a task, and a larger one is slow to do again
_SHARDS = 128  # in data that is neither small nor huge, which is enough to keep many workers busy
_TASKS_FOR_A_THREAD = 8  # so that none is long idle at the end of a pass
FAN_IN = 4
"""How many results are merged at each node of the tree over the shards."""


@contextmanager
def connect(settings: Settings, source: Source) -> Iterator["Workers"]:
    """Yield the workers of the settings' client or scheduler, with the source cut into shards for them."""
    if not source.resumable:
        raise UsageError("Workers read the data themselves, so a cluster needs files or URLs that they all can open.")
    try:
        from distributed import Client
    except ImportError:
        raise StreamgdError("A cluster needs Dask. Install streamgd with its dask extra.") from None
    try:
        if settings.client:
            connection = nullcontext(settings.client)  # the caller's, which stays open
        else:
            connection = Client(settings.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError):
        address = without_secrets(str(settings.scheduler)).rpartition("@")[2].partition("?")[0]
        raise StreamgdError(f"No Dask scheduler answers at {address}. Check --scheduler, and that it runs.") from None
    with connection as client:
        shard_bytes = int(np.clip(source.stored_bytes // _SHARDS, *_SHARD_BYTES))
        yield Workers(client, source.shards(shard_bytes))


def _installation_finder() -> Callable[[], str | None]:
    """Return a function that gives a hash of the installed source of streamgd, or None if there is none.

    Since that function is local, it is pickled whole, and runs even where streamgd is missing.
    """

    def installation() -> str | None:
        spec = find_spec("streamgd")
        if spec is None or not spec.origin:
            return None
        sources = sorted(path.read_text("utf-8") for path in Path(spec.origin).parent.rglob("*.py"))
        return sha256("".join(sources).encode()).hexdigest()

    return installation


def branches(shards: list[Shard]) -> list[list[Shard]]:
    """Split shards into up to `FAN_IN` branches of the tree that sums over them. Only their number shapes the tree."""
    size = 1
    while size * FAN_IN < len(shards):
        size *= FAN_IN
    return [shards[start : start + size] for start in range(0, len(shards), size)]


def _perform(task: Callable[..., Any], inputs: list[Any], arguments: bytes) -> Any:
    """Run a task on a worker, with its own copy of the pickled arguments.

    `inputs` are shards, or the results of other tasks. A StreamgdError is returned as a result, and passed on by the
    tasks that get it: if it were raised, Dask would log the arguments.
    """
    if faults := [found for found in inputs if isinstance(found, StreamgdError)]:
        return faults[0]
    try:
        with single_threaded_blas():
            return task(inputs, *pickle.loads(arguments))  # from the job's own driver, like the task itself
    except DiskFullError as error:
        return StreamgdError(f"A worker is short of disk. {error.message}")
    except StreamgdError as error:
        return type(error)(error.message)
    except OSError as error:  # raised, it would look like a lost connection
        return StreamgdError(f"A worker cannot use its disk: {error}. Mend that, and run the same command again.")


class Workers:
    """A Dask client, and the shards of the source that its workers are to read."""

    def __init__(self, client: Any, shards: list[Shard]) -> None:
        self.client = client
        self.shards = shards
        self._find_installation = _installation_finder()
        self._our_installation = self._find_installation()
        self._checked: set[str] = set()

    def threads(self) -> int:
        """Return the number of threads that all the workers have now."""
        return int(sum(self.client.nthreads().values()))

    def results(
        self,
        task: Callable[..., Any],
        groups: list[list[Shard]],
        arguments: tuple[Any, ...],
        supervisor: Supervisor,
        merge: Callable[..., Any] | None = None,
    ) -> Iterator[Any]:
        """Yield `task(shards, *arguments)` for each group of shards, in order, while later groups are under way.

        With `merge(results, *arguments)`, which gives the same from a group's `branches`, workers may share a group.
        """
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        submit = self.client.submit
        waiting: deque[Any] = deque()

        def start(group: list[Shard], number: int) -> Any:
            """Submit the tasks of a group, and return its future. Earlier groups have priority."""
            if merge and len(group) > most_in_a_task:
                parts = [start(branch, number) for branch in branches(group)]
                return submit(_perform, merge, parts, shared, pure=False, priority=-number)
            return submit(_perform, task, group, shared, pure=False, priority=-number)

        try:
            self._check_installations()
            # Unlike scattered data, a task's result is made again when its worker dies.
            shared = submit(bytes, pickle.dumps(arguments), pure=False)
            threads = max(1, self.threads())
            most_in_a_task = max(1, sum(map(len, groups)) // (_TASKS_FOR_A_THREAD * threads))
            tasks_in_a_group = max(1, len(groups[0]) // most_in_a_task) if merge and groups else 1
            depth = 2 * threads // tasks_in_a_group + 2  # groups under way, so that each thread has a next task
            for number in range(len(groups)):
                for later in range(number + len(waiting), min(number + depth, len(groups))):
                    waiting.append(start(groups[later], later))
                result = self._wait_for(waiting.popleft(), supervisor)
                if isinstance(result, StreamgdError):
                    raise result
                yield result
        except KilledWorker:
            raise StreamgdError("One task has killed several workers. Give them more memory, and run again.") from None
        except (CommClosedError, CancelledError, OSError):
            raise StreamgdError("The Dask scheduler has gone. Run the same command again to carry on.") from None

    def _check_installations(self) -> None:
        """Raise StreamgdError unless the scheduler and all new workers have the same source of streamgd as the driver.

        Without streamgd, a scheduler would refuse the tasks with a traceback, and a worker would exit.
        """
        found = {} if self._checked else {"scheduler": self.client.run_on_scheduler(self._find_installation)}
        if new := [address for address in self.client.nthreads() if address not in self._checked]:
            answers = self.client.run(self._find_installation, workers=new, on_error="ignore")  # one may have just died
            found |= {f"worker at {address}": answer for address, answer in answers.items()}
        self._checked |= {"scheduler", *new}
        for where, theirs in found.items():
            if theirs != self._our_installation:
                has = "another version of streamgd" if theirs else "no streamgd"
                raise StreamgdError(f"The Dask {where} has {has}. Install the same one there as here, and restart it.")

    def _wait_for(self, future: Any, supervisor: Supervisor) -> Any:
        """Return a task's result. While it waits, this reports progress and gives up on a cluster without workers."""
        seconds_alone = 0
        while seconds_alone < _ALONE_SECONDS:
            try:
                future.exception(timeout=1)  # only waits: fetching a large result may take longer
                return future.result()
            except TimeoutError:
                supervisor.on_progress(0)
                self._check_installations()
                seconds_alone = 0 if self.threads() else seconds_alone + 1
                if seconds_alone == _CONNECT_SECONDS:
                    log.info("The cluster has no workers. Waiting for one.")
        raise StreamgdError("The cluster has no workers. Start some, and run the same command again.")
