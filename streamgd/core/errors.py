"""The errors that streamgd raises. Each message is one sentence or two, and says what to do.

Messages are written with the command's flags, which `messages.py` respells for a caller in Python. The command
exits with the status 2 for a `UsageError`, and 1 for any other.
"""

import difflib
from collections.abc import Collection, Iterable

from streamgd.core.messages import for_caller, without_secrets


class StreamgdError(Exception):
    """The base of every error that streamgd raises on purpose. Its message never holds a URL's secret."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))
        self.message: str = self.args[0]
        """The message as it was written, with the command's flags, for use in another message."""

    def __str__(self) -> str:
        return for_caller(self.message)


class UsageError(StreamgdError, ValueError):
    """An option is wrong, or does not go with another."""


class DataError(StreamgdError, ValueError):
    """The data cannot be found, read or learned as it is."""


class RowError(DataError):
    """One row of a table is at fault. Whoever knows where the table came from adds the place."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row
        """The row's number in the table, from 0."""


class ModelFileError(StreamgdError):
    """A model file cannot be read or written."""


class CheckpointError(StreamgdError):
    """A job cannot start or resume: another one runs, or its data or settings have changed."""


class DivergenceError(StreamgdError, ArithmeticError):
    """The weights or the loss stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped the job."""

    def __init__(self, message: str, signal: int = 2) -> None:
        super().__init__(message)
        self.signal = signal


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence, after a space, that offers the choice nearest to a misspelt word. It may be empty."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def check_choice(option: str, word: str, choices: Collection[str]) -> None:
    """Raise a UsageError, which lists the choices, unless the option's word is one of them."""
    if word not in choices:
        raise UsageError(f"{option} is one of {', '.join(choices)}, not {word!r}.{suggestion(word, choices)}")
