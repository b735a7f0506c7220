"""The model of `streamgd learn`, which answers the rows of a live stream and learns each once its target has come.

`cli/learn.py` hands it each row as a dict. It predicts and learns with `margin_one` and `learn_one`, keeps the rows
that wait for a late target, and counts what becomes of each.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from streamgd.api.model import Model
from streamgd.core.errors import DataError, UsageError
from streamgd.core.messages import short_repr
from streamgd.core.schema import Column
from streamgd.features.terms.term import Term
from streamgd.interval import Interval
from streamgd.model.progressive import Progressive
from streamgd.objective.links import IDENTITY
from streamgd.options.settings import Settings, flag
from streamgd.training import storage
from streamgd.training.online.learner import MUTABLE
from streamgd.training.online.saving import Saver
from streamgd.training.waiting import WaitingRows

as_json = json.JSONEncoder(separators=(",", ":")).encode
_label_as_json = lru_cache(4096, typed=True)(as_json)  # the encoder is slow to start for anything but text
_ANSWER_FIELDS = ("prediction", "probability", "error", "line")
_KINDS_ON_TRIAL = ("number", "boolean", "time")  # text takes any value
_SURE_LEAD = 32  # a column that has taken so many more values than it has refused keeps its kind for good


@dataclass(slots=True)
class LineCounts:
    """What has become of a job's lines. docs/reference/limits.md explains each count."""

    answered: int = 0
    learned: int = 0
    bad_lines: int = 0
    unknown_ids: int = 0
    repeated_ids: int = 0
    without_an_id: int = 0
    dropped: int = 0


class LiveModel(Model):
    """A model that takes whole lines of a stream, each with features, a target or both. One thread uses it."""

    target: str
    id: str | None
    """The column by which a late target finds its row."""
    most_waiting: int
    counts: LineCounts
    _plain_targets: tuple[type, ...]
    """The types of target that are missing only as NaN, which is quick to tell."""
    _leads: dict[str, int]
    """For each column whose kind may still change, the values that it has taken less those that it has refused."""
    _line_saver: Saver
    """It saves between lines. `learn_one` must not save, since it is only part of the work on a line."""

    @classmethod
    def open(cls, path: Path, target: str, id: str | None, most_waiting: int, options: dict[str, Any]) -> Self:
        """Return the model at this path with these options, or a new one if there is no file."""
        if path.exists():
            live = cls._from_state(storage.load(path))
            live._adopt(path, target, options)
        else:
            live = cls(target, **options)
        if id in (target, *_ANSWER_FIELDS):
            raise UsageError(f"--id cannot be {id!r}, which is the target or a field of the answers.")
        if id in live._schema.columns:
            raise UsageError(f"--id cannot be {id!r}, which is a feature of {path}.")
        live.target, live.id, live.most_waiting, live.counts = target, id, most_waiting, LineCounts()
        live._plain_targets = () if live._schema.reader.marks else (float, int, bool)
        live._leads = {}
        live._watch_kinds(live._schema.columns.values(), lead=live._state.rows_seen)
        return live

    def _adopt(self, path: Path, target: str, options: dict[str, Any]) -> None:
        """Take the options that may change, and refuse others unless the model has them already."""
        had, given = self.options | {"target": self._settings.target}, Settings.of(target, **options).binding()
        changes = {name: given[name] for name in ("target", *options) if given[name] != had[name]}
        if fixed := sorted(changes.keys() - MUTABLE):
            raise UsageError(f"{path} was made with another {flag(fixed[0])}. Repeat that, or choose another model.")
        if changes:
            self.configure(**changes)

    @property
    def waiting(self) -> WaitingRows:
        """The rows that have been answered, and whose targets are yet to come."""
        return self._state.waiting

    @property
    def progressive(self) -> Progressive:
        """The losses of the rows before they were learned."""
        return self._state.results.progressive or Progressive()

    def text_columns(self) -> set[str]:
        """Return the columns whose CSV cells the model must be given as text, even if they look like numbers."""
        known = self._schema.columns.values()
        own = {c.name for c in known if c.kind in ("text", "time") or c.notation.decimal == ","}
        return own | self._schema.text_names | ({self.id} if self.id else set())

    def take(self, x: dict[str, Any], y: Any, id: Any) -> str | None:
        """Return the JSON answer to a row, or None for a late target. After a DataError, nothing has been learned."""
        labelled = (type(y) in self._plain_targets and y == y) or self._is_target(y)
        if id is not None:
            if type(id) not in (str, int):
                raise DataError(f"The id is {short_repr(id)}, but it must be text or a whole number.")
            if all(value is None for value in x.values()):
                if not labelled:
                    raise DataError("The line has an id, but neither features nor a target.")
                self._learn_late(str(id), y)
                return None
        if self._leads:
            self._check_kinds(x)
        answer = self._answer(self.margin_one(x))
        if labelled:
            self._learn(x, y)
        self.counts.answered += 1
        if not self.id:
            return answer
        if id is not None and self.waiting.remove(str(id)):
            self.counts.repeated_ids += 1
        if not labelled:
            self._wait(id, x)
        return f"{{{_label_as_json(self.id)}:{id if type(id) is int else as_json(id)},{answer[1:]}"

    def _is_target(self, y: Any) -> bool:
        """Return whether a target is there. A word such as NA may be a label, but makes no new model a classifier."""
        if y is None:
            return False
        if self.classifies and isinstance(y, str):
            return bool(y) and y not in self._state.encoder.target.missing and y not in self._schema.reader.marks
        return not self._schema.is_no_value(self.target, y)

    def _answer(self, margin: float) -> str:
        """Return the fields of `streamgd predict` for the row just predicted, as JSON. An encoder would be slower."""
        if self._loss.link is IDENTITY:
            return f'{{"prediction":{margin!r}}}'
        expected = self._expected(margin)
        if self._label_codes is None:
            return f'{{"prediction":{expected[0]!r}}}'
        target, label = self._state.encoder.target, self._likeliest(expected)
        if len(target.labels) <= 2:
            return f'{{"prediction":{_label_as_json(label)},"probability":{expected[int(self._loss.parameter)]!r}}}'
        probabilities = {f"probability_{target.labels[n]}": expected[n] for n in target.sorted_labels()}
        return as_json({"prediction": label} | probabilities)

    def _learn(self, x: dict[str, Any], y: Any) -> None:
        """Learn a row with the weight that it carries, and count it."""
        weight = self._state.encoder.weight
        self.learn_one(x, y, x.get(weight, 1.0) if weight else 1.0)
        self.counts.learned += 1

    def _learn_late(self, id: str, y: Any) -> None:
        """Learn the row that has waited for this target, if there is one."""
        if (row := self.waiting.rows.get(id)) is None:
            self.counts.unknown_ids += 1
            return
        x = json.loads(row)
        if self._leads:
            self._check_kinds(x)
        self._learn(x, y)
        self.waiting.remove(id)

    def _wait(self, id: str | int | None, x: dict[str, Any]) -> None:
        """Keep a row until its target comes."""
        if id is None:
            self.counts.without_an_id += 1
        else:
            self.waiting.add(str(id), as_json(x))
            self.counts.dropped += self.waiting.trim(self.most_waiting)

    def _add_terms(self, terms: list[Term], first: dict[str, Any]) -> None:
        super()._add_terms(terms, first)
        self._watch_kinds([column for term in terms for column in term.columns], lead=1)

    def _watch_kinds(self, columns: Iterable[Column], lead: int) -> None:
        """Put the kinds of these columns on trial, unless enough values have shown them or other terms rely on them."""
        encoder = self._state.encoder
        if lead < _SURE_LEAD and self._schema.grows:
            uses = Counter(encoder.may_read())
            self._leads |= {c.name: lead for c in columns if c.kind in _KINDS_ON_TRIAL and uses[c.name] == 1}

    def _check_kinds(self, x: dict[str, Any]) -> None:
        """Count the row's values for or against their columns' kinds, and retire a column that has refused most.

        Its next value then begins it anew, so that one early line does not fix its kind for good.
        """
        for name in [name for name in self._leads if x.get(name) is not None]:
            if name not in self._schema.columns:  # the model has begun again without it
                del self._leads[name]
                continue
            try:
                self._schema.reader.value(self._schema.columns[name], x[name])
                self._leads[name] += 1
            except DataError:
                self._leads[name] -= 1
            if self._leads[name] < 0:
                self._retire(name)
            if not 0 <= self._leads[name] < _SURE_LEAD:
                del self._leads[name]

    def _retire(self, name: str) -> None:
        """Stop reading a column as the kind that it has."""
        self._state.encoder.retire(name)
        self._state.first_events = None
        self._rebuild()

    def save_to(self, path: Path, every: str | int) -> None:
        """Name the file that `count_lines` and `finish` write, and how often."""
        self._line_saver = Saver(path, Interval(every))

    @property
    def saves_by_lines(self) -> bool:
        """Whether a save falls due after a number of lines, and not after a time."""
        return math.isfinite(self._line_saver.interval.rows)

    def count_lines(self, lines: int) -> None:
        """Count lines that have been dealt with, and save the model with its waiting rows if that is due."""
        self._line_saver.count(self._state, lines)

    def finish(self) -> None:
        """Save the model for the last time."""
        self._line_saver.wait()
        self.save(self._line_saver.path)
