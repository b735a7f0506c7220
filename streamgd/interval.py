"""The time or the number of rows between checkpoints, as `--checkpoint-every` gives it.

Pickled models name this module and the attributes of its class, so those keep their names.
"""

import math
import re
import time

from streamgd.core.errors import UsageError

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Interval:
    """A timer that tells when a checkpoint is due. It counts either `seconds` or `rows`, and the other is infinite."""

    def __init__(self, text: str | int) -> None:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h)|(\d+)", str(text).strip().replace("_", ""))
        if not match or float(match[1] or match[3]) == 0:
            raise UsageError(f"--checkpoint-every is a time such as 30s or 5m, or a number of rows, not {text!r}.")
        duration, unit, rows = match.groups()
        self.rows = int(rows) if rows else math.inf
        self.seconds = float(duration) * _SECONDS_IN[unit] if duration else math.inf
        self.restart()

    def restart(self) -> None:
        """Begin a new interval, once a checkpoint has been written."""
        self._rows, self._deadline = 0, time.monotonic() + self.seconds

    def advance(self, more_rows: int) -> bool:
        """Count further rows, and return whether a checkpoint is now due. None is due before there is a new row."""
        self._rows += more_rows
        return self._rows >= self.rows or (self._rows > 0 and time.monotonic() >= self._deadline)
