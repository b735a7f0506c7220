"""The loop of `streamgd learn`: read what has come, answer it, save when that is due, and report.

`lines.py` turns the input into rows, and `api/live.py` answers and learns each. Signals wait while the lines of one
read are dealt with, so the model is always fit to save.
"""

import sys
import time
from typing import Any, NamedTuple

from streamgd.api.live import LiveModel, as_json
from streamgd.cli import terminal
from streamgd.cli.lines import TOO_DEEP, LineParser, Lines
from streamgd.core.arrays import Array
from streamgd.core.errors import DataError, UsageError
from streamgd.core.files import writing
from streamgd.engine.signals import Signals

_IDLE_SECONDS = 0.1  # between looks at the clock while no line comes
_TERMINAL_SECONDS, _LOG_SECONDS = 2.0, 15.0  # between reports
_FAULTS = ("bad lines", "unknown ids", "repeated ids", "without an id", "dropped")


class _Moment(NamedTuple):
    """How far the job had got at some time. A report gives the rate and the losses since such a moment."""

    time: float
    lines: int
    loss_totals: Array


class LearnLoop:
    """Follows one stream with one model, and writes the answers to standard output."""

    def __init__(self, model: LiveModel, lines: Lines, quiet: bool) -> None:
        self._model, self._lines, self._quiet = model, lines, quiet
        self._parser = LineParser(model.target, model.text_columns())
        self._signals = Signals()
        self._answers: list[str] = []
        """Those that have not been written yet."""
        self._lines_read = 0
        self._start = self._last_report = self._now()

    def run(self) -> None:
        """Follow the stream to its end. Whatever stops that, the model is saved if it is whole."""
        with self._signals.caught():
            try:
                while not self._lines.ended:
                    self._turn()
            finally:
                self._signals.silence()
                counts = self._model.counts
                if self._lines.unfinished:
                    counts.bad_lines += 1
                if (counts.answered or counts.learned) and not self._signals.torn:
                    self._model.finish()
                self._report(self._start, "In all")

    def _turn(self) -> None:
        """Wait briefly for lines and answer those that have come. Then save and report, if either is due."""
        ready = self._lines.wait(_IDLE_SECONDS)
        try:
            with self._signals.uninterrupted():
                self._take_lines(self._lines.read() if ready else [])
        finally:  # rows that were taken are answered, but a signal can end the wait for a reader that is stuck
            self._flush()
        self._parser.check_format(self._lines.ended)
        seconds = _TERMINAL_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
        if time.monotonic() >= self._last_report.time + seconds and self._lines_read > self._last_report.lines:
            self._report(self._last_report, "Lately")

    def _take_lines(self, lines: list[bytes]) -> None:
        """Hand each line's row to the model, and keep its answer or the reason why it is bad."""
        model, answers = self._model, self._answers
        target, id_name, saves_by_lines = model.target, model.id, model.saves_by_lines
        taken = 0
        for number, row in enumerate(self._parser.rows(lines), self._lines_read + 1):
            if type(row) is not dict:
                if row is not None:
                    self._refuse(number, None, str(row))
                continue
            id = row.pop(id_name, None) if id_name else None
            try:
                if answer := model.take(row, row.pop(target, None), id):
                    answers.append(answer)
            except (DataError, UsageError) as error:
                self._refuse(number, id, str(error))
            except RecursionError:  # values are read before anything changes
                self._refuse(number, id, TOO_DEEP)
            else:
                if saves_by_lines:
                    model.count_lines(1)
                else:
                    taken += 1
        self._lines_read += len(lines)
        model.count_lines(taken)

    def _refuse(self, number: int, id: Any, reason: str) -> None:
        """Count a bad line and answer it with the reason, and with its id if that could be read."""
        self._model.counts.bad_lines += 1
        named = {self._model.id: id} if type(id) in (str, int) else {}
        self._answers.append(as_json({**named, "error": reason, "line": number}))

    def _flush(self) -> None:
        """Write the answers so far."""
        answers, self._answers = self._answers, []
        if answers:
            with writing("to standard output"):
                print("\n".join([*answers, ""]), end="", flush=True)

    def _now(self) -> _Moment:
        """Return the time, the lines read and the progressive losses so far."""
        return _Moment(time.monotonic(), self._lines_read, self._model.progressive.totals.copy())

    def _report(self, since: _Moment, heading: str) -> None:
        """Say the job's counts, and the rate and the losses since a moment."""
        model, counts = self._model, self._model.counts
        now = self._last_report = self._now()
        words = [f"{counts.answered:,} rows answered", f"{counts.learned:,} learned"]
        if model.id:
            words.append(f"{len(model.waiting.rows):,} waiting")
        words += [f"{fault}: {count:,}" for fault in _FAULTS if (count := getattr(counts, fault.replace(" ", "_")))]
        recent = f"{heading}: {(now.lines - since.lines) / (now.time - since.time or 1):,.0f} lines/s"
        loss, constant = model.progressive.means(since.loss_totals)
        if loss is not None:
            recent += f", progressive loss {loss:.5g}, a constant's {constant:.5g}"
        if not self._quiet:
            terminal.say(f"{', '.join(words)}. {recent}.")
