"""Makes the rows of a rating table from the coefficients that `show` reports. `keys.py` has what each applies to.

Each row's coefficient is a linear combination c'w of the model's weights w, so its variance is c' covariance c.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streamgd.core.errors import UsageError
from streamgd.features.terms.axes import Knots, knot_position
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.term import DenseTerm, Factor, Feature, Term
from streamgd.model.coefficients import make_names_unique
from streamgd.model.fitted import Fitted
from streamgd.model.rating.keys import Key, axis_keys, level_key
from streamgd.model.report import Report, exponential
from streamgd.solvers.statistics import TOTAL
from streamgd.values.events import as_level

Combination = dict[int, float]
"""The multiples of some weights, by their places in a `FeatureList`."""


class _Row(NamedTuple):
    """A row of the table, before its numbers are worked out."""

    keys: Sequence[Key]
    multiples: Combination
    share: float | None = None
    constant: float = 0.0
    """The part of its coefficient that has no place, and so no error."""


def rating_table(fit: Fitted) -> list[dict[str, Any]]:
    """Return the rows, each with the same fields, or raise a UsageError if no table gives the model's predictions."""
    _check(fit)
    return _TableBuilder(fit).build()


def _check(fit: Fitted) -> None:
    """Raise a UsageError, with the reason, for a model that a table cannot hold."""
    encoder = fit.encoder
    if fit.loss.outputs > 1:
        raise UsageError(
            f"A rating table has one coefficient in a row, but this model has one for each of {fit.loss.outputs:,} "
            "classes. Export it as SQL, or train a model for each class."
        )
    for term in encoder.terms:
        if reason := _why_not(term, fit):
            raise UsageError(
                f"A rating table cannot hold {term.name!r}: {reason}. Score with predict, or train without it."
            )


def _why_not(term: Term, fit: Fitted) -> str | None:
    """Return why a term has no rows that a spreadsheet could look up, or None if it has."""
    if not isinstance(term, Smooth) and term.formula() is None:
        return "it has many values in one row, as free text, lists, maps and the keys of wide events do"
    if isinstance(term, Factor) and fit.encoder.vocabulary.overflows(term.name):
        return "it has more levels than can be named, and the rest are known only by a hash"
    return None


def _plus(first: Combination, second: Combination, times: float = 1.0) -> Combination:
    """Return first + times * second."""
    return {place: first.get(place, 0.0) + times * second.get(place, 0.0) for place in first | second}


class _TableBuilder:
    """Makes the rows of each kind of term, and then their numbers."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, self.encoder, self.report = fit, fit.encoder, Report(fit)
        self.listed = self.report.list_features()
        self.width = len(self.encoder.flags)
        assert self.report.inference
        self.errors = self.report.inference.errors
        self.critical_value = self.errors.critical_value(0.95) if self.errors else math.nan
        self.most_keys = max([2, *(len(term.columns) for term in self.encoder.terms)])
        self.weights = {place: feature["weights"][0] * scale for place, (feature, scale) in self.listed.places.items()}
        for start, grid in self.listed.grids.items():
            self.weights |= enumerate(np.ravel(grid["weights"]).tolist(), start)
        self.intercept: Combination = {0: 1.0}
        """It takes in what the other terms add to every row."""

    def build(self) -> list[dict[str, Any]]:
        """Return the link, the intercept and any offset, and then the rows of each term."""
        encoder, (slope, shift) = self.encoder, self.fit.outcome.calibration
        terms = [*self._terms()]
        named: list[Feature] = [{"name": "link"}, {"name": "intercept"}]
        if encoder.offset:
            named.append({"name": encoder.offset_role})
        for term, _ in terms:
            is_column = len(term.columns) == 1 and term.name == term.columns[0].name
            named.append({"name": term.name, "column": term.name if is_column else None})
        make_names_unique(named, {column.name for column in encoder.columns})
        names = (feature["name"] for feature in named)

        table = [self._fields(next(names), self._link_keys())]
        intercept = _Row([Key(None, "intercept")], self.intercept, 1.0)
        table.append(self._with_numbers(next(names), intercept, shift))
        if encoder.offset:
            table.append(self._fields(next(names), [Key(encoder.offset, encoder.offset_role)]) | {"coefficient": slope})
        for name, (_, rows) in zip(names, terms, strict=True):
            table += [self._with_numbers(name, row) for row in rows]
        return table

    def _terms(self) -> Iterator[tuple[Term, list[_Row]]]:
        """Yield each term with its rows. A number's slope and its curve make one term."""
        encoder = self.encoder
        grids = [(term, self.width + start) for term, start in zip(encoder.smooths, encoder.starts, strict=True)]
        for place, term in enumerate(encoder.dense, start=1):
            curve = next((grid for grid in grids if _is_curve_of(grid[0], term)), None)
            if curve:
                grids.remove(curve)
                yield term, self._curve_rows(term, place, *curve)
            elif term.columns:
                yield term, self._slope_rows(term, place)
            else:  # it is missing in every row
                self.intercept = _plus(self.intercept, self._if_missing(place))
        levels: dict[str, list[int]] = {factor.name: [] for factor in encoder.factors}
        for place, (feature, _) in self.listed.places.items():
            if "level" in feature:
                levels[feature["column"]].append(place)
        unseen = [feature["weights"][0] for feature in self.listed.features if feature["kind"] == "unseen level"]
        for factor, weight in zip(encoder.factors, unseen, strict=True):
            yield factor, self._factor_rows(factor, levels[factor.name], weight)
        for smooth, start in grids:
            yield smooth, self._grid_rows(smooth, start)

    def _link_keys(self) -> list[Key]:
        """Return the target with its link, and for a classifier the label whose probability the table gives."""
        loss, target = self.fit.loss, self.encoder.target
        if not loss.classifies:
            return [Key(target.column.name, "link", loss.link.name)]
        if len(target.labels) < 2:
            raise UsageError("A rating table needs both labels, and the model has met only one.")
        positive = as_level(target.labels[target.positive_position()])
        return [Key(target.column.name, "link", "logit"), Key(target.column.name, "positive", positive)]

    def _if_missing(self, place: int) -> Combination:
        """Return what a dense feature adds where it is missing: its slope times its fill, and any flag."""
        multiples = {place: self.listed.places[place][0]["fill"]}
        flag = self.encoder.flags[place]
        if flag >= 0 and self.width + flag in self.weights:
            multiples[self.width + int(flag)] = 1.0
        return multiples

    def _present(self, place: int) -> float:
        """Return the share of the rows in which a dense feature had a value."""
        totals = self.fit.outcome.statistics.moments[TOTAL]
        return float(totals[place] / (totals[0] or 1))

    def _slope_rows(self, term: DenseTerm, place: int) -> list[_Row]:
        """Return the slope of a number or of a product, and a row for each way in which values can be missing."""
        formula = term.formula()
        assert formula
        assert formula.bounds is None
        rows, present, is_product = [], self._present(place), len(formula.numbers) > 1
        for choice in product(*(_number_keys(column.name, fill) for column, fill in formula.numbers)):
            keys, fills = zip(*choice, strict=True)
            if not math.isnan(times := math.prod(fills) / formula.scale):
                rows.append(_Row(keys, {place: times}, None if is_product else present))
        if any(fill is None for _, fill in formula.numbers):  # the feature itself is then missing
            key = Key(None, "other") if is_product else Key(term.columns[0].name, "missing")
            rows.append(_Row([key], self._if_missing(place), 1 - present))
        return rows

    def _curve_rows(self, term: DenseTerm, place: int, curve: Smooth, start: int) -> list[_Row]:
        """Return a curve with its number's slope, measured against the knot that has the most rows.

        Where the slope ends is a knot too. If it has no ends, two more rows carry it on beyond the knots.
        """
        formula, [axis], name = term.formula(), curve.axes, term.columns[0].name
        assert formula
        assert isinstance(axis, Knots)
        present = self._present(place)
        shares = dict(zip(axis.knots, self.listed.grids[start]["shares"], strict=True))
        knots = sorted({*axis.knots, *(formula.bounds or ())})
        low, high = formula.bounds or (knots[0], knots[-1])

        def at(knot: float) -> Combination:
            point, beyond = divmod(knot_position(knot, axis.knots, math.nan), 1)
            multiples = {place: min(max(knot, low), high), start + int(point): 1 - beyond}
            return multiples | {start + int(point) + 1: beyond} if beyond else multiples

        base = at(max(shares, key=shares.__getitem__))
        self.intercept = _plus(self.intercept, base)
        rows = [_Row([Key(name, "knot", x)], _plus(at(x), base, -1), present * shares.get(x, 0.0)) for x in knots]
        if formula.bounds is None:
            rows += [_Row([Key(name, "below", low)], {place: 1.0}), _Row([Key(name, "above", high)], {place: 1.0})]
        return [*rows, _Row([Key(name, "missing")], _plus(self._if_missing(place), base, -1), 1 - present)]

    def _factor_rows(self, factor: Factor, places: list[int], unseen: float) -> list[_Row]:
        """Return a row for each level and one for any other. A slope by level has a second for a missing number."""
        formula, rows = factor.formula(), []
        numbers = [*product(*(_number_keys(column.name, fill) for column, fill in formula.numbers))]
        for place in places:
            feature, scale = self.listed.places[place]
            parts = feature["level"] if isinstance(feature["level"], list) else [feature["level"]]
            pairs = zip(formula.texts, parts, strict=True)
            keys = [level_key(column.name, part, factor.caseless or lowered) for (column, lowered), part in pairs]
            for choice in numbers:
                times = math.prod(fill for _, fill in choice)
                share = feature["share"] if choice is numbers[0] else None
                rows.append(_Row([*keys, *(key for key, _ in choice)], {place: times / scale}, share))
        for choice in numbers:
            times = math.prod(fill for _, fill in choice)
            rows.append(_Row([Key(None, "other"), *(key for key, _ in choice)], {}, constant=unseen * times))
        return rows

    def _grid_rows(self, term: Smooth, start: int) -> list[_Row]:
        """Return a row for each point of a cycle or a surface, and one of 0 for the rows that have no position."""
        shares, rows = dict(enumerate(np.ravel(self.listed.grids[start]["shares"]).tolist())), []
        for choice in product(*map(axis_keys, term.axes, (column.name for column in term.columns))):
            keys, points = zip(*choice, strict=True)
            point = int(np.ravel_multi_index(points, term.shape))
            rows.append(_Row(keys, {start + point: 1.0}, shares.pop(point, None)))  # a cycle has its first point twice
        return [*rows, _Row([Key(None, "other")], {})]

    def _with_numbers(self, term: str, row: _Row, shift: float = 0.0) -> dict[str, Any]:
        """Return a row's fields with its coefficient, and the 95% interval of its relativity, or else of that."""
        weighted = sum(times * self.weights[place] for place, times in row.multiples.items())
        coefficient = self.fit.outcome.calibration[0] * (weighted + row.constant) + shift
        numbers = {"coefficient": coefficient}
        if error := self._standard_error(row.multiples):
            numbers["lower"], numbers["upper"] = (coefficient + side * self.critical_value * error for side in (-1, 1))
        if self.report.ratio:
            numbers = {name: exponential(value) for name, value in numbers.items()}
            numbers |= {"relativity": numbers["coefficient"], "coefficient": coefficient}
        return self._fields(term, row.keys) | numbers | {"share": row.share}

    def _standard_error(self, multiples: Combination) -> float | None:
        """Return sqrt(c' covariance c) for these multiples c, which is 0 for a reference, or None if it is unknown."""
        covariance = self.errors.among(np.array([*multiples], int)) if self.errors and multiples else None
        if covariance is None:
            return None
        times = np.array([*multiples.values()])
        return math.sqrt(max(0.0, times @ covariance @ times))

    def _fields(self, term: str, keys: Sequence[Key]) -> dict[str, Any]:
        """Return a row that has its term and keys, and None for all else."""
        fields: dict[str, Any] = {"term": term}
        fields |= dict.fromkeys(["value", "coefficient", "relativity", "lower", "upper", "share"])
        for n in range(self.most_keys):
            column, kind, value = keys[n] if n < len(keys) else Key(None, None)
            suffix = str(n + 1) if n else ""
            fields |= {f"column{suffix}": column, f"kind{suffix}": kind, f"value{suffix}": value}
        return fields


def _is_curve_of(smooth: Smooth, term: DenseTerm) -> bool:
    """Return whether a smooth term is the curve of the number or time that a dense term has the slope of."""
    return len(smooth.axes) == 1 and isinstance(smooth.axes[0], Knots) and smooth.columns == term.columns


def _number_keys(column: str, fill: float | None) -> list[tuple[Key, float]]:
    """Return the keys of a number that is there and of one that is missing, each with what multiplies a slope."""
    return [(Key(column, "slope"), 1.0), (Key(column, "missing"), math.nan if fill is None else fill)]
