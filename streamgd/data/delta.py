"""Delta tables. `deltalake` says which files make up a table, and they are then read like any Parquet files."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamgd.data.storage import File, reading
from streamgd.errors import DataError
from streamgd.values import arrow

LOG = "_delta_log"
HARMLESS_FEATURES = {"timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint", "vacuumProtocolCheck"}
"""What a reader can ignore. Any other feature is refused, unless the table shows that it is not in use."""


class DeltaTable:
    """The latest version of a table."""

    def __init__(self, name: str, folder: str, filesystem: Any) -> None:
        self.name = name
        self._folder = folder
        self._filesystem = filesystem
        try:
            import deltalake
        except ImportError:
            raise DataError(
                f"{name} is a Delta table, which needs deltalake. Install streamgd with its delta extra."
            ) from None
        try:
            with tempfile.TemporaryDirectory() as copy:
                table = deltalake.DeltaTable(self._copy_log(Path(copy)) if filesystem else folder)
                actions = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
                self._check_features(table, actions)
                metadata = table.metadata()
        except deltalake.exceptions.DeltaError as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise DataError(f"{name} is a Delta table whose log cannot be read: {cause}.") from None
        self.prefix = f"delta:{metadata.id}/"
        """How the places of its files start, wherever the table is moved."""
        columns = {key: actions[f"partition.{key}"] for key in metadata.partition_columns if len(actions)}
        self.partitions = set(columns)
        self.text_partitions = {key for key, column in columns.items() if arrow.is_text(column.type)}
        values = {key: column.cast(pa.string()).to_pylist() for key, column in columns.items()}
        self._keys = {
            unquote(path): {key: values[key][row] for key in values}
            for row, path in enumerate(actions["path"].to_pylist())
        }
        self._unseen = set(self._keys)

    def _check_features(self, table: Any, actions: pa.Table) -> None:
        features = set(table.protocol().reader_features or ()) - HARMLESS_FEATURES - {"columnMapping"}
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        vectors = [actions[name] for name in actions.column_names if name.startswith("deletion_vector")]
        if vectors and all(column.null_count == len(column) for column in vectors):
            features.discard("deletionVectors")
        if features:
            words = " and ".join(re.sub("(?=[A-Z])", " ", feature).lower() for feature in sorted(features))
            raise DataError(
                f"{self.name} is a Delta table that uses {words}, so its files alone would be misread. "
                "Export it to Parquet, or pass its record batches from Python."
            )

    def _log(self) -> tuple[Any, list[Any]]:
        """The file system of the log, and its files in order."""
        from pyarrow import fs

        filesystem = self._filesystem or fs.LocalFileSystem()
        infos = filesystem.get_file_info(fs.FileSelector(f"{self._folder}/{LOG}", recursive=True))
        return filesystem, sorted((info for info in infos if info.is_file), key=lambda info: info.path)

    def _copy_log(self, copy: Path) -> Path:
        """With a copy from the last checkpoint on, deltalake needs no credentials of its own."""
        filesystem, infos = self._log()
        first = 0
        if hint := next((info for info in infos if info.base_name == "_last_checkpoint"), None):
            with filesystem.open_input_stream(hint.path) as stream:
                first = json.loads(stream.read())["version"]
        for info in infos:
            version = info.base_name.partition(".")[0]
            inner = Path(info.path.removeprefix(f"{self._folder}/"))
            if ".." not in inner.parts and (not version.isdigit() or int(version) >= first):
                (copy / inner).parent.mkdir(parents=True, exist_ok=True)
                with filesystem.open_input_stream(info.path) as stream:
                    (copy / inner).write_bytes(stream.read())
        return copy

    def _inner(self, file: File) -> str:
        return file.path.removeprefix(f"{self._folder}/")

    def adopt(self, file: File) -> bool:
        """Whether a file is part of the table. If so, it gets the table's values for the partitions."""
        inner = self._inner(file)
        if inner not in self._keys:
            return False
        file.keys = file.keys | self._keys[inner]
        file.table = self
        self._unseen.discard(inner)
        return True

    def check_complete(self, listed: str) -> None:
        """After all the files of a folder have been offered, none of the table's may be lacking from it."""
        for inner in sorted(self._unseen):
            if f"{self._folder}/{inner}".startswith(f"{listed}/"):
                raise DataError(f"{self.name} is a Delta table whose file {inner} is missing, or is stored elsewhere.")

    def place_of(self, file: File) -> str:
        return self.prefix + self._inner(file)

    def places(self) -> set[str]:
        return {self.prefix + inner for inner in self._keys}

    def name_of(self, place: str) -> str:
        return f"{self.name}/{place.removeprefix(self.prefix)}"

    def made_from(self, removed: set[str]) -> set[str]:
        """The places of the files that may hold rows of these removed ones, as after compaction or an update."""
        if not removed:
            return set()
        commits = list(self._commits())
        derived = set(removed)
        if removed.difference(*(gone for _, gone in commits)):
            # That commit has left the log, so any file that is as old may have come from it.
            known = self.places().union(*(gone for _, gone in commits))
            derived |= known.difference(*(added for added, _ in commits))
        for added, gone in commits:
            if not derived.isdisjoint(gone):
                derived |= added
        return derived

    def _commits(self) -> Iterator[tuple[set[str], set[str]]]:
        """The places that each commit added and removed, which deltalake's history does not give."""
        with reading(self.name):
            filesystem, infos = self._log()
            for info in infos:
                if re.search(rf"/{LOG}/\d{{20}}\.json$", info.path):
                    with filesystem.open_input_stream(info.path) as stream:
                        actions = [json.loads(line) for line in stream.read().splitlines() if line.strip()]
                    added, gone = (
                        {self.prefix + unquote(action[verb]["path"]) for action in actions if action.get(verb)}
                        for verb in ("add", "remove")
                    )
                    yield added, gone
