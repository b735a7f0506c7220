"""The header again among the rows, where files were joined with `cat`.

`parse.py` leaves such records out. One with the same names in another order is refused, since the rows below it would
be misread.
"""

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy
from streamgd.data.formats.csv.dialect import CsvDialect
from streamgd.data.formats.text.records import Malformed, Records, split_fields
from streamgd.values import arrow

_NAMES_SOUGHT = 8  # each costs a pass over the text, and few rows have so many names by chance


def may_occur(data: bytes, dialect: CsvDialect) -> bool:
    """Return whether the text has the header's names, and so needs a closer look."""
    return dialect.header_is_distinct and all(name in data for name in _names_to_seek(dialect))


def find(records: Records, dialect: CsvDialect) -> Array:
    """Return which records are the header. Raises Malformed if one has its names in another order."""
    found = np.zeros(len(records), bool)
    if not may_occur(records.data, dialect):
        return found
    buffers = [None, pa.py_buffer(records.bounds.astype(np.int64)), pa.py_buffer(records.data)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(records), buffers)
    candidates = np.arange(len(records))
    for name in _names_to_seek(dialect):
        candidates = candidates[to_numpy(arrow.compute().match_substring(texts.take(from_numpy(candidates)), name))]
    # Python then splits each distinct candidate once.
    coded = texts.take(from_numpy(candidates)).dictionary_encode()
    codes = to_numpy(coded.indices)
    reordered = found.copy()
    for code, record in enumerate(coded.dictionary.to_pylist()):
        fields = split_fields(record.decode("utf-8-sig", "replace").rstrip("\r\n"), dialect.delimiter)
        if fields == dialect.header:
            found[candidates[codes == code]] = True
        elif sorted(fields) == sorted(dialect.header):
            reordered[candidates[codes == code]] = True
    if reordered.any():
        raise Malformed(
            records.data[: records.bounds[reordered.argmax()]],
            "the header comes again, with its columns in another order. Pass the files that were joined one by one.",
        )
    return found


def _names_to_seek(dialect: CsvDialect) -> list[bytes]:
    """Return the longest names, as least likely in a value. Each ends before any quote, whose spelling varies."""
    return [name.partition('"')[0].encode() for name in sorted(dialect.header, key=len, reverse=True)[:_NAMES_SOUGHT]]
