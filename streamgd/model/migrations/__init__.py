"""Opens files of earlier formats, by rewriting their sections as the current format has them.

Each module takes one format to the next, so a file of format 1 passes through both. They work on stored keys and
values, and the files in `tests/stored/` hold them to what each release predicted.
"""

from collections.abc import Callable
from typing import Any

from streamgd.model.file import VERSION, ModelFile

_SECTIONS = ("options", "features", "model", "results", "learning", "files", "job", "first_events")


def sections_of(file: ModelFile) -> Callable[[str], Any]:
    """Return a function that gives each section of a file by its name, once, in the current format."""
    if file.version == VERSION:
        return file.take_section
    from streamgd.model.migrations import format1, format2

    contents = format1.migrate(file) if file.version == 1 else {name: file.take_section(name) for name in _SECTIONS}
    return format2.migrate(contents).get
