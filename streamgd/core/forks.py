"""Locks that are safe across a fork, for online models and for the loading of kernels.

A child process has only the thread that forked. A lock that another thread held just then would never be released.
"""

import os
import sys
import threading
from weakref import WeakValueDictionary


class Locks:
    """A family of locks. A fork waits for all of them, so that the child gets what they guard in a whole state.

    A fork takes the newest family first. So a thread that holds a lock may take one of an older family.
    """

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
        self._forking = threading.local()
        if sys.platform != "win32":
            os.register_at_fork(before=self._acquire, after_in_parent=self._release, after_in_child=self._release)

    def new(self) -> "threading.RLock":
        """Return a new re-entrant lock of this family."""
        lock = threading.RLock()
        self._locks[id(lock)] = lock
        return lock

    def _acquire(self) -> None:
        """Take all the locks of the family, just before a fork."""
        self._forking.held = []
        for reference in sorted(self._locks.valuerefs(), key=id):  # two threads that fork take them in one order
            if lock := reference():
                lock.acquire()
                self._forking.held.append(lock)

    def _release(self) -> None:
        """Release the locks that `_acquire` took, in the parent and in the child."""
        for lock in vars(self._forking).pop("held", ()):
            lock.release()
