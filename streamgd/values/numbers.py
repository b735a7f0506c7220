"""Numbers as people write them: either decimal mark, thousands separators, brackets, currency, per cent."""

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
    """Typed numbers, booleans or durations."""
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), pa.float64())
    if pa.types.is_duration(array.type):
        return from_floats(seconds(array))
    if pa.types.is_decimal(array.type):
        return _from_decimals(array)
    return from_numpy(to_numpy(array).astype(np.float64, copy=False), validity(array))


def _from_decimals(array: pa.Array) -> pa.Array:
    """The nearest floats, which the same digits in a CSV file give. Arrow's direct cast can miss them."""
    if 0 <= array.type.scale <= _EXACT_POWERS:
        with suppress(pa.ArrowInvalid):  # unless the digits fit a float too
            digits = array.cast(pa.decimal64(18, array.type.scale)).view(pa.int64()).cast(pa.float64())
            return from_numpy(to_numpy(digits) / float(10**array.type.scale), validity(array))
    return array.cast(pa.string()).cast(pa.float64())


def _bare(text: pa.Array) -> pa.Array:
    """The sign in front, and no currency or per cent sign."""
    if not np.isin(characters(text), list(b"0123456789.,"), invert=True, kind="table").any():
        return text
    text = compute().replace_substring(text, "\u2212", "-")
    text = replace(text, rf"^([-+(]?)[{CURRENCIES}]{SPACE}*|{SPACE}*[{CURRENCIES}%](\)?)$", r"\1\2")
    return replace(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def look_like_numbers(text: pa.Array) -> Array:
    return matches(_bare(text), "|".join([*PATTERNS.values(), "(?i:[-+]?inf(?:inity)?)"]))


def ambiguous(text: pa.Array) -> Array:
    return matches(_bare(text), EITHER_MARK)


def decimal_mark(text: pa.Array) -> str | None:
    """The mark that most values need, if any value can be read in only one way."""
    text = _bare(text)
    point, comma = (matches(text, PATTERNS[decimal]) for decimal in ".,")
    lead = int(point.sum()) - int(comma.sum())
    return "." if lead > 0 else "," if lead < 0 else None


def parse_numbers(text: pa.Array, decimal: str | None) -> Array:
    """The values of trimmed text, with NaN where there is none. Without a mark, 1.234 has none."""
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return with_nans(text.cast(pa.float64()))
    bare = _bare(text)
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
