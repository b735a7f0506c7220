"""Gives a new model its curves, and the crossings that have a curve in them or are left to be found."""

from itertools import product

import numpy as np

from streamgd import configure
from streamgd.batches.batch import Batch
from streamgd.engine.reading import BatchReader
from streamgd.features.curves.planner import MOST_KNOTS, Planner
from streamgd.features.curves.ranges import extrapolate_slopes
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Table
from streamgd.features.sample.order import looks_ordered
from streamgd.features.terms.term import TermContext
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass.method_choice import MOST_FOR_AUTO, MOST_WITH_CURVES
from streamgd.solvers.weights import INVERSE, Weights
from streamgd.training.planning import random_rows as drawing
from streamgd.training.planning.crossings import Search
from streamgd.training.planning.roles import Roles

_FEWEST_KNOTS = 5
_IN_CURVES = 1200  # coefficients
_IN_NAMED = 1500
_STRAIGHT = 0.05  # of the spread of a curve's chord
_SPARE = 200  # for levels that the sample has missed


def add_smooth_terms(reading: BatchReader, roles: Roles, rows: Batch) -> None:
    """`rows` are the sample, as the encoder has made it so far."""
    source, encoder, settings, sample = reading.source, reading.encoder, reading.settings, roles.sample
    misleading = not sample.complete and (roles.find_pairs or looks_ordered(rows, sample.spread))
    draws = source.repeatable and (misleading or bool(roles.find_pairs and settings.holdout))
    table = drawing.from_source(reading) if draws else drawing.from_sample(sample)
    if not len(table):
        return
    only_start = not (draws or sample.complete or sample.spread)
    counted = drawing.ungrouped(table, encoder.weight, settings.weight_kind)
    planner = Planner(Table(counted), roles.curved, encoder.vocabulary.caseless, only_start)
    loss = configure.loss(settings, encoder.target)
    knots = max(_FEWEST_KNOTS, min(MOST_KNOTS, _IN_CURVES // (loss.outputs * max(1, len(roles.curved)))))
    for column in map(roles.column, roles.curved):
        curves = planner.curves(column, knots, may_go_on=column.kind == "time" or loss.link is IDENTITY)
        encoder.substitute([term for curve in curves if (term := planner.clipped(curve))])
        encoder.add([*curves])
    named = [sides for pair in roles.curved_pairs for sides in product(*(planner.sides(roles.column(n)) for n in pair))]
    encoder.add([planner.crossing(first, second, _IN_NAMED // (loss.outputs * len(named))) for first, second in named])
    if roles.find_pairs:
        search = Search(planner, encoder, settings, table)
        taken = [*roles.pairs, *roles.curved_pairs]
        factors = {term.name for term in encoder.factors}
        columns = [column for column in roles.features if column.kind != "text" or column.name in factors]
        room = _room(reading, configure.loss(settings, encoder.target).outputs)
        encoder.add(search.crossings(columns, taken, TermContext(settings, sample), room))


def let_lines_go_on(encoder: Encoder, weights: Weights) -> None:
    """Let each curve that has turned out to be a line go on beyond the data, if its slope is its chord."""
    slopes = {feature["name"]: j for j, feature in enumerate(encoder.features, start=1) if "low" in feature}
    lines = []
    for term, start in zip(encoder.smooths, encoder.starts, strict=True):
        [axis, *others], name = term.feature()["axes"], term.columns[0].name
        if name in slopes and not others and axis["chord"]:
            chord = np.outer(axis["knots"], weights.dense[:, slopes[name]] * weights.scaling[INVERSE, slopes[name]])
            bend, line = (
                np.cov(own.T, aweights=axis["shares"]) for own in (weights.sparse[start : start + term.size], chord)
            )
            if bend <= _STRAIGHT**2 * line:
                lines.append(name)
    extrapolate_slopes(encoder, lines)


def _room(reading: BatchReader, outputs: int) -> int:
    """For the points of further terms. A model that fits a matrix should go on doing so."""
    layout = reading.encoder.layout()
    size, smooth = layout.width + layout.size, sum(grid.size for grid in layout.grids)
    if (size - smooth) * outputs > MOST_FOR_AUTO or size * outputs > MOST_WITH_CURVES:
        return _IN_NAMED // outputs
    return (MOST_WITH_CURVES - _SPARE) // outputs - size
