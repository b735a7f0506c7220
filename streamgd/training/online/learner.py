"""Learning and predicting one event at a time, with the kernels that train on files. `api/model.py` builds on it.

The usual event takes one compiled call, which encodes it (`features/events/walk/`) and runs the solver's kernel. Any
other is parsed and encoded in Python, where it may add columns, labels or room. The calls are then bound anew.
"""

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
from streamgd.core.messages import log, short_repr
from streamgd.core.notes import note
from streamgd.engine.place import Counts
from streamgd.features.events.encoding import EventEncoder
from streamgd.features.events.schema import EventSchema, ParsedEvent, Row
from streamgd.features.events.walk.kernel import HAD_UNKNOWN_KEYS
from streamgd.features.events.walk.walker import BoundWalk, Walker
from streamgd.features.inputs import Event
from streamgd.features.sample.ids import id_notes
from streamgd.features.terms.term import DenseTerm, Term
from streamgd.features.usable import INCOMPLETE
from streamgd.interval import Interval
from streamgd.jit import Bound
from streamgd.model.coefficients import reported_weights
from streamgd.model.progressive import Progressive
from streamgd.options.settings import SteppingSettings, options_of
from streamgd.solvers import hand_over
from streamgd.solvers.interface.online import Deviation, OnlineSolver
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights
from streamgd.training.online import first_events, targets
from streamgd.training.online.saving import Saver
from streamgd.training.state import State

MUTABLE = set(options_of(SteppingSettings))
"""The options that may change between two rows."""
_LOCKS = Locks()
_MOST_IGNORED = 100  # keys that are named and counted. A stream whose keys are ever new must not fill the memory
_LEAST_SPARE = 8192  # feature indices. Binding the calls anew takes as long as a thousand events
_NOT_WALKED = (DataError, TypeError, ValueError, ArithmeticError)  # Python then reads the row, and words any fault
_LEARNED = 1.0  # what a solver's call returns if it has learned the row

Method = TypeVar("Method", bound=Callable[..., Any])


def locked(method: Method) -> Method:
    """Make a method take the model's lock, so that only one thread at a time uses the model."""

    @wraps(method)
    def guarded(self: "Learner", /, *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(Method, guarded)


def _give_up(*_: Any) -> float:
    """Stand in for a compiled call that is not bound, and leave every row to Python."""
    return math.nan


class Learner:
    """A model's state, and the calls that are bound to it for learning and predicting events."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._settings = configure.for_events(state.settings)
        self._lock = _LOCKS.new()
        self._saver: Saver | None = None
        self._online: OnlineSolver | None = None
        """The solver, once it has been made ready for events."""
        self._first_step = 0
        """The step at which a model that has learned nothing yet is to start."""
        self._draws = 0
        """How often `sample_one` has been called."""
        self._warned = set(state.results.ignored)
        if state.has_learned:
            state.outcome = state.fitted().outcome
        self._rebuild()

    def _rebuild(self) -> None:
        """Make the readers of events anew, since the model has other terms or settings."""
        state, settings = self._state, self._settings
        grows = not state.results.rows_read if settings.grow is None else settings.grow
        self._schema = EventSchema(state.encoder, settings, grows)
        self._event_encoder = EventEncoder(self._schema)
        self._walker = Walker(self._event_encoder)
        self._refresh()

    def _refresh(self) -> None:
        """Renew all that depends on the solver or the labels, since these have changed."""
        state, target = self._state, self._state.encoder.target
        self._loss = state.loss
        self._schema.keys.steady = bool(self._online and self._online.remembers_rows)
        self._margins = np.zeros(self._loss.outputs)
        """Those of the row that was predicted last."""
        self._reported: Weights | None = None
        """The weights as reports give them, once an explanation has needed them."""
        self._label_codes = {label: float(n) for n, label in enumerate(target.labels)} if target.most_labels else None
        """A classifier's labels with their codes, or None for a regression."""
        self._forget_calls()

    def _forget_calls(self) -> None:
        """Drop the bound calls, whose arrays may have moved. The next row that Python reads binds them again."""
        self._learning: Bound | None = None
        self._walk_to_learn: BoundWalk = _give_up
        self._room = 0
        """The feature indices that `_learning` has room for."""
        self._predicting: Bound | None = None
        self._walk_to_predict: BoundWalk = _give_up
        self._deviations: dict[bool, Deviation | None] = {}
        """The calls that find a prediction's standard deviation, with and without the noise."""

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
        self._rebuild()
        if was_online:
            self._go_online()

    def _go_online(self) -> OnlineSolver:
        """Return the online solver, after handing over to it from whichever solver has brought the model here."""
        state = self._state
        if self._online is None:
            if state.encoder.monotone:
                raise UsageError("Events cannot keep a prediction monotone. Add rows to this model with --warm-start.")
            request, rows_seen = configure.request(self._settings, state.loss)._replace(warm=False), state.rows_seen
            state.solver = self._online = hand_over.carry_on_online(state.solver, request, state.encoder.layout())
            self._online.count_from(self._online.step, rows_seen)
            state.settings, state.job = self._settings, None
            state.results.loss = state.results.loss_rows = state.results.holdout_loss = None
            self._refresh()
        return self._online

    def margin_one(self, x: Row) -> float:
        """Return the linear prediction, before any link. With several classes, it is that of the first."""
        with self._lock:
            try:
                margin = self._walk_to_predict(x)
            except _NOT_WALKED:
                margin = math.nan
            return margin if margin == margin else self._margin_parsed(x)

    def _margin_parsed(self, x: Row) -> float:
        """Predict a row that Python has to read, and bind the calls for the next."""
        if (flat := self._schema.flatten(x)) is not x:
            return self.margin_one(flat)
        parsed = self._schema.parse(x, learning=False)
        self._warn_of(parsed.ignored)
        row = self._event_encoder.encode(parsed, 0.0, 1.0, insert=False)
        if not self._state.has_learned:
            return 0.0
        self._walker.add_keys(list(x))
        if not self._event_encoder.hold(row):
            self._forget_calls()
        is_steady = self._predicting or self._learning  # a model that changes with each row is not worth a walker
        if not self._predicting:
            source = self._online or self._state.fitted().outcome.weights
            self._predicting = source.bind_predict(self._event_encoder.batch, self._margins)
        if is_steady and self._walk_to_predict is _give_up:
            self._walk_to_predict = self._walker.bind(self._predicting) or _give_up
        return self._predicting.run()

    def _deviation(self, noisy: bool) -> float | None:
        """Return the standard deviation of the target, or else the margin, of the row that has just been predicted."""
        if noisy not in self._deviations:
            state, row = self._state, self._event_encoder.batch
            request = configure.request(self._settings, self._loss)._replace(warm=False)
            online = self._online or hand_over.solver_for_deviations(state.solver, request, state.encoder.layout())
            if online is None:
                return None
            self._deviations[noisy] = online.bind_target_deviation(row) if noisy else online.bind_margin_deviation(row)
        deviation = self._deviations[noisy]
        return deviation() if deviation else None

    def _row_weights(self, indices: list[int]) -> tuple[Weights, Statistics]:
        """Return the weights for a row's feature indices, as `Weights.for_row` does, and the columns' statistics."""
        if self._online:
            outcome = self._online.outcome_for_row(indices, self._state.encoder.layout)
            return outcome.weights, outcome.statistics
        assert self._state.outcome
        self._reported = self._reported or reported_weights(self._state.fitted())
        return self._reported.for_row(indices), self._state.outcome.statistics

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
            if learned != _LEARNED:
                if math.isnan(learned):
                    if (flat := self._schema.flatten(x)) is not x:
                        return self.learn_one(flat, y, w)
                    learned = self._learn_parsed(x, y, w)
                self._finish_learning(x, learned)
            if self._saver:
                self._saver.count(self._state, 1)

    def _finish_learning(self, x: Row, learned: float) -> None:
        """Do what a call for learning has left undone, given its result.

        That is below 0 on divergence, and 0 if the row needs the solver's `learn`. The walker may add HAD_UNKNOWN_KEYS.
        """
        if learned < 0:
            raise self._go_online().divergence()
        if learned % HAD_UNKNOWN_KEYS == 0:
            self._learn_batch(self._event_encoder.batch.take(slice(1)))
        if learned >= HAD_UNKNOWN_KEYS:
            self._count_ignored(self._walker.unknown_among(list(x)), 1)

    def _warn_of(self, keys: list[str]) -> None:
        """Say once of each key that the model ignores it."""
        for key in keys:
            if key not in self._warned and len(self._warned) < _MOST_IGNORED:
                self._warned.add(key)
                advice = suggestion(key, self._schema.columns) or " To learn it, set grow=True."
                log.warning("The model has no column %s, and ignores it.%s", short_repr(key), advice)

    def _count_ignored(self, keys: list[str], rows: int) -> None:
        """Count the keys of rows that are learned without them."""
        self._warn_of(keys)
        counts = self._state.results.ignored
        for key in keys:
            name = key if key in counts or len(counts) < _MOST_IGNORED else "other keys"
            counts[name] = counts.get(name, 0) + rows

    def _learn_parsed(self, x: Row, y: Any, w: float) -> float:
        """Learn a row that Python has to read, and return the result of the solver's call.

        All is checked before the model changes. The row may then add terms and a label.
        """
        state, row, encoder = self._state, self._schema.parse(x, learning=True), self._state.encoder
        if not (weight := self._schema.reader.number(targets.WEIGHT, w)) >= 0:
            raise DataError(f"The weight is {short_repr(w)}, but it must be a number from 0.")
        target = encoder.target if state.has_learned else targets.target_like(self._settings, encoder.target, y)
        labels, code = targets.coded(target, y, self._schema)
        if not (self._schema.teaches(row, code) and weight):
            return _LEARNED
        if encoder.drops_missing and row.event.lacks(encoder.columns):
            state.results.add(Counts(skipped={INCOMPLETE: 1}))
            return _LEARNED
        new_label = labels is not target.labels and bool(labels)
        if new_label:
            replace(target, labels=labels).positive_position()  # it may refuse the labels
        if state.first_events is not None and self._revise_first_terms(row, code, weight):
            return self._learn_parsed(x, y, w)
        terms = self._schema.terms_for(row.new_columns, row.event.values, row.event.keys)
        online = self._go_online() if state.has_learned else None
        encoder.target, target.labels = target, labels
        self._add_terms(terms, row.event.values)
        self._update_scales(row.event)
        self._count_ignored(row.ignored, 1)
        encoder.rename_target_if_in(row.event.values.keys() | row.event.keys.keys())
        self._walker.add_keys(list(x))
        sizes = self._walker.sizes
        batch = self._event_encoder.encode(row, code, weight, insert=True)
        if online and not (new_label or terms):
            fits = self._event_encoder.hold(batch) and encoder.vocabulary.size <= self._room
            if not (fits and self._learning and self._walker.sizes == sizes):
                self._bind_learning(online)
            if self._learning:
                return self._learning.run()
        self._learn_batch(batch)
        return _LEARNED

    def _bind_learning(self, online: OnlineSolver) -> None:
        """Bind the calls that score a row for the progressive loss and then learn it, if the solver is ready."""
        self._forget_calls()
        state, row, spare = self._state, self._event_encoder.batch, self._spare_indices()
        self._room = state.encoder.vocabulary.size + spare + row.width  # for the flags of what goes missing
        if not (learning := online.bind_learn(row, self._room)):
            return
        margins = np.zeros(self._loss.outputs)
        progressive = state.results.progressive = state.results.progressive or Progressive(state.rows_seen)
        self._learning = progressive.bind(self._loss, row, margins, online.bind_predict(row, margins), learning)
        if state.first_events is None and not state.encoder.drops_missing:  # the walker would learn a missing level
            self._walk_to_learn = self._walker.bind(self._learning, spare, self._label_codes) or _give_up

    def _revise_first_terms(self, row: ParsedEvent, code: float, weight: float) -> bool:
        """Keep one of the first events. If it calls for other terms, learn the earlier ones anew and return True."""
        state, kept = self._state, first_events.values_to_keep(self._schema, row)
        earlier, state.first_events = state.first_events or [], None
        if kept is None or len(earlier) == first_events.MOST_EVENTS or (self._label_codes is not None and code % 1):
            self._forget_calls()
            return False
        events = [*earlier, [kept, code, weight]]
        if not (terms := first_events.better_terms(self._schema, events, row)):
            state.first_events = events
            return False
        counts, labels = (self._go_online().step, state.rows_seen), state.encoder.target.labels
        state.begin_again(terms)
        self._online = None
        self._rebuild()
        for x, y, w in earlier:
            self._finish_learning(x, self._learn_parsed(x, labels[int(y)] if labels else y, w))
        self._go_online().count_from(*counts)
        return True

    def _spare_indices(self) -> int:
        """Return how many further feature indices to make room for: four times the names, and later as many again."""
        encoder = self._state.encoder
        names = len(encoder.vocabulary.names)
        least = _LEAST_SPARE // len(self._margins) if encoder.named else 0
        return max(1, least, names, min(4 * names, 16 * least))

    def _add_terms(self, terms: list[Term], first: dict[str, Any]) -> None:
        """Let terms join the model, with notes for the user. `first` has their columns' values in the present row."""
        if terms:
            state, event = self._state, Event(first, {})
            state.add_terms(terms, [v for term in terms if isinstance(term, DenseTerm) for v in term.of_event(event)])
            plain = [term.columns[0] for term in terms if len(term.columns) == 1]
            state.results.notes += id_notes(plain, lambda column: np.array(event.numbers(column)))
            state.results.notes += [
                note("free text", column=term.name, treated="taken as levels")
                for term in state.encoder.factors
                if isinstance(first.get(term.name), str) and term in terms and self._schema.is_prose(term.name, first)
            ]
            self._rebuild()

    def _update_scales(self, event: Event) -> None:
        """Let sparse columns that have just joined find their scales, and the solver follow them."""
        encoder = self._state.encoder
        for term in encoder.sparse:
            rows_left = term.rows_to_measure
            if factors := term.update_scales(event):
                lookup = encoder.vocabulary.find(term.name, from_strings(list(factors)))
                self._go_online().rescale(lookup.by_row(), np.array([*factors.values()]))
            if term.rows_to_measure != rows_left:
                self._forget_calls()

    def _learn_batch(self, batch: Batch) -> None:
        """Learn encoded rows through the solver's `learn`, which may start a solver or hand over to another."""
        state = self._state
        if not batch.rows:
            return
        loss = state.requested_loss
        if not state.has_learned:
            request, first = configure.request(self._settings, loss), batch.take(slice(1))
            state.solver = self._online = hand_over.start_online(request, first, state.encoder.layout())
            self._online.count_from(self._first_step, 0)
        online = self._go_online()
        try:
            state.solver = self._online = online.learn(batch, state.encoder.vocabulary.size, loss)
        finally:
            self._refresh()
