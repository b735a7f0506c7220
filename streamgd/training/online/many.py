"""Learns and predicts a table at a time, with the result that its rows would give as events.

Most tables are encoded and learned in one piece. One that brings a new column or label is cut at the rows where that
happens, and one that only events can express is learned row by row.
"""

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
from streamgd.features.target import Target
from streamgd.features.terms.term import Term
from streamgd.features.usable import INCOMPLETE
from streamgd.model.scoring import score_table
from streamgd.training.online import first_events, tables
from streamgd.training.online.learner import Learner, locked
from streamgd.training.online.targets import NO_TARGET


class TableLearner(Learner):
    """A learner that also takes whole tables."""

    _table_input: tables.TableInput | None = None

    def _input(self) -> tables.TableInput:
        """Return the reader of tables, which is made anew once the model's terms or settings have changed."""
        if not self._table_input or self._table_input.schema is not self._schema:
            self._table_input = tables.TableInput(self._schema)
        return self._table_input

    @locked
    def _margin_many(self, X: Any) -> Array:
        """Return `margin_one` for each row of a table, with a column for each output. A column may be absent."""
        schema, encoder = self._schema, self._state.encoder
        events = tables.as_dict_rows(X) or tables.as_sparse_rows(schema, X, learning=False)
        if events is not None:
            return self._margins_of(events)
        columns, table, ignored = self._input().features(X)
        self._warn_of(ignored)
        if schema.keys.is_full and any(column.name not in schema.columns for column in columns):
            # Only events find the keys that came after those with columns of their own.
            return self._margins_of([x for x, _, _ in tables.as_events(columns, table, None)])
        if not self._state.has_learned:
            return np.zeros((table.num_rows, len(self._margins)))
        table = table.select([column.name for column in columns if column.name != encoder.target.column.name])
        if schema.absent_is_zero:
            for name, column in schema.columns.items():
                if column.kind == "number" and name not in table.schema.names:
                    table = table.append_column(name, from_numpy(np.zeros(table.num_rows)))
        with locating_rows(_row_number):
            return score_table(self._state.fitted(), encoder, table).margins

    def _margins_of(self, events: list[Row]) -> Array:
        """Return the margins of each event, found one by one."""
        margins = np.zeros((len(events), len(self._margins)))
        for x, own in zip(events, margins, strict=True):
            self.margin_one(x)
            own[:] = self._margins
        return margins

    @locked
    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a table, with the result of `learn_one` on each of its rows in turn, to rounding.

        Parameters
        ----------
        X
            A data frame, an array, a dict of columns, or a list or an iterator of dicts.
        y
            The target of each row.
        w
            How much each row counts, or one number for all.
        """
        state, reader = self._state, self._input()
        if (dicts := tables.as_dict_rows(X)) is not None:
            return self._learn_each(self._events(dicts, y, w))
        if (dicts := tables.as_sparse_rows(self._schema, X, learning=True)) is not None:
            events, state.first_events = self._events(dicts, y, w), None
            self._add_terms([] if self._schema.has_keys else [self._schema.keys], {})
            return self._learn_each(events)
        features = reader.features(X)
        target, targets, weights = reader.targets(state.has_learned, features.table.num_rows, y, w)
        batch = self._encode_unchanged(features.table, targets, weights)
        if batch is None:
            return self._learn_changing(features, target, targets, weights)
        self._count_ignored(features.ignored, batch.rows)
        self._learn_batch(batch)
        if self._saver:
            self._saver.count(state, batch.rows)

    def _learn_changing(
        self, features: tables.FeatureTable, target: Target, targets: pa.Array, weights: Array | None
    ) -> None:
        """Learn a table that may change the model's shape, in parts that each begin where it does."""
        state, schema, (columns, table, ignored) = self._state, self._schema, features
        new = [
            column for column in columns if column.name not in schema.columns and column.name != state.encoder.offset
        ]
        coming = schema.terms_for(new, {})
        table, weights, new_labels = self._try_out(table, target, targets, weights, coming)
        self._count_ignored(ignored, table.num_rows)
        arrivals = {column: _first_row_with_a_value(column, table.column(column.name)) for column in new}
        too_many = len(schema.columns) + len(new) > MOST_COLUMNS and any(arrivals.values())
        if too_many or state.encoder.drops_missing or not schema.fits_a_table({column.name for column in columns}):
            return self._learn_each(tables.as_events(columns, table, weights))
        if state.first_events is not None and table.num_rows:
            first_event, _, _ = next(tables.as_events(columns, table[:1], None))
            if first_events.is_ambiguous(first_event):
                return self._learn_first(columns, table, weights)
            state.first_events = None
        measured = _rows_that_set_scales([*state.encoder.terms, *coming], table)
        for start, stop in itertools.pairwise(sorted({0, table.num_rows, *arrivals.values(), *new_labels, *measured})):
            if state.has_learned:
                self._go_online()
            state.encoder.target = target
            part = table.slice(start, stop - start)
            self._add_columns([column for column in new if arrivals[column] == start], part)
            if start in measured:
                entries = {c.name: part.column(c.name)[0].as_py() for c in columns if c.kind == "sparse"}
                self._update_scales(Event(defaultdict(list, entries), {}))
            self._learn_part(part, None if weights is None else weights[start:stop])
        if self._saver:
            self._saver.count(state, table.num_rows)

    def _try_out(
        self, table: pa.RecordBatch, target: Target, targets: pa.Array, weights: Array | None, coming: list[Term]
    ) -> tuple[pa.RecordBatch, Array | None, list[int]]:
        """Encode the rows on a throwaway encoder that has the `coming` terms, so that a fault changes nothing.

        Return the rows that have a weight, with the target as their last column, their weights, and the first of them
        for each new label.
        """
        name = free_name(target.column.name, table.schema.names)
        trial = replace(target, column=replace(target.column, name=name))
        table = table.append_column(name, targets)
        with locating_rows(_row_number):
            probe = self._state.encoder.probe(trial, coming)
            pending = probe.prepare(table, weight=weights)
            codes = probe.finish(pending, insert=self._schema.grows).target
            trial.positive_position()  # it may refuse the labels
        if pending.skipped.get("without a target"):
            raise DataError("A target is missing, so there is nothing to learn from its row. Leave such rows out.")
        if pending.used is not None:
            table = table.filter(from_numpy(pending.used))
            weights = None if weights is None else weights[pending.used]
        new_labels = range(len(target.labels), len(trial.labels))
        return table, weights, [int(np.argmax(np.ceil(codes) == label)) for label in new_labels]

    def _add_columns(self, joining: list[Column], part: pa.RecordBatch) -> None:
        """Give the model the terms and crossings of the columns that have their first value in the part's first row."""
        if joining:
            crossed = [column for column in self._schema.columns.values() if column.name in self._schema.crossed]
            first = {column.name: _first_value(column, part) for column in (*crossed, *joining)}
            self._add_terms(self._schema.terms_for(joining, first), first)

    def _learn_part(self, part: pa.RecordBatch, weights: Array | None) -> None:
        """Learn rows for which the model has all terms. Their last column is the target."""
        encoder, names = self._state.encoder, part.schema.names[:-1]
        encoder.rename_target_if_in(set(names))
        pending = encoder.prepare(part.rename_columns([*names, encoder.target.column.name]), weight=weights)
        self._learn_batch(encoder.finish(pending, insert=True))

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
            pending = encoder.prepare(table.append_column(encoder.target.column.name, targets), weight=weights)
        if (
            pending.labels is not None
            or pending.skipped.keys() & {"without a target", INCOMPLETE}
            or not len(pending.values)
        ):
            return None
        self._go_online()
        return encoder.finish(pending, insert=True)

    def _learn_each(self, events: Iterable[tuple[Row, Any, float]]) -> None:
        """Learn events one by one, each given as its row, target and weight."""
        for x, y, w in events:
            self.learn_one(x, y, w)

    def _learn_first(self, columns: list[Column], table: pa.RecordBatch, weights: Array | None) -> None:
        """Learn rows one by one while they may change the model's first choices, and then the rest as a table."""
        weights, done = np.ones(table.num_rows) if weights is None else weights, 0
        while self._state.first_events is not None and done < table.num_rows:
            self._learn_each(tables.as_events(columns, table[done : done + 1], weights[done:]))
            done += 1
        rest = table[done:]
        if len(rest):
            self.learn_many(rest.select(range(len(columns))), rest.columns[-1], weights[done:])

    def _events(self, dicts: list[Row], y: Any, w: Any) -> Iterable[tuple[Row, Any, float]]:
        """Return the arguments of `learn_one` for each row, once all targets and weights have been checked."""
        _, targets, weights = self._input().targets(self._state.has_learned, len(dicts), y, w)
        if targets.null_count or (targets.type == pa.float64() and np.isnan(to_numpy(targets)).any()):
            raise DataError(NO_TARGET)
        weights = np.ones(len(dicts)) if weights is None else weights
        if not (weights >= 0).all():
            raise DataError("A weight is missing or negative, but each must be a number from 0.")
        return zip(dicts, targets.to_pylist(), weights.tolist(), strict=True)


def _row_number(row: int) -> str:
    """Return how a message names a row."""
    return f"Row {row + 1}"


def _first_value(column: Column, table: pa.RecordBatch) -> Any:
    """Return the column's value in the first row, as an event has it."""
    if column.kind not in NAMED:
        return [values[0] for values in Table(table).numbers(column)]
    return table.column(column.name)[0].as_py() if column.name in table.schema.names else ""


def _has_entries(array: pa.Array) -> Array:
    """Return whether each row of a sparse column has any entry."""
    return np.diff(to_entries(array)[0]) > 0


def _rows_that_set_scales(terms: list[Term], table: pa.RecordBatch) -> set[int]:
    """Return the rows from which sparse columns that have just joined will find their scales."""
    rows: set[int] = set()
    for term in terms:
        if term.rows_to_measure and term.name in table.schema.names:
            rows.update(np.flatnonzero(_has_entries(table.column(term.name)))[: term.rows_to_measure].tolist())
    return rows


def _first_row_with_a_value(column: Column, array: pa.Array) -> int:
    """Return the first row in which the column is not missing, or else the number of rows."""
    if column.kind == "text":
        present: Array | None = validity(array)
    elif column.kind == "sparse":
        present = _has_entries(array)
    else:
        present = ~np.isnan(floats(column, array)[0])
    if present is None:
        return 0
    return int(present.argmax()) if present.any() else len(array)
