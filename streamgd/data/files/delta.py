"""Delta tables: which files a table has now, and its columns and partitions.

The library `deltalake` reads the table's log. The files are then read like any Parquet files. `lakes.py` finds the
tables. A file's *address* is the table's id and the file's path inside it, which stay the same when the table moves.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.data.files.errors import cause_of, reading
from streamgd.data.files.partitions import Partition, partition_of
from streamgd.data.names import ColumnNames

LOG_FOLDER = "_delta_log"
_HARMLESS_FEATURES = {"timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint", "vacuumProtocolCheck"}
"""What a reader can ignore. Any other feature is refused, unless the table shows that it is not in use."""
_OUTSIDE_PATH = re.compile(r"/|\.\./|[A-Za-z][\w+.-]*:/")
"""How the path of a file outside the table's folder starts. deltalake does not resolve these either."""


class DeltaTable:
    """The latest version of the table in `folder`, which messages call `name`. No `filesystem` means the local one."""

    def __init__(self, name: str, folder: str, filesystem: Any) -> None:
        self.name = name
        self._folder = folder
        self._filesystem = filesystem
        with self._open(history=False) as table:
            actions, metadata = _add_actions(table), table.metadata()
            self._check_features(table, actions)
            self._version = table.version()
            self.columns = ColumnNames(name, [field.name for field in table.schema().fields])
        self.prefix = f"delta:{metadata.id}/"
        """How the addresses of its files start, wherever the table is moved."""
        self.partitions = {key: actions[f"partition.{key}"].combine_chunks() for key in metadata.partition_columns}
        """The values of each partition column, with one for each file."""
        self._positions = {address: position for position, address in enumerate(self._addresses_in(actions))}
        self.addresses = set(self._positions)

    @contextmanager
    def _open(self, history: bool) -> Iterator[Any]:
        """Yield deltalake's table. Without `history`, its earlier versions may be out of reach."""
        try:
            import deltalake
        except ImportError:
            raise DataError(
                f"{self.name} is a Delta table, which needs deltalake. Install streamgd with its delta extra."
            ) from None
        try:
            with reading(self.name), tempfile.TemporaryDirectory() as copy:
                yield deltalake.DeltaTable(self._copy_log(Path(copy), history) if self._filesystem else self._folder)
        except deltalake.exceptions.DeltaError as error:
            raise DataError(f"{self.name} is a Delta table whose log cannot be read: {cause_of(error)}.") from None

    def _copy_log(self, copy: Path, history: bool) -> Path:
        """Copy the log from the store into the local folder `copy`, and return that folder.

        deltalake takes no pyarrow file system, and would look for credentials in its own way. Without `history`, the
        copy starts at the log's last checkpoint.
        """
        from pyarrow import fs

        infos = self._filesystem.get_file_info(fs.FileSelector(f"{self._folder}/{LOG_FOLDER}", recursive=True))
        # ColumnNames start with their version in 20 digits, so they sort by it. Those that start with _ are only hints.
        infos = [info for info in infos if info.is_file and not info.base_name.startswith("_")]
        checkpoints = [info.base_name[:20] for info in infos if re.match(r"\d{20}\.checkpoint\.", info.base_name)]
        first = "" if history else max(checkpoints, default="")
        for info in infos:
            inner = Path(info.path.removeprefix(f"{self._folder}/"))
            if ".." not in inner.parts and info.base_name >= first:
                (copy / inner).parent.mkdir(parents=True, exist_ok=True)
                with self._filesystem.open_input_stream(info.path) as stream:
                    (copy / inner).write_bytes(stream.read())
        return copy

    def _check_features(self, table: Any, actions: pa.Table) -> None:
        """Raise DataError if the table uses a feature under which its files alone would be misread."""
        features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES - {"columnMapping"}
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        vectors = [actions[name] for name in actions.column_names if name.startswith("deletion_vector")]
        if vectors and all(column.null_count == len(column) for column in vectors):
            features.discard("deletionVectors")
        if any(map(_OUTSIDE_PATH.match, actions["path"].to_pylist())):
            features.add("files outside its folder, as a shallow clone does")
        if features:
            words = " and ".join(re.sub("(?=[A-Z])", " ", feature).lower() for feature in sorted(features))
            raise DataError(
                f"{self.name} is a Delta table that uses {words}, so its files alone would be misread. "
                "Export it to Parquet, or pass its record batches from Python."
            )

    def _addresses_in(self, actions: pa.Table) -> list[str]:
        """Return the address of each file that these actions add."""
        return [self.prefix + unquote(path) for path in actions["path"].to_pylist()]

    def address_of(self, path: str) -> str:
        """Return the address that a file at this path in the table's folder has."""
        return self.prefix + path.removeprefix(f"{self._folder}/")

    def name_of(self, address: str) -> str:
        """Return what messages call the file at an address."""
        return f"{self.name}/{address.removeprefix(self.prefix)}"

    def partition_value(self, path: str, key: str) -> pa.Array:
        """Return the one value that a partition column has in a file, in the type that the schema gives it."""
        return self.partitions[key].slice(self._positions[self.address_of(path)], 1)

    def partition_of(self, path: str, by_folders: Partition) -> Partition:
        """Return a file's partition: what the log says, and what the folders above the table add."""
        inside = partition_of(self.address_of(path))
        above = {key: value for key, value in by_folders.items() if key not in inside}
        return above | {key: self.partition_value(path, key).cast(pa.string())[0].as_py() for key in self.partitions}

    def check_complete(self, unlisted: set[str], is_covered: Callable[[str], bool]) -> None:
        """Raise DataError if a listing covers the path of one of the `unlisted` addresses: that file is missing."""
        for inner in sorted(address.removeprefix(self.prefix) for address in unlisted):
            if is_covered(f"{self._folder}/{inner}"):
                raise DataError(f"{self.name} is a Delta table whose file {inner} is missing.")

    def added_until_last_removal(self, addresses: set[str]) -> set[str]:
        """Return those of these files that were added before or with the last version that removed a file.

        They may hold rows of removed files, as after compaction or an update.
        """
        from deltalake.exceptions import DeltaError

        later = self.addresses
        with self._open(history=True) as table:
            for version in reversed(range(self._version)):
                try:
                    table.load_as_version(version)
                    earlier = set(self._addresses_in(_add_actions(table)))
                except DeltaError:  # that version has left the log
                    break
                if addresses.isdisjoint(later) or not earlier <= later:
                    break
                later = earlier
        return addresses & later


def _add_actions(table: Any) -> pa.Table:
    """Return the log's `add` actions: a row for each file of the version that is loaded."""
    return pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
