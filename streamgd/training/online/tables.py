"""Reads the arguments of `learn_many`: a table of any library, or dict rows, with their targets and weights.

`many.py` gets them from here in the encoder's types. Nothing here changes the model.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd import configure
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.core.schema import Column
from streamgd.data import ReadOptions
from streamgd.data.memory.frames import Frame, as_frame, is_table
from streamgd.data.memory.tables import conform, conform_column
from streamgd.features.events.schema import MOST_TABLE_COLUMNS, EventSchema, Row
from streamgd.features.numbers import floats
from streamgd.features.target import Target
from streamgd.model.scoring import by_position
from streamgd.training.online.targets import WEIGHT, target_like
from streamgd.values.events import EPOCH, events_of, is_blank
from streamgd.values.objects import copy_row
from streamgd.values.stored import StoredColumn

LEVELS_MARK = {b"streamgd": b"text"}
"""The metadata of an Arrow field that `read_batches` has read as text. It stays text, even if it looks like dates."""


class FeatureTable(NamedTuple):
    """A table's features in the canonical types."""

    columns: list[Column]
    table: pa.RecordBatch
    ignored: list[str]
    """The names of the further columns, which a model that does not grow has no use for."""


class TableInput:
    """Reads the arguments of `learn_many` for a model. It holds for as long as the model's schema."""

    def __init__(self, schema: EventSchema) -> None:
        self.schema = schema
        self._options = configure.value_options(schema.settings)
        self._last_names: tuple[list[str], tuple[str, ...]] | None = None
        """The names and the index of the last table that had no new column. As a rule the next has the same."""
        self._last_columns: list[Column] = []
        self._last_ignored: list[str] = []

    def features(self, X: Any) -> FeatureTable:
        """Return a table's columns, those that the model has in the model's kinds, and new ones in their own."""
        schema, frame = self.schema, as_frame(by_position(self.schema.encoder, X))
        if schema.parents:
            for name in frame.names:
                if schema.is_parent(name) and name not in schema.columns:
                    _check_is_flat(name, frame.read({name: None}, slice(None)).columns[name])
        if (frame.names, frame.index_names) != self._last_names:
            names = self._names_in(frame)
            known = {column.name: column for column in schema.encoder.reads(names)}
            ignored = schema.unknown_names(names)
            if any(name not in known and name not in schema.left_out and name not in ignored for name in names):
                return self._with_new_columns(frame, names, known, _marked_as_text(X))
            self._last_names = frame.names, frame.index_names
            self._last_columns, self._last_ignored = [known[name] for name in names if name in known], ignored
        return FeatureTable(*conform(frame, self._last_columns, self._options), self._last_ignored)

    def _names_in(self, frame: Frame) -> list[str]:
        """Return the frame's names as the model spells them. A row index counts only if the model has a use for it."""
        schema, offset = self.schema, self.schema.encoder.offset
        unused = set(frame.index_names) - {*schema.columns, *schema.declared, offset}
        names = [name for name in schema.names_of(frame.names) if name not in unused]
        if offset and offset not in names:
            raise DataError(f"The model needs its {schema.encoder.offset_role}, {offset!r}.")
        return names

    def _with_new_columns(
        self, frame: Frame, names: list[str], known: dict[str, Column], texts: list[str]
    ) -> FeatureTable:
        """Read a frame whose new columns get their kinds from their values, unless they are declared to be text."""
        schema = self.schema
        columns, table = conform(frame, options=self._options)
        known = {name: Column(name, "text") for name in (*schema.text_names, *texts)} | known
        inferred = dict(zip(schema.names_of(column.name for column in columns), columns, strict=True))
        wanted = [known.get(name) or inferred[name] for name in names if name in known or name not in schema.left_out]
        if wanted != columns:
            columns, table = conform(frame, wanted, self._options)
        return FeatureTable(columns, table, [])

    def targets(self, has_learned: bool, count: int, y: Any, w: Any) -> tuple[Target, pa.Array, Array | None]:
        """Return how the model reads its target, and then the targets and the weights of `count` rows."""
        target, weights = self.schema.encoder.target, None
        column, targets = conform_column(y, target.column.name, target.column if has_learned else None, self._options)
        if not has_learned:
            example = {"text": "", "boolean": True}.get(column.kind, 0)
            target = target_like(self.schema.settings, target, example)
            if column.kind == "boolean" and target.most_labels and not target.labels:
                target.labels = [False, True]
        if w is not None:
            given = np.full(count, w, float) if np.isscalar(w) else w
            [weights] = floats(WEIGHT, conform_column(given, WEIGHT.name, WEIGHT, ReadOptions())[1])
        if len(targets) != count or (weights is not None and len(weights) != count):
            raise DataError(f"X has {count} rows, and y and w must have as many.")
        return target, targets, weights


def _marked_as_text(X: Any) -> list[str]:
    """Return the columns that `read_batches` has read as text."""
    return [field.name for field in X.schema if field.metadata == LEVELS_MARK] if isinstance(X, pa.Table) else []


def _check_is_flat(name: str, stored: StoredColumn) -> None:
    """Raise DataError if a column holds objects whose keys are the model's columns."""
    if stored.written or pa.types.is_nested(stored.values.type):
        raise DataError(
            f"Column {short_repr(name)} holds objects, whose keys the model has as columns of their own. "
            "Flatten the table, as pandas.json_normalize does, or give its rows as a list of dicts."
        )


def as_dict_rows(X: Any) -> list[Row] | None:
    """Return the rows of a list or an iterator of dicts, or None if this is something else."""
    if is_table(X) or hasattr(X, "__arrow_c_stream__") or not isinstance(X, Iterable):
        return None
    rows = X if isinstance(X, list) else list(map(copy_row, X))
    return rows if rows and isinstance(rows[0], Mapping) else None


def as_sparse_rows(schema: EventSchema, X: Any, learning: bool) -> list[Row] | None:
    """Return the non-zeros of each row of a sparse pandas frame, such as a bag of words, if they are to be keys."""
    begins = learning and schema.grows and not schema.encoder.terms
    if not (schema.has_keys or begins) or not hasattr(X, "sparse") or X.ndim != 2:
        return None
    if any(dtype.fill_value != 0 for dtype in X.dtypes) or (begins and X.shape[1] <= MOST_TABLE_COLUMNS):
        return None
    matrix, names = X.sparse.to_coo().tocsr(), np.array(schema.names_of(X.columns), object)
    zeros = {name: 0 for name in names if name in schema.columns}
    keys, values = names[matrix.indices].tolist(), matrix.data.tolist()
    return [zeros | dict(zip(keys[a:b], values[a:b], strict=True)) for a, b in pairwise(matrix.indptr.tolist())]


def as_events(columns: list[Column], table: pa.RecordBatch, weights: Array | None) -> Iterator[tuple[Any, Any, float]]:
    """Yield the arguments of `learn_one` for each row. A column beyond `columns`, if there is one, is the target."""
    times = [column.name for column in columns if column.kind == "time"]
    for n, row in enumerate(events_of(table)):
        label = row.popitem()[1] if table.num_columns > len(columns) else None
        row |= {name: EPOCH + timedelta(seconds=row[name]) for name in times if not is_blank(row[name])}
        yield row, label, 1.0 if weights is None else float(weights[n])
