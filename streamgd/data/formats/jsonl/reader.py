"""The reader of JSON Lines: one object on each line.

It learns the columns from a sample of the lines. Arrow then reads each chunk at once, and Python reads those chunks
that Arrow cannot read exactly.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, with_nans
from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.core.schema import SPARSE
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.jsonl.columns import as_written_column, columns_of
from streamgd.data.formats.jsonl.detect import document_error
from streamgd.data.formats.jsonl.keys import KeysByColumn, KeySchema
from streamgd.data.formats.jsonl.parse import as_maps, column_at, object_in, objects_in, read_table
from streamgd.data.formats.jsonl.paths import KeyPath
from streamgd.data.formats.jsonl.types import FLOAT, MAX_EXACT_INTEGER, NULL
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.reader import LineReader
from streamgd.data.formats.text.records import count_lines, line_ends
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.data.sizes import rows_in
from streamgd.values import arrow, sparse
from streamgd.values.stored import Fault

_HEAD_BYTES, _PROBE_BYTES = 16 << 20, 1 << 17  # the sample for the keys: the first lines, and each later probe
_TAIL_BYTES = 1 << 14  # Python looks at this much of each later chunk, for keys that the sample has missed
_STEP_BYTES = 1 << 16  # Python parses this much of the sample before Arrow is tried on the rest
_EXPANSION = 4  # how many times the bytes of a full chunk of text its columns may take


class JsonLinesReader(LineReader):
    """Reads JSON Lines that begin `start` bytes into a text, after any byte order mark."""

    open_ended = True

    def __init__(self, text_file: TextFile, start: int, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text_file, options, None, start, 0)
        self.keys, self.decimal = KeySchema(self.name, expected, options), options.decimal_in_strings()
        for number, data in enumerate(self.sample_lines(_HEAD_BYTES, _PROBE_BYTES, self.keys.has_expected)):
            self._add_keys(data)
            if number == 0 and b"\n" not in data.strip() and self._is_document(data):
                raise document_error(self.name)
        self.names, self.maps = self.keys.names(), self.keys.maps()
        if not self.names:
            raise DataError(f"{self.name} has no line that is a JSON object with a key. It may be cut off or damaged.")
        if any(map(sparse.fits, self.keys.types.values())):
            self.block_bytes = options.for_sparse_columns().block_bytes

    def _add_keys(self, data: bytes) -> None:
        """Learn the columns from some lines. Python infers them, and Arrow skips the lines that add nothing."""
        start = 0
        for attempt in range(len(data)):
            # Each failed attempt costs a pass, so they are made at powers of two.
            if (
                attempt.bit_count() <= 1
                and self.keys.is_settled()
                and self._read_all_keys(data[start:], {}) is not None
            ):
                return
            end = data.find(b"\n", start + _STEP_BYTES) + 1 or len(data)
            self.keys.add(objects_in(data[start:end]))
            if end == len(data):
                return
            start = end

    def _read_all_keys(self, data: bytes, chosen: dict[KeyPath, pa.DataType]) -> pa.Table | None:
        """Return all keys, some in `chosen` types, or None unless the lines have only known keys and types."""
        # Arrow's work grows with the lines times the keys, and Python's with the bytes.
        types = self.keys.types_with_structs(len(data) / (1 + count_lines(data)))
        return None if types is None else read_table(data, types | chosen, "error")

    def _is_document(self, line: bytes) -> bool:
        """Return whether a file's only line is a whole table: pandas' columns by row number, or lists of values."""
        values = (object_in(line) or {}).values()
        if len(values) > 1 and all(isinstance(value, dict) and "0" in value for value in values):
            return True
        return not self.keys.has_expected() and any(map(arrow.is_list, self.keys.types.values()))

    def row_starts(self, chunk: ChunkBytes) -> Array:
        codes = np.frombuffer(chunk.data, np.uint8)
        starts = np.r_[0, line_ends(codes[:-1]) + 1]
        return np.asarray(starts[np.logical_or.reduceat(codes > ord(" "), starts)])

    def subdivide(self, chunks: Iterator[ChunkBytes], wanted: Wanted) -> Iterator[tuple[ChunkBytes, int]]:
        """Divide chunks of short lines, since an absent key takes no text but as much memory as a value.

        The cuts allow for all columns, so that every read of a job cuts alike, and holds out the same rows.
        """
        row_bytes = 8 * len(wanted)
        max_lines = rows_in(_EXPANSION * self.block_bytes, max(row_bytes, 8 * len(self.names)), self.block_bytes)
        for chunk in chunks:
            data, lines = chunk.data, count_lines(chunk.data)
            if lines <= max_lines:
                yield chunk, max(len(data), lines * row_bytes // _EXPANSION)
                continue
            cuts = line_ends(np.frombuffer(data, np.uint8)[:-1])[max_lines - 1 :: max_lines] + 1
            for start, end in pairwise([0, *cuts.tolist(), len(data)]):
                part = ChunkBytes(chunk.offset + start, data[start:end], final=False, has_last_row=False)
                if end == len(data):
                    part = chunk._replace(offset=part.offset, data=part.data)
                yield part, max(end - start, count_lines(part.data) * row_bytes // _EXPANSION)

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        data, column_keys = chunk.data, self.keys.keys_of(wanted)
        raw = self._parse_at_once(data, column_keys, wanted) or self._parse_by_line(data, column_keys, wanted)
        if chunk.offset + len(data) <= _HEAD_BYTES:
            return raw
        # A key that is usual from some day on is sure to be in the last lines.
        tail = data[data.rfind(b"\n", 0, -_TAIL_BYTES) + 1 :]
        return raw._replace(late=list(self.keys.late_columns(objects_in(tail))))

    def _parse_at_once(self, data: bytes, column_keys: KeysByColumn, wanted: Wanted) -> RawTable | None:
        """Return the columns as Arrow reads them, or None if it cannot read them exactly."""
        types = {path: type for own in column_keys.values() for path, type in own.items()}
        plain = {path: type for path, type in types.items() if type != SPARSE}
        if len(plain) == len(types):
            table = read_table(data, types)
        elif all(self.keys.types.get(path) == SPARSE for path in types.keys() - plain.keys()):
            table = self._read_all_keys(data, plain)  # so that no new key of a map is passed over
        else:
            table = None
        if table is None:
            return None
        columns = {}
        for name, own in column_keys.items():
            path, *others = (path for path, type in own.items() if type != NULL)
            array = column_at(table, path)
            if others or (wanted[name] != "number" and _may_be_rounded(array)):
                return None
            if SPARSE in own.values():
                array = as_maps(array)
            columns[name] = as_written_column(array, wanted[name], self.decimal)
        return RawTable(columns, len(table))

    def _parse_by_line(self, data: bytes, column_keys: KeysByColumn, wanted: Wanted) -> RawTable:
        """Return the columns as Python reads them, with a fault for each line that is no JSON object."""
        blank = bytes(range(ord(" ") + 1))
        lines = [line for line in data.splitlines() if line.strip(blank)]
        records = list(map(object_in, lines))
        raw = columns_of([record or {} for record in records], column_keys, wanted, self.decimal)
        broken = np.array([record is None for record in records], bool)

        def explain(row: int) -> str:
            line = short_repr(lines[row].decode(errors="replace"))
            return f"the line {line} is not one JSON object. Correct it, or pass `--on-bad-rows skip`."

        return raw._replace(faults=[Fault(broken, explain), *raw.faults]) if broken.any() else raw


def _may_be_rounded(array: pa.Array) -> bool:
    """Return whether these are floats of which one may have been written as a longer integer."""
    return array.type == FLOAT and bool((np.abs(with_nans(array)) >= MAX_EXACT_INTEGER).any())
