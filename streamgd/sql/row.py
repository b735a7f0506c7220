"""Reading a table's columns in SQL: each value is read as `predict` would read it, or else stops the query.

`terms.py` asks a `SqlRow` for columns and gets short aliases back. The row collects the long expressions behind
those, and `query.py` puts them into the query's first two steps.
"""

from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy
from streamgd.core.schema import LARGEST, SECONDS_IN_A_DAY, Column
from streamgd.sql.dialects.dialect import Dialect
from streamgd.sql.syntax import case, inexact_error, real
from streamgd.values import missing
from streamgd.values.text import FALSE, MISSING, TRUE, format_values

SOURCE = "source"
"""The table's alias. SQLite would take a bare name that is no column for a string."""
_ROUNDED = "the mark for a missing value, but may be that mark rounded to 32 bits. Make it NULL"
_CLOCKS = ("____-__-__", "____-__-__ __:__:__", "__:__:__")
"""The shapes of the times that every engine spells as their level is spelt, as patterns for LIKE."""


class _MissingMarks:
    """What the user has said stands for a missing value, as each type of column would hold it."""

    def __init__(self, words: tuple[str, ...]) -> None:
        numbers, seconds = missing.numbers_of(words), missing.times_of(words)
        numbers, seconds = numbers[np.abs(numbers) <= LARGEST], seconds[np.abs(seconds) <= LARGEST]
        singles = numbers[np.abs(numbers) < np.finfo(np.float32).max].astype(np.float32).astype(float)
        times = from_numpy(seconds[seconds % 1 == 0].astype(np.int64)).view(pa.timestamp("s"))
        levels = missing.levels_of(words)

        self.numbers, self.seconds = numbers.tolist(), seconds.tolist()
        self.rounded = sorted({*singles.tolist()} - {*self.numbers})
        """The marks that become other numbers in 32 bits, as -999.9 does, after that rounding."""
        self.words = [*levels, *(f"{level}.0" for level in levels if level.removeprefix("-").isdigit())]
        """The marks in a column of text, in each spelling that is the same level."""
        self.words += [word for truth in (TRUE, FALSE) if truth[0] in levels for word in truth]
        self.levels = [*format_values(from_numpy(numbers)).to_pylist(), *format_values(times).to_pylist(), *levels]
        """The levels that the marks become in a column of numbers or times."""
        self.float_levels = [*self.levels, *format_values(from_numpy(singles)).to_pylist()]
        """The same in a column of 32-bit floats."""


class SqlRow:
    """A row of a database table. Reading a column adds it to the query, and returns what is short enough to repeat."""

    def __init__(self, dialect: Dialect, missing: tuple[str, ...], plain_numbers: Container[str]) -> None:
        self.dialect = dialect
        self.marks = _MissingMarks(missing) if missing else None
        self.plain_numbers = plain_numbers
        """The number columns that are known to have held neither booleans nor durations."""
        self.aliases: dict[Column, str] = {}
        """The alias of each column that has been read."""
        self.stored: dict[str, str] = {}
        """The query's first step: by alias, an expression on the table's own column."""
        self.checked: dict[str, str] = {}
        """Its second step: by alias, an expression on that alias which takes its place."""

    def read_numbers(self, column: Column) -> list[str]:
        """Read a column as a float, or as one for each item of a vector. NULL is missing, and a time is in days."""
        alias, stored = self._add_column(column)
        dialect, name = self.dialect, column.name
        if column.kind == "vector":
            failure = dialect.failure(name, stored, f"a list of {column.size} finite numbers", "INTEGER")
            # SQL has no name for the list's own type, so the failure stands in a condition.
            sound = case({f"{stored} IS NULL OR {dialect.is_vector(stored, column.size)}": "TRUE"}, f"{failure} = 0")
            self.stored[alias] = case({sound: stored + dialect.from_first})
            return [self._number(dialect.item(alias, index), column) for index in range(column.size)]
        if column.kind == "boolean":
            self.stored[alias] = self._level(stored, column, "bool", "true or false")
            cases = {
                f"{alias} IN {dialect.literals([*TRUE, '1', '1.0'])}": "CAST(1 AS DOUBLE PRECISION)",
                f"{alias} IN {dialect.literals([*FALSE, '0', '0.0'])}": "0",
                f"{alias} NOT IN {dialect.literals(MISSING)}": dialect.failure(name, alias, "true or false"),
            }
            self.checked[alias] = case(cases)
        else:
            self.stored[alias] = self._days(stored, column) if column.kind == "time" else self._number(stored, column)
            self.checked[alias] = self._finite(alias, name)
        return [alias]

    def read_text(self, column: Column) -> str:
        """Read a column as a level, which is empty where it is missing."""
        alias, stored = self._add_column(column)
        level_type = column.notation.level_type or ""
        if column.notation.zone or level_type.startswith(("duration", "halffloat")):
            kind = "times in a zone" if column.notation.zone else f"of the type {level_type}"
            raise inexact_error(column.name, f"its levels are {kind}, which each engine spells in its own way")
        self.stored[alias] = self._level(stored, column, level_type, "a level that SQL can match. Store it as text")
        # As for the readers, 7.0 is the level 7, and True is true.
        digits = f"substr({alias}, 1, length({alias}) - 2)"
        is_whole = f"{alias} LIKE '%_.0' AND {alias} <> '-.0' AND rtrim({digits}, '0123456789') IN ('', '-')"
        is_boolean = f"{alias} IN {self.dialect.literals(TRUE[1:] + FALSE[1:])}"
        self.checked[alias] = case({is_whole: digits, is_boolean: f"lower({alias})"}, alias) + self.dialect.bytewise
        return alias

    def read_entries(self, column: Column) -> str:
        """Read a map or a list of tags, and return a query for the `name` and `amount` of each of its entries."""
        alias, stored = self._add_column(column)
        dialect, name = self.dialect, column.name
        failure = dialect.failure(name, stored, "a map or a list of tags", dialect.json)
        self.stored[alias] = case({f"{stored} IS NOT NULL": f"COALESCE({dialect.as_json(stored)}, {failure})"})
        present, faults = "word IS NOT NULL OR amount IS NOT NULL", {}
        if marks := self.marks:
            word_is_mark = self._among(dialect.normalize("word", name), marks.words)
            amount_is_mark = self._among("amount", marks.numbers)
            present = f"word IS NOT NULL AND NOT {word_is_mark} OR amount IS NOT NULL AND NOT {amount_is_mark}"
            faults[self._among("amount", marks.rounded)] = dialect.failure(name, "amount", _ROUNDED)
        faults["tag IS NULL AND amount IS NOT NULL"] = dialect.failure(name, "amount", "a tag")
        amount = case(faults, f"COALESCE({self._finite('amount', name)}, 1)")
        level = f"COALESCE(tag || '=' || word, word, tag){dialect.bytewise}"
        members = dialect.members(alias, name)
        return f"SELECT {level} AS name, {amount} AS amount FROM ({members}) AS members WHERE {present}"

    def keep(self, name: str) -> str:
        """Read a column as it is stored, to be copied to the result, and return its alias."""
        alias = f"kept{len(self.stored)}"
        self.stored[alias] = f"{SOURCE}.{self.dialect.identifier(name)}"
        return alias

    def _add_column(self, column: Column) -> tuple[str, str]:
        """Give the column an alias if it has none. Return that, and the column's name in the table."""
        alias = self.aliases.setdefault(column, f"c{len(self.aliases)}")
        return alias, f"{SOURCE}.{self.dialect.identifier(column.name)}"

    def _finite(self, number: str, name: str) -> str:
        """Return the number, or fail if it is too large to score."""
        failure = self.dialect.failure(name, number, f"within {LARGEST:g} of 0")
        return case({f"abs({number}) > {real(LARGEST)}": failure}, number)

    def _number(self, stored: str, column: Column) -> str:
        """Return a stored value as a double, or NULL if it is a mark for a missing one."""
        dialect, name = self.dialect, column.name
        number = dialect.number(stored, name, any_type=name not in self.plain_numbers)
        cases = self._case_of_marked_word(stored, name)
        if column.notation.decimal == ",":
            pointed = f"{dialect.is_a(stored, 'text')} AND {dialect.as_text(stored)} LIKE '%.%'"
            cases[pointed] = dialect.failure(name, stored, "stored as a number, as one with a decimal comma must be")
        if marks := self.marks:
            cases[f"NOT {dialect.is_a(stored, 'boolean')} AND {self._among(number, marks.numbers)}"] = "NULL"
            cases[f"{dialect.is_a(stored, 'float')} AND {self._among(number, marks.rounded)}"] = "NULL"
            cases[self._among(number, [x for x in marks.rounded if x % 1])] = dialect.failure(name, stored, _ROUNDED)
        return case(cases, number)

    def _days(self, stored: str, column: Column) -> str:
        """Return a stored time in days, or NULL if it is a mark for a missing one."""
        seconds, cases = self.dialect.seconds(stored, column.name), self._case_of_marked_word(stored, column.name)
        if self.marks:
            cases[self._among(seconds, self.marks.seconds)] = "NULL"
        if (column.notation.date_format or "").startswith("%Y-%d"):  # such text would pass for ISO, month first
            cases[self.dialect.is_a(stored, "text")] = self.dialect.failure(column.name, "'text'", "an ISO time")
        return f"{case(cases, seconds)} / {real(SECONDS_IN_A_DAY)}"

    def _case_of_marked_word(self, stored: str, name: str) -> dict[str, str]:
        """Return the case of a word for a missing value. It comes first, since the word may be no number or time."""
        if not self.marks:
            return {}
        marked = self._among(self.dialect.normalize(stored, name), self.marks.words)
        return {f"{self.dialect.is_a(stored, 'text')} AND {marked}": "NULL"}

    def _level(self, stored: str, column: Column, level_type: str, what: str) -> str:
        """Return a stored value as a level. Where the engine may spell it otherwise, fail: it is not `what`."""
        dialect, cases = self.dialect, {f"{stored} IS NULL": "''"}
        for family, test in dialect.family_tests(stored, level_type).items():
            level = self._level_in_family(stored, column.name, family, level_type)
            if (marks := self.marks) and family != "boolean":
                spellings = {"text": marks.words, "float": marks.float_levels}.get(family, marks.levels)
                level = case({self._among(level, spellings): "''"}, level)
            cases[test] = level
        return f"COALESCE({case(cases)}, {dialect.failure(column.name, stored, what, 'TEXT')}){dialect.bytewise}"

    def _level_in_family(self, stored: str, name: str, family: str, level_type: str) -> str:
        """Return a value of one family of types as `format_values` spells it, or NULL where SQL cannot match that."""
        dialect, text = self.dialect, self.dialect.as_text(stored)
        nan = {f"lower({text}) IN ('nan', '-nan')": "''"}
        match family:
            case "text":
                return dialect.normalize(stored, name)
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
        """Return a test that the value is one of these constants."""
        literals = [self.dialect.literal(mark) if isinstance(mark, str) else real(mark) for mark in marks]
        return f"{value} IN ({', '.join(literals)})" if marks else "FALSE"
