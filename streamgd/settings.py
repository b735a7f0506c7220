"""One frozen, validated description of a job. The command and Python share it."""

import math
import numbers
import re
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

from streamgd.errors import UsageError, check_choice, suggestion

Names = tuple[str, ...]
READING = ("encoding", "delimiter", "decimal", "date_format", "on_bad_rows")
"""The options of everything that reads data."""

# These cannot alter the rows already learned, so they may differ when a job resumes.
_FREE_TO_CHANGE = {
    "model", "checkpoint_every", "start_over", "same_data", "temp_dir", "threads", "scheduler", "on_bad_rows",
}  # fmt: skip
_LISTS = ("features", "ignore", "categorical", "interact")
_PATHS = ("model", "warm_start", "temp_dir")
_SWITCHES = ("intercept", "shuffle", "standardize", "start_over", "same_data")
_WORDS = ("target", "weight", "offset", "loss", "solver", "rule", "schedule", "scheduler", *READING)
_TYPES = (
    (_LISTS, tuple, "column names"),
    (_PATHS, Path, "a path"),
    (_SWITCHES, bool, "True or False"),
    (_WORDS, str, "text, such as a column's name"),
)
_WHOLE = {"batch_size": 1, "epochs": 1, "max_steps": 1, "threads": 1, "memory": 2, "seed": 0}
_POSITIVE = ("delta", "learning_rate", "t0", "t1")
_NOT_NEGATIVE = ("l1", "l2", "tol", "stop_loss")
_SHARES = ("quantile", "holdout")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `streamgd train`; docs/training.md describes them. None leaves the choice to streamgd."""

    target: str
    features: Names = ()
    ignore: Names = ()
    categorical: Names = ()
    interact: Names = ()
    weight: str | None = None
    offset: str | None = None

    loss: str | None = None
    positive: str | None = None
    quantile: float | None = None
    power: float | None = None
    delta: float | None = None
    l1: float = 0.0
    l2: float | None = None
    intercept: bool = True
    warm_start: Path | None = None
    initial_theta: float | None = None

    solver: str = "auto"
    rule: str | None = None
    batch_size: int | None = None
    schedule: str | None = None
    learning_rate: float | None = None
    t0: float | None = None
    t1: float | None = None
    memory: int | None = None
    shuffle: bool = True
    standardize: bool = True
    seed: int = 0

    epochs: int | None = None
    max_steps: int | None = None
    tol: float | None = None
    stop_loss: float | None = None
    holdout: float | None = None

    model: Path | None = None
    checkpoint_every: str | int = "30s"
    start_over: bool = False
    same_data: bool = False
    temp_dir: Path | None = None
    threads: int | None = None
    scheduler: str | None = None

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    on_bad_rows: str = "error"

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Settings from keywords as people write them: paths as text, columns in a list or with commas."""
        known = [field.name for field in fields(cls)]
        for name, value in options.items():
            if name not in known:
                raise UsageError(f"There is no option {name!r}.{suggestion(name, known)}")
            if value is None:
                continue
            if name in _LISTS and isinstance(value, Iterable):
                options[name] = column_names(value)
            elif name in _PATHS and isinstance(value, str | PathLike):
                options[name] = Path(value).expanduser()
            elif name in _SWITCHES and isinstance(value, Hashable) and value in (False, True):
                options[name] = bool(value)
            elif name == "positive":
                options[name] = str(value).lower() if isinstance(value, bool) else str(value)
            elif isinstance(value, numbers.Real) and not isinstance(value, bool):
                counts = name in (*_WHOLE, "checkpoint_every")
                options[name] = int(value) if counts and isinstance(value, numbers.Integral) else float(value)
        return cls(**{name: value for name, value in options.items() if value is not None or name == "target"})

    def __post_init__(self) -> None:
        for names, kind, wanted in _TYPES:
            for name in names:
                if not isinstance(value := getattr(self, name), kind) and (value is not None or name == "target"):
                    raise UsageError(f"The option {name} takes {wanted}, not {type(value).__name__}.")
        for name, least in _WHOLE.items():
            self._check(name, f"a whole number from {least}", lambda x, n=least: isinstance(x, int) and n <= x < 2**63)
        for name in _POSITIVE:
            self._check(name, "a number above 0", lambda x: x > 0)
        for name in _NOT_NEGATIVE:
            self._check(name, "a number from 0", lambda x: x >= 0)
        for name in _SHARES:
            self._check(name, "a number between 0 and 1", lambda x: 0 < x < 1)
        self._check("power", "a number from 1 (Poisson) to 2 (gamma)", lambda x: 1 <= x <= 2)
        self._check("initial_theta", "a number", lambda _: True)
        check_choice("--on-bad-rows", self.on_bad_rows, ("error", "skip"))
        Interval(self.checkpoint_every)
        if self.warm_start and self.initial_theta is not None:
            raise UsageError("Give --warm-start or --initial-theta, not both.")

    def _check(self, name: str, wanted: str, holds: Any) -> None:
        value = getattr(self, name)
        if value is not None and not (isinstance(value, int | float) and math.isfinite(value) and holds(value)):
            raise UsageError(f"{flag(name)} must be {wanted}, not {value!r}.")

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    def binding(self) -> dict[str, Any]:
        """The options that a resumed job must repeat, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: list(value) if isinstance(value, tuple) else str(value) if isinstance(value, Path) else value
            for name, value in values.items()
            if name not in _FREE_TO_CHANGE
        }


class Interval:
    """Tells when a checkpoint is due: after so many seconds, or so many rows."""

    def __init__(self, text: str | int) -> None:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h)|(\d+)", str(text).strip().replace("_", ""))
        if not match or float(match[1] or match[3]) == 0:
            raise UsageError(f"--checkpoint-every is a time such as 30s or 5m, or a number of rows, not {text!r}.")
        self.rows = int(match[3]) if match[3] else math.inf
        self.seconds = math.inf if match[3] else float(match[1]) * {"ms": 0.001, "s": 1, "m": 60, "h": 3600}[match[2]]
        self.restart()

    def restart(self) -> None:
        self._rows, self._deadline = 0, time.monotonic() + self.seconds

    def due(self, more_rows: int) -> bool:
        self._rows += more_rows
        return self._rows >= self.rows or (self._rows > 0 and time.monotonic() >= self._deadline)


def column_names(value: Any) -> Names:
    return tuple(filter(str.strip, value.split(",")) if isinstance(value, str) else map(str, value))


def flag(name: str) -> str:
    """An option as the command spells it."""
    return "--" + "no-" * (name in ("intercept", "shuffle", "standardize")) + name.replace("_", "-")
