"""The term for the keys of sparse events, such as a bag of words, which cost nothing while they are absent.

A model that learns from dicts gives it the keys that do not become columns. Each key's values are divided by their
running root mean square. The helpers here are shared with the kernel in `events/`.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array, from_numpy, from_strings, require, validity
from streamgd.core.schema import Column
from streamgd.features.formula import JOINT
from streamgd.features.inputs import Event, Table
from streamgd.features.terms.levels import level_name
from streamgd.features.terms.term import Entries, Feature, SparseTerm
from streamgd.jit import helper, kernel

MOST_KEYS = 1 << 18
"""So many keys keep their kind and have a scale. Later ones are only names in the vocabulary, or hashed."""
COUNT, SQUARES = range(2)
"""The places in a key's *moments*: the number of its values, and the sum of their squares."""
TEXT = -1.0
"""It stands in place of the count for a key whose values are text."""
_RMS_OVER_GEOMETRIC_MEAN = 2.0
"""That ratio, for amounts that are spread as widely as most are."""
_LOG_UNITS = 1024
"""A magnitude counts in these parts of 1."""
_MOST_RAISED = 30.0
"""A first value is raised by at most this factor, since its key may be in other units than the rest."""


@helper
def scale(moments: Array) -> float:
    """Return the root mean square of a key's values, or 1 if none has been summed."""
    if moments[SQUARES] == 0 or moments[SQUARES] == moments[COUNT]:  # as for a key that is always 1
        return 1.0
    return math.sqrt(moments[SQUARES] / moments[COUNT])


@helper
def magnitude(value: float) -> int:
    """Return log |value| as a whole number of small units, whose sums do not depend on the order of adding."""
    return 0 if value == 1 else int(_LOG_UNITS * math.log(abs(value)))


@helper
def add_value(moments: Array, value: float, usual: int, standardized: bool, steady: bool) -> None:
    """Add a value to a key's moments, unless they are to stay `steady` after the first.

    A first value that is small by chance must not set the scale, so it is raised towards the size of the row's other
    values. `usual` is their mean magnitude.
    """
    if steady and moments[SQUARES]:
        return
    if moments[COUNT] == 0 and value != 1:
        value = min(max(abs(value), _RMS_OVER_GEOMETRIC_MEAN * math.exp(usual / _LOG_UNITS)), _MOST_RAISED * abs(value))
    moments[COUNT] += 1
    if standardized:
        moments[SQUARES] += value * value


@kernel
def _add_values(moments: Array, positions: Array, values: Array, standardized: bool, steady: bool) -> None:
    """Add a row's values to the moments at their keys' positions, except where the position is -1."""
    summed = 0
    for value in values:
        summed += magnitude(value)
    for n in range(len(positions)):
        if positions[n] >= 0:
            add_value(moments[positions[n]], values[n], summed // len(values), standardized, steady)


@dataclass
class Keys(SparseTerm):
    """All the sparse keys of a model.

    A key with a number is one feature, and a key with text has one for each level.
    """

    kind = "keys"
    steady = False
    """A key keeps the scale of its first value, as an exact fit needs. It is not stored."""

    name: str = JOINT
    columns: list[Column] = field(default_factory=list)
    standardized: bool = True
    """Whether values are divided by their keys' scales."""
    known: dict[str, int] = field(default_factory=dict)
    """Each key's position. It is stored as a list."""
    moments: Array = field(default_factory=lambda: np.zeros((0, 2)), compare=False)
    """The moments of each key by its position, with room for more."""

    def __post_init__(self) -> None:
        self.known = {key: position for position, key in enumerate(self.known)}
        self.moments = np.array(self.moments, float).reshape(-1, 2)
        require(len(self.moments) >= len(self.known))

    def state(self) -> dict[str, Any]:
        stored = {"columns": [], "known": list(self.known), "moments": self.moments[: len(self.known)]}
        return super().state() | stored

    @property
    def is_full(self) -> bool:
        """Whether further keys can no longer become known."""
        return len(self.known) >= MOST_KEYS

    def column(self, key: str) -> Column:
        """Return the column that a known key has in a table."""
        return Column(key, "text" if self.moments[self.known[key], COUNT] == TEXT else "number")

    def is_number(self, level: str) -> bool:
        """Return whether a feature's name is that of a key with numbers, and not a key and its level."""
        return level in self.known or JOINT not in level

    def reads(self, available: Collection[str]) -> list[Column]:
        """Return a column for each of the `available` names that is a known key."""
        return [self.column(key) for key in sorted(available) if key in self.known]

    def may_read(self) -> list[str]:
        return list(self.known)

    def summary(self) -> dict[str, Any] | None:
        return None

    def feature(self, level: str) -> Feature:
        if self.is_number(level):
            return {"name": level, "kind": "sparse number", "column": level}
        key, _, text = level.partition(JOINT)
        return {"name": level_name(Column(key, "text"), text), "kind": "level", "column": key, "level": text}

    def scale_of(self, level: str) -> float:
        return scale(self.moments[self.known[level]]) if level in self.known else 1.0

    def observe(self, event: Event) -> None:
        """Make the event's new keys known, and add its numbers to their moments."""
        self.moments = grow_rows(self.moments, min(MOST_KEYS, len(self.known) + len(event.keys)))
        for key, value in event.keys.items():
            if key not in self.known and not self.is_full:
                self.moments[len(self.known), COUNT] = TEXT if isinstance(value, str) else 0.0
                self.known[key] = len(self.known)
        if numbers := {key: value for key, value in event.keys.items() if not isinstance(value, str)}:
            positions = np.array([self.known.get(key, -1) for key in numbers])
            _add_values(self.moments, positions, np.array([*numbers.values()], float), self.standardized, self.steady)

    def entries_of_event(self, event: Event) -> list[tuple[str, float]]:
        return [
            (key + JOINT + value, 1.0) if isinstance(value, str) else (key, value / self.scale_of(key))
            for key, value in event.keys.items()
        ]

    def entries(self, table: Table) -> Entries:
        """Return the entries of a table that has some of the keys as columns. A missing value gives none."""
        import pyarrow.compute as pc

        names, values = [from_strings([])], [np.zeros((0, table.rows))]
        for column in self.reads(table.arrays):
            key = from_strings([column.name])[0]
            if column.kind == "number":
                names.append(pa.repeat(key, table.rows))
                values.append(table.numbers(column)[0][None] / self.scale_of(column.name))
            else:
                text = table.text(column).cast(pa.string())
                names.append(pc.binary_join_element_wise(key, text, from_strings([JOINT])[0]))
                valid = validity(text)
                values.append(np.ones((1, table.rows)) if valid is None else np.where(valid, 1.0, np.nan)[None])
        by_row = np.concatenate(values).T
        rows, keys = np.nonzero(~np.isnan(by_row))
        starts = np.searchsorted(rows, np.arange(table.rows + 1))
        return Entries(starts, pa.concat_arrays(names).take(from_numpy(keys * table.rows + rows)), by_row[rows, keys])
