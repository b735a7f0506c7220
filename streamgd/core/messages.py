"""Making text safe to show: no secret from a URL, and no control code from the data."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A Path keeps only one of the slashes. Punctuation at the end belongs to the sentence.
_URL = re.compile(r"""(\w\w:/+)(\S*[^\s'".,:;)])""")
_CREDENTIALS = re.compile(r"[^:]*:.*@|[^/?]*@")  # a password may hold a slash


def without_secrets(text: str) -> str:
    """Text without the user, password and query of any URL in it."""
    return _URL.sub(_public_url, text)


def _public_url(url: re.Match[str]) -> str:
    start, rest = url.groups()
    credentials = _CREDENTIALS.match(rest)
    # Where the two overlap, either could be the secret, and nothing is left.
    return start + rest.partition("?")[0][credentials.end() if credentials else 0 :]


def shown(value: object) -> str:
    """Return a user's value as a message quotes it: short, and safe to print."""
    try:
        text = without_secrets(repr(value))  # before it is cut, which could hide a secret from the cleaner
    except ValueError:  # Python spells no integer of over 4,300 digits
        return "a number of thousands of digits"
    return text if len(text) <= 60 else f"{text[:50]}...{text[-5:]}"


def printable(text: str) -> str:
    """Text with its control codes spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


KEYWORDS: dict[str, str] = {}
"""Each flag of the command as Python spells it: `l2` or, for a switch, `shuffle=False`."""
_on_command_line = ContextVar("on_command_line", default=False)
# Text in quotes is the user's. A flag may be followed by its value, if that is no word of the sentence.
_FLAG = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")|(?<![\w/-])(--[a-z][a-z\d-]*)"""
    r"""(?: (?!(?:and|or|to|for|from|in|is|was|with|the|must|cannot)\b)"""
    r"""(?!(?:takes|names|goes|go|does|differs|needs|tells)\b)"""
    r"""('[^']*'|%\S*\w|[,.](?= |$)|[a-z\d][\w-]*))?"""
)


@contextmanager
def command_line() -> Iterator[None]:
    """Meanwhile, messages keep the command's flags."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def for_caller(text: str) -> str:
    """A message, which is written with the command's flags, with options as the caller spells them."""

    def respelt(match: re.Match[str]) -> str:
        flag, value = match.groups()
        if (keyword := KEYWORDS.get(flag)) is None:
            return match[0]
        if value is None or "=" in keyword:
            return keyword + match[0].removeprefix(flag)
        return f"{keyword}={value}" if value.isdigit() or value[0] == "'" else f"{keyword}={value!r}"

    return text if _on_command_line.get() else _FLAG.sub(respelt, text)


def _make_public(record: logging.LogRecord) -> bool:
    record.msg = for_caller(without_secrets(record.getMessage()))
    record.args = ()
    return True


log = logging.getLogger("streamgd")
log.addFilter(_make_public)
