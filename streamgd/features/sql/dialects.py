"""Where SQL engines differ: in their types, and in what they know of Unicode."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from streamgd.arrays import from_strings
from streamgd.features.sql.syntax import nested
from streamgd.schema import PADDING

_CONTROL = re.compile(r"([\x00-\x1e\x7f-\x9f])")
_LAST_CAPITAL = 0x1E921
_NO_BREAK_SPACE = 0xA0
_SURPLUS = r"^-?(?:nan|NaN)$|(\.[0-9]*[1-9])0+$|\.0+$| 00:00:00$"
"""What an engine writes of a number or a time, and a level lacks."""


@dataclass
class Dialect:
    """Methods take and give expressions."""

    name: ClassVar[str]
    fence: ClassVar[str] = ""
    """Keeps a subquery's expressions from being copied into each place that uses them."""
    ignores_case_of_names: ClassVar[bool] = True
    joins_keep_order: ClassVar[bool] = False
    char: ClassVar[str] = "chr"
    greatest: ClassVar[str] = "GREATEST"
    bytewise: ClassVar[str] = ""
    """Makes a comparison of text go by its bytes."""

    letters: Collection[str]
    """Those that the model's levels have. No others need composing or lowering."""
    blanks: Sequence[str]
    """How a missing number is spelt in text."""

    def literal(self, text: str) -> str:
        """Control characters go by number, so that no terminal or editor acts on them."""
        pieces = _CONTROL.split(text)
        parts = [f"{self.char}({ord(p)})" if n % 2 else self._quoted(p) for n, p in enumerate(pieces) if p]
        return nested(parts or ["''"], lambda group: f"({' || '.join(group)})")

    def _quoted(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def literals(self, texts: Sequence[str]) -> str:
        return f"({', '.join(map(self.literal, texts))})"

    def can_hold(self, text: str) -> bool:
        return True

    def number(self, value: str) -> str:
        return f"NULLIF(CAST({value} AS DOUBLE PRECISION), 'NaN')"

    def boolean(self, value: str) -> str:
        return f"CAST(CAST(CAST({value} AS BOOLEAN) AS INTEGER) AS DOUBLE PRECISION)"

    def seconds(self, value: str) -> str:
        return f"CAST(EXTRACT(EPOCH FROM {value}) AS DOUBLE PRECISION)"

    def item(self, value: str, index: int) -> str:
        return f"{value}[{index + 1}]"

    def as_json(self, value: str) -> str:
        return value

    def members(self, json: str) -> str:
        """A query for those of an object or array: the `tag`, NULL in an array, and either a `word` or an `amount`.

        It fails on one that is nested.
        """
        raise NotImplementedError

    def text(self, value: str) -> str:
        """A value of any type, without padding and with its accents composed."""
        padding = self.literal("".join(filter(self.can_hold, PADDING)))
        trimmed = f"trim(BOTH {padding} FROM {self._as_text(value)})"
        return f"replace({self._composed(trimmed)}, {self.char}({_NO_BREAK_SPACE}), ' ')"

    def _as_text(self, value: str) -> str:
        raise NotImplementedError

    def _composed(self, text: str) -> str:
        raise NotImplementedError

    def ends_in_point_zero(self, text: str) -> str:
        """Whether it is a whole number such as 7.0."""
        raise NotImplementedError

    def lower(self, text: str) -> str:
        raise NotImplementedError

    @cached_property
    def _capitals(self) -> dict[str, str]:
        """Beyond ASCII, each character that Arrow lowers to one of the letters."""
        import pyarrow.compute as pc

        candidates = [c for c in map(chr, range(128, _LAST_CAPITAL + 1)) if c.lower() != c]
        wanted = set(pc.utf8_lower(from_strings(list(self.letters))).to_pylist())
        pairs = zip(candidates, pc.utf8_lower(from_strings(candidates)).to_pylist(), strict=True)
        return {capital: small for capital, small in pairs if small in wanted}


class DuckDB(Dialect):
    name = "duckdb"

    def number(self, value: str) -> str:
        """It drops `isnan` and `= 'NaN'` on the word of a Parquet file's statistics, which leave NaN out."""
        number = f"CAST({value} AS DOUBLE)"
        return f"CASE WHEN isfinite({number}) OR isinf({number}) THEN {number} END"

    def as_json(self, value: str) -> str:
        return f"to_json({value})"

    def members(self, json: str) -> str:
        return (
            f"SELECT CASE json_type({json}) WHEN 'OBJECT' THEN key END AS tag, "
            "CASE type WHEN 'VARCHAR' THEN value ->> '$' END AS word, "
            f"CASE WHEN type <> 'VARCHAR' THEN CAST(value AS DOUBLE) END AS amount FROM json_each({json})"
        )

    def _as_text(self, value: str) -> str:
        text = f"CAST({value} AS TEXT)"
        typed = f"regexp_matches(typeof({value}), '^(FLOAT|DOUBLE|DECIMAL|TIME)')"
        return f"CASE WHEN {typed} THEN regexp_replace({text}, '{_SURPLUS}', '\\1') ELSE {text} END"

    def _composed(self, text: str) -> str:
        return f"nfc_normalize({text})"

    def ends_in_point_zero(self, text: str) -> str:
        return f"regexp_full_match({text}, '-?[0-9]+[.]0')"

    def lower(self, text: str) -> str:
        return f"lower({text})"


class PostgreSQL(Dialect):
    name = "postgresql"
    fence = " OFFSET 0"
    ignores_case_of_names = False
    bytewise = ' COLLATE "C"'

    def as_json(self, value: str) -> str:
        return f"to_jsonb({value})"

    def members(self, json: str) -> str:
        pairs = f"SELECT * FROM jsonb_each(CASE jsonb_typeof({json}) WHEN 'object' THEN {json} END)"
        items = f"SELECT NULL, * FROM jsonb_array_elements(CASE jsonb_typeof({json}) WHEN 'array' THEN {json} END)"
        return (
            "SELECT key AS tag, CASE jsonb_typeof(value) WHEN 'string' THEN value #>> '{}' END AS word, "
            "CASE jsonb_typeof(value) WHEN 'string' THEN NULL WHEN 'boolean' THEN CAST(value = 'true' AS INTEGER) "
            f"ELSE CAST(value #>> '{{}}' AS DOUBLE PRECISION) END AS amount FROM ({pairs} UNION ALL {items}) AS parts"
        )

    def _quoted(self, text: str) -> str:
        """In a plain string, a server's settings decide what a backslash means."""
        return "E" + super()._quoted(text.replace("\\", "\\\\")) if "\\" in text else super()._quoted(text)

    def can_hold(self, text: str) -> bool:
        return "\0" not in text

    def _as_text(self, value: str) -> str:
        text = f'CAST({value} AS TEXT) COLLATE "C"'
        typed = f"pg_typeof({value}) IN ('real', 'double precision', 'numeric', 'timestamp')"
        bare = f"regexp_replace({text}, {self.literal(_SURPLUS)}, chr(92) || '1')"
        return f"CASE WHEN {typed} THEN {bare} ELSE {text} END"

    def _composed(self, text: str) -> str:
        return f"normalize({text}, NFC)"

    def ends_in_point_zero(self, text: str) -> str:
        return f"{text} ~ '^-?[0-9]+[.]0$'"

    def lower(self, text: str) -> str:
        """Its own `lower` depends on the locale, and in that of C knows only ASCII."""
        capitals, small = (self.literal("".join(part)) for part in (self._capitals, self._capitals.values()))
        return f"translate(lower({text}), {capitals}, {small})"


class SQLite(Dialect):
    """Any column may hold text, which its casts would take for 0."""

    name = "sqlite"
    fence = " LIMIT -1 OFFSET 0"
    joins_keep_order = True  # and beside row_number() it would not index the weights
    char = "char"
    greatest = "max"

    def _checked(self, value: str, cases: str, noun: str) -> str:
        """A faulty JSON path is the one way for a query to fail with words of its own."""
        fail = f"json_extract('{{}}', 'not {noun}: ' || {value})"
        return f"CASE {cases} WHEN trim({value}) NOT IN {self.literals(self.blanks)} THEN {fail} END"

    def number(self, value: str) -> str:
        return self._checked(value, f"WHEN CAST({value} AS NUMERIC) = {value} THEN CAST({value} AS REAL)", "a number")

    def boolean(self, value: str) -> str:
        word = f"lower(trim({value}))"
        cases = f"WHEN {word} IN ('1', '1.0', 'true') THEN 1.0 WHEN {word} IN ('0', '0.0', 'false') THEN 0.0"
        return self._checked(value, cases, "a boolean")

    def seconds(self, value: str) -> str:
        """Its own functions keep only milliseconds, and put a time of day in the year 2000."""
        point = f"instr({value} || '.', '.')"
        whole = f"substr({value}, 1, {point} - 1) || ltrim(substr({value}, {point} + 1), '0123456789')"
        seconds = f"strftime('%s', {whole})"
        exact = f"{seconds} + CAST('0' || substr({value}, {point}) AS REAL)"
        cases = f"WHEN {value} GLOB '????-??-??*' AND {seconds} NOTNULL THEN {exact}"
        cases += f" WHEN {value} GLOB '??:??*' AND {seconds} NOTNULL THEN -strftime('%s', '00:00') + {exact}"
        return self._checked(value, cases, "an ISO time")

    def item(self, value: str, index: int) -> str:
        return f"json_extract({value}, '$[{index}]')"

    def members(self, json: str) -> str:
        amount = self._checked("value", "WHEN type = 'text' THEN NULL WHEN atom NOTNULL THEN 1.0 * atom", "a number")
        return (
            "SELECT CASE typeof(key) WHEN 'text' THEN key END AS tag, CASE type WHEN 'text' THEN value END AS word, "
            f"{amount} AS amount FROM json_each({json})"
        )

    def _as_text(self, value: str) -> str:
        """Its cast rounds a float to 15 digits, and a level has as many as tell it from its neighbours."""
        shorter = (f"CAST({value} AS TEXT)", f"printf('%!.16g', {value})")
        cases = " ".join(f"WHEN CAST({text} AS REAL) = {value} THEN {text}" for text in shorter)
        return f"CASE WHEN typeof({value}) <> 'real' THEN {value} {cases} ELSE printf('%!.17g', {value}) END"

    def text(self, value: str) -> str:
        padding = self.literal(PADDING.replace("\0", ""))  # its functions stop at a NUL
        trimmed = f"replace(trim({self._as_text(value)}, {padding}), char({_NO_BREAK_SPACE}), ' ')"
        parts = {unicodedata.normalize("NFD", letter) for letter in (*self.letters, *self._capitals)}
        composed = {apart: unicodedata.normalize("NFC", apart) for apart in sorted(parts, key=lambda p: (-len(p), p))}
        return self._replaced(trimmed, {apart: letter for apart, letter in composed.items() if apart != letter})

    def ends_in_point_zero(self, text: str) -> str:
        return f"{text} GLOB '*[0-9].0' AND rtrim(substr({text}, 1, length({text}) - 2), '0123456789') IN ('', '-')"

    def lower(self, text: str) -> str:
        return self._replaced(f"lower({text})", self._capitals)

    def _replaced(self, text: str, changes: dict[str, str]) -> str:
        """In text that is not ASCII, one change after another. Nested calls would overflow its parser."""
        if not changes:
            return text
        rows = ", ".join(f"({n}, {self.literal(a)}, {self.literal(b)})" for n, (a, b) in enumerate(changes.items()))
        loop = (
            f"WITH RECURSIVE changes(n, old, new) AS (VALUES {rows}), steps(n, word) AS (SELECT 0, {text} UNION ALL "
            "SELECT n + 1, replace(word, old, new) FROM steps JOIN changes USING (n)) "
            f"SELECT word FROM steps WHERE n = {len(changes)}"
        )
        return f"CASE WHEN {text} GLOB '*[^ -~]*' THEN ({loop}) ELSE {text} END"


DIALECTS: dict[str, type[Dialect]] = {dialect.name: dialect for dialect in (DuckDB, PostgreSQL, SQLite)}
