"""Finds the slopes that `--increasing` and `--decreasing` constrain, for the encoder's `Layout`.

With all other columns held still, the margin is piecewise linear in a number. The knots and bounds of its terms cut
the whole line into segments, and on each, every term has a slope that is linear in the coefficients.
"""

from collections.abc import Mapping

import numpy as np

from streamgd.batches.batch import Monotone, Slopes
from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.features.terms.axes import Knots
from streamgd.features.terms.crossings import LevelSlopes
from streamgd.features.terms.numbers import Clipped, Numbers
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.term import Term

_NONE = np.array(-1)  # the place of a coefficient that is always 0


def monotone_column(name: str, sign: int, terms: list[Term], places: Mapping[int, Array]) -> Monotone:
    """Return the slopes of a column's terms, times the sign. Raise UsageError for a term that cannot be monotone.

    `places` has the places of each term's coefficients, by the term's id.
    """
    terms = [term for term in terms if name in term.may_read()]
    starts = np.unique([-np.inf, *(value for term in terms for value in _breaks(term, name))])
    may_go_on = any(isinstance(term, Smooth) and term.number_axis and term.number_axis.chord for term in terms)
    slopes = [_slopes(term, name, places[id(term)], starts, may_go_on) for term in terms]
    return Monotone(name, [Slopes(*np.broadcast_arrays(upper, lower, sign * rates)) for upper, lower, rates in slopes])


def _slopes(term: Term, name: str, places: Array, starts: Array, may_go_on: bool) -> Slopes:
    """Return a term's slopes on the segments with these starts, in arrays that are yet to be broadcast.

    With `may_go_on`, training may end by extrapolating a clipped slope, so that is a second case of it.
    """
    everywhere = np.ones((1, len(starts)))
    if isinstance(term, Numbers):
        return Slopes(places, _NONE, everywhere)
    if isinstance(term, Clipped):
        within = everywhere * ((term.low <= starts) & (starts < term.high))
        return Slopes(places, _NONE, np.vstack([within, everywhere]) if may_go_on else within)
    if isinstance(term, LevelSlopes):  # a new level's slope is an average of the others, or 0 if there are none
        return Slopes(np.append(places, _NONE)[:, None], _NONE, everywhere / term.scale)
    if isinstance(term, Smooth):
        return _grid_slopes(term, name, places, starts)
    raise UsageError(
        f"The prediction cannot be monotone in {name!r} beside the term {term.name!r}, whose slope has no bound. "
        "Leave that out. Two different numbers can also be crossed if one is given to --curves."
    )


def _breaks(term: Term, name: str) -> list[float]:
    """Return the values of this column at which the term's slope changes."""
    if isinstance(term, Clipped):
        return [term.low, term.high]
    return _knots(term, name) if isinstance(term, Smooth) else []


def _knots(term: Smooth, name: str) -> list[float]:
    """Return the knots of this column's axis. The planner gives a monotone column no other kind."""
    axis = term.axes[term.may_read().index(name)]
    assert isinstance(axis, Knots)
    return axis.knots


def _grid_slopes(term: Smooth, name: str, places: Array, starts: Array) -> Slopes:
    """Return the slopes of a curve, or those of a surface at each point of its other axis and off that axis.

    Between two such points, a surface's slope lies between theirs.
    """
    knots = np.array(_knots(term, name))
    lines = np.atleast_2d(np.moveaxis(places.reshape(term.shape), term.may_read().index(name), -1))
    if len(term.axes) == 2:
        lines = np.vstack([lines, np.full(lines.shape[1], _NONE)])
    left = np.clip(knots.searchsorted(starts, side="right") - 1, 0, len(knots) - 2)
    within = (knots[0] <= starts) & (starts < knots[-1])
    return Slopes(lines[:, left + 1], lines[:, left], within / np.diff(knots)[left])
