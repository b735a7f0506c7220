"""Telling libsvm and Vowpal Wabbit text from delimited text, by its first lines or else by the file's name.

This is apart from the readers, so that `formats/detect.py` can ask without importing their kernels.
"""

import re
from collections.abc import Sequence

from streamgd.core.schema import name_key

_LIBSVM, _VOWPAL = (
    "streamgd.data.formats.sparse.libsvm:LibsvmReader",
    "streamgd.data.formats.sparse.vowpal:VowpalReader",
)
_COMPRESSED = r"(\.(gz|bz2|xz|zst|lz4|zip))?$"
_SUFFIXES = {r"\.(svm|libsvm|svmlight)" + _COMPRESSED: _LIBSVM, r"\.vw" + _COMPRESSED: _VOWPAL}
_NUMBER = r"[-+]?\.?\d[\d.eE+-]*"
_LIBSVM_ROW = re.compile(rf"(?:{_NUMBER}(?:[,:]{_NUMBER})*|\w+)?(?:(?:^|[ \t]+)(?:qid|\d+):{_NUMBER})+(?:[ \t#]|$)")
"""A label, if any, and pairs such as 12:0.5."""
_LIBSVM_LABEL = re.compile(rf"{_NUMBER}\s*(?:#|$)")
"""A row that has only a label."""
_VOWPAL_LABEL = re.compile(rf"(?:{_NUMBER}(?:[:,]{_NUMBER})*|shared|ccb|slates|ca)[ \t][^|]*\|")
"""A label and whatever else comes before the first bar."""
_VOWPAL_ROW = re.compile(r"[^|,;]*\|[^\s|]*[ \t]+[^\s|]")
"""A bar, a namespace and a feature, in a row that may have no label."""


def detect_sparse_text(start: bytes, name: str, expected: Sequence[str]) -> str | None:
    """Return the name of the reader if the file `name`, with this start, is in one of the two formats, or None."""
    head = start.decode(errors="replace")
    lines = [line for line in map(str.strip, head.splitlines()) if line and not line.startswith("#")]
    if lines and not any(_is_header(line, expected) for line in lines):
        # A row without entries could be the header of one column, so the first that has some decides.
        first = next((line for line in lines if not _LIBSVM_LABEL.match(line)), "")
        if _LIBSVM_ROW.match(first) and "|" not in first.partition("#")[0]:
            return _LIBSVM
        if _VOWPAL_LABEL.match(lines[0]) or (_VOWPAL_ROW.match(lines[0]) and _names_a_column(head, expected)):
            return _VOWPAL
    return next((reader for suffix, reader in _SUFFIXES.items() if re.search(suffix, name.lower())), None)


def _is_header(line: str, expected: Sequence[str]) -> bool:
    """Return whether a line has all the expected names as delimited fields."""
    if (label := _VOWPAL_LABEL.match(line)) and line[label.end() :][:1].strip():  # its namespaces may be empty
        return False
    fields = {name_key(field.strip('" ')) for field in re.split(r"[|,;\t]", line)}
    return bool(expected) and fields >= set(map(name_key, expected))


def _names_a_column(head: str, expected: Sequence[str]) -> bool:
    """Return whether one of the expected names would be a column if this were Vowpal Wabbit text."""
    return not {"label", "features", *re.findall(r"\|([^\s|:]+)[ \t:]", head)}.isdisjoint(expected)
