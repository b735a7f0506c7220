"""Probabilities for a classifier whose loss gives none (Platt 1999): the log-odds are slope * margin + intercept.

The two numbers take Newton steps on the margin that the model gives each row before learning it.
"""

import math
from typing import Any

from streamgd.jit import helper

_RIDGE = 1e-4  # added to the variance of the margins, which is 0 at first
_MOST_CHANGE = 1.0  # of a row's log-odds in one step


@helper
def calibrate(platt: Any, margin: float, truth: float, share: float) -> None:
    """Take `share` of Newton's step in the slope and the intercept, for a row whose label is `truth`, 0 or 1."""
    probability = 1 / (1 + math.exp(min(-platt.slope * margin - platt.intercept, 500)))
    curvature = probability * (1 - probability)
    platt.curvature += (curvature - platt.curvature) * share
    platt.by_margin += (curvature * margin - platt.by_margin) * share
    platt.by_square += (curvature * margin * margin - platt.by_square) * share
    total = platt.curvature + 1e-12
    center = platt.by_margin / total
    variance = max(platt.by_square / total - center * center, 0.0) + _RIDGE
    step = share * (probability - truth) / total
    step /= max(1.0, abs(step) * (1 + (margin - center) ** 2 / variance) / _MOST_CHANGE)
    turn = step * (margin - center) / variance
    platt.slope -= turn
    platt.intercept -= step - turn * center
