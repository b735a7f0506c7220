"""Where a job stands, and whether a command may resume it.

A checkpoint is the training state with a `TrainingProgress` in it, so the fields' names are part of the file format.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from streamgd.data import Source
from streamgd.engine.place import Place
from streamgd.options.settings import Settings, flag


@dataclass
class TrainingProgress:
    """All that a checkpoint holds beyond the model: which job it is of, and how far that has come."""

    options: dict[str, Any]
    """The options as they were given, which a resumed job must repeat."""
    fingerprint: Any
    """What identifies the source's files, or None for data that cannot be found again, such as a pipe's."""
    on_cluster: bool = False
    stage: str = "solving"
    """The name of the stage that is under way."""
    place: Place = field(default_factory=Place)
    partial: Any = None
    """The state of the accumulator under way, if the solver does not hold it."""
    files: list[Any] = field(default_factory=list)
    """The records of the files that the model will have learned when the job ends."""
    information: Any = None
    """The curvature for standard errors, if one pass has found it for another."""

    @classmethod
    def at_start(cls, given: Settings, source: Source) -> Self:
        """Return the progress of a job that has read nothing yet."""
        return cls(given.binding(), source.fingerprint(), given.on_cluster)

    def why_not_resumable(self, settings: Settings, source: Source, checkpoint: Path) -> str | None:
        """Return why a job with these settings and data cannot resume this one, or None if it can.

        The words are to be followed by "give --start-over".
        """
        if self.fingerprint is None or not source.resumable:
            return (
                "a job on standard input or on data in Python cannot find its place again. To carry it on with "
                f"the rows that it has not read, give `--warm-start {checkpoint}`. To begin again,"
            )
        if changed := self._changed_options(settings):
            return f"{'; '.join(changed)}. Repeat the first command, or"
        if settings.on_cluster != self.on_cluster:
            return f"it was made {'with' if self.on_cluster else 'without'} --scheduler. Repeat that, or"
        if change := source.describe_change(self.fingerprint, trust_times=not settings.same_data):
            if source.describe_change(self.fingerprint, trust_times=False):
                return f"{change}. To begin again,"
            return f"{change}. If it was only touched or copied, give --same-data. To begin again,"
        return None

    def _changed_options(self, settings: Settings) -> list[str]:
        """Return the words for each option that differs from this job's, such as "--l2 was 1 and is now 2"."""
        now, defaults = settings.binding(), Settings(target="").binding()
        before = defaults | self.options
        return [
            f"{flag(name)} was {_describe(before[name], defaults[name])} and is now {_describe(value, defaults[name])}"
            for name, value in now.items()
            if value != before[name]
        ]


def _describe(value: object, default: object) -> str:
    """Return an option's value as the user would have given it."""
    if isinstance(value, bool):
        return "not given" if value == default else "given"
    if value in (None, []):
        return "not given"
    return ",".join(value) if isinstance(value, list) else str(value)
