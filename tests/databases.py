"""Real SQL engines. Each `in_` function stores an Arrow table as TABLE, runs a query, and returns a DataFrame.

A test that takes the fixture `dialect` runs once for each engine, and calls `ENGINES[dialect]`. In `types` it may
declare columns in the engine's own words, such as {"town": "TEXT COLLATE NOCASE"}.
"""

import datetime as dt
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
from systems import WINDOWS

TABLE = 'it\'s "rows"; --'
FAILURES = (duckdb.Error, sqlite3.Error, psycopg.Error)
_POSTGRESQL_TYPES = {
    **{"bool": "boolean", "halffloat": "real", "float": "real", "double": "float8", "uint64": "numeric"},
    **{"int8": "smallint", "int16": "smallint", "int32": "integer", "int": "bigint", "uint": "bigint"},
    **{"decimal": "numeric", "date": "date", "timestamp": "timestamp", "time": "time", "duration": "interval"},
    **{"binary": "bytea", "large_binary": "bytea", "map": "jsonb", "struct": "jsonb"},
}
_server = {}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_duckdb(query, table, types=None):
    with duckdb.connect(config={"threads": 2}) as database:
        database.execute("SET TimeZone = 'America/St_Johns'")  # no result may depend on it
        rows = database.from_arrow(table)
        if types:
            declared = dict(zip(table.column_names, rows.types, strict=True)) | types
            database.execute(_creation(declared))
            rows.insert_into(quoted(TABLE))
        else:
            rows.create_view(TABLE)
        return _fetched(database.execute(query))


def in_sqlite(query, table, types=None):
    """Times are stored as ISO text, durations as seconds, and lists and maps as JSON."""

    def stored(value):
        if isinstance(value, list | dict):
            return _json(value)
        if isinstance(value, dt.timedelta):
            return value.total_seconds()
        if isinstance(value, Decimal):
            return float(value)
        return value.isoformat() if isinstance(value, dt.date | dt.time) else value

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(_creation(dict.fromkeys(table.column_names, "") | (types or {})))
        rows = [[*map(stored, row.values())] for row in table.to_pylist()]
        database.executemany(f"INSERT INTO {quoted(TABLE)} VALUES ({', '.join('?' * table.num_columns)})", rows)
        return _fetched(database.execute(query))


def in_postgresql(query, table, types=None):
    """Maps are stored as JSON. The extension citext, and the collation `caseless`, may be used in `types`."""

    def stored(value, kind):
        return _json(value) if kind == "jsonb" and isinstance(value, list | dict) else value

    declared = {field.name: _postgresql_type(field.type) for field in table.schema} | (types or {})
    with psycopg.connect(**_server["address"], options="-c TimeZone=America/St_Johns") as database:
        database.execute(_creation(declared))
        with database.cursor().copy(f"COPY {quoted(TABLE)} FROM STDIN") as copy:
            for row in table.to_pylist():
                copy.write_row([*map(stored, row.values(), declared.values())])
        return _fetched(database.execute(query))


ENGINES = {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgresql": in_postgresql}


def _creation(types):
    columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
    return f"CREATE TEMPORARY TABLE {quoted(TABLE)} ({columns})"


def _json(value):
    is_map = isinstance(value, list) and value and isinstance(value[0], tuple)
    return json.dumps(dict(value) if is_map else value, default=float)


def _postgresql_type(kind):
    if pa.types.is_dictionary(kind):
        return _postgresql_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _postgresql_type(kind.value_type) + "[]"
    if pa.types.is_timestamp(kind) and kind.tz:
        return "timestamptz"
    return next((name for start, name in _POSTGRESQL_TYPES.items() if str(kind).startswith(start)), "text")


def _fetched(cursor):
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


@pytest.fixture(params=ENGINES)
def dialect(request):
    if request.param == "postgresql":
        request.getfixturevalue("postgresql")
    return request.param


@pytest.fixture(scope="session")
def postgresql():
    """Run a throwaway server, which listens only on a socket in its own folder, and give its address."""
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *map(str, debian)]))
    if not initdb or WINDOWS:
        pytest.skip("PostgreSQL's server is not installed, or has no sockets in folders")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    # The path of a socket must be short, so this is not pytest's folder.
    with tempfile.TemporaryDirectory() as folder:

        def call(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "--pgdata", folder, *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        call("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        call("pg_ctl", "start", "--log=log", f"--options=-F -h '' -k {folder} -c jit=off")
        try:
            _server["address"] = {"host": folder, "user": "test", "dbname": "postgres"}
            with psycopg.connect(**_server["address"]) as database:
                database.execute("CREATE EXTENSION citext")
                options = "provider = icu, locale = 'und-u-ks-level1', deterministic = false"
                database.execute(f"CREATE COLLATION caseless ({options})")
            yield _server["address"]
        finally:
            call("pg_ctl", "stop", "--mode=immediate")
