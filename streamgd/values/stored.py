"""What the readers of `data/` and the parser exchange: a column as it is stored, and the faults found in it."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from streamgd.core.arrays import Array


class Fault(NamedTuple):
    """The rows that are bad for one reason."""

    rows: Array
    """A mask of them."""
    explain: Callable[[int], str]
    """It returns the message for one of them, given its number."""


class StoredColumn(NamedTuple):
    """A column's values in whichever Arrow type the source has them, with what the source says of their notation."""

    values: pa.Array
    written: bool = False
    """Whether the format has no types, so text may stand for numbers, booleans or dates."""
    decimal: str | None = None
    """The decimal mark of the file, if it has shown one."""
    delimiter: str | None = None
    """What stands between the fields of the file, if it is delimited text."""
