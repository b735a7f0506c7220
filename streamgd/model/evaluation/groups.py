"""Divides rows into groups by a column, for `evaluate --by`: a group for each level, or for each bin of a number.

A sample settles the bins and the commonest levels before the pass, so that all threads and workers agree on them.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy, with_nans
from streamgd.core.errors import UsageError
from streamgd.core.schema import LARGEST, LISTS, SECONDS_IN_A_DAY, Column, Sample, name_key
from streamgd.data import Source
from streamgd.features.encoder import free_name
from streamgd.values import arrow

MOST_GROUPS = 200
"""A column with more levels than this keeps only its commonest, since each group takes memory and time."""
_COMMONEST = 50  # about a screen of text
_MOST_NUMBERS = 25  # distinct values in the sample. With no more, each is a level, as the hours of a day should be
_TIME_UNITS = (SECONDS_IN_A_DAY, 3600, 60, 1)  # in seconds


class Rest(Enum):
    """The key of the group that takes the rarer levels of a column that has too many."""

    OTHER = auto()


Key = str | float | Rest | None
"""What stands for a group: a level, a number, the lower edge of a bin, or None for rows that lack a value."""


def column_to_group_by(source: Source, known: list[Column], name: str) -> Column:
    """Return the column of this name: as the model reads it, if it is among the `known`, or as a sample shows it."""
    name = source.resolve(name)
    of_model = [column for column in known if name_key(column.name) == name_key(name)]
    [column, *_] = of_model or source.sample([name]).columns
    if column.kind in LISTS:
        raise UsageError(f"--by needs a column with one value in each row, but {name!r} has several.")
    if column.kind == "number" and not of_model:  # codes such as 1, 2, 3 and "4+" are levels, and no bad rows
        as_text = source.sample([name], [name])
        if len(_sampled_values(as_text, as_text.columns[0]).unique()) <= _MOST_NUMBERS:
            return as_text.columns[0]
    return column


@dataclass(frozen=True)
class Grouping:
    """How the rows are divided by a column, and what the groups are called."""

    column: Column
    edges: Array
    """The lower edge of each bin, from minus infinity up, or nothing if each value is a group."""
    commonest: pa.Array
    """The values that keep their groups if there are too many."""

    @classmethod
    def from_sample(cls, column: Column, sample: Sample) -> Self:
        """Return the grouping by a column of the sample. A number with many values is cut at about its deciles."""
        values, edges = _sampled_values(sample, column), np.zeros(0)
        levels, counts = arrow.compute().value_counts(values).flatten()
        if column.kind != "text" and len(levels) > _MOST_NUMBERS:
            edges = _bin_edges(to_numpy(values), column)
        order = np.argsort(-to_numpy(counts), kind="stable")
        return cls(column, edges, levels.take(from_numpy(order[:_COMMONEST])))

    def lasting_keys(self) -> list[Key]:
        """Return the keys of the groups that are left if there are too many."""
        return [*self.commonest.to_pylist(), None, Rest.OTHER]

    def split(self, table: pa.RecordBatch, used: Array | None) -> tuple[list[Key], Array]:
        """Return the keys of the groups among the rows that are `used`, and each row's position in that list."""
        compute, values = arrow.compute(), _values(table, self.column, self.edges)
        if used is not None:
            values = values.filter(from_numpy(used))
        encoded = compute.dictionary_encode(values, null_encoding="encode")
        if len(encoded.dictionary) <= MOST_GROUPS:
            return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)
        found = compute.index_in(encoded.dictionary, value_set=self.commonest)
        keys = self.lasting_keys()
        otherwise = np.where(to_numpy(encoded.dictionary.is_valid()), keys.index(Rest.OTHER), keys.index(None))
        positions = np.where(to_numpy(found.is_valid()), to_numpy(found), otherwise)
        return keys, positions[to_numpy(encoded.indices)]

    def names(self, keys: Collection[Key]) -> dict[Key, str]:
        """Return a name for each key, in the order of a report: numbers, then text, and then the rest."""
        values = sorted((key for key in keys if isinstance(key, str | float)), key=_numbers_first)
        names: dict[Key, str] = {}
        for key in [*values, Rest.OTHER, None]:
            if key in keys:
                names[key] = free_name(self._name_of(key), names.values())  # a level may be called "(other)" too
        return names

    def _name_of(self, key: Key) -> str:
        """Return the name of a group. That of a bin is its range, such as [10, 20)."""
        if isinstance(key, str):
            return key
        if not isinstance(key, float):
            return "(missing)" if key is None else "(other)"
        if not len(self.edges):
            return self._text_of(key)
        if key == self.edges[-1]:
            return f">= {self._text_of(key)}"
        upper = self._text_of(float(self.edges[self.edges > key][0]))
        return f"< {upper}" if key == -math.inf else f"[{self._text_of(key)}, {upper})"

    def _text_of(self, number: float) -> str:
        """Return a value of the column as text, in full."""
        if self.column.kind == "boolean":
            return "true" if number else "false"
        if self.column.kind == "time":
            return str(np.datetime_as_string(np.datetime64(round(number * 1e6), "us"), unit="auto"))
        return repr(number).removesuffix(".0")


def _values(table: pa.RecordBatch, column: Column, edges: Array) -> pa.Array:
    """Return a column as strings or floats, with null where it is missing. With `edges`, a number becomes its bin's."""
    if column.kind == "text":
        return table.column(column.name).cast(pa.string())
    numbers = with_nans(table.column(column.name))
    present = ~np.isnan(numbers)
    if len(edges):
        numbers = edges[np.searchsorted(edges, numbers, side="right") - 1]
    return from_numpy(numbers + 0.0, present)  # -0.0 is 0


def _sampled_values(sample: Sample, column: Column) -> pa.Array:
    """Return a column's values in a sample, without those that are missing."""
    parts = [_values(run, column, edges=np.zeros(0)) for run in sample.runs]
    return pa.chunked_array(parts, pa.string() if column.kind == "text" else pa.float64()).combine_chunks().drop_null()


def _bin_edges(numbers: Array, column: Column) -> Array:
    """Return minus infinity and the deciles, each rounded as far as leaves it clear of its neighbours."""
    numbers = np.sort(numbers.clip(-LARGEST, LARGEST))
    deciles = np.quantile(numbers, np.linspace(0, 1, 11), method="inverted_cdf")
    # A value that fills a tenth, as 0 often does, is cut off from those above it.
    repeated = deciles[1:][np.diff(deciles) == 0]
    next_up = numbers[np.searchsorted(numbers, repeated, side="right").clip(max=len(numbers) - 1)]
    cuts = np.unique([*deciles, *next_up])
    edges = [-math.inf]
    for n in range(1, len(cuts)):
        if n == len(cuts) - 1 and cuts[n] not in repeated:  # the greatest value needs no bin of its own
            break
        edges.append(_rounded(cuts[n], np.diff(cuts[n - 1 : n + 2]).min() / 4, column))
    return np.array(edges)


def _rounded(number: float, most: float, column: Column) -> float:
    """Return a number rounded to the largest power of ten, or unit of time, that is no more than `most`."""
    if column.kind == "time" and most >= 1:
        unit = next(unit for unit in _TIME_UNITS if unit <= most)
        return float(round(number / unit) * unit)
    return round(float(number), -math.floor(math.log10(most))) + 0.0


def _numbers_first(key: str | float) -> tuple[bool, float, str]:
    """Return a key to sort by, with which levels that are numbers come first, and in their order."""
    try:
        number = float(key)
    except ValueError:
        number = math.nan
    return (True, 0, str(key)) if math.isnan(number) else (False, number, str(key))
