"""Finds the examples on a page of the manual, runs them, and compares or rewrites the outputs that the page shows.

An example is a block of `python`, or of `sh` with a streamgd command on each line. A block of `text` straight after it
is its output, in which a line `...` stands for lines that are left out. A comment `<!-- not run: REASON -->` before a
block says that it needs something that a test does not have, such as a Kafka broker.
"""

import io
import logging
import math
import os
import re
import shlex
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from streamgd import cli
from streamgd.core.messages import log

GAP = "..."
_EXAMPLE = re.compile(
    r"^(?P<excuse><!-- not run: [^\n]+ -->\n+)?```(?P<language>python|sh)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
_NUMBER = re.compile(r"-?\d+(?:,\d{3}(?![\d.]\d*,|\d))*(?:\.\d+)?(?:e[-+]\d+)?")
_PACE = re.compile(r"\bin [\d.]+ s\b|[\d,]+ (?:rows/s|lines/s|passes)")


@dataclass
class Example:
    language: str
    code: str
    runs: bool
    shown: str | None
    shown_span: tuple[int, int]

    def lines(self):
        """Return the words of each command line."""
        return [words for line in self.code.replace("\\\n", "").splitlines() if (words := shlex.split(line, True))]

    def run(self, names):
        """Run the example with the page's Python names, and return what a terminal would show."""
        terminal = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(terminal))
            if self.language == "python":
                exec(self.code, names)
            else:
                stack.enter_context(redirect_stderr(terminal))
                _show_notes(terminal, stack)
                for words in self.lines():
                    assert _run_command(words) == 0, terminal.buffer.getvalue().decode()
        return terminal.buffer.getvalue().decode()


def examples(text):
    return [
        Example(found["language"], found["code"], not found["excuse"], found["shown"], found.span("shown"))
        for found in _EXAMPLE.finditer(text)
    ]


def _show_notes(terminal, stack):
    """Send the package's notes to the terminal until the stack closes, as the command's own process does."""
    handler = logging.StreamHandler(terminal)
    stack.callback(log.setLevel, log.level)
    stack.callback(log.removeHandler, handler)
    log.setLevel(logging.INFO)
    log.addHandler(handler)


def _run_command(words):
    match words:
        case [*command, ">", path]:
            with Path(path).open("w", encoding="utf-8") as file, redirect_stdout(file):
                return _run_command(command)
        case ["streamgd", *arguments]:
            return cli.run(arguments)
    raise ValueError(f"{shlex.join(words)} is no streamgd command. Mark its block as not run.")


def abridged(printed, shown):
    """Return the printed text, less the lines that stand where the shown text has a gap."""
    old, new = shown.splitlines(), printed.splitlines()
    first_words = [[" ".join(_NUMBER.sub("0", line).split()[:1]) for line in lines] for lines in (old, new)]
    kept = []
    for _, old_start, old_end, start, end in SequenceMatcher(None, *first_words, autojunk=False).get_opcodes():
        kept += [GAP] if GAP in old[old_start:old_end] else new[start:end]
    return "".join(f"{line}\n" for line in kept)


def agree(printed, shown):
    """Say whether two outputs are the same, but for speed, alignment and another processor's rounding."""
    texts = [_PACE.sub("", text).replace(os.sep, "/") for text in (printed, shown)]
    if _NUMBER.sub("0", texts[0]).split() != _NUMBER.sub("0", texts[1]).split():
        return False
    return all(map(_close, *map(_NUMBER.findall, texts)))


def _close(printed, shown):
    """Say whether two numbers are equal, or if they are not whole, within 0.2% or a unit of the last digit."""
    if not re.search("[.e]", printed + shown):
        return printed == shown
    decimals = max(len(number.partition(".")[2]) for number in (printed, shown))
    unit = 1e-9 if "e" in shown else 10.0**-decimals
    return math.isclose(
        *(float(number.replace(",", "")) for number in (printed, shown)), rel_tol=2e-3, abs_tol=1.1 * unit
    )
