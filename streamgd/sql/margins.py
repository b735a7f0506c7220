"""The linear predictions in SQL."""

from collections.abc import Iterator

from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.terms.term import Factor
from streamgd.model.fitted import Fitted
from streamgd.solvers.weights import CENTER, FILL, INVERSE
from streamgd.sql import terms
from streamgd.sql.row import SqlRow
from streamgd.sql.syntax import inexact, real, total
from streamgd.values.text import lower_case

PREFIX = "streamgd_"
"""Of the names in a WITH clause, which would hide a table of the same name."""
_MOST_CASES = 64  # levels. A CASE tries them in turn, so more are looked up by a join
_MOST_JOINS = 60  # SQLite takes 63


class Margins:
    """The linear predictions: for each output, a list of what is added up."""

    def __init__(self, fitted: Fitted, row: SqlRow) -> None:
        self.fitted = fitted
        self.row = row
        self.weights = fitted.outcome.weights
        self.keys: dict[str, str] = {}
        """By alias, the levels that are more than a column's text, and the positions on curves."""
        self.tables: list[str] = []
        """Of weights by name, as parts of a WITH clause."""
        self.joins: list[str] = []
        self._common: dict[str, dict[str, Array]] = {}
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
        slopes, start = (self.weights.dense * scaling[INVERSE]).T, 1
        for term in encoder.dense:
            places, start = range(start, start + len(term.features())), start + len(term.features())
            if (common := term.common_entries()) is not None:  # they are looked up with its other entries
                self._common[term.name] = dict(zip(common, slopes[places], strict=True))
                yield [*map(real, -scaling[CENTER, places] @ slopes[places])]
                continue
            for j, value in zip(places, terms.dense_features(term, self.row), strict=True):
                flag = self.weights.sparse[encoder.flags[j]] if encoder.flags[j] >= 0 else 0.0
                if_missing = slopes[j] * (scaling[FILL, j] - scaling[CENTER, j]) + flag
                yield [
                    f"COALESCE({real(slope)} * ({value} - {real(scaling[CENTER, j])}), {real(constant)})"
                    for slope, constant in zip(slopes[j], if_missing, strict=True)
                ]

    def _sparse(self) -> Iterator[list[str]]:
        encoder, vocabulary = self.fitted.encoder, self.fitted.encoder.vocabulary
        for term in encoder.sparse:
            [indices], [names] = vocabulary.indices([term.name]), vocabulary.levels([term.name])
            weights = dict(zip(names.to_pylist(), self.weights.sparse[indices], strict=True))
            if listing := terms.entries_query(term, self.row):
                unscaled = {name: own / term.scale_of(name) for name, own in weights.items()}
                yield from self._summed(listing, unscaled | self._common.get(term.name, {}))
            else:
                for value, own in zip(terms.named_features(term, [*weights], self.row), weights.values(), strict=True):
                    yield [f"{real(weight)} * {value}" if weight else "" for weight in own]
            self._check_named(term.name)

    def _summed(self, listing: str, weights: dict[str, Array]) -> Iterator[list[str]]:
        if rows := self._rows(weights, 0.0):
            table = self._table(rows)
            joined = f"FROM ({listing}) AS entries LEFT JOIN {table} ON {table}.level = entries.name"
            yield [f"(SELECT COALESCE(sum(amount * w{k}), 0) {joined})" for k in range(self.fitted.loss.outputs)]

    def _factors(self) -> Iterator[list[str]]:
        encoder, vocabulary = self.fitted.encoder, self.fitted.encoder.vocabulary
        for term, unseen in zip(encoder.factors, self.weights.unseen, strict=True):
            self._check_named(term.name)
            [indices], [names] = vocabulary.indices([term.name]), vocabulary.levels([term.name])
            levels = (lower_case(names, term.keeps_selectors) if term.caseless else names).to_pylist()
            effects = self._looked_up(
                self._key(term), dict(zip(levels, self.weights.sparse[indices], strict=True)), unseen
            )
            yield (
                [f"{effect} * {terms.formula_value(term.formula(), self.row)}" for effect in effects]
                if term.multiplied
                else effects
            )

    def _smooths(self) -> Iterator[list[str]]:
        encoder = self.fitted.encoder
        for term, start in zip(encoder.smooths, encoder.starts, strict=True):
            positions = {f"k{len(self.keys) + n}": own for n, own in enumerate(terms.smooth_positions(term, self.row))}
            self.keys |= positions
            yield [
                terms.smooth_value(term, [*positions], own) for own in self.weights.sparse[start : start + term.size].T
            ]

    def _check_named(self, name: str) -> None:
        if self.fitted.encoder.vocabulary.overflows(name):
            raise inexact(name, "it has more levels than can be named, and the rest are known only by a hash")

    def _key(self, term: Factor) -> str:
        level = terms.formula_level(term.formula(), self.row)
        level = self.row.dialect.lower(level, term.keeps_selectors) if term.caseless else level
        if level in self.row.read:
            return level
        alias = f"k{len(self.keys)}"
        self.keys[alias] = level
        return alias

    def _rows(self, effects: dict[str, Array], unseen: Array | float) -> dict[str, list[str]]:
        dialect = self.row.dialect
        return {
            dialect.literal(level): [*map(real, effect)]
            for level, effect in sorted(effects.items())
            if dialect.can_hold(level) and (effect != unseen).any()
        }

    def _table(self, rows: dict[str, list[str]]) -> str:
        name, outputs = f"{PREFIX}weights{len(self.tables)}", range(self.fitted.loss.outputs)
        values = ",\n".join(f"  ({level}, {', '.join(own)})" for level, own in rows.items())
        self.tables.append(f"{name}(level, {', '.join(f'w{k}' for k in outputs)}) AS MATERIALIZED (VALUES\n{values}\n)")
        return name

    def _looked_up(self, key: str, effects: dict[str, Array], unseen: Array) -> list[str]:
        rows, others = self._rows(effects, unseen), [*map(real, unseen)]
        if not rows:
            return others
        if len(rows) <= _MOST_CASES or len(self.joins) == _MOST_JOINS:
            cases = (" ".join(f"WHEN {level} THEN {own[k]}" for level, own in rows.items()) for k in range(len(others)))
            return [f"CASE {key} {case} ELSE {other} END" for case, other in zip(cases, others, strict=True)]
        table = self._table(rows)
        self.joins.append(f"\n  LEFT JOIN {table} ON {table}.level = {key}")
        return [f"COALESCE({table}.w{k}, {other})" for k, other in enumerate(others)]
