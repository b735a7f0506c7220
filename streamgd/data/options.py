"""What the user may say about how files are written."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from streamgd.errors import UsageError, check_choice
from streamgd.values.date_format import pattern_of

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """None means: UTF-8 for the encoding, and worked out from the file for the others."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    on_bad_rows: str = "error"
    block_bytes: int = 4 << 20
    missing: tuple[str, ...] = ()
    """Further spellings of a missing value, in any source and kind of column."""
    quotes: str | None = None
    """How a quote is written inside a quoted value, or "none" if quotes are characters like any other."""
    latest_year: int | None = None
    """Years of two digits are the hundred that end with this one."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, for a format in which they would otherwise join another."""
    threads: int | None = None
    crossed: bool = False
    """Columns will be crossed."""

    def __post_init__(self) -> None:
        check_choice("--on-bad-rows", self.on_bad_rows, ("error", "skip"))
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise UsageError(
                    f"--encoding {self.encoding!r} is not known. Usual ones are cp1252, latin-1 and utf-16."
                ) from None
        if self.delimiter is not None:
            mark = DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
                raise UsageError(f"--delimiter is one ASCII character, or 'tab', not {self.delimiter!r}.")
            object.__setattr__(self, "delimiter", mark)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.date_format is not None and "%" not in self.date_format:
            raise UsageError(f"--date-format is a pattern such as %d/%m/%Y, not {self.date_format!r}.")
        if self.date_format is not None:
            pattern_of(self.date_format)
        if self.quotes is not None:
            check_choice("--quotes", self.quotes, ("doubled", "backslash", "none"))
        if self.latest_year is not None and self.latest_year not in range(1000, 10_000):
            raise UsageError(f"--latest-year is a year of four digits, such as 2025, not {self.latest_year!r}.")
        object.__setattr__(self, "missing", _words(self.missing))
        if self.block_bytes < 1:
            raise UsageError(f"block_bytes must be at least 1, not {self.block_bytes}.")

    def for_sparse_columns(self) -> Self:
        """With smaller blocks if need be, since a crossing multiplies the entries of a row."""
        return replace(self, block_bytes=-(-self.block_bytes // 16)) if self.crossed else self


def _words(given: object) -> tuple[str, ...]:
    """Words between commas, a number, or a list of either."""
    if isinstance(given, str):
        given = given.split(",")
    values = given if isinstance(given, Iterable) else [] if given is None else [given]
    return tuple(str(value).strip() for value in values)
