"""The rules for text: its encoding, its padding, the words for a missing value, and the one spelling of a level.

A level must be the same whether it comes as text or typed, so 7, 7.0 and " 7" are one. The parser applies these rules
to columns, and the terms use `lower_case` where letter case means nothing.
"""

import unicodedata

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, from_strings, with_nans
from streamgd.core.schema import PADDING
from streamgd.jit import kernel
from streamgd.values.arrow import (
    characters,
    compute,
    is_in,
    is_true,
    matches,
    offsets,
    present,
    replace,
    with_nulls,
)

TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
MISSING = (
    *("", "NA", "na", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-NaN", "-nan"),
    *("NaT", "NULL", "Null", "null", "None", "none", "NONE", "nil", "missing", "\\N"),
    *("-", "--", "\u2013", "\u2014", "?", "."),
)
"""The spellings of a missing value among numbers, booleans and dates. Among text, these are levels."""

NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
"""Those of them that programs write. `None` is left out, since people use it as a label."""

UTF8 = (
    r"(?:[\x00-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|(?:[\xe1-\xec\xee\xef]"
    r"|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])*"
)
"""A pattern for the bytes of valid UTF-8."""
_SPACE, _DOT, _ZERO, _F, _T, _E = b" .0FTe"
_FIRST_COMBINING_BYTE = 0xCC
"""Text without such a byte has only characters below U+0300, which Unicode's form NFC never changes."""
_COMPOSABLE = (
    r"(?s).*[\pM\x{374}\x{37e}\x{387}\x{958}-\x{95f}\x{9dc}-\x{9df}\x{a33}-\x{a5e}\x{b5c}\x{b5d}\x{f43}-\x{f69}"
    r"\x{1100}-\x{11ff}\x{1f71}-\x{2001}\x{2126}-\x{212b}\x{2329}\x{232a}\x{2adc}\x{f900}-\x{fb4e}"
    r"\x{1d15e}-\x{1d1c0}\x{2f800}-\x{2fa1d}].*"
)
"""Text with a character that Unicode's form NFC may change."""
MOST_MARKS = 500
"""The limit on combining marks in a row, since to put them in order takes quadratic time."""
VARIATION_SELECTORS = "\ufe0e\ufe0f"
"""They say only whether a symbol is drawn in colour."""
_CAPITALS = TRUE[1:] + FALSE[1:]


def as_strings(array: pa.Array) -> tuple[pa.Array, Array | None]:
    """Return strings or bytes as plain strings, and a mask of those that are not UTF-8 and became null, if any."""
    if array.type == pa.string():
        return array, None
    try:
        return array.cast(pa.string()), None
    except pa.ArrowInvalid:
        array = array.cast(pa.binary())
        bad = present(array) & ~matches(array, UTF8)
        return with_nulls(array, bad).cast(pa.string()), bad


def trim(text: pa.Array) -> pa.Array:
    """Return the strings without padding at either end."""
    # Read as signed, every byte of padding is at most a space.
    if characters(text).view(np.int8).min(initial=127) > ord(" "):
        return text
    return compute().utf8_trim(text, PADDING)


def without_missing_words(text: pa.Array) -> pa.Array:
    """Return trimmed text, with null for every spelling of a missing value."""
    text = trim(text)
    return with_nulls(text, is_in(text, MISSING))


def are_levels(text: pa.Array) -> bool:
    """Return whether it is sure that `trim` and `normalize_levels` would change nothing, as for most text."""
    return not text.null_count and bool(_are_levels(offsets(text), np.frombuffer(text.buffers()[2] or b"", np.uint8)))


def is_level(text: str) -> bool:
    """Return whether it is sure that `normalize_levels` would leave a trimmed string as it is."""
    if not text.isascii():
        is_composed = len(text) <= MOST_MARKS and unicodedata.is_normalized("NFC", text)
        return is_composed and text.replace("\n", "").isprintable() and text[-2:] != ".0"
    return text[-2:] != ".0" and text not in _CAPITALS


@kernel
def _are_levels(bounds: Array, codes: Array) -> int:
    """Return 0 if a string is empty, is not ASCII, is padded, ends in .0, or may be True or False, and else 1."""
    changed = suspect = False
    for p in range(bounds[0], bounds[-1]):
        changed |= codes[p] > 0x7F
        suspect |= (codes[p] <= _SPACE) | (codes[p] == _DOT) | (codes[p] == _T) | (codes[p] == _F)
    for n in range(len(bounds) - 1):
        changed |= bounds[n] == bounds[n + 1]
    if changed or not suspect:
        return int(not changed)
    for n in range(len(bounds) - 1):
        start, end = bounds[n], bounds[n + 1]
        first, last, before_last = codes[start], codes[end - 1], codes[max(start, end - 2)]
        boolean = (first == _T) & (end - start == 4) | (first == _F) & (end - start == 5)
        if (min(first, last) <= _SPACE) | (before_last == _DOT) & (last == _ZERO) | boolean & (last | _SPACE == _E):
            return 0
    return 1


def normalize_levels(text: pa.Array) -> pa.Array:
    """Return text as levels: 7.0 is 7, TRUE is true, accents are composed, and empty is null.

    A no-break space becomes a space. Each step first looks at the bytes, so that it costs little where it is not
    needed.
    """
    codes = characters(text)
    largest, raw = codes.max(initial=0), codes.tobytes()
    if largest >= _FIRST_COMBINING_BYTE and matches(text, _COMPOSABLE).any():
        text = compute().utf8_normalize(text, "NFC")
    if largest > 0x7F and "\u00a0".encode() in raw:
        text = replace(text, "\u00a0", " ")
    if b"." in raw and is_true(compute().ends_with(text, ".0")).any():
        text = replace(text, r"^(-?\d+)\.0$", r"\1")
    if b"T" in raw or b"F" in raw:
        capitals = is_in(text, _CAPITALS)
        if capitals.any():
            text = compute().if_else(from_numpy(capitals), compute().ascii_lower(text), text)
    return with_nulls(text, (np.diff(offsets(text)) == 0) & present(text))


def has_too_many_marks(text: pa.Array) -> Array:
    """Return whether each value has more than MOST_MARKS combining marks in a row."""
    long = np.diff(offsets(text)) > 2 * MOST_MARKS
    if not long.any() or characters(text).max() < _FIRST_COMBINING_BYTE:
        return np.zeros(len(text), bool)
    marks = replace(with_nulls(text, ~long), r"\pM", "\x01")
    return is_true(compute().match_substring(marks, "\x01" * (MOST_MARKS + 1)))


def lower_case(text: pa.Array, keeps_selectors: bool = False) -> pa.Array:
    """Return levels in the form in which those that differ only by letter case are equal."""
    text = compute().utf8_lower(text)
    if keeps_selectors or b"\xef\xb8" not in characters(text).tobytes():
        return text
    return replace(text, f"[{VARIATION_SELECTORS}]", "")


def lower_case_level(level: str, keeps_selectors: bool) -> str:
    """Return one level as `lower_case` would."""
    return level.lower() if level.isascii() else str(lower_case(from_strings([level]), keeps_selectors)[0].as_py())


def format_values(array: pa.Array) -> pa.Array:
    """Return numbers, booleans or dates as a CSV file would have them: 7.0 as 7, and midnight as its date alone."""
    if pa.types.is_decimal(array.type):
        return replace(array.cast(pa.string()), r"(\.\d*[1-9])0+$|\.0+$|^(0)E-\d+$", r"\1\2")
    if pa.types.is_floating(array.type):
        values = with_nans(array)
        integral = (np.abs(values) < 2**63) & (values == np.rint(values))
        integers = from_numpy(np.where(integral, values, 0).astype(np.int64)).cast(pa.string())
        text = compute().if_else(from_numpy(integral), integers, array.cast(pa.string()))
        return with_nulls(text, np.isnan(values))
    text = array.cast(pa.string())
    if pa.types.is_timestamp(array.type) or pa.types.is_time(array.type):
        return replace(replace(text, r"\.0+($|[Z+-])", r"\1"), " 00:00:00$", "")
    return text


def with_levels(indices: pa.Array, dictionary: pa.Array) -> pa.Array:
    """Return a dictionary array with these indices, given normalised levels that may repeat or be null."""
    distinct = dictionary.dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(indices), distinct.dictionary, safe=False)


def booleans(text: pa.Array) -> pa.Array:
    """Return the words true and false, and the numbers 1 and 0, as booleans. Anything else is null."""
    yes, no = is_in(text, (*TRUE, "1", "1.0")), is_in(text, (*FALSE, "0", "0.0"))
    return from_numpy(yes, yes | no)
