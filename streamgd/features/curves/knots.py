"""Where a curve may bend."""

import numpy as np

from streamgd.core.arrays import Array

_BY_RANGE = 0.3  # of the knots. The others go by the rows.
_REACH = 1000  # times the range of a stream's start


def knots_of(values: Array, most: int) -> Array:
    """At most so many of the values, from the least to the greatest.

    Quantiles alone would leave the tails straight, and even steps would waste the knots on outliers.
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
    way = np.append(0, np.cumsum((1 - _BY_RANGE) * rows / rows.sum() + _BY_RANGE * lengths / lengths.sum()))
    places = np.interp(np.linspace(0, 1, most), way, np.arange(len(distinct)))
    return np.unique(distinct[np.round(places).astype(int)])


def drift(values: Array) -> int:
    """1 if the values rise with the rows, as in a sorted file, and -1 if they fall. One value may yet rise."""
    if not np.ptp(values):
        return 1
    first, *_, last = (part.mean() for part in np.array_split(values, min(3, len(values))))
    return int(np.sign(last - first)) if abs(last - first) > values.std() / 2 else 0


def knots_ahead(values: Array, count: int) -> Array:
    """Ever wider steps in the direction in which the start of a stream is heading."""
    direction = drift(values)
    start = values.max() if direction > 0 else values.min()
    ahead = start + direction * (np.ptp(values) or 8.0) * (np.geomspace(1, _REACH, count) - 1)
    return np.unique(np.round(ahead) if (values == np.round(values)).all() else ahead)
