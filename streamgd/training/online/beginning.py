"""A new model's first events. One row cannot tell words from columns, nor free text from a level.

So while that is open, the events are kept. If later ones show that the first choice was wrong, the model starts again.
"""

from typing import Any

from streamgd.features.events.rows import Parsed, Rows
from streamgd.features.terms.term import Term

MOST_EVENTS = 32
FirstEvents = list[list[Any]]
"""Each has the row, the target or its label's position, and the weight."""


def in_doubt(row: dict[str, Any]) -> bool:
    """Return whether a row may be a bag, since it has only numbers and no 0, or is a lone text."""
    values = [value for value in row.values() if value is not None]
    if len(values) == 1 and isinstance(values[0], str):
        return True
    return bool(values) and all(isinstance(value, float | int) and value for value in values)


def as_kept(rows: Rows, row: Parsed) -> dict[str, Any] | None:
    """The row as plain values, unless it settles that the model's columns are right."""
    kinds = {column.name: column.kind for column in [*rows.known.values(), *row.columns]}
    if rows.encoder.sparse or rows.encoder.offset or {*kinds.values()} - {"number", "boolean", "text"}:
        return None
    found = {name: value if kinds[name] == "text" else value[0] for name, value in row.event.values.items()}
    kept = {name: value for name, value in (found | row.event.keys).items() if value and value == value}
    complete = bool(rows.known) and kept.keys() == rows.known.keys() and "text" not in kinds.values()
    alone = len(kinds) == 1 or "text" not in kinds.values()
    return kept if alone and in_doubt(kept) and not complete and 0 not in found.values() else None


def better_terms(rows: Rows, events: FirstEvents, latest: Parsed) -> list[Term]:
    """What the model should have begun with, if not what it has. The events include the latest."""
    if not rows.known or latest.event.keys:
        return [rows.keys] if rows.known else []
    return rows.as_free_text([value for row, *_ in events for value in row.values() if isinstance(value, str)])
