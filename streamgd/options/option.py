"""An option: how its value is checked and converted, and what the command's help and the docstrings say of it.

`Option` is a descriptor, so each field of the dataclasses in `settings.py` checks whatever it is given, be that a
keyword in Python or text from the command line. A `ValueKind` says what an option takes.
"""

import math
import numbers
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Generic, Self, TypeVar, overload

from streamgd.core.errors import UsageError
from streamgd.core.files import local_path
from streamgd.core.messages import KEYWORDS
from streamgd.values.date_format import pattern_of

Held = TypeVar("Held")
Given = TypeVar("Given")
Names = tuple[str, ...]
AUTO = "auto"
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}


@dataclass(frozen=True)
class ValueKind:
    """A kind of value that options take, such as a positive number or a list of names."""

    wanted: str
    """The kind in words, for the message that refuses another value."""
    accepts: Callable[[Any], object]
    """Tells whether a given value is of this kind."""
    convert: Callable[[Any], Any]
    """Turns an accepted value into the form that the settings hold."""
    parse: Callable[[str], Any] | None = str
    """Turns the command line's text into a value to check. A switch takes no text, and has None."""
    repeatable: bool = False
    """Whether the flag may be given several times, and its values add up."""


def _is_number(value: Any) -> bool:
    """Return whether the value is a finite number, and no boolean."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def number(wanted: str = "", in_range: Callable[[float], bool] = lambda _: True) -> ValueKind:
    """Return the kind for finite numbers in a range, which `wanted` puts into words."""
    return ValueKind(f"a number {wanted}".strip(), lambda x: _is_number(x) and in_range(x), float, float)


def whole(least: int, most: int | None = None) -> ValueKind:
    """Return the kind for whole numbers from `least` to `most`, or to the largest of 64 bits."""

    def accepts(value: Any) -> bool:
        is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        return is_whole and least <= int(value) <= (most or 2**63 - 1)

    return ValueKind(f"a whole number from {least}" + (f" to {most}" if most else ""), accepts, int, int)


def or_auto(kind: ValueKind) -> ValueKind:
    """Return a kind that takes the word auto as well."""

    def parse(text: str) -> Any:
        assert kind.parse
        try:
            return kind.parse(text)
        except ValueError:  # auto, or a word that the check refuses
            return text

    def is_auto(given: Any) -> bool:
        return isinstance(given, str) and given == AUTO

    return ValueKind(
        f"{kind.wanted}, or auto",
        lambda x: is_auto(x) or kind.accepts(x),
        lambda x: x if is_auto(x) else kind.convert(x),
        parse,
    )


def one_of(*words: str) -> ValueKind:
    """Return the kind for one of these words."""
    return ValueKind(" or ".join(map(repr, words)), lambda x: isinstance(x, str) and x in words, str)


def as_names(value: Any) -> Names:
    """Return the words between the commas of a text, the items of a list as text, or a number as one word."""
    if isinstance(value, str):
        return tuple(filter(str.strip, value.split(",")))
    return tuple(map(str, value)) if isinstance(value, Iterable) else (str(value),)


def as_assignments(value: Any) -> Names:
    """Return each NAME=VALUE of a dict, a list, or text with commas between them. A value may hold commas itself."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={LABEL.convert(given)}" for name, given in value.items())
    return as_names(re.split(",(?=[^,]*=)", value) if isinstance(value, str) else value)


def _is_encoding(name: Any) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, ValueError, TypeError):
        return False


def _is_delimiter(given: Any) -> bool:
    mark = _DELIMITERS.get(given, given) if isinstance(given, str) else ""
    return len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'


def _assigns_once(value: Any) -> bool:
    """Return whether the value is a list of NAME=VALUE in which no name stands twice."""
    if not isinstance(value, Iterable):
        return False
    pairs = as_assignments(value)
    return len({pair.partition("=")[0] for pair in pairs if "=" in pair}) == len(pairs)


WORD = ValueKind("text", lambda x: isinstance(x, str), str)
NAMES = ValueKind("column names", lambda x: isinstance(x, Iterable), as_names, as_names, repeatable=True)
WORDS = ValueKind(
    "words or numbers",
    lambda x: isinstance(x, Iterable | numbers.Real),
    lambda x: tuple(map(str.strip, as_names(x))),
    as_names,
    repeatable=True,
)
LEVELS = ValueKind("COLUMN=LEVEL, once for each column", _assigns_once, as_assignments, as_assignments, repeatable=True)
ENCODING = ValueKind("a known encoding, such as cp1252, latin-1 or utf-16", _is_encoding, str)
DELIMITER = ValueKind("one ASCII character, or tab", _is_delimiter, lambda x: _DELIMITERS.get(x, x))
DATE_FORMAT = ValueKind("a pattern such as %d/%m/%Y", lambda x: isinstance(x, str) and "%" in x and pattern_of(x), str)
LABEL = ValueKind("a label", lambda _: True, lambda x: str(x).lower() if isinstance(x, bool) else str(x))
PATH = ValueKind("a path", lambda x: isinstance(x, str | PathLike), local_path)
SWITCH = ValueKind("True or False", lambda x: isinstance(x, Hashable) and x in (False, True), bool, None)
OBJECT = ValueKind("", lambda _: True, lambda x: int(x) if isinstance(x, numbers.Integral) else x)
POSITIVE = number("above 0", lambda x: x > 0)
NOT_NEGATIVE = number("from 0", lambda x: x >= 0)
SHARE = number("between 0 and 1", lambda x: 0 < x < 1)


class Option(Generic[Held, Given]):
    """A field of a dataclass that takes a `Given` as a keyword, and holds it as a `Held`. None means the default."""

    def __init__(
        self, group: str, metavar: str, kind: ValueKind, about: str, default: Any = None, binding: bool = True
    ) -> None:
        self.group = group
        """Its heading in the command's help, or "" if only Python has it."""
        self.metavar = metavar
        """What stands for its value in the command's help."""
        self.kind = kind
        self.about = about
        """Its line in the command's help and in the docstrings."""
        self.default = default
        self.binding = binding
        """It bears on what is learned, so the model stores it, and a resumed job must repeat it."""

    def __set_name__(self, owner: type, name: str) -> None:
        """Take the field's name, and tell `core/messages.py` how Python spells this option."""
        self.name = name
        KEYWORDS[self.flag_for(name)] = f"{name}={not self.default}" if self.kind is SWITCH else name

    def flag_for(self, name: str) -> str:
        """Return the command's flag for this option under a name. A switch that is on by default has --no-name."""
        prefix = "--no-" if self.default is True else "--"
        return prefix + name.replace("_", "-")

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Held: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance)[self.name]

    def __set__(self, instance: object, given: Given) -> None:
        """Check and keep the value, once. A dataclass passes the option itself for a keyword that was not given."""
        if self.name in vars(instance):
            raise AttributeError("settings do not change")
        vars(instance)[self.name] = self.default if given is None or given is self else self.convert(given, self.name)

    def convert(self, given: Any, name: str) -> Any:
        """Return the value as the settings hold it, or raise a UsageError that calls the option by this name."""
        if not self.kind.accepts(given):
            shown = repr(given) if isinstance(given, str | numbers.Real) else type(given).__name__
            raise UsageError(f"The option {self.flag_for(name)} takes {self.kind.wanted}, not {shown}.")
        return self.kind.convert(given)
