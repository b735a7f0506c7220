"""Decides which files a job reads. A warm start skips those that its model has learned, so no row counts twice."""

from typing import Any, NamedTuple

from streamgd.core.errors import DataError
from streamgd.core.notes import Note, join_names, note
from streamgd.data import Source
from streamgd.data.files.changes import Again
from streamgd.options.settings import Settings
from streamgd.training.state import State


class FilesToLearn(NamedTuple):
    """The files of a source that a model has yet to learn."""

    source: Source | None
    """A source of just these files, or None if there are none."""
    records: list[Any]
    """The model's records of learned files, as they will be after the job."""
    notes: list[Note]
    """Which files are skipped, for the user."""


def files_to_learn(source: Source, settings: Settings, earlier: State | None) -> FilesToLearn:
    """Compare the source with the records of the `earlier` model, as `--relearn` and `--changed-files` direct."""
    again: Again = "none"
    if settings.relearn:
        again = "all"
    elif settings.changed_files == "learn":
        again = "changed"
    found = source.compare(earlier.files if earlier else (), again)
    if found.changed and settings.changed_files == "error":
        raise DataError(
            f"{join_names(found.changed)} changed after the model had learned it, so rows could count twice. Give "
            "`--changed-files skip` to leave it out, `--changed-files learn` if all its rows are new, "
            "or train without --warm-start."
        )
    skipped = {"files learned": found.learned, "files changed": found.changed}
    notes = [note(code, count=len(names), names=join_names(names)) for code, names in skipped.items() if names]
    return FilesToLearn(found.unlearned, found.records, notes)
