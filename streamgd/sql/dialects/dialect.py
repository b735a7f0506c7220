"""What the rest of `sql/` asks of an engine, with the answers that most engines share."""

import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from streamgd.core.arrays import from_strings
from streamgd.core.errors import UsageError
from streamgd.core.schema import PADDING
from streamgd.sql.syntax import CONTROL, case, nest, quote
from streamgd.values.text import VARIATION_SELECTORS, lower_case

LETTER_CODES = 3 << 16
"""All letters that have a case or an accent lie in the first three planes of Unicode."""
_NO_BREAK_SPACE = 0xA0
JSON_TYPES = "('OBJECT', 'ARRAY', 'NULL')"
"""Those that a map or a list of tags may have."""


@dataclass
class Dialect:
    """How one engine writes what a query needs.

    The methods take and return SQL expressions. An argument `name` is that of the column, for error messages.
    """

    name: ClassVar[str]
    types: ClassVar[dict[str, str]]
    """The engine's types in each family, as `is_a` takes them."""
    fence: ClassVar[str] = ""
    """Ends a subquery, and keeps the optimiser from copying its expressions into each place that uses them."""
    longest_name: ClassVar[int] = sys.maxsize
    """In bytes."""
    holds_nul: ClassVar[bool] = False
    """Whether its text can hold the character NUL."""
    joins_keep_order: ClassVar[bool] = False
    by_number: ClassVar[re.Pattern[str]] = re.compile(rf"(?!\x1f){CONTROL.pattern}")
    """The characters that are written as calls. Those are slow to plan, so the joint of crossed levels is escaped."""
    char: ClassVar[str] = "chr"
    """The function from a code point to its character."""
    json: ClassVar[str] = "JSON"
    """The type of a JSON value."""
    from_first: ClassVar[str] = "[:]"
    """Makes a list count its items as `item` does. One of PostgreSQL may start at any number."""
    greatest: ClassVar[str] = "GREATEST"
    bytewise: ClassVar[str] = ' COLLATE "C"'
    """Makes a comparison of text go by its bytes, whatever the collation of its column."""

    letters: Collection[str]
    """Those that the model's levels have. No others need composing or lowering."""

    def identifier(self, name: str) -> str:
        """Return the name of a column or table in quotes, or raise a UsageError if it cannot be written safely."""
        if not name or CONTROL.search(name):
            raise UsageError(f"{self.name} has no safe way to write the name {name!r}. Rename it, and train again.")
        return '"' + name.replace('"', '""') + '"'

    def name_key(self, name: str) -> bytes:
        """Return what is equal for two names that the engine takes for the same."""
        return name.encode().lower()

    def literal(self, text: str) -> str:
        """Return a text constant. Control characters are written by number, so no terminal or editor acts on them."""
        parts = []
        for n, piece in enumerate(self.by_number.split(text)):
            if n % 2:  # the pattern's group, between two stretches of plain text
                parts.append(f"{self.char}({ord(piece)})")
            elif piece:
                parts.append(self._quote(piece))
        return nest(parts or ["''"], lambda group: f"({' || '.join(group)})")

    def _quote(self, text: str) -> str:
        """Return a string, with escapes if it has a backslash, whose plain meaning PostgreSQL's settings decide."""
        escaped = text.replace("\\", "\\\\").replace("\x1f", r"\x1f")
        return quote(text) if escaped == text else f"E{quote(escaped)}"

    def literals(self, texts: Iterable[str]) -> str:
        """Return text constants in brackets, as IN takes them."""
        return f"({', '.join(map(self.literal, texts))})"

    def can_hold(self, text: str) -> bool:
        """Return whether a text column of this engine can have this value."""
        return self.holds_nul or "\0" not in text

    def failure(self, name: str, value: str, what: str, type: str = "DOUBLE PRECISION") -> str:
        """Return an expression of this type that stops the query, and says what the column's value is not."""
        start, end = self.literal(f'column "{name}" has '), self.literal(f", which is not {what}")
        return f"CAST({self._error(start, value, end)} AS {type})"

    def _error(self, *parts: str) -> str:
        """Return an expression that fails, with a message that has these parts in a row."""
        raise NotImplementedError

    def is_a(self, value: str, family: str) -> str:
        """Return a test that the value's type is of a family: text, whole, boolean, float, double, decimal or time."""
        raise NotImplementedError

    def family_tests(self, value: str, level_type: str) -> dict[str, str]:
        """Return the test for each family, given the Arrow type that the model learned."""
        return {family: self.is_a(value, family) for family in self.types}

    def as_text(self, value: str) -> str:
        """Cast a value to text that is compared by its bytes."""
        return f"(CAST({value} AS TEXT){self.bytewise})"

    def as_float(self, value: str, family: str, precision: str) -> str:
        """Cast a value, whose `family` is float or double, to the `precision` float or double."""
        return f"CAST({value} AS {'REAL' if precision == 'float' else 'DOUBLE PRECISION'})"

    def digits(self, number: str) -> str:
        """Return the shortest text that stands for this float alone, or NULL."""
        return self.as_text(number)

    def number(self, value: str, name: str, any_type: bool) -> str:
        """Return a double, which is NULL for NaN. With `any_type`, booleans and durations must work too."""
        raise NotImplementedError

    def seconds(self, value: str, name: str) -> str:
        """Return a time in seconds: since 1970, since midnight for a time of day, or the length of a duration."""
        raise NotImplementedError

    def _duration(self, interval: str, seconds: str, name: str) -> str:
        """Return `seconds`, or fail if the interval has months or years, whose length varies."""
        months = f"EXTRACT(YEAR FROM {interval}) <> 0 OR EXTRACT(MONTH FROM {interval}) <> 0"
        return case({months: self.failure(name, interval, "a fixed number of seconds")}, seconds)

    def is_vector(self, value: str, size: int) -> str:
        """Return a test for a list of so many numbers, of which none is too large."""
        raise NotImplementedError

    def item(self, vector: str, index: int) -> str:
        """Return the list's item at an index that counts from 0."""
        return f"{vector}[{index + 1}]"

    def as_json(self, value: str) -> str:
        """Return a map or list as JSON. Any other value is NULL, as is one with parts that JSON spells differently."""
        raise NotImplementedError

    def members(self, json: str, name: str) -> str:
        """Return a query for each member of a JSON value: its `tag` (NULL in an array), and a `word` or an `amount`."""
        raise NotImplementedError

    def normalize(self, value: str, name: str) -> str:
        """Return text without padding, and with its accents composed."""
        trimmed = f"trim({self.as_text(value)}, {self.literal(''.join(filter(self.can_hold, PADDING)))})"
        return self._compose(f"replace({trimmed}, {self.char}({_NO_BREAK_SPACE}), ' ')", value, name)

    def _compose(self, text: str, value: str, name: str) -> str:
        """Return `text` in the Unicode form NFC. An engine that cannot make that fails on the stored `value`."""
        raise NotImplementedError

    def lower(self, text: str, keeps_selectors: bool) -> str:
        """Return text in lower case, as `values.text.lower_case` has it wherever that is a level of the model."""
        if keeps_selectors:
            return self._lower(text)
        for selector in VARIATION_SELECTORS:
            text = f"replace({text}, {self.char}({ord(selector)}), '')"
        return self._lower(text)

    def _lower(self, text: str) -> str:
        """Return the expression for a text in lower case."""
        return f"lower({text})"

    @cached_property
    def _capitals(self) -> dict[str, str]:
        """Return the small letter of each capital beyond ASCII whose small letter is among `letters`."""
        candidates = [c for c in map(chr, range(128, LETTER_CODES)) if c.lower() != c]
        wanted = set(lower_case(from_strings(list(self.letters))).to_pylist())
        pairs = zip(candidates, lower_case(from_strings(candidates)).to_pylist(), strict=True)
        return {capital: small for capital, small in pairs if small in wanted}
