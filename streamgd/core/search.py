"""The minimum of a function of one number. Importing SciPy for this would take longer than most fits."""

from collections.abc import Callable

_GOLDEN = (5**0.5 - 1) / 2
_STEPS = 50  # they leave 4e-11 of the first bracket


def golden_section(function: Callable[[float], float], low: float, high: float) -> float:
    """Return where between `low` and `high` a function with one minimum is least, by golden-section search."""
    for _ in range(_STEPS):
        step = _GOLDEN * (high - low)
        low, high = (low, low + step) if function(high - step) < function(low + step) else (high - step, high)
    return (low + high) / 2
