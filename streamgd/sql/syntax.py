"""The SQL that all engines share."""

import math
import re
from collections.abc import Callable, Sequence

from streamgd.core.errors import UsageError

CONTROL = re.compile(r"([\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069])")
"""What a terminal or an editor would act on, or what turns the direction of the text."""
_FAN = 50  # engines limit an expression to a depth of 1,000, and a function to 100 arguments


def inexact(name: str, reason: str) -> UsageError:
    return UsageError(f"{name!r} cannot be written exactly in SQL: {reason}. Score this model with streamgd predict.")


def real(value: float) -> str:
    """With an exponent, since DuckDB takes a number without one for a decimal."""
    if math.isnan(value):
        return "NULL"
    digits = repr(float(value))
    digits += "e0" * ("e" not in digits)
    return f"({digits})" if digits.startswith("-") else digits


def case(cases: dict[str, str], otherwise: str = "NULL") -> str:
    """Return the value under the first condition that holds."""
    whens = "".join(f"WHEN {condition} THEN {value} " for condition, value in cases.items())
    return f"CASE {whens}ELSE {otherwise} END" if cases else otherwise


def nested(parts: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """An associative operation on any number of parts, as a shallow tree."""
    while len(parts) > 1:
        groups = [parts[start : start + _FAN] for start in range(0, len(parts), _FAN)]
        parts = [join(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def total(parts: Sequence[str], between: str = " ") -> str:
    return nested(parts, lambda group: "(" + f"{between}+ ".join(group) + ")")


def filled(value: str, fill: float | None) -> str:
    return value if fill is None else f"COALESCE({value}, {real(fill)})"


def clipped(value: str, low: float, high: float) -> str:
    """NULL stays NULL, which LEAST and GREATEST would pass over."""
    least, most = real(low), real(high)
    return f"CASE WHEN {value} < {least} THEN {least} WHEN {value} > {most} THEN {most} ELSE {value} END"
