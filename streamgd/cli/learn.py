"""The loop of `streamgd learn`: read what has come, answer it, save when that is due, and report."""

import sys
import time
from typing import Any, NamedTuple

from streamgd.api.live import Live, as_json
from streamgd.cli import terminal
from streamgd.cli.lines import Lines, Parser
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError, UsageError
from streamgd.core.files import writing
from streamgd.engine.signals import Signals

_IDLE_SECONDS = 0.1
_TERMINAL_SECONDS, _LOG_SECONDS = 2.0, 15.0
_FAULTS = ("bad lines", "unknown ids", "repeated ids", "without an id", "dropped")


class _Mark(NamedTuple):
    """A moment, from which a report takes its rate and its losses."""

    time: float
    lines: int
    totals: Array


class Loop:
    def __init__(self, model: Live, lines: Lines, quiet: bool) -> None:
        self._model, self._lines, self._quiet = model, lines, quiet
        self._parser = Parser(model.target, model.verbatim())
        self._signals = Signals()
        self._answers: list[str] = []
        self._number = 0
        """Of the last line that was read."""
        self._first = self._last = self._mark()

    def run(self) -> None:
        """Follow the stream to its end. Whatever stops that, the model is saved if it is whole."""
        with self._signals.caught():
            try:
                while not self._lines.ended:
                    self._turn()
            finally:
                self._signals.silence()
                self._model.counts["bad lines"] += bool(self._lines.unfinished)
                if (self._model.counts["answered"] or self._model.counts["learned"]) and not self._signals.torn:
                    self._model.finish()
                self._report(self._first, "In all")

    def _turn(self) -> None:
        ready = self._lines.wait(_IDLE_SECONDS)
        try:
            with self._signals.held():
                if ready:
                    for line in self._lines.read():
                        self._take(line)
                self._model.count(0)
        finally:  # rows that were taken are answered, but a signal can end the wait for a reader that is stuck
            self._flush()
        self._parser.check_format(self._lines.ended)
        seconds = _TERMINAL_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
        if time.monotonic() >= self._last.time + seconds and self._number > self._last.lines:
            self._report(self._last, "Lately")

    def _take(self, line: bytes) -> None:
        model, row = self._model, None
        self._number += 1
        try:
            if (row := self._parser.row(line)) is None:
                return
            answer = model.take(row)
        except (DataError, UsageError) as error:
            answer = self._refusal(row, str(error))
        except RecursionError:  # values are read before anything changes
            answer = self._refusal(row, "The line is nested too deeply.")
        else:
            model.count(1)
        if answer:
            self._answers.append(f"{as_json(answer)}\n")

    def _refusal(self, row: dict[str, Any] | None, reason: str) -> dict[str, Any]:
        """Count a bad line and return its answer, which has its id if that could be read."""
        self._model.counts["bad lines"] += 1
        name, answer = self._model.id, {"error": reason, "line": self._number}
        return {name: row[name], **answer} if row and name and type(row.get(name)) in (str, int) else answer

    def _flush(self) -> None:
        text, self._answers = "".join(self._answers), []
        with writing("to standard output"):
            print(text, end="", flush=True)

    def _mark(self) -> _Mark:
        return _Mark(time.monotonic(), self._number, self._model.progressive.totals.copy())

    def _report(self, since: _Mark, heading: str) -> None:
        """Say the job's counts, and the rate and the losses since a mark."""
        model, self._last = self._model, self._mark()
        counts, (began, number, totals) = model.counts, since
        words = [f"{counts['answered']:,} rows answered", f"{counts['learned']:,} learned"]
        if model.id:
            words.append(f"{len(model.waiting.rows):,} waiting")
        words += [f"{fault}: {counts[fault]:,}" for fault in _FAULTS if counts[fault]]
        recent = f"{heading}: {(self._number - number) / (self._last.time - began or 1):,.0f} lines/s"
        loss, constant = model.progressive.means(totals)
        if loss is not None:
            recent += f", progressive loss {loss:.5g}, a constant's {constant:.5g}"
        if not self._quiet:
            terminal.say(f"{', '.join(words)}. {recent}.")
