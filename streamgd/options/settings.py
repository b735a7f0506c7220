"""The one definition of every option. The command, `train`, `Model` and the estimators take theirs from it.

Options stand in groups, so that a function such as `predict` can take just those that apply to it. `Settings` has
them all, and is what the rest of the package gets.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from streamgd.core.errors import UsageError, check_choice, suggestion
from streamgd.interval import Interval
from streamgd.options.option import (
    AUTO,
    DATE_FORMAT,
    DELIMITER,
    ENCODING,
    LABEL,
    LEVELS,
    NAMES,
    NOT_NEGATIVE,
    OBJECT,
    PATH,
    POSITIVE,
    SHARE,
    SWITCH,
    WORD,
    WORDS,
    Names,
    Option,
    number,
    one_of,
    or_auto,
    whole,
)


class Trained(Protocol):
    """A `Model`, which this module cannot import."""

    def save(self, path: str | Path) -> None: ...


Text = Option[str | None, str | None]
Number = Option[float | None, float | None]
Penalty = Option[Any, float | Literal["auto"] | None]
Count = Option[int | None, int | None]
Switch = Option[bool, bool]
Columns = Option[Names, str | Iterable[str] | None]
File = Option[Path | None, str | PathLike[str] | None]


@dataclass(kw_only=True)
class ReadingSettings:
    """The options that say how files are to be read."""

    missing: Option[Names, str | float | Iterable[str | float] | None] = Option(
        "reading", "WORDS", WORDS, "further spellings of a missing value, such as -999", ()
    )
    encoding: Text = Option("reading", "NAME", ENCODING, "of text, if it is not UTF-8: cp1252, utf-16, ...")
    delimiter: Text = Option("reading", "CHAR", DELIMITER, "between CSV fields, if it is not found")
    quotes: Text = Option(
        "reading",
        "doubled|backslash|none",
        one_of("doubled", "backslash", "none"),
        "how a quote is written, if that is not found",
    )
    decimal: Text = Option("reading", ".|,", one_of(".", ","), "the decimal mark, if it is ambiguous")
    date_format: Text = Option("reading", "FORMAT", DATE_FORMAT, "such as %d/%m/%Y, if it is ambiguous")
    latest_year: Count = Option("reading", "YEAR", whole(1000, 9999), "two-digit years are the hundred up to this one")
    on_bad_rows: Option[str, str] = Option(
        "reading",
        "error|skip",
        one_of("error", "skip"),
        "stop (the default), or count them and go on",
        "error",
        binding=False,
    )
    threads: Count = Option("job", "N", whole(1), "by default, one for each core", binding=False)


@dataclass(kw_only=True)
class RunningSettings(ReadingSettings):
    """The options of reading, and those that say where a pass over the data runs."""

    scheduler: Text = Option("job", "ADDRESS", WORD, "run on this Dask cluster", binding=False)
    client: Option[Any, Any] = Option("", "", OBJECT, "run on this Dask client's cluster", binding=False)


@dataclass(kw_only=True)
class SelectionSettings(ReadingSettings):
    """The options of reading, and those that choose columns."""

    target: str = field(kw_only=False)
    features: Columns = Option("columns", "COLS", NAMES, "use only these (comma-separated)", ())
    ignore: Columns = Option("columns", "COLS", NAMES, "use all but these", ())
    categorical: Columns = Option("columns", "COLS", NAMES, "text as it stands, such as numbers that are codes", ())
    keep_case: Columns = Option("columns", "COLS", NAMES, "text in which letter case matters, as in Mb and MB", ())


@dataclass(kw_only=True)
class SteppingSettings:
    """The options that say how the next row is learned. Online, these may change at any time."""

    l1: Penalty = Option(
        "model", "X|auto", or_auto(NOT_NEGATIVE), "the lasso penalty; auto chooses it by cross-validation", 0.0
    )
    l2: Penalty = Option(
        "model",
        "X|auto",
        or_auto(NOT_NEGATIVE),
        "the ridge penalty, in place of the default prior; 0 is the classical fit",
    )
    rule: Text = Option("solver", "NAME", WORD, "for sgd: {choices}")
    batch_size: Count = Option("solver", "N", whole(1), "rows in a step of sgd (1)")
    schedule: Text = Option("solver", "NAME", WORD, "of the rate: {choices}")
    learning_rate: Number = Option("solver", "X", POSITIVE, "for the constant and invscaling schedules, and for bgd")
    t0: Number = Option("solver", "X", POSITIVE, "the anneal schedule is t0 / (t + t1) (5)")
    t1: Number = Option("solver", "X", POSITIVE, "see t0 (50)")
    memory: Option[int | str | None, int | str | None] = Option(
        "solver", "N|auto", or_auto(whole(2)), "for data that drifts: about how many rows to remember"
    )
    grow: Option[bool | None, bool | None] = Option(
        "", "", SWITCH, "whether events add columns and labels; by default, not to a model trained on files"
    )


@dataclass(kw_only=True)
class LearningSettings(SteppingSettings):
    """The options that say what a model is, whether it learns from files or from events."""

    text: Columns = Option("columns", "COLS", NAMES, "free text, to be learned by its words", ())
    offset: Text = Option("columns", "COL", WORD, "added to the linear prediction")
    exposure: Text = Option(
        "columns", "COL", WORD, "such as years insured: it multiplies the mean, and implies poisson"
    )
    loss: Text = Option("model", "NAME", WORD, "{choices}; gamma is tweedie with power 2")
    positive: Option[str | None, object] = Option("model", "LABEL", LABEL, "by default, the label that sorts last")
    quantile: Number = Option("model", "X", SHARE, "for the quantile loss (0.5)")
    power: Number = Option(
        "model", "X", number("from 1 to 2", lambda x: 1 <= x <= 2), "for the tweedie loss; 2 is gamma (1.5)"
    )
    alpha: Number = Option(
        "model", "X", POSITIVE, "the negative-binomial loss has the variance mean + alpha mean^2 (estimated)"
    )
    delta: Number = Option("model", "X", POSITIVE, "where the huber loss turns straight (found from the data)")
    intercept: Switch = Option("model", "", SWITCH, "fit an intercept", True)
    standardize: Switch = Option("solver", "", SWITCH, "step and penalise in standard deviations", True)
    initial_theta: Number = Option("model", "X", number(), "where every weight starts")


@dataclass(kw_only=True)
class Settings(LearningSettings, SelectionSettings, RunningSettings):
    """All the options of a training job. None leaves the choice to streamgd. Make them with `of`."""

    model: File = Option("required", "PATH", PATH, "where to save; the checkpoint is PATH.ckpt", binding=False)
    curves: Columns = Option("columns", "COLS|all", NAMES, "numbers and times that get a smooth curve", ())
    interact: Columns = Option("columns", "A:B|auto", NAMES, "pairs of columns to cross; auto finds some", ())
    drop_missing: Switch = Option(
        "columns", "", SWITCH, "leave out the rows that lack a feature, and count them", False
    )
    increasing: Columns = Option("columns", "COLS", NAMES, "numbers whose rise never lowers the prediction", ())
    decreasing: Columns = Option("columns", "COLS", NAMES, "numbers whose rise never raises the prediction", ())
    weight: Text = Option("columns", "COL", WORD, "how much each row counts")

    weight_kind: Text = Option(
        "columns",
        "counts|relative",
        one_of("counts", "relative"),
        "whether a weight stands for so many identical rows; whole numbers do",
    )
    errors: Text = Option(
        "errors", "KIND", WORD, "robust (the default for weights and counts), classical, analytic or none"
    )
    cluster_by: Columns = Option(
        "errors", "COLS", NAMES, "errors that let rows with one value in a column, or in either of two, be related", ()
    )
    absorb: Columns = Option("errors", "COLS", NAMES, "fixed effects of any size, such as worker or firm:year", ())
    reference: Option[Names, str | Iterable[str] | Mapping[str, object] | None] = Option(
        "errors", "COL=LEVEL", LEVELS, "the level that others are measured against", ()
    )

    warm_start: Option[Path | None, str | PathLike[str] | Trained | None] = Option(
        "warm start", "MODEL", PATH, "carry this model on with the files that it has not learned"
    )
    changed_files: Option[str, str] = Option(
        "warm start",
        "error|skip|learn",
        one_of("error", "skip", "learn"),
        "what to do with a learned file that has changed since",
        "error",
    )
    relearn: Switch = Option("warm start", "", SWITCH, "learn every file, though the model has learned it", False)

    solver: Option[str, str] = Option("solver", "NAME", WORD, "{choices}", "auto")
    shuffle: Switch = Option("solver", "", SWITCH, "shuffle the rows for sgd", True)
    seed: Option[int, int | None] = Option(
        "solver", "N", whole(0), "for shuffling, the holdout, folds and draws (0)", 0
    )

    epochs: Count = Option("stopping", "N", whole(1), "the most passes that learn")
    max_steps: Count = Option("stopping", "N", whole(1), "the most updates")
    tol: Number = Option("stopping", "X", NOT_NEGATIVE, "stop when a pass changes the mean loss by less")
    stop_loss: Number = Option("stopping", "X", NOT_NEGATIVE, "stop when the mean loss is this low")
    holdout: Number = Option("stopping", "FRACTION", SHARE, "score this share of the rows, and do not learn from them")

    checkpoint_every: Option[str | int, str | int] = Option(
        "job", "TIME|ROWS", OBJECT, "such as 5m or 1000000 (30s)", "30s", binding=False
    )
    start_over: Switch = Option("job", "", SWITCH, "set a checkpoint aside", False, binding=False)
    same_data: Switch = Option("job", "", SWITCH, "resume though files were touched or moved", False, binding=False)
    temp_dir: File = Option("job", "FOLDER", PATH, "by default, the model's folder", binding=False)

    @classmethod
    def of(cls, target: str = "", **options: Any) -> Self:
        """Return settings that remember which options were given. An unknown name or a bad value is refused."""
        if unknown := [name for name in options if name not in OPTIONS]:
            raise UsageError(f"There is no option {unknown[0]!r}.{suggestion(unknown[0], OPTIONS)}")
        if options.get("loss") == "gamma":
            if options.get("power") not in (None, 2):
                raise UsageError("`--loss gamma` has power 2. For another --power, give `--loss tweedie`.")
            options |= {"loss": "tweedie", "power": 2.0}
        settings = cls(target, **options)
        vars(settings)["_given"] = {name for name, value in options.items() if value is not None}
        return settings

    def __post_init__(self) -> None:
        if not isinstance(self.target, str):
            raise UsageError(f"The option target takes a column's name, not {type(self.target).__name__}.")
        check_choice("--errors", self.errors or "none", ("classical", "robust", "analytic", "none"))
        if self.cluster_by and self.errors in ("classical", "analytic"):
            raise UsageError(f"--cluster-by does not go with `--errors {self.errors}`: clustered errors are robust.")
        if len(self.cluster_by) > 2:
            raise UsageError(f"`--cluster-by` takes one or two columns, not {len(self.cluster_by)}.")
        Interval(self.checkpoint_every)  # it refuses what is neither a time nor a count
        if self.warm_start and self.initial_theta is not None:
            raise UsageError("Give --warm-start or --initial-theta, not both.")

    def but(self, **changes: Any) -> Self:
        """Return new settings with these changes. Options that are not binding, such as threads, are left behind."""
        return self.of(**self.binding() | changes)

    @property
    def on_cluster(self) -> bool:
        return bool(self.scheduler or self.client)

    @property
    def asks_for_errors(self) -> bool:
        """Whether the user has asked for standard errors, and not just left them to the default."""
        return bool(self.errors or self.cluster_by) and self.errors != "none"

    @property
    def tuned(self) -> tuple[str, ...]:
        """The penalties that are left to cross-validation."""
        return tuple(name for name in ("l1", "l2") if getattr(self, name) == AUTO)

    def given(self) -> dict[str, Any]:
        """Return the options that were given to `of`, even if as their defaults."""
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    def binding(self) -> dict[str, Any]:
        """Return the target and the options that a resumed job must repeat, as JSON values."""
        values = {name: _as_json(getattr(self, name)) for name, option in OPTIONS.items() if option.binding}
        return {"target": self.target} | values

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}  # workers have no use for it


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Path) else value


def options_of(group: type) -> dict[str, Option[Any, Any]]:
    """Return the options of one of these classes, by name."""
    return {one.name: one.default for one in fields(group) if isinstance(one.default, Option)}


OPTIONS = options_of(Settings)


@dataclass(kw_only=True)
class StreamingSettings(LearningSettings):
    """The options of a new model that learns events."""

    categorical: Columns = OPTIONS["categorical"]
    interact: Columns = OPTIONS["interact"]
    missing: Option[Names, str | float | Iterable[str | float] | None] = OPTIONS["missing"]
    seed: Option[int, int | None] = OPTIONS["seed"]


def only(group: type, user: str, **options: Any) -> Settings:
    """Return settings from keywords, and refuse any outside the group. `user` names the caller in that message."""
    settings = Settings.of(**options)
    for name in sorted(settings.given().keys() - options_of(group).keys()):
        if getattr(settings, name) != OPTIONS[name].default:
            raise UsageError(f"{name} is an option of streamgd.train, not of {user}.")
    return settings


def flag(name: str) -> str:
    """Return an option's name as the command spells it, such as --max-steps."""
    return OPTIONS[name].flag_for(name) if name in OPTIONS else f"--{name}"
