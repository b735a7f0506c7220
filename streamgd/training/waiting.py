"""The rows of a live stream that wait for their targets.

`api/live.py` adds and removes them. They are saved in the model's file, so a restart parts no row from the model.
"""

import json
from collections import OrderedDict
from typing import Self

import numpy as np

from streamgd.core.arrays import Array

_MOST_CHARACTERS = 1 << 28  # in all. A limit on rows alone would let long ones fill the memory


class WaitingRows:
    """Rows by id, the oldest first. Each is kept as JSON, which takes a fraction of a dict's memory."""

    def __init__(self) -> None:
        self.rows: OrderedDict[str, str] = OrderedDict()
        self._characters = 0

    def add(self, key: str, row: str) -> None:
        """Keep a row whose id is not waiting yet."""
        self.rows[key] = row
        self._characters += len(key) + len(row)

    def remove(self, key: str) -> bool:
        """Remove the row that has this id, and return whether there was one."""
        if (row := self.rows.pop(key, None)) is None:
            return False
        self._characters -= len(key) + len(row)
        return True

    def trim(self, most: int) -> int:
        """Drop the oldest rows until the others are within the limits, and return how many were dropped."""
        before = len(self.rows)
        while len(self.rows) > most or self._characters > _MOST_CHARACTERS:
            self.remove(next(iter(self.rows)))
        return before - len(self.rows)

    def state(self) -> Array:
        """Return the bytes of one JSON object. As an array, they are compressed and quick to copy."""
        return np.frombuffer(json.dumps(self.rows, separators=(",", ":")).encode(), np.uint8)

    @classmethod
    def restore(cls, state: Array) -> Self:
        """Return the rows whose `state` this is."""
        waiting = cls()
        for key, row in json.loads(state.tobytes()).items():
            waiting.add(key, row)
        return waiting
