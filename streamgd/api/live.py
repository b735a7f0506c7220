"""A model that answers the rows of a live stream, and learns each once its target has come."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Self

from streamgd.api.model import Model
from streamgd.core.errors import DataError, UsageError
from streamgd.core.messages import shown
from streamgd.interval import Interval
from streamgd.model.progressive import Progressive
from streamgd.options.settings import Settings, flag
from streamgd.training import storage
from streamgd.training.online.learner import MUTABLE
from streamgd.training.online.saving import Saver
from streamgd.training.online.waiting import Waiting

as_json = json.JSONEncoder(separators=(",", ":")).encode


class Live(Model):
    """The model of `streamgd learn`. One thread uses it."""

    id: str | None
    most_waiting: int
    counts: Counter[str]
    """What has become of this job's rows."""

    @classmethod
    def at(cls, path: Path, target: str, id: str | None, most_waiting: int, options: dict[str, Any]) -> Self:
        """Return the model at this path with these options, or a new one if there is no file."""
        if path.exists():
            live = cls.of(storage.load(path))
            live._adopt(path, target, options)
        else:
            live = cls(target, **options)
        if id in (target, "prediction", "probability", "error", "line"):
            raise UsageError(f"--id cannot be {id!r}, which is the target or a field of the answers.")
        if id in live._rows.known:
            raise UsageError(f"--id cannot be {id!r}, which is a feature of {path}.")
        live.id, live.most_waiting, live.counts = id, most_waiting, Counter()
        return live

    def _adopt(self, path: Path, target: str, options: dict[str, Any]) -> None:
        """Take the options that may change, and refuse others unless the model has them already."""
        had, given = self.options | {"target": self.target}, Settings.of(target, **options).binding()
        changes = {name: given[name] for name in ("target", *options) if given[name] != had[name]}
        if fixed := sorted(changes.keys() - MUTABLE):
            raise UsageError(f"{path} was made with another {flag(fixed[0])}. Repeat that, or choose another model.")
        if changes:
            self.configure(**changes)

    @property
    def target(self) -> str:
        return self._state.settings.target

    @property
    def waiting(self) -> Waiting:
        return self._state.waiting

    @property
    def progressive(self) -> Progressive:
        return self._state.results.progressive or Progressive()

    def verbatim(self) -> set[str]:
        """Return the columns whose CSV cells the model must be given as text, even if they look like numbers."""
        known = self._rows.known.values()
        own = {c.name for c in known if c.kind in ("text", "time") or c.notation.decimal == ","}
        return own | self._rows.texts | ({self.id} if self.id else set())

    def take(self, row: dict[str, Any]) -> dict[str, Any] | None:
        """Return the answer to a row, or None if it is a late target. After a DataError, nothing has changed."""
        x = dict(row)
        y, id = x.pop(self.target, None), x.pop(self.id, None) if self.id else None
        labelled = y is not None and not self._is_missing(y)
        if id is not None and type(id) not in (str, int):
            raise DataError(f"The id is {shown(id)}, but it must be text or a whole number.")
        key = None if id is None else str(id)
        if key is not None and all(value is None for value in x.values()):
            if not labelled:
                raise DataError("The line has an id, but neither features nor a target.")
            self._learn_late(key, y)
            return None
        answer = self._answer(x)
        if labelled:
            self._learn(x, y)
        if key is not None and self.waiting.remove(key):
            self.counts["repeated ids"] += 1
        if self.id and not labelled:
            self._wait(key, x)
        self.counts["answered"] += 1
        return {self.id: id, **answer} if self.id else answer

    def _is_missing(self, y: Any) -> bool:
        """A word such as NA may be one of a classifier's labels, but makes no classifier of a new model."""
        if self.classifies and isinstance(y, str):
            return not y or y in self._state.encoder.target.missing or y in self._rows.values.marks
        return self._rows.is_no_value(self.target, y)

    def _answer(self, x: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that `streamgd predict` writes."""
        expected = self._expected(self.margin_one(x))
        if not self.classifies:
            return {"prediction": expected[0]}
        target, label = self._state.encoder.target, self._likeliest(expected)
        if len(target.labels) <= 2:
            return {"prediction": label, "probability": expected[int(self._loss.parameter)]}
        return {"prediction": label} | {f"probability_{target.labels[n]}": expected[n] for n in target.sorted_labels()}

    def _learn(self, x: dict[str, Any], y: Any) -> None:
        weight = self._state.encoder.weight
        self.learn_one(x, y, x.get(weight, 1.0) if weight else 1.0)
        self.counts["learned"] += 1

    def _learn_late(self, key: str, y: Any) -> None:
        if (row := self.waiting.rows.get(key)) is None:
            self.counts["unknown ids"] += 1
        else:
            self._learn(json.loads(row), y)
            self.waiting.remove(key)

    def _wait(self, key: str | None, x: dict[str, Any]) -> None:
        if key is None:
            self.counts["without an id"] += 1
        else:
            self.waiting.add(key, as_json(x))
            self.counts["dropped"] += self.waiting.trim(self.most_waiting)

    def keep_at(self, path: Path, every: str | int) -> None:
        """Name the file that `count` and `save` write. `learn_one` does not save, since it is only part of a line."""
        self._keeper = Saver(path, Interval(every))

    def count(self, lines: int) -> None:
        """Count lines that have been dealt with, and save the model with its waiting rows if that is due."""
        self._keeper.count(self._state, lines)

    def finish(self) -> None:
        self._keeper.wait()
        self.save(self._keeper.path)
