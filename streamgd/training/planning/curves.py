"""Gives a new model its curves, and the crossings that have a curve in them or are left to be found.

This decides which rows to plan on, and how many coefficients each term may have. `features/curves/` places the knots,
and `crossings.py` searches for the crossings of `--interact auto`.
"""

from itertools import product

import pyarrow as pa

from streamgd import configure
from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import from_numpy
from streamgd.engine.reading import BatchReader
from streamgd.features.curves.planner import MOST_KNOTS, Planner
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Table
from streamgd.features.sample.order import looks_ordered
from streamgd.features.terms import terms_of
from streamgd.features.terms.term import Term, TermContext
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.options.settings import Settings
from streamgd.solvers.full_pass.method_choice import MOST_FOR_AUTO, MOST_WITH_CURVES
from streamgd.training.planning.crossings import CrossingSearch
from streamgd.training.planning.random_rows import draw_from_sample, draw_from_source, repeat_by_weight
from streamgd.training.planning.roles import Roles

_FEWEST_KNOTS = 5  # of a curve, however many curves there are: fewer could hardly bend
# The coefficients, over all outputs, of all curves and of all named crossings. They keep the Hessian quick to factor.
_IN_CURVES, _IN_CROSSINGS = 1200, 1500
_SPARE = 200  # coefficients, which are left for levels that the sample has missed


def add_smooth_terms(reader: BatchReader, roles: Roles, rows: Batch) -> None:
    """Add the smooth terms to the reader's encoder. `rows` are the sample, as that encoder has made it so far."""
    encoder, settings, sample = reader.encoder, reader.settings, roles.sample
    reads_source = reader.source.repeatable and _sample_misleads(roles, rows, settings)
    table = draw_from_source(reader) if reads_source else draw_from_sample(sample)
    if not len(table):
        return
    only_start = not (reads_source or sample.complete or sample.spread)
    repeated = repeat_by_weight(table, encoder.weight, settings.weight_kind)
    planner = Planner(Table(repeated), roles.curved, encoder.vocabulary.caseless, only_start, roles.monotone)
    loss = configure.loss(settings, encoder.target)
    _add_curves(encoder, planner, roles, loss)
    _add_named_crossings(encoder, planner, roles, loss)
    if roles.find_pairs:
        _add_found_crossings(encoder, planner, roles, settings, table)


def _sample_misleads(roles: Roles, rows: Batch, settings: Settings) -> bool:
    """Return whether the sample is a poor stand-in for random rows of the data.

    Knots need only rows that are not sorted. A search for crossings needs random ones, none of which is held out.
    """
    if roles.find_pairs:
        return not roles.sample.complete or bool(settings.holdout)
    return not roles.sample.complete and looks_ordered(rows, roles.sample.spread)


def _add_curves(encoder: Encoder, planner: Planner, roles: Roles, loss: Loss) -> None:
    """Add the curves of each curved column, and clip the column's own slope to their range."""
    knots = max(_FEWEST_KNOTS, min(MOST_KNOTS, _IN_CURVES // (loss.outputs * max(1, len(roles.curved)))))
    for column in map(roles.column, roles.curved):
        curves = planner.curves(column, knots, may_go_on=column.kind == "time" or loss.link is IDENTITY)
        encoder.substitute([term for curve in curves if (term := planner.clipped(curve))])
        encoder.add([*curves])


def _add_named_crossings(encoder: Encoder, planner: Planner, roles: Roles, loss: Loss) -> None:
    """Add a surface for each named pair that has a curve in it, and for each cycle if one column is a time."""
    sides = [
        both
        for first, second in roles.curved_pairs
        for both in product(planner.sides(roles.column(first)), planner.sides(roles.column(second)))
    ]
    points = _IN_CROSSINGS // (loss.outputs * max(1, len(sides)))
    encoder.add([planner.crossing(first, second, points) for first, second in sides])


def _add_found_crossings(
    encoder: Encoder, planner: Planner, roles: Roles, settings: Settings, table: pa.RecordBatch
) -> None:
    """Search for crossings on these rows, and add them. Two numbers without curves are crossed as their product."""
    pending = encoder.prepare(table, skip=True)
    usable = table if pending.used is None else table.filter(from_numpy(pending.used))
    target = encoder.finish(pending, insert=True).target.copy()  # the search needs these rows' labels and levels
    budget = _points_left(encoder.layout(), configure.loss(settings, encoder.target).outputs)
    factors = {term.name for term in encoder.factors}
    columns = [column for column in roles.features if column.kind != "text" or column.name in factors]
    search = CrossingSearch(planner, encoder, settings, usable, target, budget)

    # The slope of a product has no bound, so none may have a monotone column in it.
    straight = [column.name for column in columns if column.kind != "text" and column.name not in roles.curved]
    barred = [(name, other) for name in straight if name in roles.monotone for other in straight]

    context = TermContext(settings, roles.sample)
    terms: list[Term] = []
    for term in search.run(columns, taken=[*roles.pairs, *roles.curved_pairs, *barred]):
        if any(column.kind == "text" or column.name in roles.curved for column in term.columns):
            terms.append(term)
        else:
            terms += terms_of(term.name, term.columns, context)
    encoder.add(terms)


def _points_left(layout: Layout, outputs: int) -> int:
    """Return how many grid points further terms may have. A model whose Hessian fits in a matrix should stay so."""
    size, smooth = layout.width + layout.size, sum(grid.size for grid in layout.grids)
    if (size - smooth) * outputs > MOST_FOR_AUTO or size * outputs > MOST_WITH_CURVES:
        return _IN_CROSSINGS // outputs
    return (MOST_WITH_CURVES - _SPARE) // outputs - size
