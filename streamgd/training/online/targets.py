"""Reads the target of an event, and settles what kind of target a new model has. `learner.py` calls it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from streamgd import configure
from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.core.schema import Column, Kind
from streamgd.features.events.schema import EventSchema
from streamgd.features.target import Target
from streamgd.options.settings import Settings
from streamgd.values.events import is_blank

WEIGHT = Column("weight", "number")
NO_TARGET = "The target is missing, so there is nothing to learn from this row."


def kind_of(y: Any) -> Kind:
    """Return the kind of column that a target like y belongs to."""
    return "text" if isinstance(y, str) else "boolean" if isinstance(y, bool | np.bool_) else "number"


def target_like(settings: Settings, blank: Target, y: Any) -> Target:
    """Return how a new model reads its target, given the `blank` one from its options and its first row's y."""
    column = Column(blank.column.name, kind := kind_of(y))
    return replace(blank, column=column) if blank.most_labels else configure.target(settings, column, kind != "number")


def coded(target: Target, y: Any, schema: EventSchema) -> tuple[list[Any], float]:
    """Return the labels once y is among them, and the number that stands for y. A bad target raises DataError."""
    if target.most_labels:
        return _coded_label(target, y.item() if isinstance(y, np.generic) else y, schema)
    if math.isnan(value := schema.reader.number(replace(target.column, kind="number"), y)):
        raise DataError(NO_TARGET)
    if target.least is not None and value < target.least:
        raise DataError(f"The target is {short_repr(y)}, but {target.needs}.")
    return [], value


def _coded_label(target: Target, label: Any, schema: EventSchema) -> tuple[list[Any], float]:
    """Do the same for a classifier, whose number is the label's position, or a proportion."""
    if (not isinstance(label, str | int | float) and not is_blank(label)) or label in (math.inf, -math.inf):
        raise DataError(f"The target is {short_repr(label)}, but a label must be text, a number or a boolean.")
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
