"""Rows that Python gives as dicts. They mean what the same rows mean as JSON Lines.

`open_source` has them made into frames here, and then reads those like any tables in memory.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from streamgd.core.messages import short_repr
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.jsonl.columns import columns_of
from streamgd.data.formats.jsonl.keys import KeySchema
from streamgd.data.formats.jsonl.paths import LISTS, MAPPINGS, DictRow
from streamgd.data.memory.frames import Frame
from streamgd.data.options import ReadOptions
from streamgd.data.sizes import rows_in
from streamgd.values.objects import copy_row
from streamgd.values.stored import Fault

_HEAD_ROWS, _HEAD_BYTES = 10_000, 32 << 20
"""The rows of an iterator that settle its columns, and the memory that they may take."""


def frame_of(rows: Sequence[Any], options: ReadOptions, expected: Sequence[str]) -> Frame:
    """Return a list of rows as a frame with the keys of them all."""
    keys = KeySchema("the data", expected, options)
    for first in range(0, len(rows), _HEAD_ROWS):
        keys.add(list(filter(_is_valid, rows[first : first + _HEAD_ROWS])))
    return _make_frame(rows, keys, options, 0)


def frames_of(rows: Iterable[Any], options: ReadOptions, expected: Sequence[str]) -> Iterator[Frame]:
    """Yield the rows of an iterator as frames. The first frame has the rows that settle the columns."""
    keys, first_row = KeySchema("the data", expected, options), 0
    rows = map(copy_row, rows)  # a generator may fill one dict again and again
    held = list(islice(rows, 100))  # these show how large a row is
    max_rows = rows_in(_HEAD_BYTES, _mean_bytes(held), sys.maxsize)
    step = min(max_rows, _HEAD_ROWS)
    held += islice(rows, max(0, step - len(held)))
    keys.add(list(filter(_is_valid, held)))
    while not keys.has_expected() and len(held) < max_rows:
        more = list(islice(rows, step))
        if not more:
            break
        keys.add(list(filter(_is_valid, more)))
        held += more
    while held:
        yield _make_frame(held, keys, options, first_row)
        first_row += len(held)
        held = list(islice(rows, rows_in(options.decoded_bytes, _mean_bytes(held), _HEAD_ROWS)))


def _make_frame(rows: Sequence[Any], keys: KeySchema, options: ReadOptions, first_row: int) -> Frame:
    """Return rows as a frame that converts them when it is read. `first_row` rows have come before them."""
    read = partial(_read, rows, keys, options.decimal_in_strings(), first_row > 0)
    size = len(rows) * _mean_bytes(rows) // 4  # as text, which takes about a quarter of the memory of objects
    return Frame(keys.names(), len(rows), read, (), size, first_row)


def _read(
    all_rows: Sequence[Any], keys: KeySchema, decimal: str | None, late: bool, wanted: Wanted, part: slice
) -> RawTable:
    """Return a `part` of the rows as columns. With `late`, also name the keys that came too late to be columns."""
    rows = all_rows[part]
    valid = list(map(_is_valid, rows))
    dicts: list[DictRow] = [row if is_valid else {} for row, is_valid in zip(rows, valid, strict=True)]
    raw = columns_of(dicts, keys.keys_of(wanted), wanted, decimal)
    if not all(valid):
        raw = raw._replace(faults=[Fault(~np.array(valid), lambda row: _explain_invalid(rows[row])), *raw.faults])
    return raw._replace(late=list(keys.late_columns(dicts))) if late else raw


def _is_valid(row: Any) -> bool:
    """Return whether this is a row. `csv.DictReader` puts the fields that the header lacks under the key None."""
    return isinstance(row, MAPPINGS) and None not in row


def _explain_invalid(row: Any) -> str:
    """Return the message for something that is no valid row."""
    fault = "has more fields than the header" if isinstance(row, Mapping) else "is not a dict"
    return f"the row {short_repr(row)} {fault}. Correct it, or pass `--on-bad-rows skip`."


def _mean_bytes(rows: Sequence[DictRow]) -> int:
    """Return about the memory that one of these rows takes, from a hundred of them."""
    some = rows[:: 1 + len(rows) // 100]
    return sum(_bytes_of(row, depth=4) for row in some) // max(1, len(some))


def _bytes_of(value: Any, depth: int) -> int:
    """Return about the memory that a value takes, with what it holds down to `depth` levels."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    size = sys.getsizeof(value)
    if depth and isinstance(value, (*MAPPINGS, *LISTS)):
        inner = value.values() if isinstance(value, Mapping) else value
        size += sum(_bytes_of(one, depth - 1) for one in inner)
    return size
