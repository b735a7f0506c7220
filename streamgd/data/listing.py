"""The files that a path, folder, glob or URL stands for, always in the same order."""

import glob
import os
import re
import stat
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from urllib.parse import unquote

from streamgd.data.names import shown
from streamgd.data.storage import File, Stream, public, reading
from streamgd.errors import DataError, suggestion

URL = re.compile(r"[A-Za-z][\w+.-]+://")
WILDCARD = re.compile(r"[*?[]")
NOT_DATA = (".sgd", ".ckpt", ".lock", ".spool", ".tmp", ".crc", "_$folder$")
SURELY_DATA = (".csv", ".tsv", ".parquet", ".gz", ".zst", ".bz2", ".xz", ".zip")
MODEL_MAGIC = b"streamgd"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_files(location: str, temp_dir: Path | None) -> list[File]:
    if location == "-":
        return [Stream("standard input", sys.stdin.buffer, temp_dir, owned=False)]
    name = public(location)
    with reading(name):
        files = _remote(location) if URL.match(location) else _local(location, temp_dir)
    if not files:
        raise DataError(f"{name} holds no data files.")
    return files


def _local(location: str, temp_dir: Path | None) -> list[File]:
    path = Path(location)
    if not path.exists() and location.startswith("~"):
        path = path.expanduser()
    if path.is_dir():
        return _data_files([_local_file(found, path) for found in _walk(path)])
    if path.exists():
        if not stat.S_ISREG(path.stat().st_mode):
            return [Stream(location, path.open("rb"), temp_dir, owned=True)]
        return [_local_file(path, path.parent)]
    if not WILDCARD.search(location):
        neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(f"There is no file or folder {location!r}.{suggestion(str(path), neighbours)}")
    root = Path(_fixed_part(path.as_posix()))
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        raise DataError(f"No file matches {location!r}.")
    paths = {found for match in matches for found in (_walk(match) if match.is_dir() else [match])}
    return _data_files([_local_file(found, root) for found in paths])


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike os.walk, this does not pass over what it cannot read."""
    for path in folder.iterdir():
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _walk(path)
        elif path.is_file() or not path.exists():
            yield path


def _local_file(path: Path, root: Path) -> File:
    status = path.stat()
    relative = PurePath(os.path.relpath(path, root)).as_posix()
    keys = partition_keys(path.as_posix())
    return File(str(path), str(path.absolute()), relative, status.st_size, status.st_mtime_ns, keys=keys)


def _remote(url: str) -> list[File]:
    from pyarrow import fs

    try:
        filesystem, path = fs.FileSystem.from_uri(url)
    except (ValueError, ImportError):
        # pyarrow's message repeats the URL, credentials and all.
        raise DataError(
            f"{shown(public(url))} is not a URL that can be opened. Those are s3://, gs://, abfs://, hdfs:// "
            "and file://, with special characters percent-encoded. Download other files first."
        ) from None
    scheme = url.partition("://")[0]
    pattern = path.rstrip("/")
    root, top = pattern, filesystem.get_file_info(pattern)
    if top.type == fs.FileType.NotFound and WILDCARD.search(pattern):
        root = _fixed_part(pattern)
        top = filesystem.get_file_info(root)
    if top.type == fs.FileType.NotFound:
        raise DataError(f"There is no file or folder {public(url)!r}.")
    single = top.is_file and root == pattern
    if single:
        infos, root = [top], root.rpartition("/")[0]
    else:
        infos = filesystem.get_file_info(fs.FileSelector(root, recursive=True))
    files = [
        File(
            f"{scheme}://{info.path}",
            info.path,
            info.path.removeprefix(root).lstrip("/"),
            info.size,
            info.mtime_ns,
            None if scheme == "file" else filesystem,
            partition_keys(info.path),
        )
        for info in infos
        if info.is_file and (single or root == pattern or _fits(info.path.split("/"), pattern.split("/")))
    ]
    return files if single else _data_files(files)


def _fixed_part(pattern: str) -> str:
    """The folder above the first wildcard."""
    before = WILDCARD.split(pattern)[0]
    return before.rpartition("/")[0] or ("/" if before.startswith("/") else ".")


def _fits(parts: list[str], pattern: list[str]) -> bool:
    """Whether a glob matches a path or one of the folders that it is in."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(NOT_DATA)


def _data_files(files: list[File]) -> list[File]:
    def is_data(file: File) -> bool:
        if not file.size or any(map(_is_hidden, file.relative.split("/"))):
            return False
        return file.relative.lower().endswith(SURELY_DATA) or file.peek(len(MODEL_MAGIC)) != MODEL_MAGIC

    return sorted(filter(is_data, files), key=lambda file: file.relative.split("/"))


def partition_keys(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value == HIVE_NULL else unquote(value) for key, is_pair, value in pairs if key and is_pair
    }
