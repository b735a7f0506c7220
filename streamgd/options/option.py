"""An option: how its value is checked, and what the command's help and the docstrings say of it."""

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
class Value:
    """A kind of value that options take."""

    wanted: str
    """In words, for a message."""
    holds: Callable[[Any], object]
    held: Callable[[Any], Any]
    """From the value as people write it to the one that is kept."""
    typed: Callable[[str], Any] | None = str
    """From the command line's text. None for a switch."""
    many: bool = False


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def number(wanted: str = "", holds: Callable[[float], bool] = lambda _: True) -> Value:
    return Value(f"a number {wanted}".strip(), lambda x: _is_number(x) and holds(x), float, float)


def whole(least: int, most: int | None = None) -> Value:
    def holds(value: Any) -> bool:
        is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        return is_whole and least <= int(value) <= (most or 2**63 - 1)

    return Value(f"a whole number from {least}" + (f" to {most}" if most else ""), holds, int, int)


def or_auto(value: Value) -> Value:
    def typed(text: str) -> Any:
        assert value.typed
        try:
            return value.typed(text)
        except ValueError:  # auto, or a word that the check refuses
            return text

    def is_auto(given: Any) -> bool:
        return isinstance(given, str) and given == AUTO

    return Value(
        f"{value.wanted}, or auto",
        lambda x: is_auto(x) or value.holds(x),
        lambda x: x if is_auto(x) else value.held(x),
        typed,
    )


def as_names(value: Any) -> Names:
    """Words between commas, a number, or a list."""
    if isinstance(value, str):
        return tuple(filter(str.strip, value.split(",")))
    return tuple(map(str, value)) if isinstance(value, Iterable) else (str(value),)


def as_assignments(value: Any) -> Names:
    """Each NAME=VALUE of a dict, a list, or text with commas between them. A value may hold commas itself."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={LABEL.held(given)}" for name, given in value.items())
    return as_names(re.split(",(?=[^,]*=)", value) if isinstance(value, str) else value)


def one_of(*words: str) -> Value:
    return Value(" or ".join(map(repr, words)), lambda x: isinstance(x, str) and x in words, str)


def _is_encoding(name: Any) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, ValueError, TypeError):
        return False


def _is_delimiter(given: Any) -> bool:
    mark = _DELIMITERS.get(given, given) if isinstance(given, str) else ""
    return len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'


def _assigns_once(value: Any) -> bool:
    if not isinstance(value, Iterable):
        return False
    pairs = as_assignments(value)
    return len({pair.partition("=")[0] for pair in pairs if "=" in pair}) == len(pairs)


WORD = Value("text", lambda x: isinstance(x, str), str)
NAMES = Value("column names", lambda x: isinstance(x, Iterable), as_names, as_names, many=True)
WORDS = Value(
    "words or numbers",
    lambda x: isinstance(x, Iterable | numbers.Real),
    lambda x: tuple(map(str.strip, as_names(x))),
    as_names,
    many=True,
)
LEVELS = Value("COLUMN=LEVEL, once for each column", _assigns_once, as_assignments, as_assignments, many=True)
ENCODING = Value("a known encoding, such as cp1252, latin-1 or utf-16", _is_encoding, str)
DELIMITER = Value("one ASCII character, or tab", _is_delimiter, lambda x: _DELIMITERS.get(x, x))
DATE_FORMAT = Value("a pattern such as %d/%m/%Y", lambda x: isinstance(x, str) and "%" in x and pattern_of(x), str)
LABEL = Value("a label", lambda _: True, lambda x: str(x).lower() if isinstance(x, bool) else str(x))
PATH = Value("a path", lambda x: isinstance(x, str | PathLike), local_path)
SWITCH = Value("True or False", lambda x: isinstance(x, Hashable) and x in (False, True), bool, None)
OBJECT = Value("", lambda _: True, lambda x: int(x) if isinstance(x, numbers.Integral) else x)
POSITIVE = number("above 0", lambda x: x > 0)
NOT_NEGATIVE = number("from 0", lambda x: x >= 0)
SHARE = number("between 0 and 1", lambda x: 0 < x < 1)


class Option(Generic[Held, Given]):
    """A field of a dataclass that takes a `Given` as a keyword, and holds it as a `Held`. None means the default."""

    def __init__(
        self, group: str, metavar: str, value: Value, about: str, default: Any = None, binding: bool = True
    ) -> None:
        self.group = group
        """Its heading in the command's help, or "" if only Python has it."""
        self.metavar = metavar
        self.value = value
        self.about = about
        self.default = default
        self.binding = binding
        """It bears on what is learned, so a resumed job must repeat it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        KEYWORDS[self.flag_for(name)] = f"{name}={not self.default}" if self.value is SWITCH else name

    def flag_for(self, name: str) -> str:
        return "--" + "no-" * (self.default is True) + name.replace("_", "-")

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Held: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance)[self.name]

    def __set__(self, instance: object, given: Given) -> None:
        if self.name in vars(instance):
            raise AttributeError("settings do not change")
        vars(instance)[self.name] = self.default if given is None or given is self else self.checked(given, self.name)

    def checked(self, given: Any, name: str) -> Any:
        if not self.value.holds(given):
            shown = repr(given) if isinstance(given, str | numbers.Real) else type(given).__name__
            raise UsageError(f"The option {self.flag_for(name)} takes {self.value.wanted}, not {shown}.")
        return self.value.held(given)
