"""Rows that Python gives as dicts. They mean what the same rows mean as JSON Lines."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from streamgd.core.messages import shown
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.jsonl.columns import columns_of
from streamgd.data.formats.jsonl.keys import LISTS, MAPPINGS, DictRow, KeySchema
from streamgd.data.memory.frames import Frame
from streamgd.data.options import ReadOptions
from streamgd.data.sizes import rows_in
from streamgd.values.objects import copy_row
from streamgd.values.stored import Fault

HEAD_ROWS, HEAD_BYTES = 10_000, 32 << 20
"""The rows of an iterator that settle its columns, and the memory that they may take."""


def frame_of(rows: Sequence[Any], options: ReadOptions, expected: Sequence[str]) -> Frame:
    """Return a list of rows as a frame with the keys of them all."""
    keys = KeySchema("the data", expected, options)
    for first in range(0, len(rows), HEAD_ROWS):
        keys.add(list(filter(_is_sound, rows[first : first + HEAD_ROWS])))
    return _frame(rows, keys, options, 0)


def frames_of(rows: Iterable[Any], options: ReadOptions, expected: Sequence[str]) -> Iterator[Frame]:
    """Yield an iterator of rows as frames. The first has the rows that settle the columns."""
    keys, first_row = KeySchema("the data", expected, options), 0
    rows = map(copy_row, rows)
    batch = list(islice(rows, 100))
    most = rows_in(HEAD_BYTES, _mean_bytes(batch), sys.maxsize)
    step = min(most, HEAD_ROWS)
    batch += islice(rows, max(0, step - len(batch)))
    keys.add(list(filter(_is_sound, batch)))
    while not keys.has_expected() and len(batch) < most and (more := list(islice(rows, step))):
        keys.add(list(filter(_is_sound, more)))
        batch += more
    while batch:
        yield _frame(batch, keys, options, first_row)
        first_row += len(batch)
        batch = list(islice(rows, rows_in(options.decoded_bytes, _mean_bytes(batch), HEAD_ROWS)))


def _frame(rows: Sequence[Any], keys: KeySchema, options: ReadOptions, first_row: int) -> Frame:
    read = partial(_read, rows, keys, options.decimal_in_strings(), first_row > 0)
    size = len(rows) * _mean_bytes(rows) // 4  # as text, which takes about a quarter of the memory of objects
    return Frame(keys.names(), len(rows), read, (), size, first_row)


def _read(
    batch: Sequence[Any], keys: KeySchema, decimal: str | None, late: bool, wanted: Wanted, part: slice
) -> RawTable:
    """Return some rows as columns. With `late`, name the keys that came too late to be columns."""
    rows = batch[part]
    sound = list(map(_is_sound, rows))
    records: list[DictRow] = [row if is_sound else {} for row, is_sound in zip(rows, sound, strict=True)]
    raw = columns_of(records, keys.sources(wanted), wanted, decimal)
    if not all(sound):
        raw = raw._replace(faults=[Fault(~np.array(sound), lambda row: _explain(rows[row])), *raw.faults])
    return raw._replace(late=list(keys.late(records))) if late else raw


def _is_sound(row: Any) -> bool:
    """Return whether this is a row. `csv.DictReader` puts the fields that the header lacks under the key None."""
    return isinstance(row, MAPPINGS) and None not in row


def _explain(row: Any) -> str:
    fault = "has more fields than the header" if isinstance(row, Mapping) else "is not a dict"
    return f"the row {shown(row)} {fault}. Correct it, or pass --on-bad-rows skip."


def _mean_bytes(rows: Sequence[DictRow]) -> int:
    """Return about the memory that one of these rows takes, from a hundred of them."""
    some = rows[:: 1 + len(rows) // 100]
    return sum(_bytes_of(row, 4) for row in some) // max(1, len(some))


def _bytes_of(value: Any, depth: int) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, LISTS) else ()
    return sys.getsizeof(value) + (sum(_bytes_of(one, depth - 1) for one in inner) if depth else 0)
