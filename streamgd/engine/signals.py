"""Turns SIGINT and SIGTERM into an `Interrupted` exception, which is raised only while the job is fit to be saved.

Each change of the training state is made within `Signals.uninterrupted`, where a signal waits for the change to end.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamgd.core.errors import Interrupted, StreamgdError

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
"""The requests to stop. On Windows, one program can send another only SIGBREAK, which is also Ctrl-Break."""


class Signals:
    """The signal handlers of one job, and the signal that waits to be raised."""

    def __init__(self) -> None:
        self._pending: int | None = None
        self._holding = False
        self.torn = False
        """Whether an unforeseen error has left a change half made, so that the state must not be saved."""
        self.defer: Callable[[Interrupted], bool] = lambda _: False
        """Offers a signal to a source that has rows to hand on first, and returns whether that will raise it."""

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Handle the signals within the context, unless they are ignored or this is not the main thread."""
        before = {}
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    before[number] = signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Make signals wait until the end of a change that must be whole."""
        before, self._holding = self._holding, True
        try:
            yield
        except Exception as error:
            self.torn |= not isinstance(error, StreamgdError)
            raise
        finally:
            self._holding = before
        self._raise_pending()

    def silence(self) -> None:
        """Raise no signal from now on, since the job is ending anyway."""
        self._holding = True

    def _handle(self, number: int, _frame: object) -> None:
        """Take a signal: leave it to the source if that wants it, and otherwise raise it as soon as that is safe."""
        if not self.defer(exception_for(number)):
            self._pending = number
            self._raise_pending()

    def _raise_pending(self) -> None:
        """Raise the signal that has arrived, if there is one and it need not wait."""
        if self._pending and not self._holding:
            raise exception_for(self._pending)


def exception_for(number: int) -> Interrupted:
    """Return the exception that stands for a signal."""
    return Interrupted(f"Stopped by {signal.Signals(number).name}.", number)
