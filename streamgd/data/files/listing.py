"""The files that a path, folder, glob or URL stands for, always in the same order.

`open_source` calls `list_files`. Hidden and unfinished files and streamgd's own are left out here, and those that a
Delta table has removed by `lakes.py`.
"""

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
from streamgd.core.messages import short_repr, without_secrets
from streamgd.data.files.delta import LOG_FOLDER
from streamgd.data.files.errors import reading
from streamgd.data.files.file import StoredFile, map_files
from streamgd.data.files.lakes import Folders, Lakes
from streamgd.data.files.partitions import partition_of
from streamgd.data.files.pipe import Pipe

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
_WILDCARD = re.compile(r"[*?[]")
_NOT_DATA = (".sgd", ".ckpt", ".lock", ".spool", ".tmp", ".crc", "_$folder$")
_SURELY_DATA = (".csv", ".tsv", ".parquet", ".gz", ".zst", ".bz2", ".xz", ".zip")
"""Files with these endings are not opened to see whether they are a model."""
_MODEL_MAGIC = b"streamgd"
_ESCAPE_BRACKETS = str.maketrans({"[": "%5B", "]": "%5D"})


class _Listing(NamedTuple):
    """What one path, folder, glob or URL has matched, before files that are no data are left out."""

    files: list[StoredFile]
    named: bool = False
    """Whether it is one file, given by its name."""
    pattern: str = ""
    """An absolute glob, for which these are all the files that it matches or that are in a folder that it matches."""
    folders: Folders | None = None
    """The folders that the listing of a store has shown."""

    def covers(self, path: str) -> bool:
        """Return whether the listing would have found a file at this path."""
        return bool(self.pattern) and _glob_covers(path.split("/"), self.pattern.rstrip("/").split("/"))


def list_files(locations: Sequence[str], temp_dir: Path | None) -> list[StoredFile]:
    """Return the data files at these paths, globs or URLs. A pipe that must seek is copied to `temp_dir`."""
    lakes = Lakes()
    files = []
    for location in locations:
        name = without_secrets(location)
        with reading(name):
            listing = _list(location, temp_dir)
            found = data = listing.files if listing.named else _data_files(listing.files)
            # A shell turns a glob into names, but one name alone is surely the file that is meant.
            if not listing.named or (len(locations) > 1 and location.endswith(".parquet")):
                # A log shows a table even if it lacks all its files.
                logs = [file for file in listing.files if _is_delta_log(file)]
                found = lakes.keep_current(data + logs, listing.folders, listing.covers)
            if not data:
                raise DataError(f"{name} holds no data files.")
        files += found
    if not files:
        raise DataError(
            f"{without_secrets(locations[0])} is in a Delta table, but has none of the table's current files."
        )
    return files


def _list(location: str, temp_dir: Path | None) -> _Listing:
    """List one location, where "-" is standard input."""
    if location == "-":
        if sys.stdin is None:
            raise DataError("Standard input is closed, so there is no data to read from it.")
        return _Listing([Pipe("standard input", sys.stdin.buffer, temp_dir, owned=False)], named=True)
    if not _URL.match(location):
        return _list_local(location, temp_dir)
    filesystem, path = _open_url(location)
    return _list_local(path, temp_dir) if filesystem.type_name == "local" else _list_remote(location, filesystem, path)


def _list_local(location: str, temp_dir: Path | None) -> _Listing:
    """List a local file, named pipe, folder or glob. A path that exists is never taken for a glob."""
    path = Path(location)
    if not path.exists() and location.startswith("~"):
        path = path.expanduser()
    if path.is_dir():
        return _Listing([_local_file(found, path) for found in _walk(path)], pattern=glob.escape(_absolute(path)))
    if path.exists():
        if not stat.S_ISREG(path.stat().st_mode):
            return _Listing([Pipe(location, path.open("rb"), temp_dir, owned=True)], named=True)
        return _Listing([_local_file(path, path.parent)], named=True)
    if not _WILDCARD.search(location):
        neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(f"There is no file or folder {location!r}.{suggestion(str(path), neighbours)}")
    root = Path(_folder_above_wildcards(path.as_posix()))
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        raise DataError(f"No file matches {location!r}.")
    pattern = "/".join([glob.escape(_absolute(root)).rstrip("/"), *path.relative_to(root).parts])
    paths = {found for match in matches for found in (_walk(match) if match.is_dir() else [match])}
    return _Listing([_local_file(found, root) for found in paths], pattern=pattern)


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder that are not hidden, and the folders of Delta logs.

    Unlike `os.walk`, this does not pass over what it cannot read.
    """
    for path in folder.iterdir():
        if path.is_dir():
            if not _is_hidden_folder(path.name):
                yield from _walk(path)
            elif path.name == LOG_FOLDER:
                yield path
        elif not _is_hidden_file(path.name) and (path.is_file() or not path.exists()):
            yield path


def _absolute(path: Path) -> str:
    """Return the absolute path without "..", so that the folders in it are those that the file is in."""
    if ".." not in path.parts:
        return path.absolute().as_posix()
    after = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:after]).resolve().joinpath(*path.parts[after:]).as_posix()


def _local_file(path: Path, root: Path) -> StoredFile:
    """Describe a local file that was found below the folder `root`."""
    status = path.stat()
    relative = PurePath(os.path.relpath(path, root)).as_posix()
    partition = partition_of(path.as_posix())
    return StoredFile(str(path), _absolute(path), relative, status.st_size, status.st_mtime_ns, partition=partition)


def _open_url(url: str) -> tuple[Any, str]:
    """Return the pyarrow file system of a URL, and the path in it."""
    from pyarrow import fs

    # The brackets of a glob are not allowed in the path of a URL.
    escaped = re.sub(r"^([^/]*//[^/]*)([^?]*)", lambda parts: parts[1] + parts[2].translate(_ESCAPE_BRACKETS), url)
    try:
        filesystem, path = fs.FileSystem.from_uri(escaped)
    except (ValueError, ImportError):
        # pyarrow's message repeats the URL, credentials and all.
        raise DataError(
            f"{short_repr(without_secrets(url))} is not a URL that can be opened. Those are s3://, gs://, abfs://, "
            "hdfs:// and file://, with special characters percent-encoded. Download other files first."
        ) from None
    return filesystem, path


def _list_remote(url: str, filesystem: Any, path: str) -> _Listing:
    """List a file, folder or glob in an object store."""
    from pyarrow import fs

    def as_file(info: Any, root: str) -> StoredFile:
        name = f"{url.partition('://')[0]}://{info.path}"
        relative = info.path.removeprefix(root).lstrip("/")
        return StoredFile(name, info.path, relative, info.size, info.mtime_ns, filesystem, partition_of(info.path))

    root = pattern = path.rstrip("/")
    top = filesystem.get_file_info(pattern)
    # Some programs mark a folder with an empty object of its name.
    if top.is_file and top.size:
        return _Listing([as_file(top, root.rpartition("/")[0])], named=True)
    if top.type == fs.FileType.NotFound and _WILDCARD.search(pattern):
        root = _folder_above_wildcards(pattern)
        top = filesystem.get_file_info(root)
    if top.type == fs.FileType.NotFound:
        raise DataError(f"There is no file or folder {without_secrets(url)!r}.")
    infos = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    files = [
        as_file(info, root)
        for info in infos
        if info.is_file and (root == pattern or _glob_covers(info.path.split("/"), pattern.split("/")))
    ]
    folders = {info.path for info in infos if not info.is_file}
    return _Listing(files, pattern=glob.escape(root) if root == pattern else pattern, folders=Folders(root, folders))


def _folder_above_wildcards(pattern: str) -> str:
    """Return the deepest folder of a glob that has no wildcard in its path."""
    before = _WILDCARD.split(pattern)[0]
    folder, slash, _ = before.rpartition("/")
    is_top = folder == PurePath(folder).drive  # without their slash, "/" and "C:/" mean the current folder
    return (folder + slash if is_top else folder) or "."


def _glob_covers(parts: list[str], pattern: list[str]) -> bool:
    """Return whether a glob matches a path or one of the folders that it is in. Both are split at slashes."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _glob_covers(parts, pattern[1:]) or _glob_covers(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _glob_covers(parts[1:], pattern[1:])


def _is_hidden_file(name: str) -> bool:
    """Return whether a file's name marks it as hidden, unfinished or streamgd's own."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(_NOT_DATA)


def _is_hidden_folder(name: str) -> bool:
    """Return whether writers keep logs or unfinished files in such a folder. A partition is never hidden."""
    return "=" not in name and (name.startswith((".", "_")) or name.endswith(".tmp"))


def _is_delta_log(file: StoredFile) -> bool:
    """Return whether the first hidden part of a file's path is the log of a Delta table."""
    return LOG_FOLDER in file.relative and next(filter(_is_hidden_folder, file.relative.split("/")), None) == LOG_FOLDER


def _data_files(files: list[StoredFile]) -> list[StoredFile]:
    """Return the files that are neither empty, hidden nor a model, in the order of their paths."""

    def is_data(file: StoredFile) -> bool:
        *folders, name = file.relative.split("/")
        if not file.size or _is_hidden_file(name) or any(map(_is_hidden_folder, folders)):
            return False
        return name.lower().endswith(_SURELY_DATA) or file.peek(len(_MODEL_MAGIC)) != _MODEL_MAGIC

    return sorted(compress(files, map_files(is_data, files)), key=lambda file: file.relative.split("/"))
