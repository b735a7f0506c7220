"""One function for each command, which takes the arguments that `arguments.py` has parsed, by their names.

Each imports what it needs when it runs, so that help comes at once.
"""

import time
from collections.abc import Callable, Sequence
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamgd.cli import terminal
from streamgd.cli.arguments import MOST_SHOWN, MOST_WAITING
from streamgd.cli.progress import progress_display
from streamgd.cli.summary_text import headed_line, summary_lines
from streamgd.core.errors import DataError, StreamgdError, UsageError, check_choice
from streamgd.core.files import STANDARD_OUTPUT, protect_inputs
from streamgd.core.notes import convergence_warnings
from streamgd.options.settings import Settings

if TYPE_CHECKING:
    from streamgd.model.fitted import Fitted


def train(data: list[str], json: bool = False, quiet: bool = False, **options: Any) -> None:
    """Run or resume a training job, with a progress display, and print its summary."""
    settings, began = Settings.of(**options), time.monotonic()
    with progress_display(quiet) as watch:
        from streamgd.model.summary import summary
        from streamgd.training.train import run

        fitted = run(data, settings, watch).fitted()
    about = summary(fitted)
    if json:
        try:
            terminal.result_as_json(about | {"model": str(settings.model)})
        except (StreamgdError, BrokenPipeError):  # the job has succeeded, and must not be run again for this
            terminal.say("The model is saved, but its summary could not be printed. See streamgd show --json.")
    if not quiet:
        seconds = time.monotonic() - began
        terminal.say(*summary_lines(about), headed_line("model", f"{settings.model}, in {seconds:.1f} s"))
    elif warnings := convergence_warnings(fitted.results.notes):
        terminal.say(*warnings)


def learn(
    path: Path,
    target: str,
    stream: str = "-",
    id: str | None = None,
    max_waiting: int = MOST_WAITING,
    checkpoint_every: str | int = "30s",
    quiet: bool = False,
    **options: Any,
) -> None:
    """Answer and learn the rows of a stream, with the model at `path`, which no other process may use meanwhile."""
    from streamgd.api.live import LiveModel
    from streamgd.cli.learn import LearnLoop
    from streamgd.cli.lines import Lines
    from streamgd.training.checkpoints import Checkpoints

    with Checkpoints(path, None).locked():
        model = LiveModel.open(path, target, id, max_waiting, options)
        model.save_to(path, checkpoint_every)
        with _open_stream(stream) as file:
            LearnLoop(model, Lines(file.fileno()), quiet).run()


def _open_stream(stream: str) -> FileIO:
    """Open a file, or standard input for "-", without a buffer, so that each line is seen as it comes."""
    try:
        return FileIO(0, closefd=False) if stream == "-" else FileIO(Path(stream).expanduser())
    except OSError as error:
        raise DataError(f"Cannot read {stream}: {error.strerror}.") from None


def predict(
    path: Path,
    data: list[str],
    output: Path | None = None,
    keep: Sequence[str] = (),
    interval: float | None = None,
    **options: Any,
) -> None:
    """Write a prediction for each row, and then say how many rows were bad, or unlike those that were learned."""
    from streamgd.model import scoring
    from streamgd.model.output import write, write_parts

    fitted, given = _load(path), Settings.of(**options)
    if interval:
        from streamgd.model.inference import intervals_for

        fitted.intervals = intervals_for(fitted, interval)
    with scoring.open_for_scoring(fitted, data, given) as source:
        for written in _overwritten(output):
            protect_inputs(written, [path, *source.paths])
        keep = list(dict.fromkeys(map(source.resolve, keep)))
        if given.on_cluster:
            found = write_parts(fitted, source, given, keep, output)
        else:
            found = write(fitted, scoring.score_source(fitted, source, given, keep), output, source, given.threads)
    if found["bad"]:
        terminal.say(f"Bad rows, which have an empty prediction: {found['bad']:,}.")
    if found["unseen"]:
        terminal.say(
            f"Rows with a level that the model has not met, and takes for an average one: {found['unseen']:,}."
        )
    if found["beyond"]:
        terminal.say(f"Rows with a number beyond the range of its curve: {found['beyond']:,}.")


def _overwritten(output: Path | None) -> list[Path]:
    """Return the files that writing to this output would replace."""
    if output is None:
        return [STANDARD_OUTPUT]
    return list(output.glob("*")) if output.is_dir() else [output]


def _load(path: Path) -> "Fitted":
    """Return the fitted model in a model file or a checkpoint."""
    from streamgd.training import storage

    return storage.load(path).fitted()


def evaluate(
    path: Path, data: list[str], json: bool = False, by: str | None = None, plot: Path | None = None, **options: Any
) -> None:
    """Print the model's metrics on data that has the target, beside those of a constant, and perhaps draw them."""
    from streamgd.cli.evaluation_text import evaluation_lines
    from streamgd.model.evaluation import run
    from streamgd.plot.canvas import check_can_draw
    from streamgd.plot.evaluation import draw_evaluation

    if plot:
        check_can_draw(plot, "--plot")
        protect_inputs(plot, [path, *map(Path, data)])
    report = run.evaluate(_load(path), data, Settings.of(**options), by)
    if json:
        terminal.result_as_json(report)
    else:
        terminal.result(*evaluation_lines(report))
    if plot:
        draw_evaluation(report, plot)


def show(path: Path, json: bool = False, all: bool = False, covariance: bool = False) -> None:
    """Print the model's summary and coefficients, as tables or as JSON."""
    from streamgd.cli.report_text import report_lines
    from streamgd.model.report import Report

    report = Report(_load(path))
    if json or covariance:
        terminal.result_as_json(report.as_json(covariance))
    else:
        terminal.result(*report_lines(report, None if all else MOST_SHOWN))


def export(path: Path, format: str = "sql", **for_sql: Any) -> None:
    """Print the model as a query that scores a table, or as a rating table."""
    check_choice("--format", format, ["sql", "csv"])
    if format == "csv":
        from streamgd.model.rating.as_csv import as_csv

        if for_sql:
            raise UsageError(f"--{min(for_sql)} goes with --format sql. A rating table reads no table.")
        terminal.result_as_code(as_csv(_load(path)).removesuffix("\n"))
    else:
        from streamgd.sql.query import as_sql

        if "table" not in for_sql:
            raise UsageError("streamgd export needs --table NAME for SQL. For a rating table, give --format csv.")
        terminal.result_as_code(as_sql(_load(path), **for_sql))


def plot(path: Path, output: Path) -> None:
    """Draw the model into a file."""
    from streamgd.plot.canvas import check_can_draw
    from streamgd.plot.figure import draw

    check_can_draw(output, "--output")
    protect_inputs(output, [path])
    draw(_load(path), output)


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (train, learn, predict, evaluate, show, export, plot)
}
