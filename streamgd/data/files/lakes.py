"""Table formats that keep a log. Their folders also hold files that are no longer part of the table."""

import re
from collections.abc import Callable
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple

from streamgd.core.errors import DataError
from streamgd.data.files.delta import LOG, DeltaTable
from streamgd.data.files.file import StoredFile

ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[\da-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")


class Folders(NamedTuple):
    """All the folders below `root` in a store, so that none of them costs a request."""

    root: str
    paths: set[str]


class Lakes:
    """The tables that files are in. Each folder is looked at once."""

    def __init__(self) -> None:
        self._tables: dict[str, DeltaTable | None] = {}

    def current(
        self, files: list[StoredFile], folders: Folders | None, was_listed: Callable[[str], bool]
    ) -> list[StoredFile]:
        """Return the files without those that are in the folder of a table, but are no part of it."""
        kept = []
        for file in files:
            table = self._table_around(dirname(file.path), file, folders)
            if table is None or table.adopt(file):
                kept.append(file)
        for table in filter(None, dict.fromkeys(self._tables.values())):
            table.check_complete(was_listed)
        return kept

    def _table_around(self, folder: str, file: StoredFile, folders: Folders | None) -> DeltaTable | None:
        name = file.name.removesuffix(file.path) + folder if file.filesystem else folder
        if name not in self._tables:
            table = _table_at(name, folder, file.filesystem, folders)
            if table is None and dirname(folder) not in (folder, ""):
                table = self._table_around(dirname(folder), file, folders)
            self._tables[name] = table
        return self._tables[name]


def _table_at(name: str, folder: str, filesystem: Any, folders: Folders | None) -> DeltaTable | None:
    def has(child: str) -> bool:
        return _is_folder(f"{folder}/{child}", filesystem, folders)

    if has(LOG):
        return DeltaTable(name, folder, filesystem)
    if has(".hoodie"):
        raise _refusal(name, "a Hudi")
    if has("metadata") and any(map(ICEBERG_METADATA.fullmatch, _children(f"{folder}/metadata", filesystem))):
        raise _refusal(name, "an Iceberg")
    return None


def _refusal(name: str, kind: str) -> DataError:
    return DataError(
        f"{name} is {kind} table, whose files also hold rows that were deleted or replaced. "
        "Export it to Parquet, or pass its record batches from Python."
    )


def _is_folder(path: str, filesystem: Any, folders: Folders | None) -> bool:
    if folders and dirname(path).startswith(folders.root):
        return path in folders.paths
    try:
        return filesystem.get_file_info(path).type.name == "Directory" if filesystem else Path(path).is_dir()
    except OSError:  # a user may be allowed to see the data, and nothing above it
        return False


def _children(folder: str, filesystem: Any) -> list[str]:
    if filesystem is None:
        return [child.name for child in Path(folder).glob("*")]
    from pyarrow import fs

    return [info.base_name for info in filesystem.get_file_info(fs.FileSelector(folder))]
