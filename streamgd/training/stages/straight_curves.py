"""Finds the curves that a fit has shown to be lines. These may go on beyond the data, where other curves stay flat."""

import numpy as np

from streamgd.features.encoder import Encoder
from streamgd.solvers.weights import INVERSE, Weights

_STRAIGHT = 0.05  # the standard deviation of a curve about its chord, as a share of that of the chord


def find_straight_curves(encoder: Encoder, weights: Weights) -> list[str]:
    """Return the columns whose curves hardly differ from a line, over the rows that the knots were placed on.

    Only a column whose own slope is its curve's chord can be judged, since the curve's weights are then the rest.
    """
    clipped = {feature["name"]: j for j, feature in enumerate(encoder.features, start=1) if "low" in feature}
    straight = []
    for term, start in zip(encoder.smooths, encoder.starts, strict=True):
        name, axes = term.columns[0].name, term.feature()["axes"]
        if name not in clipped or len(axes) > 1 or not axes[0]["chord"]:
            continue
        knots, shares, j = axes[0]["knots"], axes[0]["shares"], clipped[name]
        chord = np.outer(knots, weights.dense[:, j] * weights.scaling[INVERSE, j])
        rest = weights.sparse[start : start + term.size]
        if np.cov(rest.T, aweights=shares) <= _STRAIGHT**2 * np.cov(chord.T, aweights=shares):
            straight.append(name)
    return straight
