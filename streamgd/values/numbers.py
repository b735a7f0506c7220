"""Converts numbers to floats, for the parser: typed ones, and those that people write.

Written numbers may have either decimal mark, thousands separators, brackets for a minus, a currency, or per cent.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy, validity, with_nans
from streamgd.values.arrow import characters, compute, from_floats, is_true, matches, replace, with_nulls
from streamgd.values.dates import seconds

SPACE = "[ \u00a0\u202f\u2009]"
CURRENCIES = "$€£¥₹"
EXPONENT = r"(?:[eE][-+]?\d+)?"
EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""1.234 is a little over one in some countries, and over a thousand in others."""
_EXACT_POWERS = 18  # of ten, as floats and as 64-bit decimals


def _pattern(decimal: str) -> str:
    """Return the pattern of a number with this decimal mark. Its digits may be in threes, or as in India: 12,34,567."""
    other = "," if decimal == "." else "."
    separator = f"(?:[{other}'\u2019]|{SPACE})"
    grouped = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+){EXPONENT}"


PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


def as_float(number: Any) -> float:
    """Return one of Python's numbers as a float, which is infinite if it is too large."""
    try:
        return float(number)
    except OverflowError:
        return math.inf
    except ValueError:  # Decimal("sNaN")
        return math.nan


def as_float64(array: pa.Array) -> pa.Array:
    """Return an array of numbers, booleans or durations as float64, the last in seconds."""
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), pa.float64())
    if pa.types.is_duration(array.type):
        return from_floats(seconds(array))
    if pa.types.is_decimal(array.type):
        return _from_decimals(array)
    return from_numpy(to_numpy(array).astype(np.float64, copy=False), validity(array))


def _from_decimals(array: pa.Array) -> pa.Array:
    """Return the floats nearest to decimals, as the same digits in a CSV file give. Arrow's cast can miss them."""
    if 0 <= array.type.scale <= _EXACT_POWERS:
        with suppress(pa.ArrowInvalid):  # unless the digits fit a float too
            digits = array.cast(pa.decimal64(18, array.type.scale)).view(pa.int64()).cast(pa.float64())
            return from_numpy(to_numpy(digits) / float(10**array.type.scale), validity(array))
    return array.cast(pa.string()).cast(pa.float64())


def _strip_signs(text: pa.Array) -> pa.Array:
    """Return the text without currency and per cent signs, and with (5) and 5- as -5."""
    if not np.isin(characters(text), list(b"0123456789.,"), invert=True, kind="table").any():
        return text
    text = compute().replace_substring(text, "\u2212", "-")
    text = replace(text, rf"^([-+(]?)[{CURRENCIES}]{SPACE}*|{SPACE}*[{CURRENCIES}%](\)?)$", r"\1\2")
    return replace(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def look_like_numbers(text: pa.Array) -> Array:
    """Return a mask of the values that are numbers with either decimal mark, or infinite."""
    return matches(_strip_signs(text), "|".join([*PATTERNS.values(), "(?i:[-+]?inf(?:inity)?)"]))


def ambiguous(text: pa.Array) -> Array:
    """Return a mask of the values such as 1.234, whose meaning depends on the decimal mark."""
    return matches(_strip_signs(text), EITHER_MARK)


def decimal_mark(text: pa.Array) -> str | None:
    """Return the decimal mark under which more of the values can be read, or None if there is a tie."""
    text = _strip_signs(text)
    point, comma = (matches(text, PATTERNS[decimal]) for decimal in ".,")
    lead = int(point.sum()) - int(comma.sum())
    return "." if lead > 0 else "," if lead < 0 else None


def parse_numbers(text: pa.Array, decimal: str | None) -> Array:
    """Return trimmed text as numbers, with NaN where it is none. Without a decimal mark, 1.234 is none."""
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return with_nans(text.cast(pa.float64()))
    bare = _strip_signs(text)
    readable = matches(bare, PATTERNS[decimal or "."])
    if decimal is None:
        readable &= ~matches(bare, EITHER_MARK)
    digits = replace(with_nulls(bare, ~readable), rf"[^-+\deE{decimal or '.'}]", "")
    values = with_nans(compute().replace_substring(digits, ",", ".").cast(pa.float64()))
    return np.where(is_true(compute().match_substring(text, "%")), values / 100, values)


def currencies_in(text: pa.Array) -> list[str]:
    """Return the currency signs that the values have, the most frequent first."""
    raw = characters(text).tobytes()
    used = [sign for sign in CURRENCIES if sign.encode()[-1:] in raw and sign.encode() in raw]
    return sorted(used, key=lambda sign: -raw.count(sign.encode()))


def in_currency(text: pa.Array, sign: str) -> Array:
    """Return whether each value has this currency sign."""
    return is_true(compute().match_substring(text, sign))
