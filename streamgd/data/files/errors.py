"""The failures of disks, object stores and decompressors, as errors that name the file.

All code that touches a file's bytes does so inside `with reading(name)`.
"""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from streamgd.core.errors import DataError, StreamgdError
from streamgd.core.messages import without_secrets

_FAILURES = (OSError, EOFError, NotImplementedError, pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_MAX_CAUSE_LENGTH = 300  # a library's message may quote a whole response or schema


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read, decompress or decode the file with this name into a DataError."""
    try:
        yield
    except StreamgdError:
        raise
    except UnicodeError as error:
        raise DataError(f"{name} is not in the expected encoding ({error}). Check --encoding.") from None
    except _FAILURES as error:
        content_is_at_fault = getattr(error, "errno", None) is None and "://" not in name
        advice = " It may be cut off or damaged." if content_is_at_fault else ""
        raise DataError(f"{name} cannot be read: {cause_of(error)}.{advice}") from None


def cause_of(error: Exception) -> str:
    """Return a library's error as one short line, without credentials or a full stop."""
    return without_secrets(" ".join(str(error).split()))[:_MAX_CAUSE_LENGTH].rstrip(".")
