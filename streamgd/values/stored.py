"""A column as it is stored, which a parser takes, and the faults that a parser finds in it."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from streamgd.core.arrays import Array


class Fault(NamedTuple):
    """The rows that are bad for one reason, and the sentence for any one of them."""

    rows: Array
    explain: Callable[[int], str]


class StoredColumn(NamedTuple):
    """A column as it is stored."""

    values: pa.Array
    written: bool = False
    """The format has no types, so text may stand for numbers, booleans or dates."""
    decimal: str | None = None
    """The decimal mark of the file, if it has shown one."""
    delimiter: str | None = None
    """What stands between the fields of the file, if it is delimited text."""
