"""Where SQL engines differ: in their types, in how they fail, and in what they know of Unicode.

Start at `dialect.py`. Each engine has a file, and a place in this table.
"""

from streamgd.sql.dialects.dialect import Dialect
from streamgd.sql.dialects.duckdb import DuckDB
from streamgd.sql.dialects.postgresql import PostgreSQL
from streamgd.sql.dialects.sqlite import SQLite

DIALECTS: dict[str, type[Dialect]] = {dialect.name: dialect for dialect in (DuckDB, PostgreSQL, SQLite)}
