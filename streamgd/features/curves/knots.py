"""Places the knots of a curve, at which it may bend, from sampled values. `planner.py` calls it."""

import numpy as np

from streamgd.core.arrays import Array

_BY_RANGE = 0.3
"""This share of the knots is spread evenly over the range, and the others evenly over the rows."""
_FARTHEST = 1000
"""Knots ahead of a stream reach so many times the range of its start."""


def knots_of(values: Array, most: int) -> Array:
    """Return at most so many of the values as knots, from the least to the greatest.

    Quantiles alone would leave the tails straight, and even steps would waste the knots on outliers. So the knots are
    evenly spaced in a mixture of the two, in which a gap counts for less the farther it lies beyond the middle 90%.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= most:
        return distinct
    low, high = distinct[np.searchsorted(np.cumsum(counts) / len(values), [0.05, 0.95])]
    steps = np.diff(distinct)
    bulk = high - low or most * np.median(steps)
    beyond = np.maximum(0, np.maximum(low - distinct[1:], distinct[:-1] - high))
    lengths = np.minimum(steps, bulk / 4) / (1 + 2 * beyond / bulk)
    shares = np.minimum(counts / len(values), 2 / most)  # a value needs one knot, however common it is
    rows = shares[:-1] + shares[1:]
    progress = np.append(0, np.cumsum((1 - _BY_RANGE) * rows / rows.sum() + _BY_RANGE * lengths / lengths.sum()))
    places = np.interp(np.linspace(0, 1, most), progress, np.arange(len(distinct)))
    return np.unique(distinct[np.round(places).astype(int)])


def drift(values: Array) -> int:
    """Return 1 if the values rise with the rows, as in a sorted file, -1 if they fall, and otherwise 0.

    They do if the means of their first and last thirds are half a standard deviation apart. A constant may yet rise.
    """
    if not np.ptp(values):
        return 1
    first, *_, last = (part.mean() for part in np.array_split(values, min(3, len(values))))
    return int(np.sign(last - first)) if abs(last - first) > values.std() / 2 else 0


def knots_ahead(values: Array, count: int) -> Array:
    """Return knots at ever wider steps in the direction in which the start of a stream is heading."""
    direction = drift(values)
    start = values.max() if direction > 0 else values.min()
    ahead = start + direction * (np.ptp(values) or 8.0) * (np.geomspace(1, _FARTHEST, count) - 1)
    return np.unique(np.round(ahead) if (values == np.round(values)).all() else ahead)
