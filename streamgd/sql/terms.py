"""The features of each kind of term, as SQL expressions for `margins.py` to weight and add up.

A term that has a `Formula` is written from that. Every other kind needs its case here, or it is refused. A function
that takes the `SqlRow` reads columns from it, and so adds them to the query.
"""

from itertools import pairwise

from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.core.schema import Column
from streamgd.features.formula import JOINT, Formula
from streamgd.features.terms.axes import MONDAY, PERIODS, Axis, CommonLevels, Cycle, Knots
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.numbers import Numbers
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.sparse import EntryPairs, SparseColumn
from streamgd.features.terms.term import DenseTerm, SparseTerm, Term
from streamgd.features.terms.words import Words
from streamgd.sql.row import SqlRow
from streamgd.sql.syntax import clip, fill_null, inexact_error, real


def formula_value(formula: Formula, row: SqlRow) -> str:
    """Return an expression for the formula's value, which is NULL where that is missing."""
    factors = [fill_null(row.read_numbers(column)[0], fill) for column, fill in formula.numbers]
    value = " * ".join(factors) if factors else "1"
    if formula.scale != 1:
        value = f"({value} / {real(formula.scale)})"
    return value if formula.bounds is None else clip(value, *formula.bounds)


def formula_level(formula: Formula, row: SqlRow) -> str:
    """Return an expression for the formula's level, which is the empty text if it has none."""
    parts = formula.level_parts(row.read_text, row.dialect.lower)
    return f" || {row.dialect.literal(JOINT)} || ".join(parts) if parts else row.dialect.literal("")


def dense_features(term: DenseTerm, row: SqlRow) -> list[str]:
    """Return an expression for each of the term's features, which is NULL where that is missing."""
    if isinstance(term, Numbers):
        return row.read_numbers(term.columns[0])
    formula = term.formula()
    if formula is None:
        raise _refusal(term)
    return [formula_value(formula, row)]


def entries_query(term: SparseTerm, row: SqlRow) -> str | None:
    """Return a query for the `name` and unscaled `amount` of a row's entries, or None if no column lists them."""
    if isinstance(term, EntryPairs):
        first, second = (_entries_to_cross(term, column, row) for column in term.columns)
        name = f"a.name || {row.dialect.literal(JOINT)} || b.name"
        query = f"SELECT {name} AS name, a.amount * b.amount AS amount FROM ({first}) AS a, ({second}) AS b"
        if term.columns[0] == term.columns[1]:  # a column crossed with itself has each pair once
            query += f" WHERE a.name <= b.name{row.dialect.bytewise}"
        return query
    if isinstance(term, SparseColumn):
        return row.read_entries(term.columns[0])
    return None


def _entries_to_cross(term: EntryPairs, column: Column, row: SqlRow) -> str:
    """Return a query for the entries of one side of a crossing. A level or a number is a single entry."""
    if column.kind == "sparse":
        return row.read_entries(column)
    entry = term.one_entry(column)
    return f"SELECT {formula_level(entry, row)} AS name, {formula_value(entry, row)} AS amount"


def named_features(term: SparseTerm, names: list[str], row: SqlRow) -> list[str]:
    """Return an expression for each of these features of a term without an `entries_query`. An absent one is 0."""
    if not isinstance(term, Keys):
        raise _refusal(term)
    return [_key_feature(term, name, row) for name in names]


def _key_feature(term: Keys, name: str, row: SqlRow) -> str:
    """Return the scaled number in the key's column, or for a key with a level, 1 where the column has that level."""
    if term.is_number(name):
        return f"COALESCE({row.read_numbers(Column(name, 'number'))[0]} / {real(term.scale_of(name))}, 0)"
    key, _, level = name.partition(JOINT)
    return f"CASE {row.read_text(Column(key, 'text'))} WHEN {row.dialect.literal(level)} THEN 1 ELSE 0 END"


def smooth_positions(term: Smooth, row: SqlRow) -> list[str]:
    """Return the row's position on each axis of a curve or surface, which is NULL where it has none."""
    positions = []
    for axis, column in zip(term.axes, term.columns, strict=True):
        if isinstance(axis, Knots):
            positions.append(_position_among_knots(axis, row.read_numbers(column)[0]))
        elif isinstance(axis, Cycle):
            positions.append(_position_in_cycle(axis, row.read_numbers(column)[0]))
        elif isinstance(axis, CommonLevels):
            positions.append(_position_among_levels(axis, column, row))
        else:
            raise _refusal(term)
    return positions


def _position_among_knots(axis: Knots, value: str) -> str:
    """Return n + (value - knots[n]) / (knots[n + 1] - knots[n]) for the interval n, held at the outer knots."""
    cases = [f"WHEN {value} < {real(axis.knots[0])} THEN 0"]
    for n, (low, high) in enumerate(pairwise(axis.knots)):
        cases.append(f"WHEN {value} < {real(high)} THEN {n} + ({value} - {real(low)}) / {real(high - low)}")
    cases.append(f"WHEN {value} IS NOT NULL THEN {len(axis.knots) - 1}")
    return f"CASE {' '.join(cases)} ELSE {real(axis.if_missing)} END"


def _position_in_cycle(axis: Cycle, days: str) -> str:
    """Return the points that have passed since 1970, modulo those of a period, rounded as the axis rounds them."""
    if axis.stepwise:
        passed = f"floor({days} - {real(MONDAY)})"
    else:
        passed = f"(floor({days} * {real(axis.points / PERIODS[axis.period])} * 1e6 + 5e-1) / 1e6)"
    points = real(axis.points)
    return f"{passed} - {points} * floor({passed} / {points})"


def _position_among_levels(axis: CommonLevels, column: Column, row: SqlRow) -> str:
    """Return the number of the row's level among those of the axis, or NULL for any other level."""
    dialect = row.dialect
    cases = [f"WHEN {dialect.literal(level)} THEN {n}" for level, n in axis.places.items() if dialect.can_hold(level)]
    return f"CASE {formula_level(axis.formula(column), row)} {' '.join(cases)} END"


def smooth_value(term: Smooth, positions: list[str], weights: Array) -> str:
    """Return what a curve or surface adds to a margin: its grid of weights, interpolated at the named positions."""
    grid = weights.reshape(-1, term.shape[-1])
    curves = [_interpolation(term.axes[-1], positions[-1], [*map(real, line)]) for line in grid]
    if len(term.axes) == 1:
        return curves[0]
    return _interpolation(term.axes[0], positions[0], curves)


def _interpolation(axis: Axis, position: str, values: list[str]) -> str:
    """Return the straight line between the values on either side of the position, or 0 if that is NULL."""
    cases = []
    for n, value in enumerate(values):
        following = values[(n + 1) % len(values)]  # a cycle's last point leads to its first
        line = f"({n + 1} - {position}) * {value} + ({position} - {n}) * {following}"
        cases.append(f"WHEN {position} < {n + 1} THEN {value if axis.stepwise else line}")
    return f"CASE {' '.join(cases)} ELSE 0 END"


def _refusal(term: Term) -> UsageError:
    """Return the error for a term that SQL cannot compute."""
    if isinstance(term, Words):
        return inexact_error(term.name, "it is free text, which a database would cut into other words")
    return inexact_error(term.name, "SQL lacks the means")
