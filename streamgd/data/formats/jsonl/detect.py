"""Telling JSON Lines by its first lines, from other text and from a file that is one JSON document.

This is apart from the reader, so that `formats/detect.py` can ask without importing that.
"""

import re

from streamgd.core.errors import DataError

_READER = "streamgd.data.formats.jsonl.reader:JsonLinesReader"
_REMARKS = rb"(?:(?:# |//|```)[^\n\t]*+\n\s*+)*+"
"""Lines such as comments, which are bad rows of JSON Lines, and no header."""
_JSON_LINES = re.compile(_REMARKS + rb'\{[ \t]*(?:"(?:[^"\\\n]|\\.)*"[ \t]*:|\}[ \t\r]*\n)')
"""An object whose first key, or whose end, is on its first line."""
_JSON_DOCUMENT = re.compile(rb'\[\s*(?:\{\s*["}]|\[\s*[-\d"].*?\]\s*,\s*\[|\]\s*\Z)|\{[ \t\r]*\n\s*"', re.DOTALL)
"""An array of objects or of arrays, an empty array, or an object that is spread over several lines."""


def detect_json_lines(head: bytes, name: str) -> str | None:
    """Return the name of the reader if a text that starts so is JSON Lines, or None. Refuses a JSON document."""
    if _JSON_DOCUMENT.match(head):
        raise document_error(name)
    return _READER if _JSON_LINES.match(head) else None


def document_error(name: str) -> DataError:
    """Return the error for a file that is one JSON document."""
    return DataError(
        f"{name} is one JSON document, but only JSON Lines can be read: one object on each line. Convert an array "
        "with jq -c '.[]', or save from pandas with orient='records', lines=True."
    )
