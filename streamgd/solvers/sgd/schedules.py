"""Learning rates as functions of the step t, which counts updates from 0."""

from streamgd.jit import switch


def _anneal(t: int, rate: float, t0: float, t1: float) -> float:
    """Return t0 / (t + t1)."""
    return t0 / (t + t1)


def _constant(t: int, rate: float, t0: float, t1: float) -> float:
    return rate


def _invscaling(t: int, rate: float, t0: float, t1: float) -> float:
    """Return rate / (t + 1)^0.25."""
    return float(rate / (t + 1.0) ** 0.25)


SCHEDULES = {"anneal": _anneal, "constant": _constant, "invscaling": _invscaling}
scheduled = switch([*SCHEDULES.values()])
