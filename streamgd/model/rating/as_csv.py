"""Writes a rating table as CSV in which text stays text.

A spreadsheet runs `=A1`, and turns `007` into 7 and `1-2` into a date, even in quotes. So such text gets an apostrophe
before it. Text that begins with one gets another, so dropping a first apostrophe always gives the text back.
"""

import re

from streamgd.model.fitted import Fitted
from streamgd.model.rating.table import rating_table

_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,8}|-?(0|[1-9][0-9]{0,5})\.[0-9]{0,3}[1-9]")
"""A spreadsheet takes it for a number, but shows and saves it as it was written."""
_CONVERTED_WORDS = re.compile(
    r"(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d", re.IGNORECASE
)
"""Booleans and dates that begin with a letter."""


def as_csv(fit: Fitted) -> str:
    """Return a header and the rows, with numbers in all their digits and nothing for None."""
    rows = rating_table(fit)
    lines = [",".join(rows[0]), *(",".join(map(_cell, row.values())) for row in rows)]
    return "\n".join(lines) + "\n"


def _cell(value: str | float | None) -> str:
    """Return a value as a field. Text is always in quotes, since some programs also split at `;`, a tab or a space."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    is_word = value[:1].isalpha() and not _CONVERTED_WORDS.match(value)
    text = value if is_word or _PLAIN_NUMBER.fullmatch(value) else f"'{value}"
    return '"' + text.replace('"', '""') + '"'
