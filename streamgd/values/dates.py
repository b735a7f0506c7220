"""Dates and times, typed or as people write them, as seconds since 1970 in UTC."""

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
PATTERNS = (*(f"(?i){date}(?:(?:t|,? +){CLOCK})?" for date in DATES), f"(?i){CLOCK}")
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
EITHER_ORDER = r"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]\d\d.*"
"""01/02/2024 is in January in some countries, and in February in others."""

COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d(?:[0-5]\d){1,2}"

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNIX_UNITS = (np.nan, *PER_SECOND.values())
HOURS_EAST = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
    **{"AKDT": -8, "AKST": -9, "HST": -10, "MSK": 3, "HKT": 8, "JST": 9, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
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


def seconds(array: pa.Array) -> Array:
    """A date, time, timestamp or duration array as seconds, with NaN for null."""
    ticks = to_numpy(array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()))
    if pa.types.is_date32(array.type):
        values = ticks * float(SECONDS_IN_A_DAY)
    else:
        # Whole seconds apart from their fraction, so that every unit gives the same bits.
        per_second = PER_SECOND[getattr(array.type, "unit", "ms")]
        values = ticks // per_second + ticks % per_second / per_second
    return np.where(present(array), values, np.nan)


def from_unix(text: pa.Array) -> Array:
    """Unix times, in the unit that their size shows, with NaN for anything else, such as 20240131 or 202401311200."""
    is_unix = matches(text, r"-?\d+(?:\.\d+)?") & ~matches(text, COMPACT)
    ticks = with_nans(with_nulls(text, ~is_unix).cast(pa.float64()))
    per_second = np.select([np.abs(ticks) < limit for limit in (1e8, 1e11, 1e14, 1e17, 1e20)], UNIX_UNITS, np.nan)
    return np.asarray(ticks / per_second)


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


def parse_format(text: pa.Array, date_format: str, latest_year: int | None) -> Array:
    return _parse(text, pattern_of(date_format), None, latest_year)


def parse_times(
    text: pa.Array, day_first: bool | None, date_format: str | None, latest_year: int | None = None
) -> Array:
    """The values of trimmed text, with NaN where there is none or where the order or century is left open."""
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
            values[left] = _parse(distinct.filter(from_numpy(left)), pattern, day_first, latest_year)
    return with_nans(from_numpy(values).take(coded.indices))


def _parse(text: pa.Array, pattern: str, day_first: bool | None, latest_year: int | None) -> Array:
    parts = _parts(text, pattern)
    if "first" in parts:
        parts["day"] = parts["first" if day_first else "other"]
        parts["month"] = parts["other" if day_first else "first"]
        if day_first is None:
            parts["day"] = np.where(parts["day"] == parts["month"], parts["day"], np.nan)
    values = _days(parts, latest_year) * SECONDS_IN_A_DAY + _clock(parts) + parts.get("epoch", 0)
    return np.asarray(values + parts["matched"])


def _parts(text: pa.Array, pattern: str) -> Parts:
    """Return the named groups of a pattern as numbers, and "matched", which is 0 where it matches and else NaN."""
    found = compute().extract_regex(text, f"^(?P<whole>)(?:{pattern})$")  # Arrow needs at least one group
    parts = {name: _as_numbers(name, group) for name, group in zip(found.type.names, found.flatten(), strict=True)}
    return parts | {"matched": np.where(present(found), 0.0, np.nan)}


def _as_numbers(name: str, group: pa.Array) -> Array:
    """NaN where the group is empty."""
    if name in WORDS:
        positions = compute().index_in(compute().ascii_upper(group), strings(list(WORDS[name])))
        return with_nans(from_numpy(np.array(list(WORDS[name].values()))).take(positions))
    digits = np.nan_to_num(with_nans(compute().binary_length(group)))
    values = (
        with_nans(with_nulls(group, digits == 0).cast(pa.float64())) if digits.any() else np.full(len(group), np.nan)
    )
    return values / 10**digits if name == "fraction" else values


def _days(parts: Parts, latest_year: int | None) -> Array:
    """Days since 1970, with NaN for a date that does not exist."""
    year = _year(parts, latest_year)
    if year is None:
        return np.asarray(_days_in(np.array([YEARLESS]), parts) - _first_day(YEARLESS, 1))
    return np.where(np.isnan(year), np.nan, _days_in(year, parts))


def _year(parts: Parts, latest_year: int | None) -> Array | None:
    if "short_year" not in parts:
        return parts.get("year")
    short = parts["short_year"]
    year, other = (last - (last - short) % 100 for last in (latest_year or POSIX_LATEST, SPREADSHEET_LATEST))
    if latest_year is None:
        year = np.where(year == other, year, np.nan)
    return np.where(np.isnan(short), parts.get("year", np.nan), year)


def _days_in(year: Array, parts: Parts) -> Array:
    week = next((name for name in ("iso_week", "monday_week", "sunday_week") if name in parts), None)
    if week and "day" not in parts:
        return _days_by_week(year, parts, week)
    if "day_of_year" in parts:
        return _within(_first_day(year, 1), parts["day_of_year"] - 1, _first_day(year, 13))
    month = parts.get("month_name", parts.get("month", np.ones(1)))
    days = _within(_first_day(year, month), parts.get("day", np.ones(1)) - 1, _first_day(year, month + 1))
    return np.where((month >= 1) & (month <= 12), days, np.nan)


def _days_by_week(year: Array, parts: Parts, numbering: str) -> Array:
    """Without a day of the week, its first day."""
    begins = 6 if numbering == "sunday_week" else 0  # days after Monday
    weekday = np.where(parts["weekday"] <= 7, parts["weekday"] - 1, np.nan) if "weekday" in parts else begins
    into_week = (parts.get("weekday_name", weekday) - begins) % 7
    # Week 1 is the one with 4 January in ISO's numbering, and with 7 January in the others.
    inside = 3 if numbering == "iso_week" else 6
    this, following = (_first_day(year, month) + inside for month in (1, 13))
    this, following = (day - (day + 3 - begins) % 7 for day in (this, following))  # day 0 was a Thursday
    zeroth = 0 if numbering == "iso_week" else 7
    return _within(this - zeroth, 7 * (parts[numbering] - 1) + into_week + zeroth, following)


def _first_day(year: Array | int, month: Array | int) -> Array:
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    return np.asarray(months.astype("datetime64[D]").astype(np.int64))


def _within(first: Array, later: Array, end: Array) -> Array:
    """So many days after the first, if that is before the end."""
    return np.where((later >= 0) & (first + later < end), first + later, np.nan)


def _clock(parts: Parts) -> Array:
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
