"""Work done ahead on threads, and handed over in order."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_AHEAD = 32
"""Items are blocks of bounded size, so this bounds the bytes that wait."""
_PATIENCE = 0.25


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Each thread has its own batch, and the number of threads must not change a sum."""
    return _libraries().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@cache
def _libraries() -> Any:
    """Finding them takes longer than a small job."""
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
    """`map`, with a few results always in the making. An error comes in its place in the order.

    The caller's thread is one of the `threads`: while it waits for a result, it works on a later item.
    With `background`, a thread of its own draws the items, and `idle` is called while they keep us waiting.
    """
    depth = depth or min(max(3, threads + 1), MOST_AHEAD)
    pool, untaken = ThreadPoolExecutor(max(1, threads - 1), "streamgd"), deque[tuple[T, Future[R]]]()

    def work() -> bool:
        try:
            item, future = untaken.popleft()
        except IndexError:
            return False
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return True

    def offered(item: T) -> Future[R]:
        untaken.append((item, future := Future[R]()))
        pool.submit(work)
        return future

    futures = map(offered, items)
    started = _drawn_by_thread(futures, depth, idle) if background else _drawn_here(futures, depth)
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
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _drawn_here(futures: Iterable[Future[R]], depth: int) -> Generator[Future[R], None, None]:
    waiting: deque[Future[R]] = deque()
    try:
        for future in futures:
            waiting.append(future)
            while waiting and (len(waiting) > depth or waiting[0].done()):
                yield waiting.popleft()
    except Exception as error:
        waiting.append(_failed(error))
    yield from waiting


def _drawn_by_thread(
    futures: Iterable[Future[R]], depth: int, idle: Callable[[], Any]
) -> Generator[Future[R], None, None]:
    waiting: queue.SimpleQueue[Future[R] | None] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(depth), threading.Event()

    def draw() -> None:
        try:
            for future in futures:
                waiting.put(future)
                del future
                room.acquire()
                if stopped.is_set():
                    return
        except (Exception, KeyboardInterrupt) as error:  # a pipe raises a signal after its last rows
            waiting.put(_failed(error))
        waiting.put(None)

    # A daemon, since it may be stuck on a pipe that never ends.
    thread = threading.Thread(target=draw, name="streamgd-reader", daemon=True)
    thread.start()
    try:
        while True:
            with suppress(queue.Empty):
                arrived = [waiting.get(timeout=_PATIENCE)]
                if arrived[0] is None:
                    return
                yield arrived.pop()  # type: ignore[misc]
                room.release()
                continue
            idle()
    finally:
        stopped.set()
        room.release()
        thread.join(_PATIENCE)
