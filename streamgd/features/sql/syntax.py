"""The SQL that all engines share."""

import math
from collections.abc import Callable, Sequence

from streamgd.errors import UsageError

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


def identifier(name: str) -> str:
    if not name or "\0" in name:
        raise UsageError(f"SQL has no way to write the name {name!r}.")
    return '"' + name.replace('"', '""') + '"'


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
