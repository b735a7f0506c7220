"""Text: a weight for each level."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from streamgd.features.sql.row import SqlRow
from streamgd.features.terms.term import Event, Evidence, Factor, Feature, Formula, Table
from streamgd.schema import Column


@dataclass
class Levels(Factor):
    kind = "levels"

    @classmethod
    def learn(cls, name: str, columns: list[Column], evidence: Evidence) -> Self | None:
        if [column.kind for column in columns] != ["text"] or name in evidence.free_text:
            return None
        return cls(name, columns, caseless=columns[0].name in evidence.caseless)

    def feature(self, level: str) -> Feature:
        return {"name": level_name(self.columns[0], level), "kind": "level", **self._where(), "level": level or None}

    def levels(self, table: Table) -> pa.Array:
        return table.text(self.columns[0])

    def level(self, event: Event) -> str:
        return event.text(self.columns[0])

    def formula(self) -> Formula | None:
        return Formula(texts=[(self.columns[0].name, False)])

    def sql_level(self, row: SqlRow) -> str:
        return row.text(self.columns[0])


def level_name(column: Column, level: str) -> str:
    return f"{column.name}={level}" if level else f"{column.name} is missing"
