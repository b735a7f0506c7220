"""Telling libsvm and Vowpal Wabbit text from delimited text, by its first lines or else by the file's name."""

import re
from collections.abc import Sequence

from streamgd.core.schema import name_key

LIBSVM, VOWPAL = "streamgd.data.formats.sparse.libsvm:LibsvmReader", "streamgd.data.formats.sparse.vowpal:VowpalReader"
PACKED = r"(\.(gz|bz2|xz|zst|lz4|zip))?$"
SUFFIXES = {r"\.(svm|libsvm|svmlight)" + PACKED: LIBSVM, r"\.vw" + PACKED: VOWPAL}
NUMBER = r"[-+]?\.?\d[\d.eE+-]*"
LIBSVM_ROW = re.compile(rf"(?:{NUMBER}(?:[,:]{NUMBER})*|\w+)?(?:(?:^|[ \t]+)(?:qid|\d+):{NUMBER})+(?:[ \t#]|$)")
LIBSVM_LABEL = re.compile(rf"{NUMBER}\s*(?:#|$)")
VOWPAL_LABEL = re.compile(rf"(?:{NUMBER}(?:[:,]{NUMBER})*|shared|ccb|slates|ca)[ \t][^|]*\|")
VOWPAL_ROW = re.compile(r"[^|,;]*\|[^\s|]*[ \t]+[^\s|]")


def sparse_reader(head: str, name: str, expected: Sequence[str]) -> str | None:
    """The reader's place, if the text has such a format."""
    lines = [line for line in map(str.strip, head.splitlines()) if line and not line.startswith("#")]
    if lines and not any(_is_header(line, expected) for line in lines):
        # A row without entries could be the header of one column, so the first that has some decides.
        first = next((line for line in lines if not LIBSVM_LABEL.match(line)), "")
        if LIBSVM_ROW.match(first) and "|" not in first.partition("#")[0]:
            return LIBSVM
        if VOWPAL_LABEL.match(lines[0]) or (VOWPAL_ROW.match(lines[0]) and _names_a_column(head, expected)):
            return VOWPAL
    return next((reader for suffix, reader in SUFFIXES.items() if re.search(suffix, name.lower())), None)


def _is_header(line: str, expected: Sequence[str]) -> bool:
    if (label := VOWPAL_LABEL.match(line)) and line[label.end() :][:1].strip():  # its namespaces may be empty
        return False
    fields = {name_key(field.strip('" ')) for field in re.split(r"[|,;\t]", line)}
    return bool(expected) and fields >= set(map(name_key, expected))


def _names_a_column(head: str, expected: Sequence[str]) -> bool:
    return not {"label", "features", *re.findall(r"\|([^\s|:]+)[ \t:]", head)}.isdisjoint(expected)
