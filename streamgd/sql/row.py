"""A row of a database table, as terms see it. A value is read as `predict` would read it, or stops the query."""

from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy
from streamgd.core.schema import LARGEST, SECONDS_IN_A_DAY, Column
from streamgd.sql.dialects import Dialect
from streamgd.sql.syntax import case, inexact, real
from streamgd.values import missing
from streamgd.values.text import FALSE, MISSING, TRUE, format_values

SOURCE = "source"
"""The table's alias. SQLite would take a bare name that is no column for a string."""
_ROUNDED = "the mark for a missing value, but may be that mark rounded to 32 bits. Make it NULL"
_CLOCKS = ("____-__-__", "____-__-__ __:__:__", "__:__:__")
"""The times that every engine spells as a level is spelt."""


class Marks:
    """What the user has said stands for a missing value, as each type of column would hold it."""

    def __init__(self, words: tuple[str, ...]) -> None:
        numbers, seconds = (
            values[np.abs(values) <= LARGEST] for values in (missing.numbers_of(words), missing.times_of(words))
        )
        self.numbers, self.seconds = numbers.tolist(), seconds.tolist()
        singles = numbers[np.abs(numbers) < np.finfo(np.float32).max].astype(np.float32).astype(float)
        self.rounded = sorted({*singles.tolist()} - {*self.numbers})
        """Those that are other numbers in 32 bits, as -999.9 is."""
        levels = missing.levels_of(words)
        self.words = [*levels, *(f"{level}.0" for level in levels if level.removeprefix("-").isdigit())]
        self.words += [word for truth in (TRUE, FALSE) if truth[0] in levels for word in truth]
        times = from_numpy(seconds[seconds % 1 == 0].astype(np.int64)).view(pa.timestamp("s"))
        self.spellings = [*format_values(from_numpy(numbers)).to_pylist(), *format_values(times).to_pylist(), *levels]
        self.float_spellings = [*self.spellings, *format_values(from_numpy(singles)).to_pylist()]


class SqlRow:
    """What `Table` is to Arrow data: it gives each column as an expression, which is short enough to repeat."""

    def __init__(self, dialect: Dialect, missing: tuple[str, ...], numeric: Container[str]) -> None:
        self.dialect = dialect
        self.marks = Marks(missing) if missing else None
        self.numeric = numeric
        """The number columns that are known to have held neither booleans nor durations."""
        self.columns: dict[Column, str] = {}
        """The alias of each column that has been asked for."""
        self.read: dict[str, str] = {}
        self.checked: dict[str, str] = {}
        """By alias: the expressions on the table, and those that then take their place."""

    def numbers(self, column: Column) -> list[str]:
        """Return a float, or one for each item of a vector. NULL is missing, and a time is in days."""
        alias, stored, dialect, name = *self._alias(column), self.dialect, column.name
        if column.kind == "vector":
            failure = dialect.failure(name, stored, f"a list of {column.size} finite numbers", "INTEGER")
            # SQL has no name for the list's own type, so the failure stands in a condition.
            sound = case({f"{stored} IS NULL OR {dialect.is_vector(stored, column.size)}": "TRUE"}, f"{failure} = 0")
            self.read[alias] = case({sound: stored + dialect.from_first})
            return [self._number(dialect.item(alias, index), column) for index in range(column.size)]
        if column.kind == "boolean":
            self.read[alias] = self._level(stored, column, "bool", "true or false")
            cases = {
                f"{alias} IN {dialect.literals([*TRUE, '1', '1.0'])}": "CAST(1 AS DOUBLE PRECISION)",
                f"{alias} IN {dialect.literals([*FALSE, '0', '0.0'])}": "0",
                f"{alias} NOT IN {dialect.literals(MISSING)}": dialect.failure(name, alias, "true or false"),
            }
            self.checked[alias] = case(cases)
        else:
            self.read[alias] = self._days(stored, column) if column.kind == "time" else self._number(stored, column)
            self.checked[alias] = self._finite(alias, name)
        return [alias]

    def text(self, column: Column) -> str:
        """Return the level, which is empty where missing."""
        alias, stored = self._alias(column)
        level_type, bare = column.notation.level_type or "", f"substr({alias}, 1, length({alias}) - 2)"
        if column.notation.zone or level_type.startswith(("duration", "halffloat")):
            kind = "times in a zone" if column.notation.zone else f"of the type {level_type}"
            raise inexact(column.name, f"its levels are {kind}, which each engine spells in its own way")
        self.read[alias] = self._level(stored, column, level_type, "a level that SQL can match. Store it as text")
        whole = f"{alias} LIKE '%_.0' AND {alias} <> '-.0' AND rtrim({bare}, '0123456789') IN ('', '-')"
        truth = f"{alias} IN {self.dialect.literals(TRUE[1:] + FALSE[1:])}"
        self.checked[alias] = case({whole: bare, truth: f"lower({alias})"}, alias) + self.dialect.bytewise
        return alias

    def entries(self, column: Column) -> str:
        """Return a query for the `name` and `amount` of each entry of a map or a list of tags."""
        alias, stored, dialect, name = *self._alias(column), self.dialect, column.name
        failure = dialect.failure(name, stored, "a map or a list of tags", dialect.json)
        self.read[alias] = case({f"{stored} IS NOT NULL": f"COALESCE({dialect.as_json(stored)}, {failure})"})
        present, faults = "word IS NOT NULL OR amount IS NOT NULL", {}
        if marks := self.marks:
            word, amount = self._among(dialect.text("word", name), marks.words), self._among("amount", marks.numbers)
            present = f"word IS NOT NULL AND NOT {word} OR amount IS NOT NULL AND NOT {amount}"
            faults[self._among("amount", marks.rounded)] = dialect.failure(name, "amount", _ROUNDED)
        faults["tag IS NULL AND amount IS NOT NULL"] = dialect.failure(name, "amount", "a tag")
        amount = case(faults, f"COALESCE({self._finite('amount', name)}, 1)")
        level = f"COALESCE(tag || '=' || word, word, tag){dialect.bytewise}"
        members = dialect.members(alias, name)
        return f"SELECT {level} AS name, {amount} AS amount FROM ({members}) AS members WHERE {present}"

    def kept(self, name: str) -> str:
        """Return a column as it is stored."""
        alias = f"kept{len(self.read)}"
        self.read[alias] = f"{SOURCE}.{self.dialect.identifier(name)}"
        return alias

    def _alias(self, column: Column) -> tuple[str, str]:
        alias = self.columns.setdefault(column, f"c{len(self.columns)}")
        return alias, f"{SOURCE}.{self.dialect.identifier(column.name)}"

    def _finite(self, number: str, name: str) -> str:
        failure = self.dialect.failure(name, number, f"within {LARGEST:g} of 0")
        return case({f"abs({number}) > {real(LARGEST)}": failure}, number)

    def _number(self, stored: str, column: Column) -> str:
        dialect, name = self.dialect, column.name
        number, cases = dialect.number(stored, name, name not in self.numeric), self._if_marked(stored, name)
        if column.notation.decimal == ",":
            pointed = f"{dialect.is_a(stored, 'text')} AND {dialect.as_text(stored)} LIKE '%.%'"
            cases[pointed] = dialect.failure(name, stored, "stored as a number, as one with a decimal comma must be")
        if marks := self.marks:
            cases[f"NOT {dialect.is_a(stored, 'boolean')} AND {self._among(number, marks.numbers)}"] = "NULL"
            cases[f"{dialect.is_a(stored, 'float')} AND {self._among(number, marks.rounded)}"] = "NULL"
            cases[self._among(number, [x for x in marks.rounded if x % 1])] = dialect.failure(name, stored, _ROUNDED)
        return case(cases, number)

    def _days(self, stored: str, column: Column) -> str:
        seconds, cases = self.dialect.seconds(stored, column.name), self._if_marked(stored, column.name)
        if self.marks:
            cases[self._among(seconds, self.marks.seconds)] = "NULL"
        if (column.notation.date_format or "").startswith("%Y-%d"):
            cases[self.dialect.is_a(stored, "text")] = self.dialect.failure(column.name, "'text'", "an ISO time")
        return f"{case(cases, seconds)} / {real(SECONDS_IN_A_DAY)}"

    def _if_marked(self, stored: str, name: str) -> dict[str, str]:
        """Return the case of a word for a missing value. It comes first, since the word may be no number or time."""
        if not self.marks:
            return {}
        marked = self._among(self.dialect.text(stored, name), self.marks.words)
        return {f"{self.dialect.is_a(stored, 'text')} AND {marked}": "NULL"}

    def _level(self, stored: str, column: Column, level_type: str, what: str) -> str:
        """Return a value as `spelt` spells it. The query fails where the engine may spell it otherwise."""
        dialect, cases = self.dialect, {f"{stored} IS NULL": "''"}
        for family, test in dialect.families(stored, level_type).items():
            level = self._spelt(stored, column.name, family, level_type)
            if (marks := self.marks) and family != "boolean":
                spellings = {"text": marks.words, "float": marks.float_spellings}.get(family, marks.spellings)
                level = case({self._among(level, spellings): "''"}, level)
            cases[test] = level
        return f"COALESCE({case(cases)}, {dialect.failure(column.name, stored, what, 'TEXT')}){dialect.bytewise}"

    def _spelt(self, stored: str, name: str, family: str, level_type: str) -> str:
        dialect, text = self.dialect, self.dialect.as_text(stored)
        nan = {f"lower({text}) IN ('nan', '-nan')": "''"}
        match family:
            case "text":
                return dialect.text(stored, name)
            case "boolean":
                return case({f"{text} IN ('true', '1')": "'true'"}, "'false'")
            case "float" | "double":
                number = dialect.as_float(stored, family, level_type if level_type in ("float", "double") else family)
                whole = dialect.as_text(f"CAST({number} AS BIGINT)")
                cases = {f"{number} = floor({number}) AND abs({number}) < 9e18": whole}
                return case(nan | cases | {f"abs({number}) BETWEEN 1e-4 AND 1e6": dialect.digits(number)})
            case "decimal":
                size = f"ltrim({text}, '-')"
                plain = f"{size} NOT LIKE '.%' AND {size} NOT LIKE '0.000000%' AND {text} LIKE '%.%'"
                cases = {f"rtrim({size}, '0123456789') = ''": text, plain: f"rtrim(rtrim({text}, '0'), '.')"}
                return case(nan | cases)
            case "time":
                clock = f"replace(replace({text}, 'T', ' '), ' 00:00:00', '')"
                return case({" OR ".join([f"{text} = ''", *(f"{clock} LIKE '{shape}'" for shape in _CLOCKS)]): clock})
        return text

    def _among(self, value: str, marks: Sequence[str | float]) -> str:
        literals = [self.dialect.literal(mark) if isinstance(mark, str) else real(mark) for mark in marks]
        return f"{value} IN ({', '.join(literals)})" if marks else "FALSE"
