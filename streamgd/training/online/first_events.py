"""Corrects a new model's first choice of terms.

One row cannot tell a bag of words from columns, nor free text from a level. While that is open, `learner.py` keeps the
events. If later ones show that the first choice was wrong, it starts the model again and learns them anew.
"""

from typing import Any

from streamgd.features.events.schema import EventSchema, ParsedEvent
from streamgd.features.terms.term import Term

MOST_EVENTS = 32
"""After so many the choice stands, since kept events are read in Python and stored in the model's file."""
FirstEvents = list[list[Any]]
"""Each has the row, the target or its label's position, and the weight."""


def is_ambiguous(row: dict[str, Any]) -> bool:
    """Return whether a row may be a bag, since it has only numbers and no 0, or is a lone text."""
    values = [value for value in row.values() if value is not None]
    if len(values) == 1 and isinstance(values[0], str):
        return True
    return bool(values) and all(isinstance(value, float | int) and value for value in values)


def values_to_keep(schema: EventSchema, row: ParsedEvent) -> dict[str, Any] | None:
    """Return the row as plain values, or None if it shows that the model's columns are right."""
    kinds = {column.name: column.kind for column in [*schema.columns.values(), *row.new_columns]}
    if schema.encoder.sparse or schema.encoder.offset or {*kinds.values()} - {"number", "boolean", "text"}:
        return None
    has_text = "text" in kinds.values()
    if has_text and len(kinds) > 1:
        return None
    values = {name: value if has_text else value[0] for name, value in row.event.values.items()}
    kept = {name: value for name, value in (values | row.event.keys).items() if value and value == value}
    repeats_columns = bool(schema.columns) and kept.keys() == schema.columns.keys() and not has_text
    return kept if is_ambiguous(kept) and not repeats_columns and 0 not in values.values() else None


def better_terms(schema: EventSchema, events: FirstEvents, latest: ParsedEvent) -> list[Term]:
    """Return the terms that the model should have begun with, or none if it has them. `events` include the latest."""
    if not schema.columns:
        return []
    if latest.event.keys:
        return [schema.keys]
    return schema.free_text_terms([value for row, *_ in events for value in row.values() if isinstance(value, str)])
