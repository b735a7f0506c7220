"""Writes files so that each is either whole or as it was, and so that nothing else is lost.

Output goes to a *draft*, a hidden file beside its path, which is renamed once it is complete and on disk. Models,
checkpoints, predictions and cached kernels are all written through `replacing`.
"""

import errno
import glob
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamgd.core.errors import StreamgdError, UsageError

STANDARD_INPUT, STANDARD_OUTPUT = Path("/dev/fd/0"), Path("/dev/fd/1")
"""Names that this module understands on every system, also where no such file exists."""
_BUSY_SECONDS = 5.0  # how long a file that another program has open is waited for, on Windows
_MOST_LINKS = 40  # the longest chain of symbolic links that Linux follows


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return the path that a user gave for a model, an output or a folder, with `~` expanded. A URL is refused."""
    if url := re.fullmatch(r"([A-Za-z][\w+.-]+):/+(.*)", os.fspath(path).replace(os.sep, "/"), re.DOTALL):
        raise UsageError(
            f"{url[1]}://{''.join(url[2].split())} is a URL, and only data can be read from one. "
            "A model or an output needs a local path."
        )
    return Path(path).expanduser()


def occupy_standard_descriptors() -> None:
    """Open the null device on each standard stream that is closed.

    Otherwise the next file opened would get that stream's descriptor, and any message for the stream would land in it.
    """
    # Each is opened the wrong way round, so that using it still fails.
    for descriptor, mode in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, mode)


@contextmanager
def writing(name: str | Path, failure: type[StreamgdError] = StreamgdError) -> Iterator[None]:
    """Turn an OSError within the context into a `failure` that names the file. A broken pipe needs no message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL and not (error.filename or error.winerror):
            raise BrokenPipeError from None  # as Windows' C library reports it
        raise failure(f"Cannot write {name}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path, failure: type[StreamgdError] = StreamgdError) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete and on disk. A pipe or a device is written directly."""
    occupy_standard_descriptors()
    with writing(path, failure):
        if (descriptor := _descriptor(path)) is not None:  # opening it anew would undo the shell's >>
            with os.fdopen(os.dup(descriptor), "wb") as file:
                yield file
        elif path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with _drafting(path.resolve()) as draft:
                yield draft


@contextmanager
def replacing_folder(path: Path, pattern: str) -> Iterator[Path]:
    """Yield a folder that replaces `path` once it is complete. An old one may hold only files of this pattern."""
    real = path.resolve()
    if real.exists() and not (real.is_dir() and all(old.match(pattern) for old in real.iterdir())):
        raise UsageError(f"{path} holds something other than earlier predictions. Choose another path.")
    with writing(path), tempfile.TemporaryDirectory(".tmp", f".{real.name}.", real.parent) as scratch:
        (draft := Path(scratch, "new")).mkdir()
        yield draft
        with suppress(FileNotFoundError):
            real.rename(Path(scratch, "old"))
        draft.rename(real)


def _descriptor(path: Path) -> int | None:
    """Return the descriptor that a name such as /dev/stdout or /dev/fd/3 stands for, or None for any other path."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _drafting(path: Path) -> Iterator[BinaryIO]:
    """Yield a draft for `path`. Sync and rename it if the context ends without an error, and otherwise remove it."""
    # Windows renames no open file, so there a draft is unguarded while it waits to be renamed.
    remove_drafts(path, older_than=2 * _BUSY_SECONDS if sys.platform == "win32" else None)
    file = _new_draft(path)
    draft = Path(file.name)
    try:
        with file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            _rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _rename(draft: Path, path: Path) -> None:
    """Put a draft in the place of `path`. Windows refuses while a reader or a virus scanner has either open."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                raise PermissionError(error.errno, "another program has it open, or it is read-only") from None
            time.sleep(0.01)


def _new_draft(path: Path) -> BinaryIO:
    """Create and lock a draft beside `path`. The lock, which ends with its process, keeps `remove_drafts` away."""
    while True:
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
        file = draft.open("xb")
        if _try_lock(file, exclusive=True) and draft.exists():  # or else it was removed before it was locked
            return file
        file.close()


def remove_drafts(path: Path, older_than: float | None = None) -> None:
    """Remove the drafts that killed writers of this path have left behind, or those that are so many seconds old."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError), draft.open("rb") as file:
            is_old = older_than is None or time.time() - draft.stat().st_mtime > older_than
            if is_old and _try_lock(file, exclusive=False):
                if sys.platform == "win32":
                    file.close()
                draft.unlink()


def _try_lock(file: BinaryIO, exclusive: bool) -> bool:
    """Try to lock the file, and return False if another holds it. On a file system without locks, nobody does."""
    if sys.platform == "win32":  # where an open file cannot be removed anyway
        return True
    import fcntl

    try:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, so that a rename in it survives a loss of power."""
    with suppress(OSError):  # not every system lets a folder be opened
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def protect_inputs(output: Path, inputs: Iterable[Path]) -> None:
    """Raise UsageError if the output is the same file as one of the inputs."""
    written = _file_identity(output)
    if written and written in map(_file_identity, inputs):
        name = "The file that takes standard output" if output == STANDARD_OUTPUT else output
        raise UsageError(f"{name} is an input, and would be overwritten. Choose another path.")


def _file_identity(path: Path) -> tuple[int, int] | Path | None:
    """Return the device and the inode of the regular file that a path stands for, or None if there is none."""
    with suppress(OSError):
        descriptor = _descriptor(path)
        status = path.stat() if descriptor is None else os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # some drives have no inodes
    return None
