"""Files of earlier formats, as the current one has them. Each module takes the sections of one format to the next."""

from collections.abc import Callable
from typing import Any

from streamgd.model.file import VERSION, ModelFile

_SECTIONS = ("options", "features", "model", "results", "learning", "files", "job", "first_events")


def sections_of(file: ModelFile) -> Callable[[str], Any]:
    """Return what gives each section of a file by its name."""
    if file.version == VERSION:
        return file.section
    from streamgd.model.migrations import format1, format2

    contents = format1.migrated(file) if file.version == 1 else {name: file.section(name) for name in _SECTIONS}
    return format2.migrated(contents).get
