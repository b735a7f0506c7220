"""What the tests do in another way on Windows, or not at all."""

import ctypes
import signal
import subprocess
import sys

import pytest

WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(WINDOWS, reason="it needs what only POSIX has, such as a named pipe or a fork")

STOP = signal.SIGBREAK if WINDOWS else signal.SIGTERM
"""The signal by which one program asks another to stop."""
STOPPABLE = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP} if WINDOWS else {}
"""Options for starting a process that can be sent that signal."""


def ask_to_stop(process):
    if WINDOWS and not ctypes.windll.kernel32.GetConsoleCP():
        pytest.skip("Windows sends signals only within a console")
    process.send_signal(signal.CTRL_BREAK_EVENT if WINDOWS else STOP)
