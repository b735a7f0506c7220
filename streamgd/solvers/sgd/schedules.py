"""Learning rates as functions of the step t, which counts updates from 0."""

from streamgd.jit import helper

ANNEAL, CONSTANT, INVSCALING = range(3)
SCHEDULES = {"anneal": ANNEAL, "constant": CONSTANT, "invscaling": INVSCALING}


@helper
def rate_at(schedule: int, t: int, rate: float, t0: float, t1: float) -> float:
    if schedule == ANNEAL:
        return t0 / (t + t1)
    if schedule == INVSCALING:
        return float(rate / (t + 1.0) ** 0.25)
    return rate
