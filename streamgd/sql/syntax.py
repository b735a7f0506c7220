"""The pieces of SQL that all engines write alike: constants, CASE, and long sums."""

import math
import re
from collections.abc import Callable, Sequence

from streamgd.core.errors import UsageError

CONTROL = re.compile(r"([\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069])")
"""What a terminal or an editor would act on, or what turns the direction of the text."""
_FAN = 50  # engines limit an expression to a depth of 1,000, and a function to 100 arguments


def inexact_error(name: str, reason: str) -> UsageError:
    """Return the error for a column, term or label that SQL could not treat exactly as `predict` does."""
    return UsageError(f"{name!r} cannot be written exactly in SQL: {reason}. Score this model with streamgd predict.")


def real(value: float) -> str:
    """Return a float as a constant, or NULL for NaN."""
    if math.isnan(value):
        return "NULL"
    digits = repr(float(value))
    if "e" not in digits:  # DuckDB takes a number without an exponent for a decimal
        digits += "e0"
    return f"({digits})" if digits.startswith("-") else digits


def quote(text: str) -> str:
    """Return text as a plain string constant."""
    return "'" + text.replace("'", "''") + "'"


def case(cases: dict[str, str], otherwise: str = "NULL") -> str:
    """Return a CASE that gives the value under the first condition that holds."""
    whens = "".join(f"WHEN {condition} THEN {value} " for condition, value in cases.items())
    return f"CASE {whens}ELSE {otherwise} END" if cases else otherwise


def nest(parts: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """Return any number of parts joined by an associative operation, as a tree that is shallow enough to parse."""
    while len(parts) > 1:
        groups = [parts[start : start + _FAN] for start in range(0, len(parts), _FAN)]
        parts = [join(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def total(parts: Sequence[str], between: str = " ") -> str:
    """Return the sum of the parts, with `between` before each plus sign."""
    return nest(parts, lambda group: "(" + f"{between}+ ".join(group) + ")")


def fill_null(value: str, fill: float | None) -> str:
    """Return the value with `fill` in the place of NULL, or as it is if `fill` is None."""
    return value if fill is None else f"COALESCE({value}, {real(fill)})"


def clip(value: str, low: float, high: float) -> str:
    """Return the value held between two bounds. NULL stays NULL, which LEAST and GREATEST would pass over."""
    least, most = real(low), real(high)
    return f"CASE WHEN {value} < {least} THEN {least} WHEN {value} > {most} THEN {most} ELSE {value} END"
