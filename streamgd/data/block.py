"""A block: a piece of the data, and how to decode it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array
from streamgd.data.reader import Cells, Cursor, Fault, Piece, Raw
from streamgd.data.values import arrow
from streamgd.data.values.convert import Spelling, convert
from streamgd.errors import DataError, RowError
from streamgd.schema import Column, Kind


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
    spellings: Mapping[str, Spelling]
    skip: bool = False
    keep: Sequence[str] = ()

    def wanted(self) -> dict[str, Kind | None]:
        return {column.name: column.kind for column in self.columns} | dict.fromkeys(self.keep)

    def decode(self, raw: Raw) -> Decoded:
        """Raises RowError for the first bad row, unless they are skipped."""
        arrays, faults = [], list(raw.faults)
        for column in self.columns:
            values, fault = convert(raw.columns[column.name], column, self.spellings.get(column.name, Spelling()))
            arrays.append(values)
            faults += [fault] if fault else []
        bad = None
        if faults and not self.skip:
            raise _first(faults)
        if self.skip:
            bad = np.logical_or.reduce([np.zeros(raw.rows, bool), *(fault.rows for fault in faults)])
            arrays = [arrow.without(values, bad) for values in arrays]
        kept = [_as_stored(raw.columns[name]) for name in self.keep]
        return Decoded(
            arrow.batch(arrays, [column.name for column in self.columns], raw.rows),
            bad,
            arrow.batch(kept, self.keep, raw.rows) if kept else None,
        )


def _first(faults: Sequence[Fault]) -> RowError:
    fault = min(faults, key=lambda fault: int(fault.rows.argmax()))
    row = int(fault.rows.argmax())
    return RowError(fault.explain(row), row)


def _as_stored(cells: Cells) -> pa.Array:
    if not cells.written:
        return cells.values
    try:
        return cells.values.cast(pa.string())
    except pa.ArrowInvalid:
        return arrow.strings([cell and cell.decode(errors="replace") for cell in cells.values.to_pylist()])


@dataclass(frozen=True)
class Block:
    """Cheap to make. `decode` may run on any thread, in any order, also after the source is closed."""

    piece: Piece
    decoder: Decoder
    fraction: float | None
    """The share of the whole data that has been read after this block."""

    @property
    def start(self) -> Cursor:
        return self.piece.start

    @property
    def end(self) -> Cursor:
        return self.piece.end

    def decode(self) -> Decoded:
        return decode_at(self.piece, self.piece.read(), self.decoder)

    def place(self, row: int) -> str:
        """Where a row of the block is, for a message. In text, this may read the file up to there."""
        return self.piece.place(row)


def decode_at(piece: Piece, raw: Raw, decoder: Decoder) -> Decoded:
    """Decode the contents of a piece, naming the place of whatever is wrong."""
    try:
        return decoder.decode(raw)
    except RowError as error:
        raise DataError(f"{piece.place(error.row)}: {error}") from None
    except pa.ArrowException as error:
        raise DataError(f"{piece.place(0)}: the rows from here on cannot be decoded: {error}") from None
