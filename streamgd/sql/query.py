"""A model as one SQL query, with the columns that `predict` writes."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamgd.core.errors import UsageError, check_choice
from streamgd.model.fitted import Fitted
from streamgd.objective.links import LARGEST_LOG, LOG
from streamgd.sql.dialects import DIALECTS, Dialect
from streamgd.sql.margins import PREFIX, Margins
from streamgd.sql.row import SOURCE, SqlRow
from streamgd.sql.syntax import clipped, inexact, nested, real, total

_LEAST_LOG = -600.0  # PostgreSQL fails where a result would round to 0
_ORDER = "row_order"


def as_sql(fitted: Fitted, table: str, dialect: str = "duckdb", keep: Sequence[str] = ()) -> str:
    check_choice("--dialect", dialect, DIALECTS)
    letters = set(fitted.encoder.vocabulary.text.tobytes().decode())
    # What joined later, or was a key of events, may have been a boolean or a duration.
    first = [column for term in fitted.encoder.terms if not term.optional for column in term.columns]
    numeric = {column.name for column in first if not column.notation.level_type}
    row = SqlRow(DIALECTS[dialect](letters), fitted.settings.missing, numeric)
    kept = {name: row.kept(name) for name in dict.fromkeys(keep)}
    margins = Margins(fitted, row)
    # Joins may reorder the rows, and without a key only their order tells which is which.
    ordered = bool(margins.tables) and not (keep or row.dialect.joins_keep_order)
    query = _Query(row.dialect, table, margins.tables, carried=[*kept.values(), *[_ORDER] * ordered])
    query.add("stored", row.read | ({_ORDER: "row_number() OVER ()"} if ordered else {}))
    columns = {alias: alias for alias in row.read}
    query.add("checked", columns | row.checked if row.checked else {})
    query.add("keyed", columns | margins.keys if margins.keys else {})
    query.add("margins", {f"m{k}": margin for k, margin in enumerate(margins.calibrated())}, margins.joins)
    own = _classes(fitted, query) if fitted.loss.classifies else {"prediction": _quantity(fitted)}
    if clash := kept.keys() & own.keys():
        raise UsageError(f"Cannot keep {min(clash)!r}: the predictions have a column of that name.")
    _check_names(row.dialect, [*keep, *(column.name for column in row.columns)], own)
    return query.text(kept | own) + f"\nORDER BY {_ORDER}" * ordered


def _check_names(dialect: Dialect, read: Iterable[str], written: Iterable[str]) -> None:
    seen: dict[bytes, str] = {}
    for name in read:
        if (other := seen.setdefault(dialect.name_key(name), name)) != name:
            raise inexact(name, f"{dialect.name} takes it for the column {other!r}")
    for name in written:
        if len(name.encode()) > dialect.longest_name:
            raise inexact(name, f"{dialect.name} cuts a name after {dialect.longest_name} bytes")


class _Query:
    """A chain of subqueries, each of which reads the one before."""

    def __init__(self, dialect: Dialect, table: str, tables: list[str], carried: list[str]) -> None:
        self.dialect = dialect
        self.carried = carried
        self._source = f"{'.'.join(map(dialect.identifier, table.split('.')))} AS {SOURCE}"
        self._steps = [*tables]

    def add(self, name: str, columns: dict[str, str], joins: Sequence[str] = ()) -> None:
        if columns:
            name = PREFIX + name
            select = self._select({alias: alias for alias in self.carried} | columns, "  ")
            self._steps.append(f"{name} AS (\n{select}{''.join(joins)}{self.dialect.fence}\n)")
            self._source = name

    def text(self, columns: dict[str, str]) -> str:
        select = self._select({self.dialect.identifier(name): value for name, value in columns.items()}, "")
        return "WITH " + ", ".join(self._steps) + "\n" + select

    def _select(self, columns: dict[str, str], indent: str) -> str:
        items = ",\n".join(f"{indent}  {v}" + f" AS {alias}" * (v != alias) for alias, v in columns.items())
        return f"{indent}SELECT\n{items}\n{indent}FROM {self._source}"


def _quantity(fitted: Fitted) -> str:
    return f"exp({clipped('m0', _LEAST_LOG, LARGEST_LOG)})" if fitted.loss.link is LOG else "m0"


def _classes(fitted: Fitted, query: _Query) -> dict[str, str]:
    """Two labels are a softmax in which the negative one has the margin 0. Of equal margins the first wins."""
    target, dialect, outputs = fitted.encoder.target, query.dialect, fitted.loss.outputs
    positive = int(fitted.loss.parameter)
    margins = {k: f"m{k}" for k in range(outputs)} if outputs > 1 else {1 - positive: real(0), positive: "m0"}
    top = nested([*margins.values()], lambda group: f"{dialect.greatest}({', '.join(group)})")
    query.add("top", {f"m{k}": f"m{k}" for k in range(outputs)} | {"top": f"CASE WHEN m0 IS NOT NULL THEN {top} END"})
    labels = [_label(dialect, label) for label in target.as_arrow().to_pylist()]
    cases = " ".join(f"WHEN {margin} THEN {labels[min(k, len(labels) - 1)]}" for k, margin in margins.items())
    odds = {f"e{k}": f"exp({clipped(f'{margin} - top', _LEAST_LOG, 0)})" for k, margin in margins.items()}
    query.add("odds", odds | {"chosen": f"CASE top {cases} END"})
    query.add("summed", {name: name for name in (*odds, "chosen")} | {"summed": total([*odds])})
    if len(labels) <= 2:
        return {"prediction": "chosen", "probability": f"e{target.positive_position()} / summed"}
    return {"prediction": "chosen"} | {
        f"probability_{target.labels[k]}": f"e{k} / summed" for k in target.sorted_labels()
    }


def _label(dialect: Dialect, label: Any) -> str:
    if isinstance(label, str):
        if not dialect.can_hold(label):
            raise inexact(label, f"{dialect.name} has no text with a NUL")
        return dialect.literal(label)
    return real(label) if isinstance(label, float) else str(label).upper()
