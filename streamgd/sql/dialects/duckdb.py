"""The dialect of DuckDB. `dialect.py` says what each method returns."""

from typing import ClassVar

from streamgd.core.schema import LARGEST
from streamgd.sql.dialects.dialect import JSON_TYPES, Dialect
from streamgd.sql.syntax import case, real


class DuckDB(Dialect):
    """DuckDB settles a test of types when it plans a query, and a cast fails only where it is reached."""

    name = "duckdb"
    holds_nul = True
    types: ClassVar = {
        "text": r"VARCHAR|UUID|ENUM.*\)",
        "whole": "U?[A-Z]*INT|U?INTEGER",
        "boolean": "BOOLEAN",
        "float": "FLOAT",
        "double": "DOUBLE",
        "decimal": r"DECIMAL.*\)",
        "time": "DATE|TIME[A-Z_]*",
    }

    def _error(self, *parts: str) -> str:
        return f"error(concat({', '.join(f'CAST({part} AS TEXT)' for part in parts)}))"

    def is_a(self, value: str, family: str) -> str:
        return f"typeof({value}) SIMILAR TO '{self.types[family]}'"

    def digits(self, number: str) -> str:
        # A 32-bit float may get a ninth digit that it does not need.
        text = self.as_text(number)
        return case({f"typeof({number}) = 'DOUBLE' OR length(ltrim(replace({text}, '.', ''), '-0')) < 9": text})

    def number(self, value: str, name: str, any_type: bool) -> str:
        # It drops `isnan` and `= 'NaN'` on the word of a Parquet file's statistics, which leave NaN out.
        number, interval = f"CAST({value} AS DOUBLE)", f"CAST({value} AS INTERVAL)"
        cases = {}
        if any_type:
            cases[f"typeof({value}) = 'INTERVAL'"] = self._duration(interval, f"epoch_us({interval}) / 1e6", name)
        cases[f"isfinite({number}) OR isinf({number})"] = number
        return case(cases)

    def seconds(self, value: str, name: str) -> str:
        # Its statistics for `epoch` are wrong unless the unit is microseconds, and the optimiser trusts them.
        kind, nanoseconds = f"typeof({value})", f"epoch_ns({value})"
        cases = {
            f"{value} IS NULL": "NULL",
            f"{kind} = 'INTERVAL'": self.number(value, name, any_type=True),
            f"{kind} = 'TIME WITH TIME ZONE' OR epoch_us({value}) IS NULL": self.failure(name, value, "a plain time"),
            f"{kind} LIKE '%NS'": f"{nanoseconds} // 1000000000 + {nanoseconds} % 1000000000 / 1e9",
        }
        return case(cases, f"epoch_us({value}) / 1e6")

    def is_vector(self, value: str, size: int) -> str:
        large = f"list_filter(CAST({value} AS DOUBLE[]), lambda x: abs(x) > {real(LARGEST)} AND NOT isnan(x))"
        return f"typeof({value}) LIKE '%]' AND len({value}) = {size} AND len({large}) = 0"

    def as_json(self, value: str) -> str:
        json = f"CAST({value} AS JSON)"
        refused = r"(MAP\((.*, )?)?(BLOB|DATE|TIME|INTERVAL).*|MAP\((FLOAT|DOUBLE|DEC).*"
        return case({f"typeof({value}) NOT SIMILAR TO '{refused}' AND json_type({json}) IN {JSON_TYPES}": json})

    def members(self, json: str, name: str) -> str:
        return (
            f"SELECT CASE json_type({json}) WHEN 'OBJECT' THEN key END AS tag, "
            "CASE type WHEN 'VARCHAR' THEN value ->> '$' END AS word, "
            f"CASE WHEN type <> 'VARCHAR' THEN CAST(value AS DOUBLE) END AS amount FROM json_each({json})"
        )

    def _compose(self, text: str, value: str, name: str) -> str:
        return f"nfc_normalize({text})"
