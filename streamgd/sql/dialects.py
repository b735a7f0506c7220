"""Where SQL engines differ: in their types, in how they fail, and in what they know of Unicode."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from streamgd.core.arrays import from_strings
from streamgd.core.errors import UsageError
from streamgd.core.schema import LARGEST, PADDING
from streamgd.sql.syntax import CONTROL, case, nested, real
from streamgd.values.text import MISSING, VARIATION_SELECTORS, lower_case

_PLANES_WITH_LETTERS = 3
_NO_BREAK_SPACE = 0xA0
_JSON_TYPES = "('OBJECT', 'ARRAY', 'NULL')"


@dataclass
class Dialect:
    """The methods take and return expressions. A `name` is that of the column, for messages."""

    name: ClassVar[str]
    types: ClassVar[dict[str, str]]
    """The engine's types in each family, as `is_a` takes them."""
    fence: ClassVar[str] = ""
    """Keeps a subquery's expressions from being copied into each place that uses them."""
    longest_name: ClassVar[int] = sys.maxsize
    holds_nul: ClassVar[bool] = False
    joins_keep_order: ClassVar[bool] = False
    by_number: ClassVar[re.Pattern[str]] = re.compile(rf"(?!\x1f){CONTROL.pattern}")
    """What is written as a call. That is slow to plan, so the character that joins crossed levels is escaped."""
    char: ClassVar[str] = "chr"
    json: ClassVar[str] = "JSON"
    from_first: ClassVar[str] = "[:]"
    """Makes a list count its items as `item` does. One of PostgreSQL may start at any number."""
    greatest: ClassVar[str] = "GREATEST"
    bytewise: ClassVar[str] = ' COLLATE "C"'
    """Makes a comparison of text go by its bytes, whatever the collation of its column."""

    letters: Collection[str]
    """Those that the model's levels have. No others need composing or lowering."""

    def identifier(self, name: str) -> str:
        if not name or CONTROL.search(name):
            raise UsageError(f"{self.name} has no safe way to write the name {name!r}. Rename it, and train again.")
        return '"' + name.replace('"', '""') + '"'

    def name_key(self, name: str) -> bytes:
        """Return what is equal for two names that the engine takes for the same."""
        return name.encode().lower()

    def literal(self, text: str) -> str:
        """Write control characters by number, so that no terminal or editor acts on them."""
        pieces = self.by_number.split(text)
        parts = [f"{self.char}({ord(p)})" if n % 2 else self._quoted(p) for n, p in enumerate(pieces) if p]
        return nested(parts or ["''"], lambda group: f"({' || '.join(group)})")

    def _quoted(self, text: str) -> str:
        """In a plain string, PostgreSQL's settings decide what a backslash means."""
        escaped = text.replace("\\", "\\\\").replace("\x1f", r"\x1f")
        return _plainly(text) if escaped == text else f"E{_plainly(escaped)}"

    def literals(self, texts: Iterable[str]) -> str:
        return f"({', '.join(map(self.literal, texts))})"

    def can_hold(self, text: str) -> bool:
        return self.holds_nul or "\0" not in text

    def failure(self, name: str, value: str, what: str, type: str = "DOUBLE PRECISION") -> str:
        """Return an expression of this type that stops the query, and says what the column's value is not."""
        start, end = self.literal(f'column "{name}" has '), self.literal(f", which is not {what}")
        return f"CAST({self._error(start, value, end)} AS {type})"

    def _error(self, *parts: str) -> str:
        raise NotImplementedError

    def is_a(self, value: str, family: str) -> str:
        """Test for one of: text, whole, boolean, float, double, decimal and time."""
        raise NotImplementedError

    def families(self, value: str, level_type: str) -> dict[str, str]:
        """Return the test for each family, given the Arrow type that the model learned."""
        return {family: self.is_a(value, family) for family in self.types}

    def as_text(self, value: str) -> str:
        return f"(CAST({value} AS TEXT){self.bytewise})"

    def as_float(self, value: str, family: str, precision: str) -> str:
        """Convert a value of the family float or double to either."""
        return f"CAST({value} AS {'REAL' if precision == 'float' else 'DOUBLE PRECISION'})"

    def digits(self, number: str) -> str:
        """Return the shortest text that stands for this float alone, or NULL."""
        return self.as_text(number)

    def number(self, value: str, name: str, any_type: bool) -> str:
        """Return a double, which is NULL for NaN. With `any_type`, booleans and durations must work too."""
        raise NotImplementedError

    def seconds(self, value: str, name: str) -> str:
        raise NotImplementedError

    def _duration(self, interval: str, seconds: str, name: str) -> str:
        months = f"EXTRACT(YEAR FROM {interval}) <> 0 OR EXTRACT(MONTH FROM {interval}) <> 0"
        return case({months: self.failure(name, interval, "a fixed number of seconds")}, seconds)

    def is_vector(self, value: str, size: int) -> str:
        """Test for a list of so many numbers, of which none is too large."""
        raise NotImplementedError

    def item(self, vector: str, index: int) -> str:
        return f"{vector}[{index + 1}]"

    def as_json(self, value: str) -> str:
        """Return NULL for a value that is no map or list, or has parts that JSON would spell in its own way."""
        raise NotImplementedError

    def members(self, json: str, name: str) -> str:
        """Return a query for the `tag` of each, which is NULL in an array, and either a `word` or an `amount`."""
        raise NotImplementedError

    def text(self, value: str, name: str) -> str:
        """Return text without padding, and with its accents composed."""
        trimmed = f"trim({self.as_text(value)}, {self.literal(''.join(filter(self.can_hold, PADDING)))})"
        return self._composed(f"replace({trimmed}, {self.char}({_NO_BREAK_SPACE}), ' ')", value, name)

    def _composed(self, text: str, value: str, name: str) -> str:
        raise NotImplementedError

    def lower(self, text: str, keeps_selectors: bool) -> str:
        """Do what `lowered` does, wherever the result can be a level of the model."""
        if keeps_selectors:
            return self._lower(text)
        for selector in VARIATION_SELECTORS:
            text = f"replace({text}, {self.char}({ord(selector)}), '')"
        return self._lower(text)

    def _lower(self, text: str) -> str:
        return f"lower({text})"

    @cached_property
    def _capitals(self) -> dict[str, str]:
        """Beyond ASCII, each character that is lowered to one of the letters."""
        candidates = [c for c in map(chr, range(128, _PLANES_WITH_LETTERS << 16)) if c.lower() != c]
        wanted = set(lower_case(from_strings(list(self.letters))).to_pylist())
        pairs = zip(candidates, lower_case(from_strings(candidates)).to_pylist(), strict=True)
        return {capital: small for capital, small in pairs if small in wanted}


class DuckDB(Dialect):
    """It tests types when it plans a query, and a cast fails only where it is reached."""

    name = "duckdb"
    holds_nul = True
    types: ClassVar = {
        **{"text": r"VARCHAR|UUID|ENUM.*\)", "whole": "U?[A-Z]*INT|U?INTEGER", "boolean": "BOOLEAN"},
        **{"float": "FLOAT", "double": "DOUBLE", "decimal": r"DECIMAL.*\)", "time": "DATE|TIME[A-Z_]*"},
    }

    def _error(self, *parts: str) -> str:
        return f"error(concat({', '.join(f'CAST({part} AS TEXT)' for part in parts)}))"

    def is_a(self, value: str, family: str) -> str:
        return f"typeof({value}) SIMILAR TO '{self.types[family]}'"

    def digits(self, number: str) -> str:
        """A 32-bit float may get a ninth digit that it does not need."""
        text = self.as_text(number)
        return case({f"typeof({number}) = 'DOUBLE' OR length(ltrim(replace({text}, '.', ''), '-0')) < 9": text})

    def number(self, value: str, name: str, any_type: bool) -> str:
        # It drops `isnan` and `= 'NaN'` on the word of a Parquet file's statistics, which leave NaN out.
        number, interval = f"CAST({value} AS DOUBLE)", f"CAST({value} AS INTERVAL)"
        cases = {f"isfinite({number}) OR isinf({number})": number}
        if any_type:
            cases = {
                f"typeof({value}) = 'INTERVAL'": self._duration(interval, f"epoch_us({interval}) / 1e6", name)
            } | cases
        return case(cases)

    def seconds(self, value: str, name: str) -> str:
        # Its statistics for `epoch` are wrong unless the unit is microseconds, and the optimiser trusts them.
        kind, nanoseconds = f"typeof({value})", f"epoch_ns({value})"
        cases = {
            f"{kind} = 'INTERVAL'": self.number(value, name, True),
            f"{kind} = 'TIME WITH TIME ZONE' OR epoch_us({value}) IS NULL": self.failure(name, value, "a plain time"),
            f"{kind} LIKE '%NS'": f"{nanoseconds} // 1000000000 + {nanoseconds} % 1000000000 / 1e9",
        }
        return case({f"{value} IS NULL": "NULL"} | cases, f"epoch_us({value}) / 1e6")

    def is_vector(self, value: str, size: int) -> str:
        large = f"list_filter(CAST({value} AS DOUBLE[]), lambda x: abs(x) > {real(LARGEST)} AND NOT isnan(x))"
        return f"typeof({value}) LIKE '%]' AND len({value}) = {size} AND len({large}) = 0"

    def as_json(self, value: str) -> str:
        json, respelt = (
            f"CAST({value} AS JSON)",
            r"(MAP\((.*, )?)?(BLOB|DATE|TIME|INTERVAL).*|MAP\((FLOAT|DOUBLE|DEC).*",
        )
        return case({f"typeof({value}) NOT SIMILAR TO '{respelt}' AND json_type({json}) IN {_JSON_TYPES}": json})

    def members(self, json: str, name: str) -> str:
        return (
            f"SELECT CASE json_type({json}) WHEN 'OBJECT' THEN key END AS tag, "
            "CASE type WHEN 'VARCHAR' THEN value ->> '$' END AS word, "
            f"CASE WHEN type <> 'VARCHAR' THEN CAST(value AS DOUBLE) END AS amount FROM json_each({json})"
        )

    def _composed(self, text: str, value: str, name: str) -> str:
        return f"nfc_normalize({text})"


class PostgreSQL(Dialect):
    """A cast must exist for a column's type even where it is not reached, so some values go by way of text.

    That is made by `concat`, which the planner does not work out ahead for a constant, as it would a cast.
    """

    name = "postgresql"
    types: ClassVar = {
        **{"text": "uuid", "whole": "int2,int4,int8", "boolean": "bool", "float": "float4", "double": "float8"},
        **{"decimal": "numeric", "time": "date,time,timestamp"},
    }
    fence = " OFFSET 0"
    longest_name = 63
    json = "jsonb"

    def identifier(self, name: str) -> str:
        if CONTROL.search(name) and self.can_hold(name):
            return "U&" + super().identifier(CONTROL.sub(lambda c: f"\\{ord(c[0]):04x}", name.replace("\\", "\\\\")))
        return super().identifier(name)

    def name_key(self, name: str) -> bytes:
        return name.encode()[: self.longest_name].decode(errors="ignore").encode()

    def _error(self, *parts: str) -> str:
        return f"CAST(CAST(concat({', '.join(parts)}) AS INTEGER) AS TEXT)"

    def _type(self, value: str) -> str:
        return f"pg_typeof(COALESCE({value}, NULL))"  # for a domain, the type under it

    def is_a(self, value: str, family: str) -> str:
        types = f"'{{{self.types[family]}}}'::regtype[]"
        if family == "text":  # with enums and the types of extensions, such as citext
            types = f"ARRAY(SELECT oid::regtype FROM pg_type WHERE typcategory IN ('S', 'E') OR oid = ANY({types}))"
        return f"{self._type(value)} = ANY({types})"

    def as_float(self, value: str, family: str, precision: str) -> str:
        return super().as_float(super().as_float(f"concat({value})", family, family), family, precision)

    def number(self, value: str, name: str, any_type: bool) -> str:
        if any_type:  # which takes five times as long
            cases = {
                f"{value} IS NULL": "NULL",
                self.is_a(value, "boolean"): f"CAST(concat({value}) = 't' AS INTEGER)",
                f"{self._type(value)} = 'interval'::regtype": self.seconds(f"CAST(concat({value}) AS INTERVAL)", name),
                self.is_a(value, "float"): self.as_float(value, "float", "double"),
            }
            value = case(cases, self.as_float(value, "double", "double"))
        return f"NULLIF(CAST({value} AS DOUBLE PRECISION), 'NaN')"

    def seconds(self, value: str, name: str) -> str:
        seconds, kind = f"CAST(EXTRACT(EPOCH FROM {value}) AS DOUBLE PRECISION)", self._type(value)
        cases = {
            f"{value} IS NULL": "NULL",
            f"{kind} = 'interval'::regtype": self._duration(f"CAST(concat({value}) AS INTERVAL)", seconds, name),
            f"{kind} = 'timetz'::regtype": self.failure(name, value, "a plain time"),
        }
        return case(cases, seconds)

    def is_vector(self, value: str, size: int) -> str:
        large = f"SELECT FROM unnest({value}) AS x WHERE abs({self.number('x', '', False)}) > {real(LARGEST)}"
        return f"array_ndims({value}) = 1 AND cardinality({value}) = {size} AND NOT EXISTS ({large})"

    def as_json(self, value: str) -> str:
        json = case({self.is_a(value, "text"): f"CAST(concat({value}) AS jsonb)"}, f"to_jsonb({value})")
        plain = f"CAST({self._type(value)} AS TEXT) !~ '^(bytea|date|time|interval)'"
        return case({f"{plain} AND upper(jsonb_typeof({json})) IN {_JSON_TYPES}": json})

    def members(self, json: str, name: str) -> str:
        pairs = f"SELECT * FROM jsonb_each(CASE jsonb_typeof({json}) WHEN 'object' THEN {json} END)"
        items = f"SELECT NULL, * FROM jsonb_array_elements(CASE jsonb_typeof({json}) WHEN 'array' THEN {json} END)"
        return (
            "SELECT key AS tag, CASE jsonb_typeof(value) WHEN 'string' THEN value #>> '{}' END AS word, "
            "CASE jsonb_typeof(value) WHEN 'string' THEN NULL WHEN 'boolean' THEN CAST(value = 'true' AS INTEGER) "
            f"ELSE CAST(value #>> '{{}}' AS DOUBLE PRECISION) END AS amount FROM ({pairs} UNION ALL {items}) AS parts"
        )

    def _composed(self, text: str, value: str, name: str) -> str:
        return f"normalize({text}, NFC)"

    def _lower(self, text: str) -> str:
        """Its own `lower` depends on the locale, and in that of C knows only ASCII."""
        capitals, small = (self.literal("".join(part)) for part in (self._capitals, self._capitals.values()))
        return f"translate(lower({text}), {capitals}, {small})"


class SQLite(Dialect):
    """Any column may hold text, which its casts would take for 0. It has no booleans, times or 32-bit floats."""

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

    def _quoted(self, text: str) -> str:
        return _plainly(text)

    def _error(self, *parts: str) -> str:
        """A faulty JSON path is the one way for a query to fail with words of its own."""
        return f"json_extract('{{}}', {' || '.join(parts)})"

    def is_a(self, value: str, family: str) -> str:
        return f"typeof({value}) = '{self.types[family]}'" if family in self.types else "FALSE"

    def families(self, value: str, level_type: str) -> dict[str, str]:
        tests = super().families(value, level_type)
        if level_type == "bool":
            return {"boolean": f"{tests['whole']} AND {value} IN (0, 1)"} | tests
        return {"time": "TRUE"} if level_type.startswith(("time", "date")) else tests

    def as_float(self, value: str, family: str, precision: str) -> str:
        """A 32-bit float keeps any six digits, and any whole number up to 2^24."""
        kept = f"abs({value}) <= {2**24} AND {value} IN (floor({value}), CAST(printf('%.6g', {value}) AS REAL))"
        return case({kept: value}) if precision == "float" else value

    def digits(self, number: str) -> str:
        text = f"printf('%.15g', {number})"
        return case({f"CAST({text} AS REAL) = {number}": text})

    def _checked(self, value: str, name: str, cases: dict[str, str], what: str) -> str:
        return case(cases | {f"trim({value}) NOT IN {self.literals(MISSING)}": self.failure(name, value, what)})

    def number(self, value: str, name: str, any_type: bool) -> str:
        numeric = f"CAST({value} AS NUMERIC) = {value}"
        return self._checked(value, name, {numeric: f"CAST({value} AS REAL)"}, "a number")

    def seconds(self, value: str, name: str) -> str:
        """Its own functions keep only milliseconds, put a time of day in the year 2000, and take February 31."""
        point, day = f"instr({value} || '.', '.')", f"substr({value}, 1, 10)"
        whole = f"substr({value}, 1, {point} - 1) || ltrim(substr({value}, {point} + 1), '0123456789')"
        seconds = f"strftime('%s', {whole})"
        exact = f"{seconds} + CAST('0' || substr({value}, {point}) AS REAL)"
        cases = {
            f"date({day}, '+0 days') = {day} AND {seconds} NOTNULL": exact,
            f"{value} GLOB '??:??*' AND {seconds} NOTNULL": f"-strftime('%s', '00:00') + {exact}",
        }
        return self._checked(value, name, cases, "an ISO time")

    def is_vector(self, value: str, size: int) -> str:
        large = f"SELECT 1 FROM json_each({value}) WHERE abs(atom) > {real(LARGEST)}"
        return f"json_array_length({value}) = {size} AND NOT EXISTS ({large})"

    def item(self, vector: str, index: int) -> str:
        return f"json_extract({vector}, '$[{index}]')"

    def as_json(self, value: str) -> str:
        return case({f"upper(json_type({value})) IN {_JSON_TYPES}": value})

    def members(self, json: str, name: str) -> str:
        nesting = self.failure(name, "value", "a number")
        amount = case({"type IN ('object', 'array')": nesting, "type <> 'text'": "1.0 * atom"})
        return (
            "SELECT CASE typeof(key) WHEN 'text' THEN key END AS tag, CASE type WHEN 'text' THEN value END AS word, "
            f"{amount} AS amount FROM json_each({json})"
        )

    def _composed(self, text: str, value: str, name: str) -> str:
        """It cannot compose accents, and its functions stop at a NUL, so it fails where either could matter."""
        odd = f"instr({value}, char(0))"
        if signs := ", ".join(f"({self.literal(sign)})" for sign in self._uncomposed):
            odd += (
                f" OR {_beyond_ascii(value)} AND EXISTS (SELECT 1 FROM (VALUES {signs}) WHERE instr({value}, column1))"
            )
        return case({odd: self.failure(name, value, "text in the Unicode form NFC, without NUL", "TEXT")}, text)

    @cached_property
    def _uncomposed(self) -> list[str]:
        """The characters and pairs that show a text to be the model's letters, but not in the form NFC."""
        letters = {*self.letters, *self._capitals}
        apart = [unicodedata.normalize("NFD", letter) for letter in letters]
        parts = set("".join(apart))
        marks = {mark for own in apart for mark in own[1:]} | set(filter(unicodedata.combining, parts))
        pairs = [first + mark for first in letters | parts for mark in marks & letters]
        texts = [*map(chr, range(_PLANES_WITH_LETTERS << 16)), *pairs]
        odd = [text for text in texts if not unicodedata.is_normalized("NFC", text)]
        return sorted(marks - letters | {text for text in odd if parts.issuperset(unicodedata.normalize("NFD", text))})

    def _lower(self, text: str) -> str:
        """Its own `lower` knows only ASCII. The rest is a loop, since nested calls would overflow its parser."""
        if not self._capitals:
            return f"lower({text})"
        rows = ", ".join(f"({n}, '{old}', '{new}')" for n, (old, new) in enumerate(self._capitals.items()))
        loop = (
            f"WITH RECURSIVE changes(n, old, new) AS (VALUES {rows}), steps(n, word) AS (SELECT 0, lower({text}) "
            "UNION ALL SELECT n + 1, replace(word, old, new) FROM steps JOIN changes USING (n)) "
            f"SELECT word FROM steps WHERE n = {len(self._capitals)}"
        )
        return case({_beyond_ascii(text): f"({loop})"}, f"lower({text})")


def _plainly(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _beyond_ascii(text: str) -> str:
    return f"{text} GLOB '*[^ -~]*'"


DIALECTS: dict[str, type[Dialect]] = {dialect.name: dialect for dialect in (DuckDB, PostgreSQL, SQLite)}
