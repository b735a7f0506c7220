"""Works ahead on threads, and hands the results over in order.

Decoding, encoding and measuring all go through `map_ahead`. Since the caller takes the results in the order of the
items, the number of threads changes no bit of what it computes.
"""

import itertools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_AHEAD = 32
"""The most items that are in work at once. They are blocks of bounded size, so this bounds the memory."""
_IDLE_SECONDS = 0.25  # of waiting for an item, between calls of `idle`


def allowed_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Return a context in which BLAS uses one thread, since more would change the rounding of its sums."""
    return _libraries().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@cache
def _libraries() -> Any:
    """Find the numerical libraries that are loaded. This takes longer than a small job, so it is done once."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def map_ahead(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    background: bool = True,
    idle: Callable[[], Any] = lambda: None,
    depth: int | None = None,
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item in order, while up to `depth` later results are computed on threads.

    An error is raised at its item's place in the order. The caller's thread is one of the `threads`: while it waits
    for a result, it works on a later item. With `background`, a further thread iterates over the items, and `idle` is
    called now and then while no item arrives.
    """
    depth = depth or min(max(3, threads + 1), MOST_AHEAD)
    pool = ThreadPoolExecutor(max(1, threads - 1), "streamgd")
    untaken: deque[tuple[T, Future[R]]] = deque()

    def work() -> bool:
        """Compute the oldest item that no thread has taken, and return whether there was one."""
        try:
            item, future = untaken.popleft()
        except IndexError:
            return False
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return True

    def submit(number: int, item: T) -> Future[R]:
        """Queue an item for whichever thread is free first, and return the future of its result."""
        future: Future[R] = Future()
        untaken.append((item, future))
        if background or threads == 1 or number > 1:
            pool.submit(work)
        elif number == 1:  # a lone item is left to the caller, since a small job would only wait for a thread to start
            pool.submit(work)
            pool.submit(work)
        return future

    futures = map(submit, itertools.count(), items)
    started = _iterate_on_thread(futures, depth, idle) if background else _iterate_here(futures, depth)
    try:
        for future in started:
            while threads > 1 and not future.done() and work():
                pass
            result = future.result()
            del future  # it would hold the result for as long again
            yield result
            del result
    finally:
        started.close()
        untaken.clear()
        pool.shutdown(wait=False, cancel_futures=True)


def _failed(error: BaseException) -> Future[Any]:
    """Return a future that raises the error."""
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _iterate_here(futures: Iterable[Future[R]], depth: int) -> Generator[Future[R], None, None]:
    """Yield the futures in order, while iterating up to `depth` ahead on the calling thread."""
    waiting: deque[Future[R]] = deque()
    try:
        for future in futures:
            waiting.append(future)
            while waiting and (len(waiting) > depth or waiting[0].done()):
                yield waiting.popleft()
    except Exception as error:
        waiting.append(_failed(error))
    yield from waiting


def _iterate_on_thread(
    futures: Iterable[Future[R]], depth: int, idle: Callable[[], Any]
) -> Generator[Future[R], None, None]:
    """Yield the futures in order, while a thread of its own iterates up to `depth` ahead."""
    waiting: queue.SimpleQueue[Future[R] | None] = queue.SimpleQueue()
    slots, stopped = threading.Semaphore(depth), threading.Event()

    def fill_queue() -> None:
        """Put the futures in the queue as slots become free, and then None."""
        try:
            for future in futures:
                waiting.put(future)
                del future
                slots.acquire()
                if stopped.is_set():
                    return
        except (Exception, KeyboardInterrupt) as error:  # a pipe raises a signal after its last rows
            waiting.put(_failed(error))
        waiting.put(None)

    # A daemon, since it may be stuck on a pipe that never ends.
    thread = threading.Thread(target=fill_queue, name="streamgd-reader", daemon=True)
    thread.start()
    try:
        while True:
            try:
                arrived = [waiting.get(timeout=_IDLE_SECONDS)]  # in a list, so that nothing here holds it once yielded
            except queue.Empty:
                arrived = []
            if not arrived:
                idle()
            elif arrived[0] is None:
                return
            else:
                yield arrived.pop()  # type: ignore[misc]
                slots.release()
    finally:
        stopped.set()
        slots.release()
        thread.join(_IDLE_SECONDS)
