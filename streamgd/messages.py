"""Making text safe to show: no secret from a URL, and no control code from the data."""

import logging
import re

# A Path keeps only one of the slashes. Punctuation at the end belongs to the sentence.
_URL = re.compile(r"""(\w\w:/+)(\S*[^\s'".,:;)])""")
_CREDENTIALS = re.compile(r"[^:]*:.*@|[^/?]*@")  # a password may hold a slash


def public(text: str) -> str:
    """Text without the user, password and query of any URL in it."""
    return _URL.sub(_public_url, text)


def _public_url(url: re.Match[str]) -> str:
    start, rest = url.groups()
    credentials = _CREDENTIALS.match(rest)
    # Where the two overlap, either could be the secret, and nothing is left.
    return start + rest.partition("?")[0][credentials.end() if credentials else 0 :]


def printable(text: str) -> str:
    """Text with its control codes spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _make_public(record: logging.LogRecord) -> bool:
    record.msg = public(record.getMessage())
    record.args = ()
    return True


log = logging.getLogger("streamgd")
log.addFilter(_make_public)
