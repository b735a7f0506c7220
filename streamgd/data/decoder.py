"""From columns as they are stored to a table in the canonical types: one Arrow type for each kind of column.

Each block of a read shares one `Decoder`. What a value means is decided by its column's `Parser`, in `values/`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.columns import float_addresses
from streamgd.core.arrays import Array
from streamgd.core.errors import RowError
from streamgd.core.schema import Column
from streamgd.data.chunk import RawTable, TypedColumns, Wanted
from streamgd.data.options import ReadOptions
from streamgd.values import arrow
from streamgd.values.parser import Parser
from streamgd.values.stored import Fault, StoredColumn

_MAX_REPLACED = 8  # to replace one column of a record batch takes a moment for each of the others


class Decoded(NamedTuple):
    """The result of decoding some rows."""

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
    """Whether bad rows are marked, and are no error."""
    keep: Sequence[str] = ()
    """Further columns to pass on as they are stored, such as an id to write beside each prediction."""

    def wanted(self) -> Wanted:
        """Return the columns to ask a reader for."""
        return {column.name: column.kind for column in self.columns} | dict.fromkeys(self.keep)

    def decode(self, raw: RawTable) -> Decoded:
        """Return the rows in the canonical types. Raises RowError for the first bad row, unless they are skipped."""
        table, faults = self._parse(raw)
        if faults and not self.skip:
            raise _first_error(faults)
        bad = None
        if self.skip:
            bad = np.logical_or.reduce([np.zeros(raw.rows, bool), *(fault.rows for fault in faults)])
            if faults:
                table = arrow.batch([arrow.with_nulls(values, bad) for values in table.columns], self._names, raw.rows)
        kept = [_as_kept(raw.columns[name]) for name in self.keep]
        return Decoded(table, bad, arrow.batch(kept, self.keep, raw.rows) if kept else None)

    def _parse(self, raw: RawTable) -> tuple[pa.RecordBatch, list[Fault]]:
        """Return the canonical table, and the faults that the reader and the parsers have found."""
        parsed, faults = {}, list(raw.faults)
        for parser in self._needed_parsers(raw):
            name = parser.column.name
            parsed[name], fault = parser.parse(raw.columns[name])
            if fault:
                faults.append(fault)
        if isinstance(raw.columns, TypedColumns) and len(parsed) < len(self.columns):
            table = raw.columns.arrays.table
            for name, values in parsed.items():
                table = table.set_column(raw.columns.arrays.positions[name], name, values)
            return table, faults
        return arrow.batch([parsed[name] for name in self._names], self._names, raw.rows), faults

    def _needed_parsers(self, raw: RawTable) -> Sequence[Parser]:
        """Return the parsers of all columns, or only of the few in a record batch that are not plain floats already."""
        if not (isinstance(raw.columns, TypedColumns) and self.columns and list(raw.columns) == self._names):
            return self._parsers
        is_ready = self._takes_floats & (float_addresses(raw.columns.arrays.table) != 0)
        others = np.flatnonzero(~is_ready)
        return [self._parsers[j] for j in others.tolist()] if len(others) <= _MAX_REPLACED else self._parsers

    @cached_property
    def _parsers(self) -> list[Parser]:
        options = self.options
        return [Parser(column, options.missing, options.latest_year, options.decimal) for column in self.columns]

    @cached_property
    def _names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _takes_floats(self) -> Array:
        """Which columns can use stored floats as they are: numbers, unless some number may stand for a missing one."""
        return np.array([column.kind == "number" and not self.options.missing for column in self.columns])


def _first_error(faults: Sequence[Fault]) -> RowError:
    """Return the error for the earliest row that has any of these faults."""
    fault = min(faults, key=lambda fault: int(fault.rows.argmax()))
    row = int(fault.rows.argmax())
    return RowError(fault.explain(row), row)


def _as_kept(column: StoredColumn) -> pa.Array:
    """Return a typed column as it is, and one from text as strings, with a mark for any byte that is not UTF-8."""
    if not column.written:
        return column.values
    try:
        return column.values.cast(pa.string())
    except pa.ArrowInvalid:
        return arrow.strings([value and value.decode(errors="replace") for value in column.values.to_pylist()])
