"""Values in nested dicts, by the keys that lead to them. The path ("user", "age") is the column user.age.

The other modules here use these functions to walk through rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

KeyPath = tuple[Any, ...]
"""The keys that lead from a row to a value."""
DictRow = Mapping[Any, Any]
"""A row, or an object inside one."""

MAX_DEPTH = 64
"""Values that lie deeper are not looked into, which keeps recursion within Python's limit."""
LISTS, MAPPINGS = (list, tuple, np.ndarray), (dict, Mapping)
"""The Python types of JSON's arrays and objects. `dict` comes first, as it is far quicker to test than `Mapping`."""


def column_name(path: KeyPath) -> str:
    """Return the name of a key's column."""
    return ".".join(map(str, path)).encode(errors="replace").decode()


def values_at(records: Sequence[DictRow], path: KeyPath) -> list[Any]:
    """Return each row's value under a key, or None."""
    values = [record.get(path[0]) for record in records]
    for key in path[1:]:
        values = [value.get(key) if value is not None and isinstance(value, MAPPINGS) else None for value in values]
    return values


def only_objects(values: list[Any]) -> list[DictRow]:
    """Return those of the values that are dicts."""
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, Mapping)}
    return [value for value in values if type(value) in kinds] if kinds else []


def values_by_key(objects: Iterable[DictRow]) -> dict[Any, list[Any]]:
    """Return the values that the objects have for each key."""
    values = defaultdict(list)
    for one in objects:
        for key, value in one.items():
            values[key].append(value)
    return values
