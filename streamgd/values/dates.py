"""Converts dates and times, typed or as people write them, to seconds since 1970 in UTC.

Arrow's cast reads ISO dates. Other text is matched against patterns whose groups are the parts of a date, and NumPy
does the calendar's arithmetic on whole columns. NaN always stands for a value that could not be read.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy, with_nans
from streamgd.core.schema import SECONDS_IN_A_DAY
from streamgd.values.arrow import compute, matches, present, strings, with_nulls
from streamgd.values.date_format import MONTH, MONTHS, OFFSET, WEEKDAY, WEEKDAYS, pattern_of

DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
YEAR = r"(?:(?P<year>\d{4})|(?P<short_year>\d\d))"
CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    rf" ?(?:z|utc|gmt)?(?:{OFFSET})?"
)
DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)/(?P<other>\d\d?)/" + YEAR,
    r"(?P<first>\d\d?)-(?P<other>\d\d?)-(?P<year>\d{4})",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>[0-3]\d)\.(?P<month>[01]\d)\.(?P<short_year>\d\d)",
    rf"(?:{WEEKDAY},? )?{DAY}\.?[- /]?{MONTH},?[- /]?{YEAR}",
    rf"(?:{WEEKDAY},? )?{MONTH} {DAY},? {YEAR}",
)
"""The forms of date that are read without a format. `first` and `other` are a day and a month in either order."""
PATTERNS = (*(f"(?i){date}(?:(?:t|,? +){CLOCK})?" for date in DATES), f"(?i){CLOCK}")
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
EITHER_ORDER = r"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]\d\d.*"
"""01/02/2024 is in January in some countries, and in February in others."""

COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d(?:[0-5]\d){1,2}"
"""A date and time without separators, such as 202401311200, which must not be taken for a Unix time."""

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
HOURS_EAST = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
    **{"AKDT": -8, "AKST": -9, "HST": -10, "MSK": 3, "HKT": 8, "JST": 9, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
"""The offsets from UTC of the zones that %Z understands."""
WORDS: dict[str, Mapping[str, float]] = {
    "month_name": {name.upper(): number for number, name in enumerate(MONTHS, 1)},
    "weekday_name": {name.upper(): number for number, name in enumerate(WEEKDAYS)},
    "half": {"AM": 0, "PM": 1},
    "zone": HOURS_EAST,
}
"""The parts of a date that are words, and the number that each word stands for."""
SPREADSHEET_LATEST, POSIX_LATEST = 2029, 2068
"""The last year that two digits stand for, by the two usual conventions. Where they differ, neither is assumed."""
YEARLESS = 1900
"""A date without a year counts from the start of this one, as in strptime."""

Parts = dict[str, Array]
"""By the name of a pattern's group, its number in each row."""


def seconds(array: pa.Array) -> Array:
    """Return an array of dates, times, timestamps or durations as seconds, with NaN for null."""
    ticks = to_numpy(array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()))
    if pa.types.is_date32(array.type):
        values = ticks * float(SECONDS_IN_A_DAY)
    else:
        # Whole seconds apart from their fraction, so that every unit gives the same bits.
        per_second = PER_SECOND[getattr(array.type, "unit", "ms")]
        values = ticks // per_second + ticks % per_second / per_second
    return np.where(present(array), values, np.nan)


def from_unix(text: pa.Array) -> Array:
    """Return Unix times as seconds, with NaN for anything else, such as 20240131 or 202401311200.

    The size of each shows its unit: from 1973 to 5138, the ranges of seconds, milliseconds and so on do not overlap.
    """
    is_unix = matches(text, r"-?\d+(?:\.\d+)?") & ~matches(text, COMPACT)
    ticks = with_nans(with_nulls(text, ~is_unix).cast(pa.float64()))
    below = [np.abs(ticks) < limit for limit in (1e8, 1e11, 1e14, 1e17, 1e20)]
    per_second = np.select(below, [np.nan, *PER_SECOND.values()], np.nan)
    return np.asarray(ticks / per_second)


def look_like_times(text: pa.Array) -> Array:
    """Return a mask of the values that have the form of a date or a time of day.

    A time of day must exist, since 45:10 is more likely a score or a lap.
    """
    dates = matches(text, f"(?i)(?:{'|'.join(DATES)})(?:(?:t|,? +){CLOCK})?")
    return dates | matches(text, r"(?i)(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)? ?(?:[ap]m)?")


def is_day_first(text: pa.Array) -> bool | None:
    """Return whether the day comes first, by the first date that tells, as 31/01/2024 does. None if none does."""
    parts = _extract_parts(text, EITHER_ORDER)
    telling = np.flatnonzero((parts["first"] > 12) != (parts["other"] > 12))
    return bool(parts["first"][telling[0]] > 12) if len(telling) else None


def ambiguous(text: pa.Array) -> Array:
    """Return a mask of the dates that change if day and month swap places, and exist either way."""
    parts = _extract_parts(text, EITHER_ORDER)
    return np.asarray((np.maximum(parts["first"], parts["other"]) <= 12) & (parts["first"] != parts["other"]))


def stated_order(date_format: str | None) -> bool | None:
    """Return whether a --date-format puts the day first, or None if it starts with neither day nor month."""
    if date_format and "%d" in date_format and "%m" in date_format and date_format[:2] in ("%d", "%m"):
        return date_format.startswith("%d")
    return None


def parse_format(text: pa.Array, date_format: str, latest_year: int | None) -> Array:
    """Return text in a --date-format as seconds, with NaN where it does not fit."""
    return _parse_pattern(text, pattern_of(date_format), None, latest_year)


def parse_times(
    text: pa.Array, day_first: bool | None, date_format: str | None, latest_year: int | None = None
) -> Array:
    """Return trimmed text as seconds, with NaN where it is no time, or leaves the order or the century open.

    A `date_format` is tried first, in place of Unix times, and then the usual forms. `latest_year` is the last that two
    digits can stand for.
    """
    if date_format is None:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                text.drop_null()[:1].cast(pa.timestamp("us", zone))  # a failing cast is slow on many values
                return seconds(text.cast(pa.timestamp("us", zone)))
    coded = text.dictionary_encode()  # dates repeat, and patterns are slow
    distinct = coded.dictionary
    values = parse_format(distinct, date_format, latest_year) if date_format else from_unix(distinct)
    for pattern in PATTERNS:
        left = np.isnan(values)
        if left.any():
            values[left] = _parse_pattern(distinct.filter(from_numpy(left)), pattern, day_first, latest_year)
    return with_nans(from_numpy(values).take(coded.indices))


def _parse_pattern(text: pa.Array, pattern: str, day_first: bool | None, latest_year: int | None) -> Array:
    """Return the seconds of the values that match one pattern, and NaN for the others."""
    parts = _extract_parts(text, pattern)
    if "first" in parts:
        parts["day"] = parts["first" if day_first else "other"]
        parts["month"] = parts["other" if day_first else "first"]
        if day_first is None:
            parts["day"] = np.where(parts["day"] == parts["month"], parts["day"], np.nan)
    values = _days(parts, latest_year) * SECONDS_IN_A_DAY + _seconds_of_day(parts) + parts.get("epoch", 0)
    return np.asarray(values + parts["matched"])


def _extract_parts(text: pa.Array, pattern: str) -> Parts:
    """Return the named groups of a pattern as numbers, and "matched", which is 0 where it matches and else NaN."""
    found = compute().extract_regex(text, f"^(?P<whole>)(?:{pattern})$")  # Arrow needs at least one group
    parts = {name: _as_numbers(name, group) for name, group in zip(found.type.names, found.flatten(), strict=True)}
    return parts | {"matched": np.where(present(found), 0.0, np.nan)}


def _as_numbers(name: str, group: pa.Array) -> Array:
    """Return the text of a pattern's group as numbers, with NaN where it is empty."""
    if name in WORDS:
        positions = compute().index_in(compute().ascii_upper(group), strings(list(WORDS[name])))
        return with_nans(from_numpy(np.array(list(WORDS[name].values()))).take(positions))
    digits = np.nan_to_num(with_nans(compute().binary_length(group)))
    if not digits.any():
        return np.full(len(group), np.nan)
    values = with_nans(with_nulls(group, digits == 0).cast(pa.float64()))
    return values / 10**digits if name == "fraction" else values


def _days(parts: Parts, latest_year: int | None) -> Array:
    """Return the days since 1970, or since the start of the year if there is none.

    NaN for a date that does not exist.
    """
    year = _year(parts, latest_year)
    if year is None:
        return np.asarray(_days_in(np.array([YEARLESS]), parts) - _first_day(YEARLESS, 1))
    return np.where(np.isnan(year), np.nan, _days_in(year, parts))


def _year(parts: Parts, latest_year: int | None) -> Array | None:
    """Return the years, or None if the pattern has none. Two digits whose century is in doubt give NaN."""
    if "short_year" not in parts:
        return parts.get("year")
    short = parts["short_year"]
    year, other = (last - (last - short) % 100 for last in (latest_year or POSIX_LATEST, SPREADSHEET_LATEST))
    if latest_year is None:
        year = np.where(year == other, year, np.nan)
    return np.where(np.isnan(short), parts.get("year", np.nan), year)


def _days_in(year: Array, parts: Parts) -> Array:
    """Return the days since 1970 of dates in these years, given by week, by day of the year, or by month and day."""
    week = next((name for name in ("iso_week", "monday_week", "sunday_week") if name in parts), None)
    if week and "day" not in parts:
        return _days_by_week(year, parts, week)
    if "day_of_year" in parts:
        return _day_before_end(_first_day(year, 1), parts["day_of_year"] - 1, _first_day(year, 13))
    month = parts.get("month_name", parts.get("month", np.ones(1)))
    days = _day_before_end(_first_day(year, month), parts.get("day", np.ones(1)) - 1, _first_day(year, month + 1))
    return np.where((month >= 1) & (month <= 12), days, np.nan)


def _days_by_week(year: Array, parts: Parts, numbering: str) -> Array:
    """Return the days since 1970 of dates given by week. Without a day of the week, the week's first is meant."""
    begins = 6 if numbering == "sunday_week" else 0  # days after Monday
    weekday = np.where(parts["weekday"] <= 7, parts["weekday"] - 1, np.nan) if "weekday" in parts else begins
    into_week = (parts.get("weekday_name", weekday) - begins) % 7
    # Week 1 is the one with 4 January in ISO's numbering, and with 7 January in the others.
    inside = 3 if numbering == "iso_week" else 6
    this, following = (_first_day(year, month) + inside for month in (1, 13))
    this, following = (day - (day + 3 - begins) % 7 for day in (this, following))  # day 0 was a Thursday
    zeroth = 0 if numbering == "iso_week" else 7
    return _day_before_end(this - zeroth, 7 * (parts[numbering] - 1) + into_week + zeroth, following)


def _first_day(year: Array | int, month: Array | int) -> Array:
    """Return the days since 1970 of the first of a month. Month 13 is the next year's January."""
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    return np.asarray(months.astype("datetime64[D]").astype(np.int64))


def _day_before_end(first: Array, later: Array, end: Array) -> Array:
    """Return the day that is so many `later` than the `first`, or NaN unless it lies from there to before `end`."""
    return np.where((later >= 0) & (first + later < end), first + later, np.nan)


def _seconds_of_day(parts: Parts) -> Array:
    """Return the seconds from the date's midnight in UTC, with NaN for a time that does not exist."""
    hour, minute, second, fraction, zone_hour, zone_minute = (
        np.nan_to_num(parts.get(name, 0.0))
        for name in ("hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
    )
    half = parts.get("half", np.nan)
    twelve = ~np.isnan(half)
    exists = (hour <= np.where(twelve, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(twelve, hour % 12 + 12 * half, hour)
    if "zone_hour" not in parts:
        hour = hour - parts.get("zone", 0)
    minutes = (hour - zone_hour) * 60 + minute - np.copysign(zone_minute, zone_hour)
    return np.where(exists, minutes * 60 + second + fraction, np.nan)
