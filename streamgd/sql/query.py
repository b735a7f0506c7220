"""A model as one SQL query, with the columns that `predict` writes. `export` and `Model.to_sql` call `as_sql`.

The query is a chain of steps: read the columns, check them, compute keys, add up the margins, and apply the link.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from streamgd.core.errors import UsageError, check_choice
from streamgd.model.fitted import Fitted
from streamgd.objective.links import LARGEST_LOG, LOG
from streamgd.sql.dialects import DIALECTS
from streamgd.sql.dialects.dialect import Dialect
from streamgd.sql.margins import PREFIX, MarginWriter
from streamgd.sql.row import SOURCE, SqlRow
from streamgd.sql.syntax import clip, inexact_error, nest, real, total

_LEAST_LOG = -600.0  # PostgreSQL fails where a result would round to 0
_ORDER = "row_order"


def as_sql(fitted: Fitted, table: str, dialect: str = "duckdb", keep: Sequence[str] = ()) -> str:
    """Return a query that scores `table` and copies the columns in `keep`, or raise a UsageError if none is exact."""
    check_choice("--dialect", dialect, DIALECTS)
    row = _blank_row(fitted, dialect)
    kept = {name: row.keep(name) for name in dict.fromkeys(keep)}
    writer = MarginWriter(fitted, row)
    margins = writer.write()

    # Joins may reorder the rows, and without a kept column only their order tells which is which.
    ordered = bool(writer.tables) and not (keep or row.dialect.joins_keep_order)
    order = {_ORDER: "row_number() OVER ()"} if ordered else {}
    query = _Query(row.dialect, table, writer.tables, carried=[*kept.values(), *order])
    query.add_step("stored", row.stored | order)
    if row.checked:
        query.add_step("checked", _unchanged(row.stored) | row.checked)
    if writer.keys:
        query.add_step("keyed", _unchanged(row.stored) | writer.keys)
    query.add_step("margins", {f"m{k}": margin for k, margin in enumerate(margins)}, writer.joins)
    predictions = _add_probabilities(fitted, query) if fitted.loss.classifies else {"prediction": _mean(fitted)}

    if clash := kept.keys() & predictions.keys():
        raise UsageError(f"Cannot keep {min(clash)!r}: the predictions have a column of that name.")
    _check_names(row.dialect, [*keep, *(column.name for column in row.aliases)], predictions)
    text = query.text(kept | predictions)
    return f"{text}\nORDER BY {_ORDER}" if ordered else text


def _blank_row(fitted: Fitted, dialect: str) -> SqlRow:
    """Return a row of which nothing has been read yet, but which knows how the model reads values."""
    letters = set(fitted.encoder.vocabulary.text.tobytes().decode())
    # What joined later, or was a key of events, may have been a boolean or a duration.
    first_columns = [column for term in fitted.encoder.terms if not term.optional for column in term.columns]
    plain_numbers = {column.name for column in first_columns if not column.notation.level_type}
    return SqlRow(DIALECTS[dialect](letters), fitted.settings.missing, plain_numbers)


def _check_names(dialect: Dialect, read: Iterable[str], written: Iterable[str]) -> None:
    """Refuse columns to read that the engine would confuse, and columns to write whose names it would cut."""
    seen: dict[bytes, str] = {}
    for name in read:
        if (other := seen.setdefault(dialect.name_key(name), name)) != name:
            raise inexact_error(name, f"{dialect.name} takes it for the column {other!r}")
    for name in written:
        if len(name.encode()) > dialect.longest_name:
            raise inexact_error(name, f"{dialect.name} cuts a name after {dialect.longest_name} bytes")


def _unchanged(aliases: Iterable[str]) -> dict[str, str]:
    """Return the columns of a step that passes these aliases on as they are."""
    return {alias: alias for alias in aliases}


class _Query:
    """A chain of subqueries, each of which reads the one before. Each passes on the `carried` aliases."""

    def __init__(self, dialect: Dialect, table: str, weight_tables: list[str], carried: list[str]) -> None:
        self.dialect = dialect
        self.carried = carried
        self._source = f"{'.'.join(map(dialect.identifier, table.split('.')))} AS {SOURCE}"
        self._steps = [*weight_tables]

    def add_step(self, name: str, columns: dict[str, str], joins: Sequence[str] = ()) -> None:
        """Add a subquery with these expressions by alias, unless there are none."""
        if columns:
            name = PREFIX + name
            select = self._select(_unchanged(self.carried) | columns, indent="  ")
            self._steps.append(f"{name} AS (\n{select}{''.join(joins)}{self.dialect.fence}\n)")
            self._source = name

    def text(self, columns: dict[str, str]) -> str:
        """Return the whole query, whose result has these expressions by name."""
        select = self._select({self.dialect.identifier(name): value for name, value in columns.items()}, indent="")
        return "WITH " + ", ".join(self._steps) + "\n" + select

    def _select(self, columns: dict[str, str], indent: str) -> str:
        """Return a SELECT of these expressions from the last step."""
        items = [value if value == alias else f"{value} AS {alias}" for alias, value in columns.items()]
        lines = ",\n".join(f"{indent}  {item}" for item in items)
        return f"{indent}SELECT\n{lines}\n{indent}FROM {self._source}"


def _mean(fitted: Fitted) -> str:
    """Return a regression's prediction, which is the margin, or its exponential under a log link."""
    return f"exp({clip('m0', _LEAST_LOG, LARGEST_LOG)})" if fitted.loss.link is LOG else "m0"


def _add_probabilities(fitted: Fitted, query: _Query) -> dict[str, str]:
    """Add the steps of a softmax, exp(m_k - top) / sum(exp(m_j - top)), and return a classifier's result columns.

    Two labels are a softmax in which the negative one has the margin 0. Of equal margins the first wins.
    """
    target, dialect, outputs = fitted.encoder.target, query.dialect, fitted.loss.outputs
    aliases = [f"m{k}" for k in range(outputs)]
    positive = int(fitted.loss.parameter)
    margins = dict(enumerate(aliases)) if outputs > 1 else {1 - positive: real(0), positive: "m0"}
    top = nest([*margins.values()], lambda group: f"{dialect.greatest}({', '.join(group)})")
    query.add_step("top", _unchanged(aliases) | {"top": f"CASE WHEN m0 IS NOT NULL THEN {top} END"})
    labels = [_label(dialect, label) for label in target.as_arrow().to_pylist()]
    cases = " ".join(f"WHEN {margin} THEN {labels[min(k, len(labels) - 1)]}" for k, margin in margins.items())
    odds = {f"e{k}": f"exp({clip(f'{margin} - top', _LEAST_LOG, 0)})" for k, margin in margins.items()}
    query.add_step("odds", odds | {"chosen": f"CASE top {cases} END"})
    query.add_step("summed", _unchanged([*odds, "chosen"]) | {"summed": total([*odds])})
    if len(labels) <= 2:
        return {"prediction": "chosen", "probability": f"e{target.positive_position()} / summed"}
    probabilities = {f"probability_{target.labels[k]}": f"e{k} / summed" for k in target.sorted_labels()}
    return {"prediction": "chosen"} | probabilities


def _label(dialect: Dialect, label: Any) -> str:
    """Return a label, which is text, a number or a boolean, as a constant."""
    if isinstance(label, str):
        if not dialect.can_hold(label):
            raise inexact_error(label, f"{dialect.name} has no text with a NUL")
        return dialect.literal(label)
    return real(label) if isinstance(label, float) else str(label).upper()
