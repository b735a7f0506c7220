"""Learning and predicting one row at a time, with the kernels that train on files."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from streamgd import configure
from streamgd.batches.batch import Batch
from streamgd.core.arrays import from_strings
from streamgd.core.errors import DataError, UsageError, suggestion
from streamgd.core.files import local_path
from streamgd.core.forks import Locks
from streamgd.core.messages import log, shown
from streamgd.core.notes import note
from streamgd.features.events.rows import Parsed, Row, Rows
from streamgd.features.events.walk.kernel import HAD_UNKNOWN_KEYS
from streamgd.features.events.walk.walker import BoundWalk, Walker
from streamgd.features.inputs import Event
from streamgd.features.sample.ids import id_notes
from streamgd.features.terms.term import DenseTerm, Term
from streamgd.interval import Interval
from streamgd.jit import Bound
from streamgd.model.progressive import Progressive
from streamgd.options.settings import SteppingSettings, options_of
from streamgd.solvers import hand_over
from streamgd.solvers.interface.online import Deviation, OnlineSolver
from streamgd.training.online import beginning, tables
from streamgd.training.online.saving import Saver
from streamgd.training.state import State

MUTABLE = set(options_of(SteppingSettings))
"""The options that may change between two rows."""
_LOCKS = Locks()
_MOST_IGNORED = 100
_LEAST_SPARE = 8192  # feature indices
_NOT_WALKED = (DataError, TypeError, ValueError, ArithmeticError)  # Python then reads the row, and words any fault

Method = TypeVar("Method", bound=Callable[..., Any])


def locked(method: Method) -> Method:
    """Only one thread at a time uses a model."""

    @wraps(method)
    def guarded(self: "Learner", /, *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(Method, guarded)


def _give_up(*_: Any) -> float:
    return math.nan


class Learner:
    """A kernel walks each row and runs the solver's, all with arguments that are kept.

    A row that it gives up on is parsed in Python. If that changes the model's shape, the calls are made anew.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._settings = configure.for_events(state.settings)
        self._lock = _LOCKS.new()
        self._saver: Saver | None = None
        self._online: OnlineSolver | None = None
        """The solver, once it has been made ready for events."""
        self._first_step = 0
        self._draws = 0
        self._warned = set(state.results.ignored)
        if state.has_learned:
            state.outcome = state.fitted().outcome
        self._reshaped()

    def _reshaped(self) -> None:
        """The model has other terms, or other settings."""
        state, settings = self._state, self._settings
        grows = not state.results.rows_read if settings.grow is None else settings.grow
        self._rows = Rows(state.encoder, settings, grows)
        self._walker = Walker(self._rows)
        self._changed()

    def _changed(self) -> None:
        """The solver or the labels have changed."""
        state, target = self._state, self._state.encoder.target
        self._loss = state.loss
        self._rows.keys.steady = bool(self._online and self._online.remembers_rows)
        self._margins = np.zeros(self._loss.outputs)
        self._codes = {label: float(n) for n, label in enumerate(target.labels)} if target.most_labels else None
        self._forget_calls()

    def _forget_calls(self) -> None:
        """Their arrays may have moved."""
        self._learning: Bound | None = None
        self._walk_to_learn: BoundWalk = _give_up
        self._room = 0
        """The feature indices that `_learning` has room for."""
        self._predicting: Bound | None = None
        self._walk_to_predict: BoundWalk = _give_up
        self._spreading: dict[bool, Deviation | None] = {}
        """With and without the noise."""

    @locked
    def checkpoint(self, path: str | Path | None, every: str | int = "30s") -> None:
        """While learning online, save the model to `path` this often: a time, or a number of rows."""
        if self._saver:
            self._saver.wait()
        self._saver = None if path is None else Saver(local_path(path), Interval(every))

    @locked
    def configure(self, **options: Any) -> None:
        """Change how the next rows are learned: `rule`, `schedule`, `learning_rate`, `l2`, `grow` and the like."""
        if fixed := options.keys() - MUTABLE:
            raise UsageError(f"{min(fixed)} cannot change once a model has been made.")
        configure.check(settings := configure.changed_for_events(self._settings, **options))
        self._settings = self._state.settings = settings
        was_online, self._online = self._online, None
        self._reshaped()
        if was_online:
            self._resume()

    def _resume(self) -> OnlineSolver:
        """Make the solver ready for events, whichever has brought the model here."""
        state = self._state
        if self._online is None:
            request, rows_seen = configure.request(self._settings, state.loss)._replace(warm=False), state.rows_seen
            state.solver = self._online = hand_over.carry_on_online(state.solver, request, state.encoder.layout())
            self._online.count_from(self._online.step, rows_seen)
            state.settings, state.job = self._settings, None
            state.results.loss = state.results.loss_rows = state.results.holdout_loss = None
            self._changed()
        return self._online

    def margin_one(self, x: Row) -> float:
        """The linear prediction, before any link. With several classes, `_margins` gets them all."""
        with self._lock:
            try:
                margin = self._walk_to_predict(x)
            except _NOT_WALKED:
                margin = math.nan
            return margin if margin == margin else self._margin_parsed(x)

    def _margin_parsed(self, x: Row) -> float:
        if (flat := self._rows.flattened(x)) is not x:
            return self.margin_one(flat)
        parsed = self._rows.parse(x, learning=False)
        self._warn_of(parsed.ignored)
        row = self._rows.encode(parsed, 0.0, 1.0, insert=False)
        if not self._state.has_learned:
            return 0.0
        self._walker.add_keys(list(x))
        if not self._rows.hold(row):
            self._forget_calls()
        lasting = self._predicting or self._learning  # or else a walker may not be worth making
        if not self._predicting:
            source = self._online or self._state.fitted().outcome.weights
            self._predicting = source.bind_predict(self._rows.batch, self._margins)
        if lasting and self._walk_to_predict is _give_up:
            self._walk_to_predict = self._walker.bind(self._predicting) or _give_up
        return self._predicting.run()

    def _spread(self, noisy: bool) -> float | None:
        """Return the standard deviation of the target, or else the margin, of the row that has just been predicted."""
        if noisy not in self._spreading:
            state, row = self._state, self._rows.batch
            request = configure.request(self._settings, self._loss)._replace(warm=False)
            online = self._online or hand_over.solver_for_deviations(state.solver, request, state.encoder.layout())
            if online is None:
                return None
            self._spreading[noisy] = online.bind_target_deviation(row) if noisy else online.bind_margin_deviation(row)
        spread = self._spreading[noisy]
        return spread() if spread else None

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learn from one row.

        Parameters
        ----------
        x
            Numbers, text, dates and None, by column.
        y
            The target: a number or a label.
        w
            How much the row counts.
        """
        with self._lock:
            try:
                learned = self._walk_to_learn(x, y, w)
            except _NOT_WALKED:
                learned = math.nan
            if learned != 1:
                if math.isnan(learned) and (flat := self._rows.flattened(x)) is not x:
                    return self.learn_one(flat, y, w)
                self._finish_learning(x, self._learn_parsed(x, y, w) if math.isnan(learned) else learned)
            if self._saver:
                self._saver.count(self._state, 1)

    def _finish_learning(self, x: Row, learned: float) -> None:
        """Given what the solver's call or the walker has returned."""
        if learned < 0:
            raise self._resume().divergence()
        if learned % HAD_UNKNOWN_KEYS == 0:
            self._absorb(self._rows.batch.take(slice(1)))
        if learned >= HAD_UNKNOWN_KEYS:
            self._ignore(self._walker.unknown_among(list(x)), 1)

    def _warn_of(self, keys: list[str]) -> None:
        """Say once of each key that the model ignores it."""
        for key in keys:
            if key not in self._warned and len(self._warned) < _MOST_IGNORED:
                self._warned.add(key)
                advice = suggestion(key, self._rows.known) or " To learn it, set grow=True."
                log.warning("The model has no column %s, and ignores it.%s", shown(key), advice)

    def _ignore(self, keys: list[str], rows: int) -> None:
        """Count the keys of rows that are learned without them."""
        self._warn_of(keys)
        counts = self._state.results.ignored
        for key in keys:
            name = key if key in counts or len(counts) < _MOST_IGNORED else "other keys"
            counts[name] = counts.get(name, 0) + rows

    def _learn_parsed(self, x: Row, y: Any, w: float) -> float:
        state, row, encoder = self._state, self._rows.parse(x, learning=True), self._state.encoder
        if not (weight := self._rows.values.number(tables.WEIGHT, w)) >= 0:
            raise DataError(f"The weight is {shown(w)}, but it must be a number from 0.")
        target = encoder.target if state.has_learned else tables.target_like(self._settings, encoder.target, y)
        labels, code = tables.coded(target, y, self._rows)
        if not weight:
            return 1
        if new_label := labels is not target.labels and bool(labels):
            replace(target, labels=labels).positive_position()  # it may refuse the labels
        if state.first_events is not None and self._has_begun_again(row, code, weight):
            return self._learn_parsed(x, y, w)
        terms = self._rows.terms_for(row.columns, row.event.values, row.event.keys)
        online = self._resume() if state.has_learned else None
        encoder.target, target.labels = target, labels
        self._add_terms(terms, row.event.values)
        self._measure(row.event)
        self._ignore(row.ignored, 1)
        encoder.rename_target_if_in(row.event.values.keys() | row.event.keys.keys())
        self._walker.add_keys(list(x))
        before = self._walker.sizes
        batch = self._rows.encode(row, code, weight, insert=True)
        if online and not (new_label or terms):
            size = encoder.vocabulary.size
            if not self._rows.hold(batch) or self._walker.sizes != before or size > self._room or not self._learning:
                self._forget_calls()
                spare = self._spare()
                self._room = size + spare + batch.width  # for the flags of what goes missing
                self._learning = self._scoring_and_learning(online)
                if self._learning and state.first_events is None:
                    self._walk_to_learn = self._walker.bind(self._learning, spare, self._codes) or _give_up
            if self._learning:
                return self._learning.run()
        self._absorb(batch)
        return 1

    def _scoring_and_learning(self, online: OnlineSolver) -> Bound | None:
        """Return the solver's call that learns the row in the batch, with the progressive loss taken first."""
        row, results, margins = self._rows.batch, self._state.results, np.zeros(self._loss.outputs)
        if not (learning := online.bind_learn(row, self._room)):
            return None
        results.progressive = results.progressive or Progressive(self._state.rows_seen)
        return results.progressive.scoring(self._loss, row, margins, online.bind_predict(row, margins), learning)

    def _has_begun_again(self, row: Parsed, code: float, weight: float) -> bool:
        """Keep one of the first events, or else learn the earlier ones anew with the terms that it calls for."""
        state, kept = self._state, beginning.as_kept(self._rows, row)
        earlier, state.first_events = state.first_events or [], None
        if kept is None or len(earlier) == beginning.MOST_EVENTS or (self._codes is not None and code % 1):
            self._forget_calls()
            return False
        events = [*earlier, [kept, code, weight]]
        if not (terms := beginning.better_terms(self._rows, events, row)):
            state.first_events = events
            return False
        counts, labels = (self._resume().step, state.rows_seen), state.encoder.target.labels
        state.begin_again(terms)
        self._online = None
        self._reshaped()
        for x, y, w in earlier:
            self._finish_learning(x, self._learn_parsed(x, labels[int(y)] if labels else y, w))
        self._resume().count_from(*counts)
        return True

    def _spare(self) -> int:
        """How many further feature indices to make room for. To make more takes as long as a thousand events."""
        encoder = self._state.encoder
        names, least = len(encoder.vocabulary.names), _LEAST_SPARE // len(self._margins) * bool(encoder.named)
        return max(1, least, names, min(4 * names, 16 * least))

    def _add_terms(self, terms: list[Term], first: dict[str, Any]) -> None:
        """`first` has their columns' values in the row with which they join."""
        if terms:
            state, event = self._state, Event(first, {})
            state.add_terms(terms, [v for term in terms if isinstance(term, DenseTerm) for v in term.of_event(event)])
            plain = [term.columns[0] for term in terms if len(term.columns) == 1]
            state.results.notes += id_notes(plain, lambda column: np.array(event.numbers(column)))
            state.results.notes += [
                note("free text", column=term.name, treated="taken as levels")
                for term in state.encoder.factors
                if isinstance(first.get(term.name), str) and term in terms and self._rows.is_prose(term.name, first)
            ]
            self._reshaped()

    def _measure(self, event: Event) -> None:
        """Let sparse columns that have just joined find their scales, and the solver follow them."""
        encoder = self._state.encoder
        for term in encoder.sparse:
            rows_left = term.rows_to_measure
            if factors := term.update_scales(event):
                lookup = encoder.vocabulary.find(term.name, from_strings(list(factors)))
                self._resume().rescale(lookup.by_row(), np.array([*factors.values()]))
            if term.rows_to_measure != rows_left:
                self._forget_calls()

    def _absorb(self, batch: Batch) -> None:
        state = self._state
        if not batch.rows:
            return
        loss = configure.loss(self._settings, state.encoder.target)
        if not state.has_learned:
            request, first = configure.request(self._settings, loss), batch.take(slice(1))
            state.solver = self._online = hand_over.start_online(request, first, state.encoder.layout())
            self._online.count_from(self._first_step, 0)
        online = self._resume()
        try:
            state.solver = self._online = online.learn(batch, state.encoder.vocabulary.size, loss)
        finally:
            self._changed()
