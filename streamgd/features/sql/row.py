"""A row of a database table, as terms see it."""

from collections.abc import Sequence
from typing import NamedTuple

from streamgd.features.sql.dialects import Dialect
from streamgd.features.sql.syntax import identifier, real
from streamgd.schema import SECONDS_IN_A_DAY, Column

SOURCE = "source"
"""The table's alias. SQLite would take a bare name that is no column for a string."""


class Marks(NamedTuple):
    """What the user has said stands for a missing value, as each kind of column reads it."""

    words: Sequence[str] = ()
    numbers: Sequence[float] = ()
    seconds: Sequence[float] = ()


class SqlRow:
    """What `Table` is to Arrow data: it gives each column as an expression, which is short enough to repeat."""

    def __init__(self, dialect: Dialect, marks: Marks) -> None:
        self.dialect = dialect
        self.marks = marks
        self.columns: dict[Column, str] = {}
        """The alias of each column that has been asked for."""
        self.read: dict[str, str] = {}
        self.spelt: dict[str, str] = {}
        """By alias: the expressions on the table, and those that then take their place."""

    def numbers(self, column: Column) -> list[str]:
        """A float, or one for each item of a vector. NULL is missing, and a time is in days."""
        alias, stored, dialect = *self._alias(column), self.dialect
        if column.kind == "vector":
            self.read[alias] = stored
            return [self._number(dialect.item(alias, index)) for index in range(column.size)]
        if column.kind == "time":
            seconds = self._unmarked(stored, dialect.seconds(stored), self.marks.seconds)
            self.read[alias] = f"{seconds} / {real(SECONDS_IN_A_DAY)}"
        elif column.kind == "boolean":
            self.read[alias] = self._unmarked(stored, dialect.boolean(stored), ())
        else:
            self.read[alias] = self._number(stored)
        return [alias]

    def text(self, column: Column) -> str:
        """The level, which is empty where missing."""
        alias, stored = self._alias(column)
        if alias not in self.read:
            self.read[alias] = f"COALESCE({self.dialect.text(stored)}, '')"
            whole = f"WHEN {self.dialect.ends_in_point_zero(alias)} THEN substr({alias}, 1, length({alias}) - 2)"
            truth = f"WHEN {alias} IN ('True', 'TRUE', 'False', 'FALSE') THEN lower({alias})"
            level = f"CASE {whole} {truth} ELSE {alias} END"
            if self.marks.words:
                level = f"CASE WHEN {level} IN {self.dialect.literals(self.marks.words)} THEN '' ELSE {level} END"
            self.spelt[alias] = level
        return alias

    def entries(self, column: Column) -> str:
        """A query for the `name` and `amount` of each entry of a map or a list of tags."""
        alias, stored = self._alias(column)
        self.read[alias] = self.dialect.as_json(stored)
        words, numbers = [*map(self.dialect.literal, self.marks.words)], [*map(real, self.marks.numbers)]
        present = f"{_other_than('trim(word)', words)} OR {_other_than('amount', numbers)}"
        name = "COALESCE(tag || '=' || word, word, tag)"
        members = self.dialect.members(alias)
        return f"SELECT {name} AS name, COALESCE(amount, 1) AS amount FROM ({members}) AS members WHERE {present}"

    def kept(self, name: str) -> str:
        """A column as it is stored."""
        alias = f"kept{len(self.read)}"
        self.read[alias] = f"{SOURCE}.{identifier(name)}"
        return alias

    def _alias(self, column: Column) -> tuple[str, str]:
        return self.columns.setdefault(column, f"c{len(self.columns)}"), f"{SOURCE}.{identifier(column.name)}"

    def _number(self, stored: str) -> str:
        return self._unmarked(stored, self.dialect.number(stored), self.marks.numbers)

    def _unmarked(self, stored: str, value: str, marks: Sequence[float]) -> str:
        """The words come first, since they may be no numbers, and -999.9 in 32 bits is not -999.9 in 64."""
        if not self.marks.words:
            return value
        cases = f"WHEN trim(CAST({stored} AS TEXT)) IN {self.dialect.literals(self.marks.words)} THEN NULL"
        if marks:
            cases += f" WHEN {value} IN ({', '.join(map(real, marks))}) THEN NULL"
        return f"CASE {cases} ELSE {value} END"


def _other_than(value: str, marks: list[str]) -> str:
    return f"{value} NOT IN ({', '.join(marks)})" if marks else f"{value} IS NOT NULL"
