"""Prepares errors, notes and the log for their reader: no secret from a URL, and no control code from the data.

A message is written once, with the command's flags. A number or quoted text after a flag is its value. Any other value
stands with its flag in backticks, as in "Give `--loss softmax`, or --l2 0." The command prints that without the
backticks, and a caller in Python reads "Give loss='softmax', or l2=0."
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A Path keeps only one of the slashes, and on Windows turns it round. Punctuation at the end belongs to the sentence.
_URL = re.compile(r"""(\w\w:[/\\]+)(\S*[^\s'".,:;)])""")
_CREDENTIALS = re.compile(r"[^:]*:.*@|[^/?]*@")  # a password may hold a slash


def without_secrets(text: str) -> str:
    """Return the text without the user, password and query of any URL in it."""
    return _URL.sub(_url_without_secrets, text)


def _url_without_secrets(url: re.Match[str]) -> str:
    """Return a matched URL without its user name, password and query."""
    start, rest = url.groups()
    credentials = _CREDENTIALS.match(rest)
    # Where the two overlap, either could be the secret, and nothing is left.
    return start + rest.partition("?")[0][credentials.end() if credentials else 0 :]


def short_repr(value: object) -> str:
    """Return a user's value as a message quotes it: short, and safe to print."""
    try:
        text = without_secrets(repr(value))  # before it is cut, which could hide a secret from the cleaner
    except ValueError:  # Python spells no integer of over 4,300 digits
        return "a number of thousands of digits"
    return text if len(text) <= 60 else f"{text[:50]}...{text[-5:]}"


def printable(text: str) -> str:
    """Return the text with its control codes written as escapes, so that no terminal acts on them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


KEYWORDS: dict[str, str] = {}
"""Each flag of the command as Python spells it: `l2` or, for a switch, `shuffle=False`. Each `Option` adds its own."""
_on_command_line = ContextVar("on_command_line", default=False)
_FLAG = r"--[a-z][a-z\d-]*"
_LITERAL = r"""'[^']*'|"[^"]*"|\d+(?:\.\d+)?(?:e[+-]\d+)?\b"""
_OPTION = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")"""  # the user's own text, in which nothing is respelt
    rf"|`(?P<marked>{_FLAG}) (?P<word>[^`]+)`"
    rf"|(?<![\w/-])(?P<flag>{_FLAG})(?: (?P<literal>{_LITERAL}))?"
)


@contextmanager
def command_line() -> Iterator[None]:
    """Within this context, messages keep the command's flags."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def for_caller(text: str) -> str:
    """Return a message with its options as the caller spells them: as the command's flags, or as Python's keywords."""
    return _OPTION.sub(_respell, text)


def _respell(option: re.Match[str]) -> str:
    """Return one match of `_OPTION` for the caller. Quoted text, and a flag that Python lacks, stay as they are."""
    flag, word, literal = option["marked"] or option["flag"], option["word"], option["literal"]
    if _on_command_line.get() or flag not in KEYWORDS:
        return f"{flag} {word}" if word else option[0]
    if word:
        return f"{KEYWORDS[flag]}={word!r}"
    return f"{KEYWORDS[flag]}={literal}" if literal else KEYWORDS[flag]


def _prepare_record(record: logging.LogRecord) -> bool:
    """Take the secrets out of a log record, respell its options, and let it pass."""
    record.msg = for_caller(without_secrets(record.getMessage()))
    record.args = ()
    return True


log = logging.getLogger("streamgd")
log.addFilter(_prepare_record)
