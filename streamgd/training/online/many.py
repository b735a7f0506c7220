"""Learning and predicting a table at a time, as from each of its rows in turn."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array, from_numpy, to_entries, to_numpy, validity
from streamgd.core.errors import DataError
from streamgd.core.schema import NAMED, Column
from streamgd.engine.reading import locating_rows
from streamgd.features.encoder import free_name
from streamgd.features.events.schema import MOST_COLUMNS, Row
from streamgd.features.inputs import Event, Table
from streamgd.features.numbers import floats
from streamgd.model.scoring import score_table
from streamgd.training.online import first_events, tables
from streamgd.training.online.learner import Learner, locked


class TableLearner(Learner):
    """A learner that also takes whole tables."""

    _table_input: tables.TableInput | None = None

    def _input(self) -> tables.TableInput:
        """Return the reader of tables, which is made anew once the model's terms or settings have changed."""
        if not self._table_input or self._table_input.schema is not self._schema:
            self._table_input = tables.TableInput(self._schema)
        return self._table_input

    @locked
    def margin_many(self, X: Any) -> Array:
        """`margin_one` for each row of a table, with a column for each output. A column may be absent."""
        if (dicts := tables.as_dict_rows(X) or tables.as_sparse_rows(self._schema, X, learning=False)) is not None:
            return self._margins_of(dicts)
        encoder, (columns, table, ignored) = self._state.encoder, self._input().features(X)
        self._warn_of(ignored)
        if self._schema.keys.is_full and any(column.name not in self._schema.columns for column in columns):
            return self._margins_of([x for x, *_ in tables.as_dicts(columns, table, None)])  # only these find late keys
        if not self._state.has_learned:
            return np.zeros((table.num_rows, len(self._margins)))
        table = table.select([c.name for c in columns if c.name != encoder.target.column.name])
        for name, column in self._schema.columns.items() if self._schema.absent_is_zero else ():
            if column.kind == "number" and name not in table.schema.names:
                table = table.append_column(name, from_numpy(np.zeros(table.num_rows)))
        with locating_rows(lambda row: f"Row {row + 1}"):
            return score_table(self._state.fitted(), encoder, table).margins

    def _margins_of(self, dicts: list[Row]) -> Array:
        margins = np.zeros((len(dicts), len(self._margins)))
        for x, own in zip(dicts, margins, strict=True):
            self.margin_one(x)
            own[:] = self._margins
        return margins

    @locked
    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn from a table or an array, exactly as `learn_one` would from each of its rows in turn."""
        state, encoder = self._state, self._state.encoder
        if (dicts := tables.as_dict_rows(X)) is not None:
            return self._learn_each(self._events(dicts, y, w))
        if (dicts := tables.as_sparse_rows(self._schema, X, learning=True)) is not None:
            events, state.first_events = self._events(dicts, y, w), None
            self._add_terms([] if self._schema.has_keys else [self._schema.keys], {})
            return self._learn_each(events)
        columns, table, ignored = self._input().features(X)
        target, targets, weights = self._input().targets(state.has_learned, table.num_rows, y, w)
        if (batch := self._encode_unchanged(table, targets, weights)) is not None:
            self._count_ignored(ignored, batch.rows)
            self._learn_batch(batch)
            if self._saver:
                self._saver.count(state, batch.rows)
            return
        new = [
            column for column in columns if column.name not in self._schema.columns and column.name != encoder.offset
        ]
        name = free_name(target.column.name, table.schema.names)
        trial = replace(target, column=replace(target.column, name=name))
        table = table.append_column(name, targets)
        with locating_rows(
            lambda row: f"Row {row + 1}"
        ):  # a throwaway encoder finds any fault before the model changes
            probe = encoder.probe(trial, coming := self._schema.terms_for(new, {}))
            draft = probe.prepare(table, weight=weights)
            codes = probe.finish(draft, insert=self._schema.grows).target
            trial.positive_position()
        if draft.skipped.get("without a target"):
            raise DataError("A target is missing, so there is nothing to learn from its row. Leave such rows out.")
        if draft.used is not None:
            table, weights = table.filter(from_numpy(draft.used)), None if weights is None else weights[draft.used]
        self._count_ignored(ignored, table.num_rows)
        arrivals = {column: _first_value(column, table.column(column.name)) for column in new}
        too_many = len(self._schema.columns) + len(new) > MOST_COLUMNS and any(arrivals.values())
        if too_many or not self._schema.fits_a_table({column.name for column in columns}):
            return self._learn_each(tables.as_dicts(columns, table, weights))
        if state.first_events is not None and table.num_rows:
            if first_events.is_ambiguous(next(tables.as_dicts(columns, table[:1], None))[0]):
                return self._learn_first(columns, table, weights)
            state.first_events = None
        labels = [int(np.argmax(np.ceil(codes) == n)) for n in range(len(target.labels), len(trial.labels))]
        measured = {
            int(row)
            for term in [*encoder.terms, *coming]
            if term.rows_to_measure and term.name in table.schema.names
            for row in np.flatnonzero(_has_entries(table.column(term.name)))[: term.rows_to_measure]
        }
        for start, stop in itertools.pairwise(sorted({0, table.num_rows, *arrivals.values(), *labels, *measured})):
            if state.has_learned:
                self._go_online()
            part = table.slice(start, stop - start)
            encoder.target, joining = target, [column for column in new if arrivals[column] == start]
            crossed = [c for c in self._schema.columns.values() if joining and c.name in self._schema.crossed]
            first = {column.name: _first_of(column, part) for column in (*crossed, *joining)}
            self._add_terms(self._schema.terms_for(joining, first), first)
            if start in measured:
                entries = {c.name: part.column(c.name)[0].as_py() for c in columns if c.kind == "sparse"}
                self._update_scales(Event(defaultdict(list, entries), {}))
            encoder.rename_target_if_in({column.name for column in columns})
            part = part.rename_columns([*part.schema.names[:-1], encoder.target.column.name])
            draft = encoder.prepare(part, weight=None if weights is None else weights[start:stop])
            self._learn_batch(encoder.finish(draft, insert=True))
        if self._saver:
            self._saver.count(state, table.num_rows)

    def _encode_unchanged(self, table: pa.RecordBatch, targets: pa.Array, weights: Array | None) -> Batch | None:
        """Return the rows as a batch, or None, with nothing changed, if they may bring a new term, label or scale."""
        state, schema, names = self._state, self._schema, set(table.schema.names)
        encoder = state.encoder
        is_settled = state.has_learned and state.first_events is None
        if not is_settled or any(term.rows_to_measure for term in encoder.sparse):
            return None
        if encoder.target.column.name in names or not names - {encoder.offset} <= schema.columns.keys():
            return None
        if not schema.fits_a_table(names):
            return None
        with locating_rows(_row_number):
            draft = encoder.prepare(table.append_column(encoder.target.column.name, targets), weight=weights)
        if draft.labels is not None or draft.skipped.get("without a target") or not len(draft.values):
            return None
        self._go_online()
        return encoder.finish(draft, insert=True)

    def _learn_each(self, events: Iterable[tuple[Row, Any, float]]) -> None:
        for x, y, w in events:
            self.learn_one(x, y, w)

    def _learn_first(self, columns: list[Column], table: pa.RecordBatch, weights: Array | None) -> None:
        """Rows one by one for as long as they may change the model's first choices, then the rest as a table."""
        weights, done = np.ones(table.num_rows) if weights is None else weights, 0
        while self._state.first_events is not None and done < table.num_rows:
            self._learn_each(tables.as_dicts(columns, table[done : done + 1], weights[done:]))
            done += 1
        if len(rest := table[done:]):
            self.learn_many(rest.select(range(len(columns))), rest.columns[-1], weights[done:])

    def _events(self, dicts: list[Row], y: Any, w: Any) -> Iterable[tuple[Row, Any, float]]:
        """Return the arguments of `learn_one` for each row, once all targets and weights have been checked."""
        _, targets, weights = self._input().targets(self._state.has_learned, len(dicts), y, w)
        if targets.null_count or (targets.type == pa.float64() and np.isnan(to_numpy(targets)).any()):
            raise DataError(tables.NO_TARGET)
        if not ((weights := np.ones(len(dicts)) if weights is None else weights) >= 0).all():
            raise DataError("A weight is missing or negative, but each must be a number from 0.")
        return zip(dicts, targets.to_pylist(), weights.tolist(), strict=True)


def _row_number(row: int) -> str:
    return f"Row {row + 1}"


def _first_of(column: Column, table: pa.RecordBatch) -> Any:
    """Return the column's value in the first row, as an event has it."""
    if column.kind not in NAMED:
        return [values[0] for values in Table(table).numbers(column)]
    return table.column(column.name)[0].as_py() if column.name in table.schema.names else ""


def _has_entries(array: pa.Array) -> Array:
    return np.diff(to_entries(array)[0]) > 0


def _first_value(column: Column, array: pa.Array) -> int:
    """The first row in which it is not missing, or the number of rows."""
    if column.kind == "text":
        present: Array | None = validity(array)
    elif column.kind == "sparse":
        present = _has_entries(array)
    else:
        present = ~np.isnan(floats(column, array)[0])
    return 0 if present is None else int(present.argmax()) if present.any() else len(array)
