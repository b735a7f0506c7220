"""Which columns some dicts have, and of what types.

JSON Lines has no header, so a `KeySchema` is fed a sample of rows. An inner object becomes either a column for each
key, as in user.age, or one sparse column, a *map*. Keys that differ only in letter case are one column, unless a row
has both.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.core.schema import SPARSE, Kind, name_key
from streamgd.data.chunk import Wanted
from streamgd.data.formats.jsonl.paths import (
    LISTS,
    MAPPINGS,
    MAX_DEPTH,
    DictRow,
    KeyPath,
    column_name,
    only_objects,
    values_at,
    values_by_key,
)
from streamgd.data.formats.jsonl.types import (
    EMPTY_LIST,
    FLOAT,
    NULL,
    NUMBER_TYPES,
    has_spark_fields,
    infer_type,
    type_to_read,
)
from streamgd.data.names import check_width
from streamgd.data.options import ReadOptions
from streamgd.values.objects import is_missing

KeysByColumn = Mapping[str, Mapping[KeyPath, pa.DataType]]
"""For each column, the keys under which it may have its value, and the types in which to read them."""

_MIN_MAP_KEYS = 64  # with fewer, columns cost little, and can express whatever a map can
_MAX_RARE_COLUMNS = 1000  # more keys than this, of which a row has very few, are data rather than columns


@dataclass
class KeyCounts:
    """What the sample has shown of the objects under one key."""

    counts: Counter[Any] = field(default_factory=Counter)
    """How many objects have each key."""
    filled: int = 0
    """How many objects have any key."""
    max_keys: int = 0
    """The most keys in one object."""

    def add(self, objects: Sequence[DictRow]) -> None:
        """Count the keys of more objects."""
        self.counts.update(chain.from_iterable(objects))
        self.filled += sum(map(bool, objects))
        self.max_keys = max([self.max_keys, *map(len, objects)])

    def are_maps(self) -> bool:
        """Return whether there are many keys, of which the average object has at most a quarter."""
        return len(self.counts) >= _MIN_MAP_KEYS and 4 * self.counts.total() <= len(self.counts) * self.filled


class KeySchema:
    """The columns that a sample of rows has shown, in the data that messages call `owner`.

    `expected` are the columns that must be there. Their names, and a model's, show which objects are maps.
    """

    def __init__(self, owner: str, expected: Sequence[str], options: ReadOptions) -> None:
        self.types: dict[KeyPath, pa.DataType] = {}
        """Each key that is a column keeps the first type that its values show, but numbers may widen."""
        self._owner = owner
        self._objects: dict[KeyPath, KeyCounts] = defaultdict(KeyCounts)
        """The keys that have held objects. The empty path stands for the rows themselves."""
        # The rest hold name keys, so that letter case does not matter.
        self._paths: dict[str, list[KeyPath]] = {}
        """The keys of `types` that have each name."""
        self._expected = set(map(name_key, expected))
        names = {*expected, *(column.name for column in options.columns)}
        self._named_columns = set(map(name_key, names))
        """The columns that the user or the model names."""
        self._maps = {name_key(column.name) for column in options.columns if column.kind == "sparse"}
        """The objects that the model knows as maps."""
        mentioned = {*self._named_columns, *map(name_key, options.ignore)}
        self._not_maps = {name[:n] for name in mentioned for n, mark in enumerate(name) if mark == "."}
        """The objects that are no maps: a key of theirs is named, or holds an object or a list."""
        self._kept_apart = {name for name, count in Counter(map(name_key, names)).items() if count > 1}
        """The names whose spellings are several columns, since one row has several of them, or the model does."""

    def add(self, rows: Sequence[DictRow]) -> None:
        """Learn the columns and types of more rows of the sample."""
        self._objects[()].add(rows)
        for key, values in values_by_key(rows).items():
            self._add_values(values, (key,))
        check_width(self._owner, len(self.types))
        self._paths = {}
        for path in self.types:
            self._paths.setdefault(_name_key_of(path), []).append(path)
        for name, paths in self._synonyms().items():
            given = [[value is not None for value in values_at(rows, path)] for path in paths]
            if (np.sum(given, axis=0) > 1).any():
                self._kept_apart.add(name)

    def _add_values(self, values: list[Any], path: KeyPath) -> None:
        """Learn the type of the values under one key, and the keys of those that are objects."""
        objects = only_objects(values) if len(path) < MAX_DEPTH else []
        if objects and not has_spark_fields(objects[0]):
            values = [value for value in values if not (isinstance(value, MAPPINGS) or is_missing(value))]
            self._add_objects(objects, path, may_be_map=len(objects) > len(values))
        known = self.types.get(path, NULL)
        if known in NUMBER_TYPES:
            if (found := infer_type(values)) in NUMBER_TYPES:
                self.types[path] = max(known, found, key=NUMBER_TYPES.index)
        elif known in (NULL, EMPTY_LIST):
            if (found := infer_type(values)) != NULL:
                self.types[path] = found
            elif known == NULL and path in self._objects:  # an object that is sometimes null is no column itself
                self.types.pop(path, None)
            else:
                self.types[path] = known

    def _add_objects(self, objects: Sequence[DictRow], path: KeyPath, may_be_map: bool) -> None:
        """Learn whether the objects under one key are a map, and if they are not, the column of each inner key."""
        seen, name = self._objects[path], _name_key_of(path)
        if self.types.get(path) == SPARSE:
            if len(seen.counts) <= _MAX_RARE_COLUMNS:
                seen.add(objects)
            return
        seen.add(objects)
        inner = values_by_key(objects)
        if any(issubclass(kind, MAPPINGS + LISTS) for kind in set(map(type, chain.from_iterable(inner.values())))):
            self._not_maps.add(name)
        may_be_map &= name not in self._not_maps
        if name in self._maps or (may_be_map and (name in self._named_columns or seen.are_maps())):
            for key in seen.counts:
                self.types.pop((*path, key), None)
            self.types[path] = SPARSE
        else:
            for key, values in inner.items():
                self._add_values(values, (*path, key))

    def _synonyms(self) -> dict[str, list[KeyPath]]:
        """Return the keys that are so far spellings of one column, by its name key."""
        return {name: paths for name, paths in self._paths.items() if len(paths) > 1 and name not in self._kept_apart}

    def types_with_structs(self, most: float) -> dict[KeyPath, pa.DataType] | None:
        """Return `types` with each map as a struct of its keys so far, or None if that makes over `most` fields."""
        maps = {path: self._objects[path].counts for path in self._objects if self.types.get(path) == SPARSE}
        if len(self.types) + sum(map(len, maps.values())) > most:
            return None
        structs = {path: pa.struct({column_name((key,)): FLOAT for key in keys}) for path, keys in maps.items()}
        return self.types | structs

    def has_expected(self) -> bool:
        """Return whether every expected column has been seen."""
        return self._expected <= self._paths.keys()

    def is_settled(self) -> bool:
        """Return whether only a new key or a new type could change the columns."""
        return not self._synonyms()

    def names(self) -> list[str]:
        """Return the names of the columns. Of the spellings that stand for each other, that is the first."""
        synonyms = {path for _, *others in self._synonyms().values() for path in others}
        return list(dict.fromkeys(column_name(path) for path in self.types if path not in synonyms))

    def maps(self) -> tuple[str, ...]:
        """Return the names of the objects that are maps."""
        return tuple(column_name(path) for path in self._objects if self.types.get(path) == SPARSE)

    def keys_of(self, wanted: Wanted) -> KeysByColumn:
        """Return the keys under which each wanted column may have its value, with the type to read there."""
        self._check_rare(wanted)
        return {name: self._keys_of_column(name, kind) for name, kind in wanted.items()}

    def _keys_of_column(self, name: str, kind: Kind | None) -> dict[KeyPath, pa.DataType]:
        """Return one column's keys and types. A spelling that the sample has not shown is to be null."""
        key = name_key(name)
        paths = self._paths.get(key, [])
        if key in self._kept_apart:
            paths = [path for path in paths if column_name(path) == name]
        # A name with dots has two spellings, of which the sample may have shown one or none.
        spellings: list[KeyPath] = [(name,)]
        parts = tuple(name.split("."))
        if self.types.get(parts[:1], NULL) in (NULL, SPARSE):
            spellings.append(parts)
        types = {path: NULL for path in spellings if path not in self._objects}
        for path in paths or spellings:
            seen = self.types.get(path, SPARSE if path in self._objects else NULL)
            types[path] = type_to_read(seen, kind)
        return types

    def _check_rare(self, names: Collection[str]) -> None:
        """Refuse keys that are data rather than columns. As columns, their cost grows with the square of the rows."""
        if len(names) <= _MAX_RARE_COLUMNS:
            return
        unnamed = sum(name_key(name) not in self._named_columns for name in names)
        if unnamed > _MAX_RARE_COLUMNS and unnamed > 100 * max(seen.max_keys for seen in self._objects.values()):
            raise DataError(
                f"{self._owner} has {unnamed:,} keys of which a row has only a few, and the limit is "
                f"{_MAX_RARE_COLUMNS:,}. Put their numbers into one inner object, which is read as a map, "
                "or choose columns with --features."
            )

    def late_columns(self, objects: Sequence[DictRow], above: KeyPath = ()) -> Iterator[str]:
        """Yield the names of the values that belong to no known column, in these objects at the path `above`."""
        for key, values in values_by_key(objects).items():
            path = (*above, key)
            if self.types.get(path, NULL) != NULL:
                continue
            if len(path) < MAX_DEPTH and (inner := only_objects(values)):
                yield from self.late_columns(inner, path)
            elif path not in self.types and any(value is not None for value in values):
                yield column_name(path)


def _name_key_of(path: KeyPath) -> str:
    return name_key(column_name(path))
