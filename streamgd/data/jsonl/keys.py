"""The columns of JSON objects. Those of an inner object are named as in user.age."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamgd.data.csv.records import line_ends
from streamgd.schema import SPARSE, folded
from streamgd.values import arrow, vectors

MAX_DEPTH = 64
"""Arrow's reader recurses once for each level, until the stack ends."""
EMPTY_LIST = pa.list_(pa.null())


class Key(NamedTuple):
    path: tuple[str, ...]
    type: pa.DataType


def read_objects(data: bytes, schema: pa.Schema | None = None) -> pa.Table:
    """The keys of `schema`, or all. Raises ArrowInvalid unless each line that is not empty is one object."""
    codes = np.frombuffer(data, np.uint8)
    firsts = codes[np.r_[0, line_ends(codes[:-1]) + 1]] if data else codes
    firsts = firsts[(firsts != ord("\r")) & (firsts != ord("\n"))]
    if not len(firsts) or (firsts != ord("{")).any():
        raise pa.ArrowInvalid("a line does not start an object")
    if schema is None and _depth(data) > MAX_DEPTH:
        raise pa.ArrowInvalid("values are nested too deeply")
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )
    if len(table) != len(firsts):  # to Arrow, a line break is a space like any other
        raise pa.ArrowInvalid("objects and lines differ")
    return table


def _depth(data: bytes) -> int:
    """At least as deep as values are nested, on any line."""
    codes = np.frombuffer(data.translate(None, bytes(set(range(256)) - set(b"[]{}\n"))), np.uint8)
    levels = np.cumsum(np.isin(codes, list(b"[{")).astype(np.int32) - np.isin(codes, list(b"]}")))
    return int((levels - np.minimum.accumulate(np.minimum(levels, 0))).max(initial=0))


def object_in(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        record = json.loads(line)
        return record if isinstance(record, dict) else None
    return None


def value_at(record: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    return record


def find_keys(data: bytes, keys: dict[str, Key], maps: Collection[tuple[str, ...]]) -> None:
    """Add the keys in these lines. Each keeps the first type that a value shows."""
    found = None
    if not maps:  # Arrow would make a column of each of their keys
        with suppress(pa.ArrowInvalid, UnicodeError):
            found = list(_leaves(read_objects(data).schema, ()))
    if found is None:
        records = filter(None, map(object_in, data.splitlines()))
        found = list(dict.fromkeys(key for record in records for key in _keys_in(record, (), maps)))
    for key in found:
        name = ".".join(key.path)
        if name not in keys or (keys[name].type in (pa.null(), EMPTY_LIST) and key.type != pa.null()):
            keys[name] = key
    # A key that is null in some chunks, and an object in others, is no column itself.
    for name in {".".join(key.path[:length]) for key in keys.values() for length in range(1, len(key.path))}:
        if name in keys and keys[name].type == pa.null():
            del keys[name]


def respellings(keys: dict[str, Key], samples: Iterable[bytes]) -> list[list[str]]:
    """Keys that differ only in letter case or spaces and stand for each other: no line has values for two."""
    alike: dict[str, list[str]] = {}
    for name, key in keys.items():
        if not pa.types.is_nested(key.type):
            alike.setdefault(folded(name), []).append(name)
    groups = [names for names in alike.values() if len(names) > 1]
    for data in samples if groups else ():
        for record in map(object_in, data.splitlines()):
            groups = [own for own in groups if sum(value_at(record, keys[name].path) is not None for name in own) < 2]
        if not groups:
            break
    return groups


def _leaves(fields: Iterable[pa.Field], above: tuple[str, ...]) -> Iterator[Key]:
    for field in fields:
        path, type = (*above, field.name), field.type
        if vectors.is_spark_vector(type):
            yield Key(path, vectors.SPARK_VECTOR)
        elif pa.types.is_struct(type):
            yield from _leaves(type, path)
        elif arrow.is_list(type) and arrow.is_number(type.value_type):
            yield Key(path, pa.list_(pa.float64()))
        elif arrow.is_list(type) and pa.types.is_timestamp(type.value_type):
            yield Key(path, pa.list_(pa.string()))
        else:
            yield Key(path, pa.string() if pa.types.is_timestamp(type) else type)


def _keys_in(record: dict[str, Any], above: tuple[str, ...], maps: Collection[tuple[str, ...]]) -> Iterator[Key]:
    """What `_leaves` gives, where types differ from line to line."""
    for name, value in record.items():
        path = (*above, name.encode(errors="replace").decode())
        if path in maps:
            yield Key(path, SPARSE)
        elif isinstance(value, dict) and {"type", "values"} <= value.keys() <= set(vectors.SPARK_VECTOR.names):
            yield Key(path, vectors.SPARK_VECTOR)
        elif isinstance(value, dict) and len(path) < MAX_DEPTH:
            yield from _keys_in(value, path, maps)
        elif isinstance(value, list):
            yield Key(
                path, pa.list_(pa.string() if isinstance(value[0], str) else pa.float64()) if value else EMPTY_LIST
            )
        else:
            yield Key(path, TYPES.get(type(value), pa.null()))


TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def schema_of(keys: Iterable[Key]) -> pa.Schema:
    """Raises ArrowInvalid for a map, or if a key is asked for both as a value and as an object."""
    groups: dict[str, list[Key]] = {}
    for key in keys:
        if key.type == SPARSE:
            raise pa.ArrowInvalid("Arrow reads no object as a map")
        groups.setdefault(key.path[0], []).append(Key(key.path[1:], key.type))
    fields = {}
    for name, inner in groups.items():
        if all(key.path for key in inner):
            fields[name] = pa.struct(schema_of(inner))
        elif len(inner) == 1:
            fields[name] = inner[0].type
        else:
            raise pa.ArrowInvalid(f"{name} has two types")
    return pa.schema(fields)
