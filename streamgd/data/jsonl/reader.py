"""JSON Lines: one object on each line. Arrow reads a chunk at once, and only what it refuses gets a closer look.

Single values go by their spelling, as in a CSV file, since JSON has no dates and writers differ on "7" and 7.
"""

import codecs
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamgd.arrays import Array
from streamgd.data.csv.lines import LineReader
from streamgd.data.csv.records import Chunk, line_ends
from streamgd.data.csv.unpack import Packed
from streamgd.data.jsonl.keys import (
    EMPTY_LIST,
    Key,
    find_keys,
    object_in,
    read_objects,
    respellings,
    schema_of,
    value_at,
)
from streamgd.data.jsonl.maps import find_maps
from streamgd.data.names import check_width, listed
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Raw, Wanted
from streamgd.data.storage import File
from streamgd.data.text import one_document
from streamgd.errors import DataError
from streamgd.messages import shown
from streamgd.schema import SPARSE, Kind, folded
from streamgd.values import arrow, sparse, text
from streamgd.values.cells import Cells, Fault

HEAD_BYTES, PROBE_BYTES, TAIL_BYTES = 16 << 20, 1 << 17, 1 << 14
MAP_BYTES = 1 << 17
"""So much of the start shows which objects are maps."""


class JsonLinesReader(LineReader):
    open_ended = True

    def __init__(self, file: File, options: ReadOptions, expected: Sequence[str]) -> None:
        packed = Packed(file, options.encoding)
        with packed.open() as opened:
            start = len(codecs.BOM_UTF8) if opened.read(3) == codecs.BOM_UTF8 else 0
        super().__init__(packed, options, None, start, 0)
        self.keys: dict[str, Key] = {}
        lines, needed, maps = 0, set(map(folded, expected)), None
        for data in self.samples(HEAD_BYTES, PROBE_BYTES, lambda: needed <= set(map(folded, self.keys))):
            if maps is None:
                first = data[: data.find(b"\n", MAP_BYTES) + 1 or None]
                maps = find_maps(filter(None, map(object_in, first.splitlines())), needed)
            find_keys(data, self.keys, maps)
            lines += data.strip().count(b"\n") + 1
            if lines == 1 and _is_whole_table(self.keys, expected):
                raise one_document(self.name)
            check_width(self.name, len(self.keys))
        groups = respellings(self.keys, self.samples(HEAD_BYTES, PROBE_BYTES, lambda: True))
        self.respelt = {name: group for group in groups for name in group}
        self.unlisted = tuple(name for group in groups for name in group[1:])
        self.names = [name for name in self.keys if self.respelt.get(name, [name])[0] == name]
        if any(sparse.fits(key.type) for key in self.keys.values()):
            self.block_bytes = options.for_sparse_columns().block_bytes
        if not self.names:
            raise DataError(f"{self.name} has no line that is a JSON object with a key. It may be cut off or damaged.")

    def row_starts(self, chunk: Chunk) -> Array:
        codes = np.frombuffer(chunk.data, np.uint8)
        starts = np.r_[0, line_ends(codes[:-1]) + 1]
        return np.asarray(starts[np.logical_or.reduceat(codes > ord(" "), starts)])

    def parse(self, chunk: Chunk, wanted: Wanted) -> Raw:
        spellings = {name: self._spellings(name, wanted) for name in wanted}
        keys = {own: self._key(own, kind) for name, kind in wanted.items() for own in spellings[name]}
        faults: list[Fault] = []
        try:
            table = read_objects(chunk.data, schema_of(keys.values()))
            arrays = [_column(table, key.path) for key in keys.values()]
            rows = len(table)
        except pa.ArrowInvalid:
            arrays, rows, faults = _read_tolerantly(chunk.data, keys)
        found, columns = dict(zip(keys, arrays, strict=True)), {}
        for name, group in spellings.items():
            columns[name] = _cells(_either([found[own] for own in group]), wanted[name])
            if group[1:] and (both := np.sum([arrow.present(found[own]) for own in group], axis=0) > 1).any():
                faults.append(Fault(both, partial(_twice, group)))
        return Raw(columns, rows, faults, self._late_keys(chunk) if chunk.offset + len(chunk.data) > HEAD_BYTES else ())

    def _late_keys(self, chunk: Chunk) -> list[str]:
        """In its last lines. A key that is usual from some day on is sure to be there."""
        keys = dict(self.keys)
        last_lines = chunk.data[chunk.data.rfind(b"\n", 0, -TAIL_BYTES) + 1 :]
        find_keys(last_lines, keys, {key.path for key in keys.values() if key.type == SPARSE})
        return [name for name, key in keys.items() if name not in self.keys and key.type != pa.null()]

    def _spellings(self, name: str, wanted: Wanted) -> list[str]:
        """Those that are asked for apart stay apart."""
        group = self.respelt.get(name, [name])
        return group if sum(own in wanted for own in group) == 1 else [name]

    def _key(self, name: str, kind: Kind | None) -> Key:
        path, type = self.keys.get(name) or Key((name,), pa.null())
        if kind == "number" and (type == pa.null() or arrow.is_number(type)):
            return Key(path, pa.float64())
        if kind == "vector" and not pa.types.is_nested(type):
            return Key(path, pa.list_(pa.float64()))
        if (kind == "sparse" and not pa.types.is_nested(type)) or (type == EMPTY_LIST and kind != "vector"):
            return Key(path, SPARSE)
        return Key(path, {pa.null(): pa.string(), EMPTY_LIST: pa.list_(pa.float64())}.get(type, type))


def _is_whole_table(keys: dict[str, Key], expected: Sequence[str]) -> bool:
    """Of a single object: whether it holds columns or rows, as pandas' to_json writes by default."""
    if expected and {*map(folded, expected)} <= {*map(folded, keys)}:
        return False
    return any(arrow.is_list(key.type) or key.path[1:] == ("0",) for key in keys.values())


def _column(table: pa.Table, path: tuple[str, ...]) -> pa.Array:
    array = arrow.whole(table.column(path[0]))
    for name in path[1:]:
        array = array.flatten()[array.type.get_field_index(name)]
    return array


def _twice(spellings: list[str], _row: int) -> str:
    return (
        f"this line has values for {listed(spellings, ' and ')}, which are one column in the other lines. "
        "Correct it, name both in --features, or pass --on-bad-rows skip."
    )


def _either(arrays: list[pa.Array]) -> pa.Array:
    """Each row's value under whichever spelling of the key it has."""
    if len(arrays) == 1:
        return arrays[0]
    if len({array.type for array in arrays}) > 1:
        arrays = [array if array.type == pa.string() else text.spelt(array) for array in arrays]
    return arrow.compute().coalesce(*arrays)


def _cells(array: pa.Array, kind: Kind | None) -> Cells:
    if pa.types.is_nested(array.type):
        return Cells(array)
    if array.type == pa.string():
        array = array.view(pa.binary())  # Arrow has not checked that it is UTF-8
    elif kind != "number" or array.type != pa.float64():
        array = text.spelt(array)
    return Cells(array, written=True, decimal=".")


def _read_tolerantly(data: bytes, keys: dict[str, Key]) -> tuple[list[pa.Array], int, list[Fault]]:
    """Line by line, for a bad line or a value of another type than those before it."""
    lines = [line for line in data.splitlines() if line.strip(bytes(range(33)))]
    records = list(map(object_in, lines))
    broken = np.array([record is None for record in records], bool)

    def explain(row: int) -> str:
        line = shown(lines[row].decode(errors="replace"))
        return f"the line {line} is not one JSON object. Correct it, or pass --on-bad-rows skip."

    arrays, faults = [], [Fault(broken, explain)]
    for name, key in keys.items():
        values = [value_at(record, key.path) for record in records]
        if key.type == SPARSE:
            array, fault = _maps(name, values)
            faults.append(fault)
        elif pa.types.is_nested(key.type):
            array, fault = _nested(name, values, key.type)
            faults.append(fault)
        else:
            array = _spelt(values)
        arrays.append(array)
    return arrays, len(lines), [fault for fault in faults if fault.rows.any()]


def _spelt(values: list[Any]) -> pa.Array:
    words = (value if value is None or isinstance(value, str) else _dumped(value) for value in values)
    return arrow.strings(list(words))


def _dumped(value: Any) -> str | None:
    return None if value != value else repr(value) if type(value) in (int, float) else json.dumps(value)


def _maps(name: str, values: list[Any]) -> tuple[pa.Array, Fault]:
    array, fits = sparse.python_maps(values)

    def explain(row: int) -> str:
        return (
            f"column {shown(name)} has {shown(values[row])}, where other rows have names with numbers. "
            "Correct it, pass --on-bad-rows skip, or leave the column out with --ignore."
        )

    return array, Fault(~fits, explain)


def _nested(name: str, values: list[Any], type: pa.DataType) -> tuple[pa.Array, Fault]:
    """Lists or objects of one type, and the rows that have something else."""
    schema = pa.schema({"value": type})
    lines = [json.dumps({"value": value}).encode() for value in values]
    fits = np.ones(len(lines), bool)

    def read(first: int, end: int) -> list[pa.Array]:
        try:
            return [_column(read_objects(b"\n".join(lines[first:end]), schema), ("value",))]
        except pa.ArrowInvalid:
            if end - first > 1:
                return read(first, (first + end) // 2) + read((first + end) // 2, end)
            fits[first] = False
            return [pa.nulls(1, type)]

    def explain(row: int) -> str:
        return (
            f"column {shown(name)} has {shown(values[row])}, where other rows have lists. "
            "Correct it, pass --on-bad-rows skip, or leave the column out with --ignore."
        )

    array = pa.concat_arrays(read(0, len(lines))) if lines else pa.nulls(0, type)
    return array, Fault(~fits, explain)
