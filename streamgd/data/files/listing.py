"""The files that a path, folder, glob or URL stands for, always in the same order."""

import glob
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from streamgd.core.errors import DataError, suggestion
from streamgd.core.messages import shown, without_secrets
from streamgd.data.files.delta import LOG
from streamgd.data.files.file import StoredFile, for_each, partition_keys, reading
from streamgd.data.files.lakes import Folders, Lakes
from streamgd.data.files.stream import Stream

URL = re.compile(r"[A-Za-z][\w+.-]+://")
WILDCARD = re.compile(r"[*?[]")
NOT_DATA = (".sgd", ".ckpt", ".lock", ".spool", ".tmp", ".crc", "_$folder$")
SURELY_DATA = (".csv", ".tsv", ".parquet", ".gz", ".zst", ".bz2", ".xz", ".zip")
MODEL_MAGIC = b"streamgd"
BRACKETS = str.maketrans({"[": "%5B", "]": "%5D"})


class Listing(NamedTuple):
    files: list[StoredFile]
    named: bool = False
    """It is one file, given by its name."""
    pattern: str = ""
    """An absolute glob, for which these are all the files that it matches or that are in a folder that it matches."""
    folders: Folders | None = None

    def covers(self, path: str) -> bool:
        return bool(self.pattern) and _fits(path.split("/"), self.pattern.rstrip("/").split("/"))


def list_files(locations: Sequence[str], temp_dir: Path | None) -> list[StoredFile]:
    lakes = Lakes()
    files = []
    for location in locations:
        name = without_secrets(location)
        with reading(name):
            listing = _list(location, temp_dir)
            found = data = listing.files if listing.named else _data_files(listing.files)
            # A shell turns a glob into names, but one name alone is surely the file that is meant.
            if not listing.named or (len(locations) > 1 and location.endswith(".parquet")):
                logs = [file for file in listing.files if _is_log(file)]  # these show a table that lacks all its files
                found = lakes.current(data + logs, listing.folders, listing.covers)
            if not data:
                raise DataError(f"{name} holds no data files.")
        files += found
    if not files:
        raise DataError(
            f"{without_secrets(locations[0])} is in a Delta table, but has none of the table's current files."
        )
    return files


def _list(location: str, temp_dir: Path | None) -> Listing:
    if location == "-":
        if sys.stdin is None:
            raise DataError("Standard input is closed, so there is no data to read from it.")
        return Listing([Stream("standard input", sys.stdin.buffer, temp_dir, owned=False)], named=True)
    if not URL.match(location):
        return _local(location, temp_dir)
    filesystem, path = _open_url(location)
    return _local(path, temp_dir) if filesystem.type_name == "local" else _remote(location, filesystem, path)


def _local(location: str, temp_dir: Path | None) -> Listing:
    path = Path(location)
    if not path.exists() and location.startswith("~"):
        path = path.expanduser()
    if path.is_dir():
        return Listing([_local_file(found, path) for found in _walk(path)], pattern=glob.escape(_absolute(path)))
    if path.exists():
        if not stat.S_ISREG(path.stat().st_mode):
            return Listing([Stream(location, path.open("rb"), temp_dir, owned=True)], named=True)
        return Listing([_local_file(path, path.parent)], named=True)
    if not WILDCARD.search(location):
        neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(f"There is no file or folder {location!r}.{suggestion(str(path), neighbours)}")
    root = Path(_fixed_part(path.as_posix()))
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        raise DataError(f"No file matches {location!r}.")
    pattern = "/".join([glob.escape(_absolute(root)).rstrip("/"), *path.relative_to(root).parts])
    paths = {found for match in matches for found in (_walk(match) if match.is_dir() else [match])}
    return Listing([_local_file(found, root) for found in paths], pattern=pattern)


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike os.walk, this does not pass over what it cannot read."""
    for path in folder.iterdir():
        if path.is_dir():
            if not _is_hidden_folder(path.name):
                yield from _walk(path)
            elif path.name == LOG:
                yield path
        elif not _is_hidden(path.name) and (path.is_file() or not path.exists()):
            yield path


def _absolute(path: Path) -> str:
    """Without "..", so that the folders above a file are those that it is in."""
    if ".." not in path.parts:
        return path.absolute().as_posix()
    after = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:after]).resolve().joinpath(*path.parts[after:]).as_posix()


def _local_file(path: Path, root: Path) -> StoredFile:
    status = path.stat()
    relative = PurePath(os.path.relpath(path, root)).as_posix()
    keys = partition_keys(path.as_posix())
    return StoredFile(str(path), _absolute(path), relative, status.st_size, status.st_mtime_ns, keys=keys)


def _open_url(url: str) -> tuple[Any, str]:
    from pyarrow import fs

    # The brackets of a glob are not allowed in the path of a URL.
    escaped = re.sub(r"^([^/]*//[^/]*)([^?]*)", lambda parts: parts[1] + parts[2].translate(BRACKETS), url)
    try:
        filesystem, path = fs.FileSystem.from_uri(escaped)
    except (ValueError, ImportError):
        # pyarrow's message repeats the URL, credentials and all.
        raise DataError(
            f"{shown(without_secrets(url))} is not a URL that can be opened. Those are s3://, gs://, abfs://, hdfs:// "
            "and file://, with special characters percent-encoded. Download other files first."
        ) from None
    return filesystem, path


def _remote(url: str, filesystem: Any, path: str) -> Listing:
    from pyarrow import fs

    def as_file(info: Any, root: str) -> StoredFile:
        name = f"{url.partition('://')[0]}://{info.path}"
        relative = info.path.removeprefix(root).lstrip("/")
        return StoredFile(name, info.path, relative, info.size, info.mtime_ns, filesystem, partition_keys(info.path))

    root = pattern = path.rstrip("/")
    top = filesystem.get_file_info(pattern)
    # Some programs mark a folder with an empty object of its name.
    if top.is_file and top.size:
        return Listing([as_file(top, root.rpartition("/")[0])], named=True)
    if top.type == fs.FileType.NotFound and WILDCARD.search(pattern):
        root = _fixed_part(pattern)
        top = filesystem.get_file_info(root)
    if top.type == fs.FileType.NotFound:
        raise DataError(f"There is no file or folder {without_secrets(url)!r}.")
    infos = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    files = [
        as_file(info, root)
        for info in infos
        if info.is_file and (root == pattern or _fits(info.path.split("/"), pattern.split("/")))
    ]
    folders = {info.path for info in infos if not info.is_file}
    return Listing(files, pattern=glob.escape(root) if root == pattern else pattern, folders=Folders(root, folders))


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


def _is_hidden_folder(name: str) -> bool:
    """Where writers keep their logs and unfinished files. A partition is data, whatever its key and value."""
    return "=" not in name and (name.startswith((".", "_")) or name.endswith(".tmp"))


def _is_log(file: StoredFile) -> bool:
    """Tell whether the first hidden part of a path is the log of a Delta table."""
    return LOG in file.relative and next(filter(_is_hidden_folder, file.relative.split("/")), None) == LOG


def _data_files(files: list[StoredFile]) -> list[StoredFile]:
    def is_data(file: StoredFile) -> bool:
        *folders, name = file.relative.split("/")
        if not file.size or _is_hidden(name) or any(map(_is_hidden_folder, folders)):
            return False
        return name.lower().endswith(SURELY_DATA) or file.peek(len(MODEL_MAGIC)) != MODEL_MAGIC

    return sorted(compress(files, for_each(is_data, files)), key=lambda file: file.relative.split("/"))
