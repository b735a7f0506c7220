"""How often to checkpoint."""

import math
import re
import time

from streamgd.core.errors import UsageError


class Interval:
    """Tells when a checkpoint is due: after so many seconds, or so many rows."""

    def __init__(self, text: str | int) -> None:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h)|(\d+)", str(text).strip().replace("_", ""))
        if not match or float(match[1] or match[3]) == 0:
            raise UsageError(f"--checkpoint-every is a time such as 30s or 5m, or a number of rows, not {text!r}.")
        self.rows = int(match[3]) if match[3] else math.inf
        self.seconds = math.inf if match[3] else float(match[1]) * {"ms": 0.001, "s": 1, "m": 60, "h": 3600}[match[2]]
        self.restart()

    def restart(self) -> None:
        self._rows, self._deadline = 0, time.monotonic() + self.seconds

    def due(self, more_rows: int) -> bool:
        self._rows += more_rows
        return self._rows >= self.rows or (self._rows > 0 and time.monotonic() >= self._deadline)
