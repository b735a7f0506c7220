"""The order in which reports list levels."""

import math
import re

from streamgd.features.formula import JOINT

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def level_order(level: str) -> list[tuple[float, str]]:
    """Return a key that sorts the missing level first, then numbers by value, then text. Crossed ones go by parts."""
    return [(_rank(part), part) for part in level.split(JOINT)]


def _rank(part: str) -> float:
    if not part:
        return -math.inf
    return float(part) if _NUMBER.fullmatch(part) else math.inf
