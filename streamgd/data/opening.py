"""Whatever a user calls data, as a `Source`.

This is the package's entry. Paths and URLs go to `files/`, and tables and dict rows to `memory/`.
"""

import os
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from streamgd.core.errors import DataError, UsageError
from streamgd.core.messages import without_secrets
from streamgd.data.files.listing import list_files
from streamgd.data.memory.frames import batches_of, is_row, is_table
from streamgd.data.memory.matrices import as_columns, is_matrix
from streamgd.data.memory.rows import frame_of, frames_of
from streamgd.data.memory.tables import TablesInMemory
from streamgd.data.options import ReadOptions
from streamgd.data.source import Source
from streamgd.data.source_files import ListedFiles


def open_source(data: Any, options: ReadOptions, expected: Sequence[str] = (), temp_dir: Path | None = None) -> Source:
    """Open paths, folders, globs, URLs, "-", a table, or an iterable of tables or of rows.

    `expected` names columns that are known to be there, by which a text's header is found.
    `temp_dir` takes the copy of a Parquet or zip file that comes through a pipe.
    """
    if is_matrix(data):
        data = as_columns(data, expected)
    if not is_table(data) and hasattr(data, "__arrow_c_stream__"):
        data = batches_of(data)
    if _is_location(data):
        data = [data]
    if is_table(data) or not isinstance(data, Iterable):
        return Source("the table", TablesInMemory([data], options, "the table"), options)
    items = iter(data)
    first = list(islice(items, 1))
    if not first:
        raise DataError("The data has no rows: it holds no file, table or row.")
    if _is_location(first[0]):
        return _open_files([*first, *items], options, expected, temp_dir)
    if not isinstance(data, list | tuple):
        data = chain(first, items)
        if is_row(first[0]):
            return Source("the data", TablesInMemory(frames_of(data, options, expected), options, "the data"), options)
    elif any(map(is_row, data)):
        return Source("the data", TablesInMemory([frame_of(data, options, expected)], options, "the data"), options)
    return Source("the data", TablesInMemory(data, options), options)


def _is_location(data: Any) -> bool:
    """Return whether this names a file, folder, glob or URL."""
    return isinstance(data, str | os.PathLike)


def _open_files(given: list[Any], options: ReadOptions, expected: Sequence[str], temp_dir: Path | None) -> Source:
    """Return the source of the files at these locations, named after the first."""
    if not all(map(_is_location, given)):
        raise UsageError("Data is either files or tables, not some of each.")
    locations = list(map(os.fsdecode, given))
    if locations.count("-") > 1:
        raise UsageError("Standard input (-) can be named only once.")
    files = list_files(locations, temp_dir)
    name = files[0].name if len(files) == 1 else without_secrets(locations[0])
    if len(locations) > 1:
        name += f" (with {len(locations) - 1:,} more)"
    return Source(name, ListedFiles(files, options, expected), options)
