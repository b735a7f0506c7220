"""Which columns some dicts have, and of what types. The key of an inner object is named as in user.age."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.core.schema import SPARSE, Kind, name_key
from streamgd.data.chunk import Wanted
from streamgd.data.names import check_width
from streamgd.data.options import ReadOptions
from streamgd.values import vectors
from streamgd.values.objects import is_missing

KeyPath = tuple[Any, ...]
"""The keys that lead from a row to a value."""
DictRow = Mapping[Any, Any]

MAX_DEPTH = 64
MAX_RARE_COLUMNS = 1000
MANY_KEYS = 64
"""With fewer, columns cost little, and can express whatever a map can."""
EXACT = 2**53
"""A float64 holds every integer below this."""
LISTS, MAPPINGS = (list, tuple, np.ndarray), (dict, Mapping)
NULL, FLOAT, VECTOR, EMPTY_LIST = pa.null(), pa.float64(), pa.list_(pa.float64()), pa.list_(pa.null())
WIDENING = [pa.int64(), pa.uint64(), FLOAT]


@dataclass
class KeyCounts:
    """What the sample has shown of the objects under one key."""

    counts: Counter[Any] = field(default_factory=Counter)
    """How many objects have each key."""
    filled: int = 0
    most_keys: int = 0

    def add(self, objects: Sequence[DictRow]) -> None:
        self.counts.update(chain.from_iterable(objects))
        self.filled += sum(map(bool, objects))
        self.most_keys = max([self.most_keys, *map(len, objects)])

    def are_maps(self) -> bool:
        """Return whether there are many keys, of which the average object has at most a quarter."""
        return len(self.counts) >= MANY_KEYS and 4 * self.counts.total() <= len(self.counts) * self.filled


class KeySchema:
    """The columns that a sample of rows has shown.

    `expected` are the columns that must be there. The names of those, and of a model's, tell maps from records.
    """

    def __init__(self, owner: str, expected: Sequence[str], options: ReadOptions) -> None:
        self.types: dict[KeyPath, pa.DataType] = {}
        """Each key that is a column keeps the first type that its values show, but numbers may widen."""
        self._owner, self._expected = owner, set(map(name_key, expected))
        names = {*expected, *(column.name for column in options.columns)}
        self._named = set(map(name_key, names))
        self._maps = {name_key(column.name) for column in options.columns if column.kind == "sparse"}
        named = {*self._named, *map(name_key, options.ignore)}
        self._records = {name[:n] for name in named for n, mark in enumerate(name) if mark == "."}
        """The folded names of objects that are no maps: a key of theirs is named, or holds an object or a list."""
        self._objects: dict[KeyPath, KeyCounts] = defaultdict(KeyCounts)
        self._paths: dict[str, list[KeyPath]] = {}
        """The keys of `types`, by their folded names."""
        self._apart = {name for name, count in Counter(map(name_key, names)).items() if count > 1}
        """The folded names for which one row has several values, or a model several columns."""

    def add(self, records: Sequence[DictRow]) -> None:
        """Take in more of the sample."""
        self._objects[()].add(records)
        for key, values in by_key(records).items():
            self._add_values(values, (key,))
        check_width(self._owner, len(self.types))
        self._paths = {}
        for path in self.types:
            self._paths.setdefault(_folded_name(path), []).append(path)
        for name, paths in self._respelt().items():
            given = [[value is not None for value in values_at(records, path)] for path in paths]
            if (np.sum(given, axis=0) > 1).any():
                self._apart.add(name)

    def _add_values(self, values: list[Any], path: KeyPath) -> None:
        objects = only_objects(values) if len(path) < MAX_DEPTH else []
        if objects and not _is_spark_vector(objects[0]):
            values = [value for value in values if not (isinstance(value, MAPPINGS) or is_missing(value))]
            self._add_objects(objects, path, may_be_map=len(objects) > len(values))
        known = self.types.get(path, NULL)
        if known in WIDENING and (found := type_of(values)) in WIDENING:
            self.types[path] = max(known, found, key=WIDENING.index)
        elif known in (NULL, EMPTY_LIST):
            if (found := type_of(values)) != NULL:
                self.types[path] = found
            elif known == NULL and path in self._objects:  # an object that is sometimes null is no column itself
                self.types.pop(path, None)
            else:
                self.types[path] = known

    def _add_objects(self, objects: Sequence[DictRow], path: KeyPath, may_be_map: bool) -> None:
        seen, name = self._objects[path], _folded_name(path)
        if self.types.get(path) == SPARSE:
            if len(seen.counts) <= MAX_RARE_COLUMNS:
                seen.add(objects)
            return
        seen.add(objects)
        inner = by_key(objects)
        if any(issubclass(kind, MAPPINGS + LISTS) for kind in set(map(type, chain.from_iterable(inner.values())))):
            self._records.add(name)
        may_be_map &= name not in self._records
        if name in self._maps or (may_be_map and (name in self._named or seen.are_maps())):
            for key in seen.counts:
                self.types.pop((*path, key), None)
            self.types[path] = SPARSE
        else:
            for key, values in inner.items():
                self._add_values(values, (*path, key))

    def _respelt(self) -> dict[str, list[KeyPath]]:
        """Return the keys that stand for each other so far, by their folded name."""
        return {name: paths for name, paths in self._paths.items() if len(paths) > 1 and name not in self._apart}

    def all_types(self, most: float) -> dict[KeyPath, pa.DataType] | None:
        """Return `types` with each map as a struct of its keys so far, or None if that makes over `most` fields."""
        maps = {path: self._objects[path].counts for path in self._objects if self.types.get(path) == SPARSE}
        if len(self.types) + sum(map(len, maps.values())) > most:
            return None
        return self.types | {path: pa.struct({name_of((k,)): FLOAT for k in keys}) for path, keys in maps.items()}

    def has_expected(self) -> bool:
        """Return whether every expected column has been seen."""
        return self._expected <= self._paths.keys()

    def is_settled(self) -> bool:
        """Return whether only a new key or a new type could change the columns."""
        return not self._respelt()

    def names(self) -> list[str]:
        """Return the names of the columns. Of the spellings that stand for each other, that is the first."""
        respelt = {path for _, *others in self._respelt().values() for path in others}
        return list(dict.fromkeys(name_of(path) for path in self.types if path not in respelt))

    def maps(self) -> tuple[str, ...]:
        """Return the names of the objects that are maps."""
        return tuple(name_of(path) for path in self._objects if self.types.get(path) == SPARSE)

    def sources(self, wanted: Wanted) -> dict[str, dict[KeyPath, pa.DataType]]:
        """Return the keys under which each wanted column may have its value, with the type to read there."""
        self._check_rare(wanted)
        sources = {}
        for name, kind in wanted.items():
            paths = self._paths.get(alike := name_key(name), [])
            if alike in self._apart:
                paths = [path for path in paths if name_of(path) == name]
            # A name with dots has two spellings, of which the sample may have shown one or none.
            spellings: list[KeyPath] = [(name,)]
            parts = tuple(name.split("."))
            if self.types.get(parts[:1], NULL) in (NULL, SPARSE):
                spellings.append(parts)
            sources[name] = {path: NULL for path in spellings if path not in self._objects}
            for path in paths or spellings:
                sources[name][path] = _read_as(self.types.get(path, SPARSE if path in self._objects else NULL), kind)
        return sources

    def _check_rare(self, names: Collection[str]) -> None:
        """Refuse keys that are data rather than columns. As columns, their cost grows with the square of the rows."""
        unnamed = sum(name_key(name) not in self._named for name in names) if len(names) > MAX_RARE_COLUMNS else 0
        if unnamed > MAX_RARE_COLUMNS and unnamed > 100 * max(seen.most_keys for seen in self._objects.values()):
            raise DataError(
                f"{self._owner} has {unnamed:,} keys of which a row has only a few, and the limit is "
                f"{MAX_RARE_COLUMNS:,}. Put their numbers into one inner object, which is read as a map, "
                "or choose columns with --features."
            )

    def late(self, objects: Sequence[DictRow], above: KeyPath = ()) -> Iterator[str]:
        """Yield the names of the values in these objects that belong to no known column."""
        for key, values in by_key(objects).items():
            if self.types.get(path := (*above, key), NULL) != NULL:
                continue
            if len(path) < MAX_DEPTH and (inner := only_objects(values)):
                yield from self.late(inner, path)
            elif path not in self.types and any(value is not None for value in values):
                yield name_of(path)


def name_of(path: KeyPath) -> str:
    """Return the name of a key's column."""
    return ".".join(map(str, path)).encode(errors="replace").decode()


def _folded_name(path: KeyPath) -> str:
    return name_key(name_of(path))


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


def by_key(objects: Iterable[DictRow]) -> dict[Any, list[Any]]:
    """Return the values that the objects have for each key."""
    values = defaultdict(list)
    for one in objects:
        for key, value in one.items():
            values[key].append(value)
    return values


def type_of(values: list[Any], depth: int = 0) -> pa.DataType:
    """Return the type that the first of these values shows, wide enough for all their numbers.

    `depth` counts the lists and objects that they lie in, within one column.
    """
    first = next(filterfalse(is_missing, values), None)
    if first is None or depth > MAX_DEPTH:
        return NULL
    if isinstance(first, bool | np.bool_):
        return pa.bool_()
    if isinstance(first, int | float | np.number | Decimal):
        return _number_type(values, depth)
    if isinstance(first, Mapping) and _is_spark_vector(first):
        return vectors.SPARK_VECTOR
    if isinstance(first, Mapping) and depth:
        return pa.struct({name_of((k,)): type_of(own, depth + 1) for k, own in by_key(only_objects(values)).items()})
    if _is_list(first):
        items = [item for value in values if _is_list(value) for item in value]
        are_pairs = items and isinstance(items[0], tuple)  # as Arrow and pandas give a map
        return SPARSE if are_pairs else pa.list_(type_of(items, depth + 1))
    if isinstance(first, Mapping | set | frozenset):
        return SPARSE
    return pa.string()


def _is_list(value: Any) -> bool:
    return isinstance(value, LISTS) and getattr(value, "ndim", 1) > 0


def _is_spark_vector(value: DictRow) -> bool:
    return {"type", "values"} <= value.keys() <= set(vectors.SPARK_VECTOR.names)


def _number_type(values: list[Any], depth: int) -> pa.DataType:
    """Return the narrowest type of number. Inside a list, only identifiers stay integers."""
    if float in set(map(type, values)):
        return FLOAT
    integers = [value for value in values if type(value) is int]
    low, high = min(integers, default=0), max(integers, default=0)
    if depth and max(-low, high) < EXACT:
        return FLOAT
    if low >= -(2**63) and high < 2**63:
        return pa.int64()
    return pa.uint64() if low >= 0 and high < 2**64 else FLOAT


def _read_as(type: pa.DataType, kind: Kind | None) -> pa.DataType:
    """Return the type in which to read a key, from the type that it has shown and the kind that it will become."""
    if kind == "number" and type in (NULL, *WIDENING):
        return FLOAT
    if kind == "vector" and type != vectors.SPARK_VECTOR:
        return VECTOR
    if type == EMPTY_LIST or (kind == "sparse" and not pa.types.is_nested(type)):
        return SPARSE
    return pa.string() if type == NULL else type
