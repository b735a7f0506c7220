"""Delta tables. `deltalake` gives a table's files and columns, and the files are then read like any Parquet files."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.data.files.file import StoredFile, partition_keys, reading
from streamgd.data.names import ColumnNames

LOG = "_delta_log"
HARMLESS_FEATURES = {"timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint", "vacuumProtocolCheck"}
"""What a reader can ignore. Any other feature is refused, unless the table shows that it is not in use."""
_ELSEWHERE = re.compile(r"/|\.\./|[A-Za-z][\w+.-]*:/")
"""How the path of a file outside the table's folder starts. deltalake does not resolve these either."""


class DeltaTable:
    """The latest version of a table."""

    def __init__(self, name: str, folder: str, filesystem: Any) -> None:
        self.name = name
        self._folder = folder
        self._filesystem = filesystem
        with self._opened(history=False) as table:
            actions, metadata = _actions(table), table.metadata()
            self._check_features(table, actions)
            self._version = table.version()
            self.columns = ColumnNames(name, [field.name for field in table.schema().fields])
        self.prefix = f"delta:{metadata.id}/"
        """How the places of its files start, wherever the table is moved."""
        self.partitions = {key: actions[f"partition.{key}"].combine_chunks() for key in metadata.partition_columns}
        self._rows = {place: row for row, place in enumerate(self._places(actions))}
        self.places = set(self._rows)
        self._unseen = set(self._rows)

    @contextmanager
    def _opened(self, history: bool) -> Iterator[Any]:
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
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise DataError(f"{self.name} is a Delta table whose log cannot be read: {cause}.") from None

    def _copy_log(self, copy: Path, history: bool) -> Path:
        """deltalake takes no pyarrow file system, and would look for credentials in its own way. So it gets a copy."""
        from pyarrow import fs

        infos = self._filesystem.get_file_info(fs.FileSelector(f"{self._folder}/{LOG}", recursive=True))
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
        features = set(table.protocol().reader_features or ()) - HARMLESS_FEATURES - {"columnMapping"}
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        vectors = [actions[name] for name in actions.column_names if name.startswith("deletion_vector")]
        if vectors and all(column.null_count == len(column) for column in vectors):
            features.discard("deletionVectors")
        if any(map(_ELSEWHERE.match, actions["path"].to_pylist())):
            features.add("files outside its folder, as a shallow clone does")
        if features:
            words = " and ".join(re.sub("(?=[A-Z])", " ", feature).lower() for feature in sorted(features))
            raise DataError(
                f"{self.name} is a Delta table that uses {words}, so its files alone would be misread. "
                "Export it to Parquet, or pass its record batches from Python."
            )

    def _places(self, actions: pa.Table) -> list[str]:
        return [self.prefix + unquote(path) for path in actions["path"].to_pylist()]

    def place_of(self, file: StoredFile) -> str:
        return self.prefix + file.path.removeprefix(f"{self._folder}/")

    def name_of(self, place: str) -> str:
        return f"{self.name}/{place.removeprefix(self.prefix)}"

    def partition_value(self, file: StoredFile, key: str) -> pa.Array:
        """Return the one value that a partition column has in a file, in the type that the schema gives it."""
        return self.partitions[key].slice(self._rows[self.place_of(file)], 1)

    def adopt(self, file: StoredFile) -> bool:
        """Return whether a file is part of the table. If so, the log gives its partitions, and not its folders."""
        place = self.place_of(file)
        if place not in self._rows:
            return False
        inside = partition_keys(place)
        file.keys = {key: value for key, value in file.keys.items() if key not in inside}
        file.keys |= {key: self.partition_value(file, key).cast(pa.string())[0].as_py() for key in self.partitions}
        file.table = self
        self._unseen.discard(place)
        return True

    def check_complete(self, was_listed: Callable[[str], bool]) -> None:
        """Refuse a table if the listing of a folder or glob should have found a file of it, and did not."""
        for inner in sorted(place.removeprefix(self.prefix) for place in self._unseen):
            if was_listed(f"{self._folder}/{inner}"):
                raise DataError(f"{self.name} is a Delta table whose file {inner} is missing.")

    def before_last_removal(self, places: set[str]) -> set[str]:
        """Return those of these files that may hold rows of removed ones, as after compaction or an update.

        They are all but those that came after the last version that removed a file.
        """
        from deltalake.exceptions import DeltaError

        later = self.places
        with self._opened(history=True) as table:
            for version in reversed(range(self._version)):
                try:
                    table.load_as_version(version)
                    earlier = set(self._places(_actions(table)))
                except DeltaError:  # that version has left the log
                    break
                if places.isdisjoint(later) or not earlier <= later:
                    break
                later = earlier
        return places & later


def _actions(table: Any) -> pa.Table:
    """Return a row for each file of the version that is loaded."""
    return pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
