"""Writing a file so that it is either whole or as it was."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamgd.errors import StreamgdError, UsageError


@contextmanager
def replacing(path: Path, failure: type[StreamgdError] = StreamgdError) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as file:
                yield file
            return
        real = path.resolve()
        sweep(real)
        draft = real.with_name(f".{real.name}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(real, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(real.parent)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise failure(f"Cannot write {path}: {error.strerror or error}.") from None


def sweep(path: Path) -> None:
    """Remove what a killed writer of this path left behind."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        draft.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system lets a folder be opened
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def protect_inputs(output: Path, inputs: Iterable[Path]) -> None:
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"{output} is an input, and would be overwritten. Choose another path.")
