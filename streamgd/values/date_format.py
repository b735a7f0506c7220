"""Translates a --date-format into a regular expression whose groups are the parts of a date, for `dates.py`.

Arrow's strptime is C's, which never matches %f, ignores %Z and weeks, and takes 30 February for a day in March.
Python's takes seven times as long as these patterns.
"""

import re
from functools import cache

from streamgd.core.errors import UsageError

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MONTH = f"(?P<month_name>{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?"
WEEKDAY = f"(?P<weekday_name>{'|'.join(WEEKDAYS)})[a-z]*"
OFFSET = r"(?P<zone_hour>[-+]\d\d):?(?P<zone_minute>\d\d)?"

NUMBERS = {
    **dict.fromkeys("de", ("day", 2)),
    **dict.fromkeys("HIkl", ("hour", 2)),
    **dict.fromkeys("uw", ("weekday", 1)),
    "Y": ("year", 4),
    "G": ("year", 4),
    "y": ("short_year", 2),
    "g": ("short_year", 2),
    "m": ("month", 2),
    "j": ("day_of_year", 3),
    "V": ("iso_week", 2),
    "U": ("sunday_week", 2),
    "W": ("monday_week", 2),
    "M": ("minute", 2),
    "S": ("second", 2),
}
"""For each directive that stands for a number, the name of that part of a date, and its most digits."""
OTHERS = {
    **dict.fromkeys("bBh", MONTH),
    **dict.fromkeys("aA", WEEKDAY),
    **dict.fromkeys("pP", "(?P<half>[ap]m)"),
    **dict.fromkeys("nt", r"\s*"),
    "f": r"(?P<fraction>\d{1,9})",
    "z": f"(?:z|{OFFSET})",
    "Z": r"(?P<zone>[a-z][-+\w/]*|[-+]\d+)",
    "s": r"(?P<epoch>-?\d{9,10})",
    "%": "%",
}
"""The pattern of each of the other directives."""
SHORTHANDS = {
    "F": "%Y-%m-%d",
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "R": "%H:%M",
    "r": "%I:%M:%S %p",
    "c": "%a %b %d %H:%M:%S %Y",
}
"""The directives that stand for several others."""
DIRECTIVE = re.compile(r"%[-_0:EO]?(.?)")
"""Its group is a directive's letter. Flags, as in %-d, make no difference to reading."""


@cache
def pattern_of(date_format: str) -> str:
    """Return the regular expression for a format in the style of strptime, or raise UsageError if it is unsound."""
    expanded = DIRECTIVE.sub(lambda found: SHORTHANDS.get(found[1], found[0]), date_format)
    pieces = DIRECTIVE.split(expanded)  # text and directives in turn
    pattern = "(?i)"
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            pattern += r"\s*".join(map(re.escape, re.split(r"\s+", piece)))
        elif piece in NUMBERS:
            part, digits = NUMBERS[piece]
            # In 2024111, nothing tells where the month ends, so numbers that touch need all their digits.
            least = digits if piece in "YGyg" or _touches_a_number(pieces, index) else 1
            pattern += rf"(?P<{part}>\d{{{least},{digits}}})"
        elif piece in OTHERS:
            pattern += OTHERS[piece]
        else:
            raise UsageError(f"--date-format {date_format!r} has %{piece}, which stands for no part of a date.")
    parts = re.findall(r"\(\?P<(\w+)>", pattern)
    if len(set(parts)) < len(parts):
        raise UsageError(f"--date-format {date_format!r} names a part twice. The month is %m, and the minute %M.")
    if {"G", "g"} & set(pieces[1::2]) and "iso_week" not in parts:
        raise UsageError(f"--date-format {date_format!r} has the year of an ISO week, but not the week, %V.")
    return pattern


def _touches_a_number(pieces: list[str], index: int) -> bool:
    """Return whether the directive at this index has a numeric one beside it, with no text between them."""
    before = index > 1 and not pieces[index - 1] and pieces[index - 2] in NUMBERS
    after = index + 2 < len(pieces) and not pieces[index + 1] and pieces[index + 2] in NUMBERS
    return before or after
