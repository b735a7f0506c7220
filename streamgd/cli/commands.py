"""The five commands. Each imports what it needs, so that help comes at once."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from streamgd.cli import terminal, texts
from streamgd.cli.arguments import MOST_SHOWN
from streamgd.errors import StreamgdError
from streamgd.files import STANDARD_OUTPUT, protect_inputs
from streamgd.settings import Settings


def train(data: list[str], json: bool = False, quiet: bool = False, **options: Any) -> None:
    settings, began = Settings.of(**options), time.monotonic()
    with terminal.progress(quiet) as watch:
        from streamgd.training.train import run

        model = run(data, settings, watch)
    about = model.summary()
    if json:
        try:
            terminal.result_as_json(about | {"model": str(settings.model)})
        except (StreamgdError, BrokenPipeError):  # the job has succeeded, and must not be run again for this
            terminal.say("The model is saved, but its summary could not be printed. See streamgd show --json.")
    if not quiet:
        terminal.say(
            *texts.summary(about), texts.line("model", f"{settings.model}, in {time.monotonic() - began:.1f} s")
        )
    elif model.warnings:
        terminal.say(*model.warnings)


def predict(
    path: Path,
    data: list[str],
    output: Path | None = None,
    keep: Sequence[str] = (),
    threads: int | None = None,
    **reading: Any,
) -> None:
    from streamgd.model import recipe, scoring, storage
    from streamgd.model.output import write

    fit = storage.load(path)
    options = recipe.scoring_options(fit.settings, Settings.of(**reading))
    with scoring.open_for(fit, data, options) as source:
        protect_inputs(output or STANDARD_OUTPUT, [path, *source.paths])
        parts = scoring.scored(fit, source, options, False, threads, list(dict.fromkeys(map(source.resolve, keep))))
        bad, unseen = write(fit, parts, output, source.name, threads)
    if bad:
        terminal.say(f"Bad rows, which have an empty prediction: {bad:,}.")
    if unseen:
        terminal.say(f"Rows with a level that the model has not met, and takes for an average one: {unseen:,}.")


def evaluate(path: Path, data: list[str], json: bool = False, **options: Any) -> None:
    from streamgd.model.model import load

    found = load(path).evaluate(data, **options)
    terminal.result_as_json(found) if json else terminal.result(*texts.metrics(found))


def show(path: Path, json: bool = False, all: bool = False) -> None:
    from streamgd.model import report, storage

    fit = storage.load(path)
    found = report.Report(fit)
    if json:
        terminal.result_as_json(found.everything())
    else:
        table = texts.coefficients(found.features(), found.classes, None if all else MOST_SHOWN)
        terminal.result(*texts.summary(report.summary(fit)), *table)


def plot(path: Path, output: Path) -> None:
    from streamgd.cli.plot import draw
    from streamgd.model import storage

    protect_inputs(output, [path])
    draw(storage.load(path), output)


COMMANDS: dict[str, Callable[..., None]] = {c.__name__: c for c in (train, predict, evaluate, show, plot)}
