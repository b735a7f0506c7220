"""Locks that are safe across a fork. A child has only the thread that forked, so no other may hold one just then."""

import os
import sys
import threading
from weakref import WeakValueDictionary


class Locks:
    """A family of locks. A fork waits for all of them, so that the child gets what they guard in a whole state.

    It takes the family that was made last first. So a thread that holds a lock may take one of an earlier family.
    """

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
        self._forking = threading.local()
        if sys.platform != "win32":
            os.register_at_fork(before=self._acquire, after_in_parent=self._release, after_in_child=self._release)

    def new(self) -> "threading.RLock":
        lock = threading.RLock()
        self._locks[id(lock)] = lock
        return lock

    def _acquire(self) -> None:
        self._forking.held = []
        for reference in sorted(self._locks.valuerefs(), key=id):  # two threads that fork take them in one order
            if lock := reference():
                lock.acquire()
                self._forking.held.append(lock)

    def _release(self) -> None:
        for lock in vars(self._forking).pop("held", ()):
            lock.release()
