"""A model's margins in SQL: the intercept and offset, plus each term's features times their weights.

`terms.py` gives the features. The weights of a few levels are written into a CASE, and those of many into a table of
constants that is joined. `query.py` puts the results into the query.
"""

from collections.abc import Iterator

from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.exposure import UNEXPOSED
from streamgd.features.terms.term import Factor
from streamgd.model.fitted import Fitted
from streamgd.solvers.weights import CENTER, FILL, INVERSE
from streamgd.sql import terms
from streamgd.sql.row import SqlRow
from streamgd.sql.syntax import case, inexact_error, real, total
from streamgd.values.text import lower_case

PREFIX = "streamgd_"
"""Begins each name in the WITH clause, which would otherwise hide a user's table of the same name."""
_MOST_CASES = 64  # levels. A CASE tries them in turn, so more are looked up by a join
_MOST_JOINS = 60  # SQLite takes 63

Summand = list[str]
"""What something adds to the margin of each output. An empty expression adds nothing."""


class MarginWriter:
    """Writes a model's margins, and collects the keys, tables and joins that they refer to."""

    def __init__(self, fitted: Fitted, row: SqlRow) -> None:
        self.fitted, self.encoder, self.weights = fitted, fitted.encoder, fitted.outcome.weights
        self.row = row
        self.keys: dict[str, str] = {}
        """By alias, the levels that are more than a column's text, and the positions on curves."""
        self.tables: list[str] = []
        """The tables of weights by level, as parts of a WITH clause."""
        self.joins: list[str] = []
        self._common_entries: dict[str, dict[str, Array]] = {}
        """For each sparse column, the weights of the entries that are dense features."""

    def write(self) -> list[str]:
        """Return the margin of each output, calibrated to the link's scale."""
        offset = self._write_offset()
        summands = [*self._write_dense(), *self._write_sparse(), *self._write_factors(), *self._write_smooths()]
        margins = []
        for k, constant in enumerate(self.weights.dense[:, 0]):
            parts = [summand[k] for summand in summands if summand[k]]
            margins.append(total([f"CAST({real(constant)} AS DOUBLE PRECISION)", *offset, *parts], "\n      "))
        slope, intercept = self.fitted.outcome.calibration
        if (slope, intercept) == (1, 0):
            return margins
        return [f"{real(slope)} * {margin} + {real(intercept)}" for margin in margins]

    def _write_offset(self) -> list[str]:
        """Return the offset, or nothing if the model has none. A negative exposure stops the query."""
        if not (name := self.encoder.offset):
            return []
        [value] = self.row.read_numbers(Column(name, "number"))
        if not self.encoder.has_exposure:
            return [value]
        failure = self.row.dialect.failure(name, value, "an exposure of 0 or more")
        return [case({f"{value} < 0": failure, f"{value} = 0": real(UNEXPOSED)}, f"ln({value})")]

    def _write_dense(self) -> Iterator[Summand]:
        """Yield slope * (value - center) for each dense feature, or a constant where the value is missing.

        The center is not moved into the intercept, since a time less its mean keeps digits that the time would lose.
        """
        scaling, flags = self.weights.scaling, self.encoder.flags
        slopes = (self.weights.dense * scaling[INVERSE]).T
        start = 1  # after the intercept
        for term in self.encoder.dense:
            places = range(start, start + len(term.features()))
            start = places.stop
            if (common := term.common_entries()) is not None:  # they are looked up with its other entries
                self._common_entries[term.name] = dict(zip(common, slopes[places], strict=True))
                yield [*map(real, -scaling[CENTER, places] @ slopes[places])]
                continue
            for j, value in zip(places, terms.dense_features(term, self.row), strict=True):
                flag = self.weights.sparse[flags[j]] if flags[j] >= 0 else 0.0
                if_missing = slopes[j] * (scaling[FILL, j] - scaling[CENTER, j]) + flag
                yield [
                    f"COALESCE({real(slope)} * ({value} - {real(scaling[CENTER, j])}), {real(constant)})"
                    for slope, constant in zip(slopes[j], if_missing, strict=True)
                ]

    def _write_sparse(self) -> Iterator[Summand]:
        """Yield a sum over the row's entries for each sparse column, and weight * value for each key of events."""
        vocabulary = self.encoder.vocabulary
        for term in self.encoder.sparse:
            [indices], [names] = vocabulary.indices([term.name]), vocabulary.levels([term.name])
            weights = dict(zip(names.to_pylist(), self.weights.sparse[indices], strict=True))
            if entries := terms.entries_query(term, self.row):
                unscaled = {name: weight / term.scale_of(name) for name, weight in weights.items()}
                yield self._sum_entries(entries, unscaled | self._common_entries.get(term.name, {}))
            else:
                values = terms.named_features(term, [*weights], self.row)
                for value, by_output in zip(values, weights.values(), strict=True):
                    yield [f"{real(weight)} * {value}" if weight else "" for weight in by_output]
            self._refuse_hashed(term.name)

    def _sum_entries(self, entries: str, weights: dict[str, Array]) -> Summand:
        """Return the sum of amount * weight over a query's entries, and add the table of those weights."""
        outputs = range(self.fitted.loss.outputs)
        rows = self._constants(weights, 0.0)
        if not rows:
            return ["" for _ in outputs]
        table = self._add_table(rows)
        joined = f"FROM ({entries}) AS entries LEFT JOIN {table} ON {table}.level = entries.name"
        return [f"(SELECT COALESCE(sum(amount * w{k}), 0) {joined})" for k in outputs]

    def _write_factors(self) -> Iterator[Summand]:
        """Yield the weight of the row's level for each factor, times its number if the factor is a slope by level."""
        vocabulary = self.encoder.vocabulary
        for term, unseen in zip(self.encoder.factors, self.weights.unseen, strict=True):
            self._refuse_hashed(term.name)
            [indices], [levels] = vocabulary.indices([term.name]), vocabulary.levels([term.name])
            if term.caseless:
                levels = lower_case(levels, term.keeps_selectors)
            weights = dict(zip(levels.to_pylist(), self.weights.sparse[indices], strict=True))
            summand = self._look_up(self._add_level_key(term), weights, unseen)
            if term.multiplied:
                multiplier = terms.formula_value(term.formula(), self.row)
                summand = [f"{weight} * {multiplier}" for weight in summand]
            yield summand

    def _write_smooths(self) -> Iterator[Summand]:
        """Yield the value of each curve and surface at the row's position."""
        for term, start in zip(self.encoder.smooths, self.encoder.starts, strict=True):
            positions = [self._add_key(position) for position in terms.smooth_positions(term, self.row)]
            grids = self.weights.sparse[start : start + term.size].T
            yield [terms.smooth_value(term, positions, grid) for grid in grids]

    def _refuse_hashed(self, name: str) -> None:
        """Refuse the export if some levels of this term have lost their names."""
        if self.encoder.vocabulary.overflows(name):
            raise inexact_error(name, "it has more levels than can be named, and the rest are known only by a hash")

    def _add_key(self, expression: str) -> str:
        """Have the query compute an expression once, and return its alias."""
        alias = f"k{len(self.keys)}"
        self.keys[alias] = expression
        return alias

    def _add_level_key(self, term: Factor) -> str:
        """Return an alias for the factor's level. It is a new key, unless it is just a column's text."""
        level = terms.formula_level(term.formula(), self.row)
        if term.caseless:
            level = self.row.dialect.lower(level, term.keeps_selectors)
        return level if level in self.row.stored else self._add_key(level)

    def _constants(self, weights: dict[str, Array], default: Array | float) -> dict[str, list[str]]:
        """Return levels and their weights as SQL constants, without those that the default or the engine rules out."""
        dialect = self.row.dialect
        return {
            dialect.literal(level): [*map(real, by_output)]
            for level, by_output in sorted(weights.items())
            if dialect.can_hold(level) and (by_output != default).any()
        }

    def _add_table(self, rows: dict[str, list[str]]) -> str:
        """Add a table with the columns level, w0, w1 and so on, and return its name."""
        name = f"{PREFIX}weights{len(self.tables)}"
        columns = ", ".join(f"w{k}" for k in range(self.fitted.loss.outputs))
        values = ",\n".join(f"  ({level}, {', '.join(by_output)})" for level, by_output in rows.items())
        self.tables.append(f"{name}(level, {columns}) AS MATERIALIZED (VALUES\n{values}\n)")
        return name

    def _look_up(self, key: str, weights: dict[str, Array], unseen: Array) -> Summand:
        """Return the weight of the level under an alias, or else `unseen`. For many levels, add a table and a join."""
        rows, defaults = self._constants(weights, unseen), [*map(real, unseen)]
        if not rows:
            return defaults
        if len(rows) > _MOST_CASES and len(self.joins) < _MOST_JOINS:
            table = self._add_table(rows)
            self.joins.append(f"\n  LEFT JOIN {table} ON {table}.level = {key}")
            return [f"COALESCE({table}.w{k}, {default})" for k, default in enumerate(defaults)]
        summand = []
        for k, default in enumerate(defaults):
            cases = " ".join(f"WHEN {level} THEN {by_output[k]}" for level, by_output in rows.items())
            summand.append(f"CASE {key} {cases} ELSE {default} END")
        return summand
