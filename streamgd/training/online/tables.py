"""The arguments of `learn_one` and `learn_many`, checked and put into the encoder's types."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd import configure
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.core.messages import shown
from streamgd.core.schema import Column, Kind
from streamgd.data import ReadOptions
from streamgd.data.memory.frames import Frame, as_frame, is_table
from streamgd.data.memory.tables import conform, conform_column
from streamgd.features.events.schema import MOST_TABLE_COLUMNS, EventSchema, Row
from streamgd.features.numbers import floats
from streamgd.features.target import Target
from streamgd.model.scoring import by_position
from streamgd.options.settings import Settings
from streamgd.values.events import EPOCH, events_of, is_blank
from streamgd.values.objects import copy_row
from streamgd.values.stored import StoredColumn

WEIGHT = Column("weight", "number")
LEVELS_MARK = {b"streamgd": b"text"}
"""The metadata of an Arrow field that `read_batches` has read as text. It stays text, even if it looks like dates."""
NO_TARGET = "The target is missing, so there is nothing to learn from this row."


class Known(NamedTuple):
    columns: list[Column]
    table: pa.RecordBatch
    ignored: list[str]


def kind_of(y: Any) -> Kind:
    return "text" if isinstance(y, str) else "boolean" if isinstance(y, bool | np.bool_) else "number"


def target_like(settings: Settings, blank: Target, y: Any) -> Target:
    """The target of a model whose first row has this one."""
    column = Column(blank.column.name, kind := kind_of(y))
    return replace(blank, column=column) if blank.most_labels else configure.target(settings, column, kind != "number")


def coded(target: Target, y: Any, schema: EventSchema) -> tuple[list[Any], float]:
    """The labels once this target is among them, and the number that stands for it."""
    if target.most_labels:
        return _coded_label(target, y.item() if isinstance(y, np.generic) else y, schema)
    if math.isnan(value := schema.reader.number(replace(target.column, kind="number"), y)):
        raise DataError(NO_TARGET)
    if target.least is not None and value < target.least:
        raise DataError(f"The target is {shown(y)}, but {target.needs}.")
    return [], value


def _coded_label(target: Target, label: Any, schema: EventSchema) -> tuple[list[Any], float]:
    if (not isinstance(label, str | int | float) and not is_blank(label)) or label in (math.inf, -math.inf):
        raise DataError(f"The target is {shown(label)}, but a label must be text, a number or a boolean.")
    if is_blank(label) or label in target.missing or label in schema.reader.marks:
        raise DataError(NO_TARGET)
    if target.proportions and isinstance(label, float) and 0 < label < 1:
        both = replace(target, labels=_coded_label(target, 0, schema)[0])
        labels, one = _coded_label(both, 1, schema)
        return labels, label if one else 1 - label
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    if (position := target.position(label, any_case=not schema.grows)) is not None:
        return target.labels, float(position)
    if isinstance(label, bool) and not target.labels:
        return [False, True], float(label)
    if fault := target.fault(label, target.labels, schema.grows):
        raise DataError(fault[0].upper() + fault[1:] + " To let labels join, set grow=True." * (not schema.grows))
    return [*target.labels, label], float(len(target.labels))


class TableInput:
    """Reads the arguments of `learn_many` for a model. It holds for as long as the model's schema."""

    def __init__(self, schema: EventSchema) -> None:
        self.schema = schema
        self._options = configure.value_options(schema.settings)
        self._last_names: tuple[list[str], tuple[str, ...]] | None = None
        """The names and the index of the last table that had no new column. As a rule the next has the same."""
        self._last_columns: list[Column] = []
        self._last_ignored: list[str] = []

    def features(self, X: Any) -> Known:
        """Return a table's columns, those that the model has in the model's kinds, and new ones in their own."""
        schema, frame = self.schema, as_frame(by_position(self.schema.encoder, X))
        for name in frame.names if schema.parents else ():
            if schema.is_parent(name) and name not in schema.columns:
                _check_is_flat(name, frame.read({name: None}, slice(None)).columns[name])
        if (frame.names, frame.index_names) != self._last_names:
            names = self._names_in(frame)
            known = {column.name: column for column in schema.encoder.reads(False, names)}
            ignored = schema.unknown_names(names)
            if any(name not in known and name not in schema.left_out and name not in ignored for name in names):
                return self._with_new_columns(frame, names, known, _marked_as_text(X))
            self._last_names = frame.names, frame.index_names
            self._last_columns, self._last_ignored = [known[name] for name in names if name in known], ignored
        return Known(*conform(frame, self._last_columns, self._options), self._last_ignored)

    def _names_in(self, frame: Frame) -> list[str]:
        """Return the frame's names as the model spells them. A row index counts only if the model has a use for it."""
        schema, offset = self.schema, self.schema.encoder.offset
        unused = set(frame.index_names) - {*schema.columns, *schema.declared, offset}
        names = [name for name in schema.names_of(frame.names) if name not in unused]
        if offset and offset not in names:
            raise DataError(f"The model needs its offset, {offset!r}.")
        return names

    def _with_new_columns(self, frame: Frame, names: list[str], known: dict[str, Column], texts: list[str]) -> Known:
        """Read a frame whose new columns get their kinds from their values, unless they are declared to be text."""
        schema = self.schema
        columns, table = conform(frame, options=self._options)
        known = {name: Column(name, "text") for name in (*schema.text_names, *texts)} | known
        inferred = dict(zip(schema.names_of(column.name for column in columns), columns, strict=True))
        wanted = [known.get(name) or inferred[name] for name in names if name in known or name not in schema.left_out]
        if wanted != columns:
            columns, table = conform(frame, wanted, self._options)
        return Known(columns, table, [])

    def targets(self, has_learned: bool, count: int, y: Any, w: Any) -> tuple[Target, pa.Array, Array | None]:
        """Return how the model reads its target, and then the targets and the weights of `count` rows."""
        target, weights = self.schema.encoder.target, None
        column, targets = conform_column(y, target.column.name, target.column if has_learned else None, self._options)
        if not has_learned:
            target = target_like(self.schema.settings, target, {"text": "", "boolean": True}.get(column.kind, 0))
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


def _check_is_flat(name: str, cells: StoredColumn) -> None:
    if cells.written or pa.types.is_nested(cells.values.type):
        raise DataError(
            f"Column {shown(name)} holds objects, whose keys the model has as columns of their own. "
            "Flatten the table, as pandas.json_normalize does, or give its rows as a list of dicts."
        )


def as_dict_rows(X: Any) -> list[Row] | None:
    """Return the rows of a list or an iterator of dicts, or None if this is something else."""
    if is_table(X) or hasattr(X, "__arrow_c_stream__") or not isinstance(X, Iterable):
        return None
    rows = X if isinstance(X, list) else list(map(copy_row, X))
    return rows if rows and isinstance(rows[0], Mapping) else None


def as_sparse_rows(schema: EventSchema, X: Any, learning: bool) -> list[Row] | None:
    """The non-zeros of a frame of pandas' sparse columns, as River's bags of words are, if they are to be keys."""
    begins = learning and schema.grows and not schema.encoder.terms
    if not (schema.has_keys or begins) or not hasattr(X, "sparse") or X.ndim != 2:
        return None
    if any(dtype.fill_value != 0 for dtype in X.dtypes) or (begins and X.shape[1] <= MOST_TABLE_COLUMNS):
        return None
    matrix, names = X.sparse.to_coo().tocsr(), np.array(schema.names_of(X.columns), object)
    zeros = {name: 0 for name in names if name in schema.columns}
    keys, values = names[matrix.indices].tolist(), matrix.data.tolist()
    return [zeros | dict(zip(keys[a:b], values[a:b], strict=True)) for a, b in pairwise(matrix.indptr.tolist())]


def as_dicts(columns: list[Column], table: pa.RecordBatch, weights: Array | None) -> Iterator[tuple[Any, Any, float]]:
    """Each row as the arguments of `learn_one`. A target is the table's last column."""
    times = [column.name for column in columns if column.kind == "time"]
    for n, row in enumerate(events_of(table)):
        label = row.popitem()[1] if table.num_columns > len(columns) else None
        row |= {name: EPOCH + timedelta(seconds=row[name]) for name in times if not is_blank(row[name])}
        yield row, label, 1.0 if weights is None else float(weights[n])
