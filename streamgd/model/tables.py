"""The arguments of `learn_one` and `learn_many`, checked and put into the encoder's types."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy
from streamgd.data import conform
from streamgd.errors import DataError
from streamgd.features.numbers import floats
from streamgd.features.rows import Rows, is_missing, number
from streamgd.features.target import Target, quoted, spelt
from streamgd.model import recipe
from streamgd.model.fit import Fit
from streamgd.model.scoring import by_position
from streamgd.schema import Column, Kind
from streamgd.settings import Settings


class Prepared(NamedTuple):
    columns: list[Column]
    table: pa.RecordBatch
    target: Target
    targets: pa.Array
    weights: Array | None


def kind_of(y: Any) -> Kind:
    return "text" if isinstance(y, str) else "boolean" if isinstance(y, bool | np.bool_) else "number"


def target_like(settings: Settings, blank: Target, y: Any) -> Target:
    """The target of a model whose first row has this one."""
    column = Column(blank.column.name, kind := kind_of(y))
    return replace(blank, column=column) if blank.most_labels else recipe.target(settings, column, kind != "number")


def coded(target: Target, y: Any) -> tuple[list[Any], float]:
    """The labels once this target is among them, and the number that stands for it."""
    if not target.most_labels:
        value = number(target.column.name, y)
        if target.least is not None and value < target.least:
            raise DataError(f"The target is {quoted(y)}, but {target.needs}.")
        return [], value
    label = y.item() if isinstance(y, np.generic) else y
    if not isinstance(label, str | int | float):
        raise DataError(f"The target is {quoted(y)}, but a label must be text, a number or a boolean.")
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    for n, known in enumerate(target.labels):
        if known == label or spelt(known) == spelt(label):
            return target.labels, float(n)
    if isinstance(label, bool) and not target.labels:
        return [False, True], float(label)
    if fault := target.fault(label, target.labels):
        raise DataError(fault[0].upper() + fault[1:])
    return [*target.labels, label], float(len(target.labels))


def as_known(fit: Fit, rows: Rows, X: Any) -> tuple[list[Column], pa.RecordBatch]:
    """A table's columns, those that the model has in the model's kinds."""
    encoder, X = fit.encoder, by_position(fit, X)
    columns, table = conform(X)
    names = rows.names_of(column.name for column in columns)
    known = {column.name: column for column in encoder.reads(target=False, available={*names})}
    wanted = [known.get(n, c) for n, c in zip(names, columns, strict=True) if n in known or n not in rows.foreign]
    if encoder.offset and encoder.offset not in names:
        raise DataError(f"The model needs its offset, {encoder.offset!r}.")
    return (columns, table) if wanted == columns else conform(X, wanted)


def prepared(fit: Fit, settings: Settings, rows: Rows, X: Any, y: Any, w: Any) -> Prepared:
    (columns, table), target = as_known(fit, rows, X), fit.encoder.target
    [column], targets = conform({target.column.name: y}, [target.column] if fit.solver else None)
    if not fit.solver:
        target = target_like(settings, target, {"text": "", "boolean": True}.get(column.kind, 0))
        if column.kind == "boolean" and target.most_labels and not target.labels:
            target.labels = [False, True]
    weights, named = None, Column("weight", "number")
    if w is not None:
        given = np.full(table.num_rows, w, float) if np.isscalar(w) else w
        [weights] = floats(named, conform({named.name: given}, [named])[1].column(0))
    if {targets.num_rows, table.num_rows if weights is None else len(weights)} != {table.num_rows}:
        raise DataError(f"X has {table.num_rows} rows, and y and w must have as many.")
    return Prepared(columns, table, target, targets.column(0), weights)


def read_time(column: Column, text: str) -> timedelta | None:
    """The time since 1970 of a date in any spelling that a file may have."""
    seconds = conform({column.name: [text]}, [column])[1].column(0)[0].as_py()
    return None if seconds is None else timedelta(seconds=seconds)


def filtered(table: pa.RecordBatch, mask: Array) -> pa.RecordBatch:
    return table.filter(from_numpy(mask))


def as_dicts(columns: list[Column], table: pa.RecordBatch, weights: Array | None) -> Iterator[tuple[Any, Any, float]]:
    """Each row as the arguments of `learn_one`. The target is the table's last column."""
    times = [column.name for column in columns if column.kind == "time"]
    for n, row in enumerate(table.to_pylist()):
        _, label = row.popitem()
        row |= {name: timedelta(seconds=row[name]) for name in times if not is_missing(row[name])}
        yield row, label, 1.0 if weights is None else float(weights[n])
