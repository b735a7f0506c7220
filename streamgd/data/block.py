"""A block: one or more neighbouring chunks of the data, and how to decode them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.columns import float_addresses
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column, Kind
from streamgd.data.chunk import Chunk, Cursor, Origin, RawTable, TypedColumns
from streamgd.data.gathering import joined
from streamgd.data.options import ReadOptions
from streamgd.values import arrow
from streamgd.values.parser import Parser
from streamgd.values.stored import Fault, StoredColumn

_MOST_LATE = 1000
_FEW = 8  # to replace a column takes a moment for each of the others


class Decoded(NamedTuple):
    table: pa.RecordBatch
    """One row for each input row, in the canonical types."""
    bad: Array | None
    """Which rows are bad, if bad rows are skipped. Their values are null."""
    kept: pa.RecordBatch | None
    """The columns to keep, as they are stored."""


@dataclass(frozen=True)
class Decoder:
    """Turns stored columns into canonical ones."""

    columns: Sequence[Column]
    options: ReadOptions
    skip: bool = False
    keep: Sequence[str] = ()
    late: set[str] = field(default_factory=set)
    """It collects what readers say of columns that come too late to be listed."""

    def wanted(self) -> dict[str, Kind | None]:
        return {column.name: column.kind for column in self.columns} | dict.fromkeys(self.keep)

    def decode(self, raw: RawTable) -> Decoded:
        """Raises RowError for the first bad row, unless they are skipped."""
        converted, faults, bad = {}, list(raw.faults), None
        for parser in self._unready(raw):
            name = parser.column.name
            converted[name], fault = parser.parse(raw.columns[name])
            faults += [fault] if fault else []
        if faults and not self.skip:
            raise _first(faults)
        if isinstance(raw.columns, TypedColumns) and len(converted) < len(self.columns):
            table = raw.columns.arrays.table
            for name, values in converted.items():
                table = table.set_column(raw.columns.arrays.positions[name], name, values)
        else:
            table = arrow.batch([converted[name] for name in self._names], self._names, raw.rows)
        if self.skip:
            bad = np.logical_or.reduce([np.zeros(raw.rows, bool), *(fault.rows for fault in faults)])
        if faults and bad is not None:
            table = arrow.batch([arrow.with_nulls(values, bad) for values in table.columns], self._names, raw.rows)
        kept = [_as_stored(raw.columns[name]) for name in self.keep]
        return Decoded(table, bad, arrow.batch(kept, self.keep, raw.rows) if kept else None)

    @cached_property
    def _parsers(self) -> list[Parser]:
        options = self.options
        return [Parser(column, options.missing, options.latest_year, options.decimal) for column in self.columns]

    @cached_property
    def _names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _plain_numbers(self) -> Array:
        return np.array([column.kind == "number" and not self.options.missing for column in self.columns])

    def _unready(self, raw: RawTable) -> Sequence[Parser]:
        """Return the parsers of all columns, or of the few of a typed batch that are not canonical already."""
        if not (isinstance(raw.columns, TypedColumns) and self.columns and list(raw.columns) == self._names):
            return self._parsers
        others = np.flatnonzero(~(self._plain_numbers & (float_addresses(raw.columns.arrays.table) != 0)))
        return [self._parsers[j] for j in others.tolist()] if len(others) <= _FEW else self._parsers


def _first(faults: Sequence[Fault]) -> RowError:
    fault = min(faults, key=lambda fault: int(fault.rows.argmax()))
    row = int(fault.rows.argmax())
    return RowError(fault.explain(row), row)


def _as_stored(cells: StoredColumn) -> pa.Array:
    if not cells.written:
        return cells.values
    try:
        return cells.values.cast(pa.string())
    except pa.ArrowInvalid:
        return arrow.strings([cell and cell.decode(errors="replace") for cell in cells.values.to_pylist()])


@dataclass
class Block:
    """Cheap to make. `decode` may run on any thread, in any order, also after the source is closed."""

    chunks: Sequence[Chunk]
    decoder: Decoder
    fraction: float | None = None
    """The share of the whole data that has been read after this block."""
    by_block: bool = False
    """Rows are numbered within each block of the file, in all formats."""

    @property
    def start(self) -> Cursor:
        return self.chunks[0].start

    @property
    def end(self) -> Cursor:
        return self.chunks[-1].end

    @cached_property
    def _lengths(self) -> list[int]:
        """The rows of each chunk. `decode` finds them on its way."""
        return [chunk.read().rows for chunk in self.chunks]

    def decode(self) -> Decoded:
        """ColumnNames the place of whatever is wrong."""
        raws = [chunk.read() for chunk in self.chunks]
        self._lengths = [raw.rows for raw in raws]
        if len(self.decoder.late) < _MOST_LATE:
            self.decoder.late.update(name for raw in raws for name in raw.late)
        parts, before = [], 0
        try:
            for raw in joined(raws):
                parts.append(self.decoder.decode(raw))
                before += raw.rows
        except RowError as error:
            raise DataError(f"{self.place(before + error.row)}: {error.message}") from None
        except pa.ArrowException as error:
            raise DataError(f"{self.place(before)}: the rows from here on cannot be decoded: {error}") from None
        if len(parts) == 1:
            return parts[0]
        tables, bad, _ = zip(*parts, strict=True)
        arrays = [arrow.concatenate(arrays) for arrays in zip(*(table.columns for table in tables), strict=True)]
        table = arrow.batch(arrays, tables[0].schema.names, before)
        return Decoded(table, np.concatenate(bad) if self.decoder.skip else None, None)

    @property
    def place(self) -> Callable[[int], str]:
        """Where a row of the block is, for a message. In text, this may read the file up to there.

        It does not hold on to decoded values.
        """
        lengths = self._lengths[:-1] if len(self.chunks) > 1 else []
        return partial(_place, [chunk.place for chunk in self.chunks], lengths)

    def origins(self) -> Iterator[Origin]:
        """Yield where the rows come from. Gathering, splitting and sharing among workers do not change that."""
        for chunk, length in zip(self.chunks, self._lengths, strict=True):
            file, block, _, first = chunk.start
            if chunk.rows_before and not self.by_block:
                yield Origin(file, 0, chunk.rows_before() + first, length)
            else:
                for number, rows in enumerate(chunk.group_rows or [length], block):
                    yield Origin(file, number, first, rows)


def _place(places: Sequence[Callable[[int], str]], lengths: Sequence[int], row: int) -> str:
    for place, length in zip(places, lengths, strict=False):
        if row < length:
            return place(row)
        row -= length
    return places[-1](row)
