"""The dialect of PostgreSQL. `dialect.py` says what each method returns."""

from typing import ClassVar

from streamgd.core.schema import LARGEST
from streamgd.sql.dialects.dialect import JSON_TYPES, Dialect
from streamgd.sql.syntax import CONTROL, case, real


class PostgreSQL(Dialect):
    """PostgreSQL needs a cast for a column's type even where it is not reached, so some values go by way of text.

    That text is made by `concat`, which the planner does not work out ahead for a constant, as it would a cast.
    """

    name = "postgresql"
    types: ClassVar = {
        "text": "uuid",
        "whole": "int2,int4,int8",
        "boolean": "bool",
        "float": "float4",
        "double": "float8",
        "decimal": "numeric",
        "time": "date,time,timestamp",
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
        """Return the value's type, or for a domain the type under it."""
        return f"pg_typeof(COALESCE({value}, NULL))"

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
        large = f"SELECT FROM unnest({value}) AS x WHERE abs({self.number('x', '', any_type=False)}) > {real(LARGEST)}"
        return f"array_ndims({value}) = 1 AND cardinality({value}) = {size} AND NOT EXISTS ({large})"

    def as_json(self, value: str) -> str:
        json = case({self.is_a(value, "text"): f"CAST(concat({value}) AS jsonb)"}, f"to_jsonb({value})")
        plain = f"CAST({self._type(value)} AS TEXT) !~ '^(bytea|date|time|interval)'"
        return case({f"{plain} AND upper(jsonb_typeof({json})) IN {JSON_TYPES}": json})

    def members(self, json: str, name: str) -> str:
        pairs = f"SELECT * FROM jsonb_each(CASE jsonb_typeof({json}) WHEN 'object' THEN {json} END)"
        items = f"SELECT NULL, * FROM jsonb_array_elements(CASE jsonb_typeof({json}) WHEN 'array' THEN {json} END)"
        return (
            "SELECT key AS tag, CASE jsonb_typeof(value) WHEN 'string' THEN value #>> '{}' END AS word, "
            "CASE jsonb_typeof(value) WHEN 'string' THEN NULL WHEN 'boolean' THEN CAST(value = 'true' AS INTEGER) "
            f"ELSE CAST(value #>> '{{}}' AS DOUBLE PRECISION) END AS amount FROM ({pairs} UNION ALL {items}) AS parts"
        )

    def _compose(self, text: str, value: str, name: str) -> str:
        return f"normalize({text}, NFC)"

    def _lower(self, text: str) -> str:
        # Its own `lower` depends on the locale, and in that of C knows only ASCII.
        capitals = self.literal("".join(self._capitals))
        small = self.literal("".join(self._capitals.values()))
        return f"translate(lower({text}), {capitals}, {small})"
