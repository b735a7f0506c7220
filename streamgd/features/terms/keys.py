"""The keys of sparse events, such as a bag of words. They cost nothing while absent."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.arrays import from_numpy, from_strings, validity
from streamgd.features.sql.row import SqlRow
from streamgd.features.sql.syntax import real
from streamgd.features.terms.levels import level_name
from streamgd.features.terms.term import JOINT, Entries, Event, Feature, SparseTerm, Table
from streamgd.schema import Column

MOST_KEYS = 1 << 18


@dataclass
class Keys(SparseTerm):
    """A key with a number is one feature. A key with text has one for each level."""

    kind = "keys"

    name: str = JOINT
    columns: list[Column] = field(default_factory=list)
    standardized: bool = True
    known: dict[str, list[float]] = field(default_factory=dict)
    """Each number's count and sum of squares. Text has neither."""

    def column(self, key: str) -> Column:
        return Column(key, "number" if self.known[key] else "text")

    def reads(self, available: Collection[str]) -> list[Column]:
        return [self.column(key) for key in sorted(available) if key in self.known]

    def may_read(self) -> list[str]:
        return list(self.known)

    def summary(self) -> dict[str, Any] | None:
        return None

    def feature(self, level: str) -> Feature:
        if self.known.get(level):
            return {"name": level, "kind": "sparse number", "column": level}
        key, _, text = level.partition(JOINT)
        return {"name": level_name(Column(key, "text"), text), "kind": "level", "column": key, "level": text}

    def scale_of(self, level: str) -> float:
        count, squares = self.known.get(level) or (0, 0)
        return float((squares / count) ** 0.5) if squares else 1.0

    def observe(self, event: Event) -> None:
        for key, value in event.keys.items():
            if isinstance(value, str):
                self.known.setdefault(key, [])
            else:
                count, squares = self.known.get(key, (0, 0.0))
                self.known[key] = [count + 1, squares + value**2 * self.standardized]

    def entries_of_event(self, event: Event) -> list[tuple[str, float]]:
        return [
            (key + JOINT + value, 1.0) if isinstance(value, str) else (key, value / self.scale_of(key))
            for key, value in sorted(event.keys.items())
        ]

    def sql_entries(self, row: SqlRow, names: list[str]) -> list[str]:
        return [self._sql_entry(row, name) for name in names]

    def _sql_entry(self, row: SqlRow, name: str) -> str:
        if self.known.get(name):
            return f"COALESCE({row.numbers(Column(name, 'number'))[0]} / {real(self.scale_of(name))}, 0)"
        key, _, text = name.partition(JOINT)
        return f"CASE {row.text(Column(key, 'text'))} WHEN {row.dialect.literal(text)} THEN 1 ELSE 0 END"

    def entries(self, table: Table) -> Entries:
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
