"""SIGINT and SIGTERM as an exception that is raised only while the job is fit to be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamgd.core.errors import Interrupted, StreamgdError


def _interrupted(number: int) -> Interrupted:
    return Interrupted(f"Stopped by {signal.Signals(number).name}.", number)


class Signals:
    def __init__(self) -> None:
        self._pending: int | None = None
        self._holding = False
        self.torn = False
        """An unforeseen error has left a change half made."""
        self.defer: Callable[[Interrupted], bool] = lambda _: False
        """Offers a signal to whoever has rows to hand on first, and says whether that one will raise it."""

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Handle the signals, unless they are ignored or this is not the main thread."""
        numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        handled = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        before = {number: signal.signal(number, self._arrive) for number in handled}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _arrive(self, number: int, _frame: object) -> None:
        if not self.defer(_interrupted(number)):
            self._pending = number
            self._raise()

    def _raise(self) -> None:
        if self._pending and not self._holding:
            raise _interrupted(self._pending)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make signals wait until the end of a change that must be whole."""
        before, self._holding = self._holding, True
        try:
            yield
        except Exception as error:
            self.torn |= not isinstance(error, StreamgdError)
            raise
        finally:
            self._holding = before
        self._raise()

    def silence(self) -> None:
        """The job is ending anyway."""
        self._holding = True
