"""Splits the margin of one event into what each of its features adds, for `explain_one`.

It reads only the weights that the event uses, so its time does not grow with the model. Names and weights are those
of `coefficients.py`.
"""

import math
from collections.abc import Callable
from operator import mul

from streamgd.features.encoder import Encoder
from streamgd.features.events.encoding import EventEncoder
from streamgd.features.events.naming import named_features
from streamgd.features.events.schema import ParsedEvent
from streamgd.features.terms.term import Feature
from streamgd.model.coefficients import dense_coefficients, make_names_unique
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import FILL, Weights

RowWeights = Callable[[list[int]], tuple[Weights, Statistics]]
"""Given a row's feature indices, it returns the weights as `Weights.for_row` does, and the columns' statistics."""
_Part = tuple[Feature, float, float]


def explain(
    events: EventEncoder, row: ParsedEvent, row_weights: RowWeights, output: int
) -> list[tuple[str, float, float]]:
    """Return the name, value and weight of each feature of an event. Their products add up to one of its margins."""
    encoder, features = events.schema.encoder, named_features(events, row.event)
    numbers = events.schema.dense_values(row.event)[: len(encoder.features)]
    missing = [j for j, number in enumerate(numbers, start=1) if math.isnan(number)]
    indices = [index for feature in features for index in feature.indices]
    weights, statistics = row_weights(indices + [int(encoder.flags[j]) for j in missing])
    found, counts = weights.sparse[:, output].tolist(), weights.counts.tolist()
    flags = {j: found[n] for n, j in enumerate(missing, start=len(indices)) if counts[n]}
    parts = _dense_parts(encoder, numbers, flags, weights, statistics, output)
    if row.offset:
        parts.insert(1, ({"name": encoder.offset_role}, row.offset, 1.0))
    start = 0
    for n, (about, value, _, shares) in enumerate(features):
        own, start = slice(start, start + len(shares)), start + len(shares)
        weight = sum(map(mul, shares, found[own]), 0.0)
        if n < len(encoder.factors) and not counts[n]:
            parts.append((encoder.factors[n].unseen(), value, weight))
        elif any(counts[own]):
            parts.append((about, value, weight))
    make_names_unique([about for about, _, _ in parts], events.schema.columns.keys())
    return [(about["name"], value, weight) for about, value, weight in parts]


def _dense_parts(
    encoder: Encoder,
    numbers: list[float],
    flags: dict[int, float],
    weights: Weights,
    statistics: Statistics,
    output: int,
) -> list[_Part]:
    """Return the intercept and each dense feature. `flags` has the learned weight of each one's being missing."""
    intercept, *slopes = dense_coefficients(weights)[:, output].tolist()
    parts: list[_Part] = [({"name": "intercept"}, 1.0, intercept)]
    means = statistics.scaling(centered=True, standardized=True)[FILL].tolist() if flags else []
    for j, (about, number, slope) in enumerate(zip(encoder.features, numbers, slopes, strict=True), start=1):
        if not math.isnan(number):
            parts.append((dict(about), number, slope))
        elif j in flags:  # the number counts as its mean, and the flag takes the difference from the solver's fill
            flag = flags[j] + slope * (float(weights.scaling[FILL, j]) - means[j])
            parts += [(dict(about), means[j], slope), ({"name": f"{about['name']} is missing"}, 1.0, flag)]
        else:
            parts.append((dict(about), float(weights.scaling[FILL, j]), slope))
    return parts
