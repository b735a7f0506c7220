"""Waits for a pipe to have bytes, which each operating system does in its own way."""

import os
import select
import stat
import sys
import time

_SPIN_SECONDS = 0.002  # a busy writer refills a pipe sooner than Windows wakes a sleeper
_SLEEP_SECONDS = 0.001


def wait_to_read(descriptor: int, seconds: float) -> bool:
    """Wait up to so many seconds for a file or pipe to have bytes or to end, and return whether it did."""
    if sys.platform == "win32":
        return _wait_on_windows(descriptor, seconds)
    if sys.platform == "darwin":  # whose poll does not work on terminals
        return bool(select.select([descriptor], [], [], seconds)[0])
    watch = select.poll()  # select takes no descriptor from 1,024 on
    watch.register(descriptor, select.POLLIN)
    return bool(watch.poll(1000 * seconds))


if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _wait_on_windows(descriptor: int, seconds: float) -> bool:
        """Look into a pipe again and again, since Windows can wait only for sockets. A console counts as ready."""
        if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return True
        handle, began = msvcrt.get_osfhandle(descriptor), time.perf_counter()
        try:
            while not _winapi.PeekNamedPipe(handle)[0]:
                if (waited := time.perf_counter() - began) >= seconds:
                    return False
                time.sleep(0 if waited < _SPIN_SECONDS else _SLEEP_SECONDS)
        except OSError:  # the pipe has ended, or else the read will say what is wrong
            pass
        return True
