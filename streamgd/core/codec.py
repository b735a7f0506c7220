"""Converts dataclasses to JSON values and arrays, and back, for model files and checkpoints.

A field is stored under its name, which is thus part of the file format, and is read back by its type annotation.
A class with a class variable `name` is stored with it, and comes back as the subclass of that name. So a file can
only choose among the classes that an annotation allows, and reading one never runs code.
"""

from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from streamgd.core.arrays import Array, Integers, require

TRANSIENT = {"stored": False}
"""The metadata of a field that is not stored. It comes back as its default."""
LOWER_TRIANGLE = {"triangle": True}
"""The metadata of a symmetric matrix. Only its lower triangle is stored, and the upper one comes back as zeros."""

T = TypeVar("T")
_annotations = cache(partial(get_type_hints, include_extras=True))


def encode(value: Any) -> Any:
    """Return the value as dicts, lists, JSON values and arrays. The arrays are not copied."""
    if is_dataclass(value):
        stored: dict[str, Any] = {}
        if isinstance(name := getattr(value, "name", None), str):
            stored["name"] = name
        for field in _stored_fields(value):
            own = getattr(value, field.name)
            stored[field.name] = pack_triangle(own) if field.metadata.get("triangle") else encode(own)
        return stored
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], stored: Any) -> T:
    """Return the value that `encode` was given. A field that is absent takes its default.

    It raises ValueError, TypeError or LookupError if a value has another type. The caller must check arrays' shapes.
    """
    return cast(T, _decode(kind, stored))


def _decode(kind: Any, stored: Any) -> Any:
    """Return a stored value as the type annotation `kind` describes it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return stored
    if origin in (Union, UnionType):
        [inner] = set(arguments) - {NoneType}
        return None if stored is None else _decode(inner, stored)
    if kind in (Array, Integers):
        require(isinstance(stored, np.ndarray) and stored.dtype.kind in ("f" if kind == Array else "iub"))
        return stored
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in stored.items()}
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item) for item in stored)
    if is_dataclass(kind):
        return _decode_dataclass(kind, stored)
    return kind(*stored) if issubclass(kind, tuple) else kind(stored)


def _decode_dataclass(kind: Any, stored: dict[str, Any]) -> Any:
    """Build a dataclass from its stored fields. A stored `name` picks the subclass."""
    if "name" in stored:
        kind = {own.name: own for own in _with_subclasses(kind) if hasattr(own, "name")}[stored["name"]]
    values = {}
    for field in _stored_fields(kind):
        if field.name not in stored:
            continue
        if field.metadata.get("triangle"):
            values[field.name] = _unpack_triangle(stored[field.name])
        else:
            values[field.name] = _decode(_annotations(kind)[field.name], stored[field.name])
    return kind(**values)


def _stored_fields(kind: Any) -> list[Field[Any]]:
    """Return the fields of a dataclass that are not `TRANSIENT`."""
    return [field for field in fields(kind) if field.metadata.get("stored", True)]


def _with_subclasses(kind: Any) -> Iterator[Any]:
    """Yield a class and all its subclasses, however indirect."""
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def pack_triangle(matrix: Array) -> dict[str, Any]:
    """Return the lower triangle by rows, without its zeros, such as those between the levels of one column."""
    triangle = matrix[np.tri(len(matrix), dtype=bool)]
    return {"size": len(matrix), "present": np.packbits(triangle != 0), "values": triangle[triangle != 0]}


def _unpack_triangle(stored: dict[str, Any]) -> Array:
    """Return the square matrix that `pack_triangle` stored, with zeros above the diagonal."""
    size = int(stored["size"])
    entries = size * (size + 1) // 2
    require(size >= 0, stored["present"].shape == (-(-entries // 8),))
    present = np.tri(size, dtype=bool)
    present[np.tri(size, dtype=bool)] = np.unpackbits(stored["present"], count=entries)
    require(stored["values"].shape == (present.sum(),))
    matrix = np.zeros((size, size))
    matrix[present] = stored["values"]
    return matrix
