"""Dates and times, typed or as people write them, as seconds since 1970 in UTC."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy, to_numpy
from streamgd.data.values.arrow import compute, floats, matches, present, strings, without

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = f"(?P<name>{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
YEAR = r"(?P<year>\d{4}|\d\d)"
CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_hour>[-+]\d\d):?(?P<zone_minute>\d\d)?)?"
)
DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)/(?P<other>\d\d?)/" + YEAR,
    r"(?P<first>\d\d?)-(?P<other>\d\d?)-(?P<year>\d{4})",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>[0-3]\d)\.(?P<month>[01]\d)\.(?P<year>\d\d)",
    rf"{WEEKDAY}{DAY}\.?[- /]?{MONTH},?[- /]?{YEAR}",
    rf"{WEEKDAY}{MONTH} {DAY},? {YEAR}",
)
PATTERNS = (*(f"(?i){date}(?:(?:t|,? +){CLOCK})?" for date in DATES), f"(?i){CLOCK}")
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
EITHER_ORDER = r"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]\d\d.*"
"""01/02/2024 is in January in some countries, and in February in others."""

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DAY_SECONDS = 86_400
YEAR_100, YEAR_1900 = (np.datetime64(year, "s").astype(np.int64) for year in ("0100", "1900"))


def seconds(array: pa.Array) -> Array:
    """A date, time, timestamp or duration array as seconds, with NaN for null."""
    ticks = to_numpy(array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()))
    if pa.types.is_date32(array.type):
        values = ticks * float(DAY_SECONDS)
    else:
        # Whole seconds apart from their fraction, so that every unit gives the same bits.
        per_second = PER_SECOND[getattr(array.type, "unit", "ms")]
        values = ticks // per_second + ticks % per_second / per_second
    return np.where(present(array), values, np.nan)


def look_like_times(text: pa.Array) -> Array:
    """Times of day must exist, since 45:10 is more likely a score or a lap."""
    dates = matches(text, f"(?i)(?:{'|'.join(DATES)})(?:(?:t|,? +){CLOCK})?")
    return dates | matches(text, r"(?i)(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)? ?(?:[ap]m)?")


def is_day_first(text: pa.Array) -> bool | None:
    """The order in dates such as 31/01/2024, by the first value that can be read in only one way."""
    parts = _parts(text, EITHER_ORDER)
    telling = np.flatnonzero((parts["first"] > 12) != (parts["other"] > 12))
    return bool(parts["first"][telling[0]] > 12) if len(telling) else None


def ambiguous(text: pa.Array) -> Array:
    parts = _parts(text, EITHER_ORDER)
    return (np.maximum(parts["first"], parts["other"]) <= 12) & (parts["first"] != parts["other"])  # type: ignore[no-any-return]


def stated_order(date_format: str | None) -> bool | None:
    """Whether --date-format puts the day first."""
    if date_format and "%d" in date_format and "%m" in date_format and date_format[:2] in ("%d", "%m"):
        return date_format.startswith("%d")
    return None


def parse_format(text: pa.Array, date_format: str) -> Array:
    values = seconds(compute().strptime(text, date_format, "s", error_is_null=True))
    # strptime would take the number 123456 for 6 May 1234, and 1/2/24 for a day in the year 24.
    width = len(datetime(2000, 10, 10).strftime(date_format))
    misread = (matches(text, r"\d+") & ~matches(text, rf"\d{{{width}}}")) | (values < YEAR_100)
    return np.where(misread, np.nan, values if re.search("%[YyFD]", date_format) else values - YEAR_1900)


def parse_times(text: pa.Array, day_first: bool | None, date_format: str | None) -> Array:
    """The values of trimmed text, with NaN where there is none. Without an order, 01/02/2024 has none."""
    if date_format is None:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                text.drop_null()[:1].cast(pa.timestamp("us", zone))  # a failing cast is slow on many values
                return seconds(text.cast(pa.timestamp("us", zone)))
    values = parse_format(text, date_format) if date_format else np.full(len(text), np.nan)
    for pattern in PATTERNS:
        left = np.isnan(values) & present(text)
        if left.any():
            values[left] = _assemble(_parts(text.filter(from_numpy(left)), pattern), day_first)
    return values


def _parts(text: pa.Array, pattern: str) -> dict[str, Array]:
    """The named groups of a pattern as numbers, with NaN where a group or the whole does not match."""
    found = compute().extract_regex(text, f"^(?:{pattern})$")
    parts = {}
    for field, group in zip(found.type, found.flatten(), strict=True):
        if field.name in ("name", "half"):
            words = MONTHS if field.name == "name" else ("am", "pm")
            parts[field.name] = floats(compute().index_in(compute().ascii_lower(group), strings(words)))
        else:
            empty = to_numpy(compute().binary_length(group)) == 0
            parts[field.name] = floats(without(group, empty).cast(pa.float64()))
    return parts


def _assemble(parts: dict[str, Array], day_first: bool | None) -> Array:
    if "year" not in parts:
        return np.where(np.isnan(parts["hour"]), np.nan, _clock(parts))
    if "first" in parts:
        day, month = (parts["first"], parts["other"]) if day_first else (parts["other"], parts["first"])
        if day_first is None:
            day = np.where(day == month, day, np.nan)
    else:
        day, month = parts["day"], parts["name"] + 1 if "name" in parts else parts["month"]
    year = parts["year"]
    year = year + np.select([year < 69, year < 100], [2000, 1900])  # as POSIX reads two digits
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    first, following = (m.astype("datetime64[D]").astype(np.int64) for m in (months, months + 1))
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(exists, (first + day - 1) * DAY_SECONDS + _clock(parts), np.nan)


def _clock(parts: dict[str, Array]) -> Array:
    hour, minute, second, zone_hour, zone_minute = (
        np.nan_to_num(parts[name]) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    twelve = ~np.isnan(parts["half"])
    exists = (hour <= np.where(twelve, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(twelve, hour % 12 + 12 * parts["half"], hour)
    minutes = (hour - zone_hour) * 60 + minute - np.copysign(zone_minute, zone_hour)
    return np.where(exists, minutes * 60 + second, np.nan)
