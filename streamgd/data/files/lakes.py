"""Table formats that keep a log, whose folders also hold files that are no longer part of the table.

`listing.py` passes the files that it finds through `Lakes`. Of a Delta table only the current files are kept, and
Iceberg and Hudi tables are refused.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple

from streamgd.core.errors import DataError
from streamgd.data.files.delta import LOG_FOLDER, DeltaTable
from streamgd.data.files.file import StoredFile

_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[\da-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")


class Folders(NamedTuple):
    """The paths of all folders below `root` in a store, so that to ask for one of them costs no request."""

    root: str
    paths: set[str]


class Lakes:
    """Finds the tables that listed files lie in. Each folder is looked at once."""

    def __init__(self) -> None:
        self._tables: dict[str, DeltaTable | None] = {}
        """The table that each folder lies in, by the folder's path or URL."""
        self._unlisted: dict[DeltaTable, set[str]] = {}
        """The addresses of each table's files that no listing has shown so far."""

    def keep_current(
        self, files: list[StoredFile], folders: Folders | None, is_covered: Callable[[str], bool]
    ) -> list[StoredFile]:
        """Return the files without those that lie in the folder of a table but are no part of it.

        `is_covered` tells whether the listing would have found a path. A table that lacks such a file is refused.
        """
        kept = []
        for file in files:
            table = self._find_table(dirname(file.path), file, folders)
            if table is None:
                kept.append(file)
            elif (address := table.address_of(file.path)) in table.addresses:
                kept.append(replace(file, table=table, partition=table.partition_of(file.path, file.partition)))
                self._unlisted[table].discard(address)
        for table, unlisted in self._unlisted.items():
            table.check_complete(unlisted, is_covered)
        return kept

    def _find_table(self, folder: str, file: StoredFile, folders: Folders | None) -> DeltaTable | None:
        """Return the table that is at this folder of a file's path, or at one above it."""
        name = file.name.removesuffix(file.path) + folder if file.filesystem else folder
        if name not in self._tables:
            table = _open_table(name, folder, file.filesystem, folders)
            if table:
                self._unlisted[table] = set(table.addresses)
            elif dirname(folder) not in (folder, ""):
                table = self._find_table(dirname(folder), file, folders)
            self._tables[name] = table
        return self._tables[name]


def _open_table(name: str, folder: str, filesystem: Any, folders: Folders | None) -> DeltaTable | None:
    """Return the Delta table whose root is this folder, or None. Raises DataError at a Hudi or Iceberg table."""

    def has_folder(child: str) -> bool:
        return _is_folder(f"{folder}/{child}", filesystem, folders)

    if has_folder(LOG_FOLDER):
        return DeltaTable(name, folder, filesystem)
    if has_folder(".hoodie"):
        raise _unsupported(name, "a Hudi")
    if has_folder("metadata") and any(map(_ICEBERG_METADATA.fullmatch, _names_in(f"{folder}/metadata", filesystem))):
        raise _unsupported(name, "an Iceberg")
    return None


def _unsupported(name: str, kind: str) -> DataError:
    """Return the error for a kind of table whose log we cannot read."""
    return DataError(
        f"{name} is {kind} table, whose files also hold rows that were deleted or replaced. "
        "Export it to Parquet, or pass its record batches from Python."
    )


def _is_folder(path: str, filesystem: Any, folders: Folders | None) -> bool:
    """Return whether there is a folder at this path. A store is asked only if `folders` do not reach there."""
    if folders and dirname(path).startswith(folders.root):
        return path in folders.paths
    try:
        return filesystem.get_file_info(path).type.name == "Directory" if filesystem else Path(path).is_dir()
    except OSError:  # a user may be allowed to see the data, and nothing above it
        return False


def _names_in(folder: str, filesystem: Any) -> list[str]:
    """Return the names of the files and folders that are directly in a folder."""
    if filesystem is None:
        return [child.name for child in Path(folder).glob("*")]
    from pyarrow import fs

    return [info.base_name for info in filesystem.get_file_info(fs.FileSelector(folder))]
