"""A model as one SQL query, with the columns that `predict` writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.data.values import missing
from streamgd.data.values.text import MISSING
from streamgd.errors import UsageError, check_choice
from streamgd.features.sql.dialects import DIALECTS, Dialect
from streamgd.features.sql.row import SOURCE, Marks, SqlRow
from streamgd.features.sql.syntax import clipped, identifier, inexact, nested, real, total
from streamgd.features.terms.term import Factor
from streamgd.model.fitted import Fitted
from streamgd.objective.links import LARGEST_LOG, LOG
from streamgd.schema import Column
from streamgd.solvers.weights import CENTER, FILL, INVERSE

_MOST_CASES = 64  # levels. A CASE tries them in turn, so more are looked up by a join
_MOST_JOINS = 60  # SQLite takes 63
_LEAST_LOG = -600.0  # PostgreSQL fails where a result would round to 0
_ORDER = "row_order"


def as_sql(fitted: Fitted, table: str, dialect: str = "duckdb", keep: Sequence[str] = ()) -> str:
    check_choice("--dialect", dialect, DIALECTS)
    vocabulary = fitted.encoder.vocabulary
    letters = set(vocabulary.text.tobytes().decode())
    row = SqlRow(DIALECTS[dialect](letters, MISSING), _marks(fitted.settings.missing))
    kept = {name: row.kept(name) for name in dict.fromkeys(keep)}
    margins = _Margins(fitted, row)
    _check_names(row, keep)
    # Joins may reorder the rows, and without a key only their order tells which is which.
    ordered = bool(margins.joins) and not keep
    query = _Query(row.dialect, table, carried=[*kept.values(), *[_ORDER] * ordered])
    query.add("stored", row.read | ({_ORDER: "row_number() OVER ()"} if ordered else {}))
    columns = {alias: alias for alias in row.read}
    query.add("spelt", columns | row.spelt if row.spelt else {})
    query.add("keyed", columns | margins.keys if margins.keys else {})
    query.add("margins", {f"m{k}": margin for k, margin in enumerate(margins.calibrated())}, margins.joins)
    own = _classes(fitted, query) if fitted.loss.classifies else {"prediction": _quantity(fitted)}
    if clash := kept.keys() & own.keys():
        raise UsageError(f"Cannot keep {min(clash)!r}: the predictions have a column of that name.")
    return query.text(kept | own) + f"\nORDER BY {_ORDER}" * ordered


def _marks(words: tuple[str, ...]) -> Marks:
    if not words:
        return Marks()
    numbers, seconds = (
        values[np.isfinite(values)].tolist() for values in (missing.numbers_of(words), missing.times_of(words))
    )
    return Marks(missing.levels_of(words), numbers, seconds)


def _check_names(row: SqlRow, keep: Sequence[str]) -> None:
    seen: dict[bytes, str] = {}
    for name in [*keep, *(column.name for column in row.columns)] if row.dialect.ignores_case_of_names else ():
        if (other := seen.setdefault(name.encode().lower(), name)) != name:
            raise inexact(name, f"{row.dialect.name} takes it for the column {other!r}")


class _Query:
    """A chain of subqueries, each of which reads the one before."""

    def __init__(self, dialect: Dialect, table: str, carried: list[str]) -> None:
        self.dialect = dialect
        self.carried = carried
        self._source = f"{'.'.join(map(identifier, table.split('.')))} AS {SOURCE}"
        self._steps: list[str] = []

    def add(self, name: str, columns: dict[str, str], joins: Sequence[str] = ()) -> None:
        if columns:
            name = f"streamgd_{name}"  # it would hide a table of the same name
            select = self._select({alias: alias for alias in self.carried} | columns, "  ")
            self._steps.append(f"{name} AS (\n{select}{''.join(joins)}{self.dialect.fence}\n)")
            self._source = name

    def text(self, columns: dict[str, str]) -> str:
        select = self._select({identifier(name): value for name, value in columns.items()}, "")
        return "WITH " + ", ".join(self._steps) + "\n" + select

    def _select(self, columns: dict[str, str], indent: str) -> str:
        items = ",\n".join(f"{indent}  {v}" + f" AS {alias}" * (v != alias) for alias, v in columns.items())
        return f"{indent}SELECT\n{items}\n{indent}FROM {self._source}"


class _Margins:
    """The linear predictions: for each output, a list of what is added up."""

    def __init__(self, fitted: Fitted, row: SqlRow) -> None:
        self.fitted = fitted
        self.row = row
        self.weights = fitted.outcome.weights
        self.keys: dict[str, str] = {}
        """By alias, the levels that are more than a column's text, and the positions on curves."""
        self.joins: list[str] = []
        encoder = fitted.encoder
        offset = row.numbers(Column(encoder.offset, "number")) if encoder.offset else []
        parts = [*self._dense(), *self._sparse(), *self._factors(), *self._smooths()]
        self.sums = [
            [f"CAST({real(intercept)} AS DOUBLE PRECISION)", *offset, *filter(None, (part[k] for part in parts))]
            for k, intercept in enumerate(self.weights.dense[:, 0])
        ]

    def calibrated(self) -> list[str]:
        slope, intercept = self.fitted.outcome.calibration
        margins = [total(parts, "\n      ") for parts in self.sums]
        return (
            margins if (slope, intercept) == (1, 0) else [f"{real(slope)} * {m} + {real(intercept)}" for m in margins]
        )

    def _dense(self) -> Iterator[list[str]]:
        """Each is taken about its center, since a time less its mean keeps digits that the time itself would lose."""
        encoder, scaling = self.fitted.encoder, self.weights.scaling
        values = [value for term in encoder.dense for value in term.sql_features(self.row)]
        for j, value in enumerate(values, start=1):
            slopes = self.weights.dense[:, j] * scaling[INVERSE, j]
            flag = self.weights.sparse[encoder.gaps[j]] if encoder.gaps[j] >= 0 else 0.0
            if_missing = slopes * (scaling[FILL, j] - scaling[CENTER, j]) + flag
            yield [
                f"COALESCE({real(slope)} * ({value} - {real(scaling[CENTER, j])}), {real(constant)})"
                for slope, constant in zip(slopes, if_missing, strict=True)
            ]

    def _sparse(self) -> Iterator[list[str]]:
        encoder, vocabulary = self.fitted.encoder, self.fitted.encoder.vocabulary
        for term in encoder.sparse:
            [indices], [names] = vocabulary.slots([term.name]), vocabulary.levels([term.name])
            values = term.sql_entries(self.row, names.to_pylist())
            self._check_named(term.name)
            for value, weights in zip(values, self.weights.sparse[indices], strict=True):
                yield [f"{real(weight)} * {value}" if weight else "" for weight in weights]

    def _factors(self) -> Iterator[list[str]]:
        import pyarrow.compute as pc

        encoder, vocabulary = self.fitted.encoder, self.fitted.encoder.vocabulary
        for term, unseen in zip(encoder.factors, self.weights.unseen, strict=True):
            self._check_named(term.name)
            [indices], [names] = vocabulary.slots([term.name]), vocabulary.levels([term.name])
            levels = (pc.utf8_lower(names) if term.caseless else names).to_pylist()
            effects = self._looked_up(
                self._key(term), dict(zip(levels, self.weights.sparse[indices], strict=True)), unseen
            )
            yield [f"{effect} * {term.sql_multiplier(self.row)}" for effect in effects] if term.multiplied else effects

    def _smooths(self) -> Iterator[list[str]]:
        encoder = self.fitted.encoder
        for term, start in zip(encoder.smooths, encoder.starts, strict=True):
            positions = {f"k{len(self.keys) + n}": own for n, own in enumerate(term.sql_positions(self.row))}
            self.keys |= positions
            yield [term.sql_value([*positions], own) for own in self.weights.sparse[start : start + term.size].T]

    def _check_named(self, name: str) -> None:
        if self.fitted.encoder.vocabulary.overflows(name):
            raise inexact(name, "it has more levels than can be named, and the rest are known only by a hash")

    def _key(self, term: Factor) -> str:
        level = term.sql_level(self.row)
        level = self.row.dialect.lower(level) if term.caseless else level
        if level in self.row.read:
            return level
        alias = f"k{len(self.keys)}"
        self.keys[alias] = level
        return alias

    def _looked_up(self, key: str, effects: dict[str, Array], unseen: Array) -> list[str]:
        dialect = self.row.dialect
        rows = {
            dialect.literal(level): [*map(real, effect)]
            for level, effect in sorted(effects.items())
            if dialect.can_hold(level) and (effect != unseen).any()
        }
        others = [*map(real, unseen)]
        if not rows:
            return others
        if len(rows) <= _MOST_CASES or len(self.joins) == _MOST_JOINS:
            cases = (" ".join(f"WHEN {level} THEN {own[k]}" for level, own in rows.items()) for k in range(len(others)))
            return [f"CASE {key} {case} ELSE {other} END" for case, other in zip(cases, others, strict=True)]
        name = f"levels{len(self.joins)}"
        values = ",\n    ".join(f"({level}, {', '.join(own)})" for level, own in rows.items())
        outputs = [f"w{k}" for k in range(len(others))]
        table = f"WITH named(level, {', '.join(outputs)}) AS (VALUES\n    {values}\n  ) SELECT * FROM named"
        self.joins.append(f"\n  LEFT JOIN ({table}) AS {name} ON {name}.level = {key}")
        return [f"COALESCE({name}.{output}, {other})" for output, other in zip(outputs, others, strict=True)]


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
        return dialect.literal(label)
    return real(label) if isinstance(label, float) else str(label).upper()
