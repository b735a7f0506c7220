"""The commands. Each imports what it needs, so that help comes at once."""

import time
from collections.abc import Callable, Sequence
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamgd.cli import terminal, texts
from streamgd.cli.arguments import MOST_SHOWN, MOST_WAITING
from streamgd.core.errors import DataError, StreamgdError, check_choice
from streamgd.core.files import STANDARD_OUTPUT, protect_inputs
from streamgd.core.notes import convergence_warnings
from streamgd.options.settings import Settings

if TYPE_CHECKING:
    from streamgd.model.fitted import Fitted
    from streamgd.model.report import Report


def train(data: list[str], json: bool = False, quiet: bool = False, **options: Any) -> None:
    settings, began = Settings.of(**options), time.monotonic()
    with terminal.progress(quiet) as watch:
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
        terminal.say(
            *texts.summary(about), texts.line("model", f"{settings.model}, in {time.monotonic() - began:.1f} s")
        )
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
    from streamgd.api.live import LiveModel
    from streamgd.cli.learn import LearnLoop
    from streamgd.cli.lines import Lines
    from streamgd.training.checkpoints import Checkpoints

    with Checkpoints(path, None).locked():
        model = LiveModel.open(path, target, id, max_waiting, options)
        model.save_to(path, checkpoint_every)
        with _opened(stream) as file:
            LearnLoop(model, Lines(file.fileno()), quiet).run()


def _opened(stream: str) -> FileIO:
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
    from streamgd.model import scoring
    from streamgd.model.output import write, write_parts

    fitted, given = _fitted(path), Settings.of(**options)
    if interval:
        from streamgd.model.inference import intervals_for

        fitted.intervals = intervals_for(fitted, interval)
    with scoring.opened(fitted, data, given) as source:
        for written in output.glob("*") if output and output.is_dir() else [output or STANDARD_OUTPUT]:
            protect_inputs(written, [path, *source.paths])
        keep = list(dict.fromkeys(map(source.resolve, keep)))
        if given.on_cluster:
            found = write_parts(fitted, source, given, keep, output)
        else:
            found = write(fitted, scoring.scored(fitted, source, given, keep), output, source, given.threads)
    if found["bad"]:
        terminal.say(f"Bad rows, which have an empty prediction: {found['bad']:,}.")
    if found["unseen"]:
        terminal.say(
            f"Rows with a level that the model has not met, and takes for an average one: {found['unseen']:,}."
        )
    if found["beyond"]:
        terminal.say(f"Rows with a number beyond the range of its curve: {found['beyond']:,}.")


def _fitted(path: Path) -> "Fitted":
    from streamgd.training import storage

    return storage.load(path).fitted()


def evaluate(path: Path, data: list[str], json: bool = False, **options: Any) -> None:
    from streamgd.model.scoring import evaluation

    found = evaluation(_fitted(path), data, Settings.of(**options))
    terminal.result_as_json(found) if json else terminal.result(*texts.metrics(found))


def show(path: Path, json: bool = False, all: bool = False, covariance: bool = False) -> None:
    from streamgd.model.report import Report

    report = Report(_fitted(path))
    if json or covariance:
        terminal.result_as_json(report.as_json(covariance))
    else:
        terminal.result(*_report_lines(report, None if all else MOST_SHOWN))


def _report_lines(report: "Report", most: int | None) -> list[str]:
    """Return the summary and then `most` coefficients or, for a model with curves, terms. With None, all of both."""
    from streamgd.model.effects import effects
    from streamgd.model.summary import summary

    fit, about = report.fit, summary(report.fit)
    has_curves = bool(fit.encoder.smooths)
    listed = report.list_features(None if has_curves else most)  # a term's importance takes all its levels
    lines = texts.summary(about)
    if has_curves:
        terms = [effect.summary() for effect in effects(listed.features)]
        lines += texts.terms(terms[:most], fit.loss.link.scale.format(about["target"]))
    else:
        assert report.inference
        lines += texts.inference(report.inference.summary(), about["cluster_by"])
    if most is None or not has_curves:
        lines += texts.coefficients(listed.features, listed.omitted, report.classes, most, report.ratio)
    return lines


def export(path: Path, table: str, format: str = "sql", dialect: str = "duckdb", keep: Sequence[str] = ()) -> None:
    from streamgd.sql.query import as_sql

    check_choice("--format", format, ["sql"])
    terminal.result_as_code(as_sql(_fitted(path), table, dialect, keep))


def plot(path: Path, output: Path) -> None:
    from streamgd.cli.plot import draw

    protect_inputs(output, [path])
    draw(_fitted(path), output)


COMMANDS: dict[str, Callable[..., None]] = {
    c.__name__: c for c in (train, learn, predict, evaluate, show, export, plot)
}
