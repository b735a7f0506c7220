"""The five commands. Each imports what it needs, so that help comes at once."""

import time
from pathlib import Path
from typing import Annotated

import typer

from streamgd.cli import terminal, texts
from streamgd.cli.options import (
    Data,
    DateFormat,
    Decimal,
    Delimiter,
    Encoding,
    Json,
    ModelPath,
    OnBadRows,
    Threads,
    option,
)
from streamgd.files import protect_inputs
from streamgd.settings import Settings, column_names

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
Text, Number, Count = str | None, float | None, int | None
_MOST_SHOWN = 150


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.result(f"streamgd {version('streamgd')}")
        raise typer.Exit


@app.callback()
def streamgd(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    """Train linear models on Parquet and CSV files of any size, with nothing to tune."""


@app.command()
def train(
    data: Data,
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    model: Annotated[str, typer.Option(metavar="PATH", help="Where to save. The checkpoint is PATH.ckpt.")],
    features: Annotated[list[str] | None, option("Columns", "Use only these.", metavar="COLS")] = None,
    ignore: Annotated[list[str] | None, option("Columns", "Use all but these.", metavar="COLS")] = None,
    categorical: Annotated[list[str] | None, option("Columns", "Numbers that are codes.", metavar="COLS")] = None,
    interact: Annotated[list[str] | None, option("Columns", "Pairs of columns to cross.", metavar="A:B")] = None,
    weight: Annotated[Text, option("Columns", "How much each row counts.", metavar="COL")] = None,
    offset: Annotated[Text, option("Columns", "Added to the linear prediction.", metavar="COL")] = None,
    loss: Annotated[
        Text, option("Model", "squared, huber, quantile, logistic, hinge, softmax, poisson or tweedie.", metavar="NAME")
    ] = None,
    positive: Annotated[Text, option("Model", "By default, the one that sorts last.", metavar="LABEL")] = None,
    quantile: Annotated[Number, option("Model", "For the quantile loss. 0.5 by default.")] = None,
    power: Annotated[Number, option("Model", "For the tweedie loss: 1 to 2 (gamma). 1.5 by default.")] = None,
    delta: Annotated[Number, option("Model", "Where the huber loss turns straight. Found by default.")] = None,
    l1: Annotated[Number, option("Model", "The lasso penalty.")] = None,
    l2: Annotated[Number, option("Model", "The ridge penalty. It replaces the shrinking of many levels.")] = None,
    intercept: Annotated[bool, option("Model", "Fit through the origin.", " /--no-intercept")] = True,
    warm_start: Annotated[Text, option("Model", "Carry this model on with the data.", metavar="MODEL")] = None,
    initial_theta: Annotated[Number, option("Model", "Where every weight starts.")] = None,
    solver: Annotated[Text, option("Solver", "auto (the default), newton, lbfgs, bgd or sgd.", metavar="NAME")] = None,
    rule: Annotated[Text, option("Solver", "adaptive (the default), plain, adam or ftrl.", metavar="NAME")] = None,
    batch_size: Annotated[Count, option("Solver", "Rows in an SGD step. 1 by default.")] = None,
    schedule: Annotated[Text, option("Solver", "anneal, constant or invscaling.", metavar="NAME")] = None,
    learning_rate: Annotated[Number, option("Solver", "For the constant and invscaling schedules, and bgd.")] = None,
    t0: Annotated[Number, option("Solver", "The anneal schedule is t0 / (t + t1). 5 by default.")] = None,
    t1: Annotated[Number, option("Solver", "50 by default.")] = None,
    memory: Annotated[Count, option("Solver", "For data that drifts: how many rows SGD remembers.")] = None,
    shuffle: Annotated[bool, option("Solver", "Learn rows in the data's order.", " /--no-shuffle")] = True,
    standardize: Annotated[bool, option("Solver", "Step and penalise in raw units.", " /--no-standardize")] = True,
    seed: Annotated[Count, option("Solver", "For shuffling and the holdout. 0 by default.")] = None,
    epochs: Annotated[Count, option("Stopping", "The most passes that learn.")] = None,
    max_steps: Annotated[Count, option("Stopping", "The most updates.")] = None,
    tol: Annotated[Number, option("Stopping", "Stop when a pass changes the mean loss by less.")] = None,
    stop_loss: Annotated[Number, option("Stopping", "Stop when the mean loss is this low.")] = None,
    holdout: Annotated[Number, option("Stopping", "Score this share of rows, unlearned.", metavar="FRACTION")] = None,
    checkpoint_every: Annotated[Text, option("Job", "30s by default.", metavar="TIME|ROWS")] = None,
    start_over: Annotated[bool, option("Job", "Set a checkpoint aside.", "--start-over")] = False,
    same_data: Annotated[bool, option("Job", "Resume though files were touched or copied.", "--same-data")] = False,
    temp_dir: Annotated[Text, option("Job", "By default, the model's folder.", metavar="FOLDER")] = None,
    scheduler: Annotated[Text, option("Job", "Run on this Dask cluster.", metavar="ADDRESS")] = None,
    threads: Threads = None,
    json: Json = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress and no summary.")] = False,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    on_bad_rows: OnBadRows = "error",
) -> None:
    """Train a model. If the job is stopped, the same command carries it on."""
    options = {name: value for name, value in locals().items() if name not in ("data", "json", "quiet")}
    options |= {name: ",".join(value) for name, value in options.items() if isinstance(value, list)}
    settings, began = Settings.of(**options), time.monotonic()
    with terminal.progress(quiet) as watch:
        from streamgd.training.train import run

        about = run(data, settings, watch).summary()
    if json:
        terminal.result_as_json(about | {"model": model})
    if not quiet:
        terminal.say(*texts.summary(about), texts.line("model", f"{model}, in {time.monotonic() - began:.1f} s"))
    elif unconverged := [note for note in about["notes"] if note.startswith("Not converged")]:
        terminal.say(*unconverged)


@app.command()
def predict(
    model: ModelPath,
    data: Data,
    output: Annotated[Text, typer.Option(metavar="FILE", help="A .csv or .parquet file. By default, stdout.")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Columns to copy, such as an id.")] = None,
    threads: Threads = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    on_bad_rows: OnBadRows = "error",
) -> None:
    """Write a prediction for each row, in order."""
    from streamgd.data import ReadOptions
    from streamgd.model import output as writing
    from streamgd.model import scoring, storage

    fit, options = storage.load(model), ReadOptions(encoding, delimiter, decimal, date_format, on_bad_rows)
    with scoring.open_for(fit, data, options) as source:
        if output:
            protect_inputs(Path(output), [model, *source.paths])
        kept = [source.resolve(name) for name in column_names(",".join(keep or ()))]
        parts = scoring.scored(fit, source, options, False, threads, list(dict.fromkeys(kept)))
        bad = writing.write(fit, parts, Path(output) if output else None, source.name, threads)
    if bad:
        terminal.say(f"Bad rows, which have an empty prediction: {bad:,}.")


@app.command()
def evaluate(
    model: ModelPath,
    data: Data,
    json: Json = False,
    threads: Threads = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    on_bad_rows: OnBadRows = "error",
) -> None:
    """Measure a model on data that has the target, beside a constant prediction."""
    from streamgd.model.model import load

    reading = {"encoding": encoding, "delimiter": delimiter, "decimal": decimal, "date_format": date_format}
    found = load(model).evaluate(data, threads, on_bad_rows=on_bad_rows, **reading)
    terminal.result_as_json(found) if json else terminal.result(*texts.metrics(found))


@app.command()
def show(
    model: ModelPath,
    json: Json = False,
    everything: Annotated[bool, typer.Option("--all", help=f"More than {_MOST_SHOWN} coefficients too.")] = False,
) -> None:
    """Print a model's coefficients, in the data's own names and units."""
    from streamgd.model import report, storage

    fit = storage.load(model)
    found = report.Report(fit)
    if json:
        return terminal.result_as_json(found.everything())
    table = texts.coefficients(found.features(), found.classes, None if everything else _MOST_SHOWN)
    return terminal.result(*texts.summary(report.summary(fit)), *table)


@app.command()
def plot(
    model: ModelPath,
    output: Annotated[str, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
) -> None:
    """Draw a model's learning curve and its largest effects."""
    from streamgd.cli.plot import draw
    from streamgd.model import storage

    protect_inputs(Path(output), [model])
    draw(storage.load(model), Path(output))
