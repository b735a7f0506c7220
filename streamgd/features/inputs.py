"""The two forms in which terms read rows: many as a `Table`, or one as an `Event`.

Both hold values that the parser has converted, and answer by `Column`. A database's row is in `streamgd/sql/`.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.columns import ColumnsByName, FloatColumns, float_addresses
from streamgd.core.arrays import Array, validity
from streamgd.core.schema import Column
from streamgd.features.numbers import constant, floats


class Table:
    """Rows in the canonical Arrow types. A column that is absent is missing in every row."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self.arrays = ColumnsByName(table)
        self.rows: int = table.num_rows
        self.shared: dict[str, Any] = {}
        """By a term's name, work that several of its methods need."""

    def numbers(self, column: Column) -> list[Array]:
        """Return a column as one array of floats, or one for each item of a vector.

        NaN is missing, and times are days.
        """
        if column.name in self.arrays:
            return floats(column, self.arrays[column.name])
        return [constant(np.nan, self.rows)] * column.size

    def floats(self, names: Sequence[str]) -> FloatColumns:
        """Return columns of the kind `number` together. Those that are plain floats are not copied."""
        places, filled = np.ones((len(names), 2), np.int64), []
        places[:, 0] = self._addresses[[self.arrays.positions.get(name, -1) for name in names]]
        if np.count_nonzero(places[:, 0]) < len(names):
            others = np.flatnonzero(places[:, 0] == 0)
            filled = [self.numbers(Column(names[j], "number"))[0] for j in others.tolist()]
            places[others] = FloatColumns.of(filled, self.rows).places
        return FloatColumns(places, self.rows, (self.arrays, filled))

    @cached_property
    def _addresses(self) -> Array:
        """The address of each column of plain floats, and 0 for the others. A last 0 serves for absent ones."""
        return np.array([*float_addresses(self.arrays.table).tolist(), 0])

    def text(self, column: Column) -> pa.Array:
        """Return a text column, which may be a dictionary."""
        return self.arrays[column.name] if column.name in self.arrays else pa.nulls(self.rows, pa.string())

    def lacks(self, columns: Iterable[Column]) -> Array:
        """Return whether each row lacks a value in one of these columns. A sparse column may well be empty."""
        lacking = np.zeros(self.rows, bool)
        for column in columns:
            if column.kind == "text":
                if (present := validity(self.text(column))) is not None:
                    lacking |= ~present
            elif column.kind != "sparse":
                for numbers in self.numbers(column):
                    lacking |= np.isnan(numbers)
        return lacking


class Event(NamedTuple):
    """One row, whose methods answer as those of `Table` do."""

    values: dict[str, Any]
    """By column: a list of floats, of names with their floats, or text, which is empty where missing."""
    keys: dict[str, float | str]
    """The sparse keys that the row has beside the model's columns, with their numbers or levels."""

    def numbers(self, column: Column) -> list[float]:
        return self.values[column.name]  # type: ignore[no-any-return]

    def text(self, column: Column) -> str:
        return self.values[column.name]  # type: ignore[no-any-return]

    def entries(self, column: Column) -> list[tuple[str, float]]:
        return self.values[column.name]  # type: ignore[no-any-return]

    def lacks(self, columns: Iterable[Column]) -> bool:
        for column in columns:
            if column.kind == "text":
                if not self.text(column):
                    return True
            elif column.kind != "sparse" and np.isnan(self.numbers(column)).any():
                return True
        return False
