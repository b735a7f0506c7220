"""The dialect of SQLite. `dialect.py` says what each method returns."""

import unicodedata
from functools import cached_property
from typing import ClassVar

from streamgd.core.schema import LARGEST
from streamgd.sql.dialects.dialect import JSON_TYPES, LETTER_CODES, Dialect
from streamgd.sql.syntax import CONTROL, case, quote, real
from streamgd.values.text import MISSING


class SQLite(Dialect):
    """SQLite has no booleans, times or 32-bit floats. Any column may hold text, which a cast would take for 0."""

    name = "sqlite"
    types: ClassVar = {"text": "text", "whole": "integer", "double": "real"}
    fence = " LIMIT -1 OFFSET 0"
    joins_keep_order = True  # and beside row_number() it would not index the weights
    by_number = CONTROL
    char = "char"
    json = "TEXT"
    from_first = ""
    greatest = "max"
    bytewise = " COLLATE BINARY"

    def _quote(self, text: str) -> str:
        return quote(text)

    def _error(self, *parts: str) -> str:
        # A faulty JSON path is the one way for a query to fail with words of its own.
        return f"json_extract('{{}}', {' || '.join(parts)})"

    def is_a(self, value: str, family: str) -> str:
        return f"typeof({value}) = '{self.types[family]}'" if family in self.types else "FALSE"

    def family_tests(self, value: str, level_type: str) -> dict[str, str]:
        tests = super().family_tests(value, level_type)
        if level_type == "bool":
            return {"boolean": f"{tests['whole']} AND {value} IN (0, 1)"} | tests
        return {"time": "TRUE"} if level_type.startswith(("time", "date")) else tests

    def as_float(self, value: str, family: str, precision: str) -> str:
        # A 32-bit float keeps any six digits, and any whole number up to 2^24.
        kept = f"abs({value}) <= {2**24} AND {value} IN (floor({value}), CAST(printf('%.6g', {value}) AS REAL))"
        return case({kept: value}) if precision == "float" else value

    def digits(self, number: str) -> str:
        text = f"printf('%.15g', {number})"
        return case({f"CAST({text} AS REAL) = {number}": text})

    def _or_failure(self, value: str, name: str, cases: dict[str, str], what: str) -> str:
        """Return the first of the cases that holds. If none does, a missing value is NULL, and any other fails."""
        return case(cases | {f"trim({value}) NOT IN {self.literals(MISSING)}": self.failure(name, value, what)})

    def number(self, value: str, name: str, any_type: bool) -> str:
        numeric = f"CAST({value} AS NUMERIC) = {value}"
        return self._or_failure(value, name, {numeric: f"CAST({value} AS REAL)"}, "a number")

    def seconds(self, value: str, name: str) -> str:
        # Its own functions keep only milliseconds, put a time of day in the year 2000, and take February 31.
        point, day = f"instr({value} || '.', '.')", f"substr({value}, 1, 10)"
        whole = f"substr({value}, 1, {point} - 1) || ltrim(substr({value}, {point} + 1), '0123456789')"
        seconds = f"strftime('%s', {whole})"
        exact = f"{seconds} + CAST('0' || substr({value}, {point}) AS REAL)"
        cases = {
            f"date({day}, '+0 days') = {day} AND {seconds} NOTNULL": exact,
            f"{value} GLOB '??:??*' AND {seconds} NOTNULL": f"-strftime('%s', '00:00') + {exact}",
        }
        return self._or_failure(value, name, cases, "an ISO time")

    def is_vector(self, value: str, size: int) -> str:
        large = f"SELECT 1 FROM json_each({value}) WHERE abs(atom) > {real(LARGEST)}"
        return f"json_array_length({value}) = {size} AND NOT EXISTS ({large})"

    def item(self, vector: str, index: int) -> str:
        return f"json_extract({vector}, '$[{index}]')"

    def as_json(self, value: str) -> str:
        return case({f"upper(json_type({value})) IN {JSON_TYPES}": value})

    def members(self, json: str, name: str) -> str:
        nesting = self.failure(name, "value", "a number")
        amount = case({"type IN ('object', 'array')": nesting, "type <> 'text'": "1.0 * atom"})
        return (
            "SELECT CASE typeof(key) WHEN 'text' THEN key END AS tag, CASE type WHEN 'text' THEN value END AS word, "
            f"{amount} AS amount FROM json_each({json})"
        )

    def _compose(self, text: str, value: str, name: str) -> str:
        # It cannot compose accents, and its functions stop at a NUL, so it fails where either could matter.
        odd = f"instr({value}, char(0))"
        if signs := ", ".join(f"({self.literal(sign)})" for sign in self._uncomposed):
            has_sign = f"EXISTS (SELECT 1 FROM (VALUES {signs}) WHERE instr({value}, column1))"
            odd += f" OR {_beyond_ascii(value)} AND {has_sign}"
        return case({odd: self.failure(name, value, "text in the Unicode form NFC, without NUL", "TEXT")}, text)

    @cached_property
    def _uncomposed(self) -> list[str]:
        """Return the characters and pairs which show that a text has the model's letters, but not in the form NFC."""
        letters = {*self.letters, *self._capitals}
        apart = [unicodedata.normalize("NFD", letter) for letter in letters]
        parts = set("".join(apart))
        marks = {mark for own in apart for mark in own[1:]} | set(filter(unicodedata.combining, parts))
        pairs = [first + mark for first in letters | parts for mark in marks & letters]
        texts = [*map(chr, range(LETTER_CODES)), *pairs]
        odd = [text for text in texts if not unicodedata.is_normalized("NFC", text)]
        return sorted(marks - letters | {text for text in odd if parts.issuperset(unicodedata.normalize("NFD", text))})

    def _lower(self, text: str) -> str:
        # Its own `lower` knows only ASCII. The rest is a loop, since nested calls would overflow its parser.
        if not self._capitals:
            return f"lower({text})"
        rows = ", ".join(f"({n}, '{old}', '{new}')" for n, (old, new) in enumerate(self._capitals.items()))
        loop = (
            f"WITH RECURSIVE changes(n, old, new) AS (VALUES {rows}), steps(n, word) AS (SELECT 0, lower({text}) "
            "UNION ALL SELECT n + 1, replace(word, old, new) FROM steps JOIN changes USING (n)) "
            f"SELECT word FROM steps WHERE n = {len(self._capitals)}"
        )
        return case({_beyond_ascii(text): f"({loop})"}, f"lower({text})")


def _beyond_ascii(text: str) -> str:
    """Return a test that the text has a character other than printable ASCII."""
    return f"{text} GLOB '*[^ -~]*'"
