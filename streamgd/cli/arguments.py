"""The table of commands with their options, and the parser that is built from it.

Most options come from `options/settings.py`. It uses argparse, since the libraries that read type hints add a third
of a second to every run.
"""

import argparse
import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from streamgd.core.errors import UsageError, check_choice, suggestion
from streamgd.options.option import NAMES, PATH, SHARE, SWITCH, WORD, Option, whole
from streamgd.options.settings import OPTIONS, RunningSettings, StreamingSettings, options_of

MOST_SHOWN = 150  # coefficients or terms, which is a few screens
MOST_WAITING = 100_000  # rows. They are held in memory, and written with each checkpoint
GROUPS = ("required", "columns", "model", "errors", "warm start", "solver", "stopping", "output", "job", "reading")


class _Command(NamedTuple):
    """A command's line in the help, and the arguments that it takes."""

    about: str
    positionals: str
    """As the usage line has them: MODEL, DATA, both, or MODEL [DATA]."""
    options: dict[str, Option[Any, Any]]
    details: str = ""
    """What its own help says after that line."""


_JSON: Option[Any, Any] = Option("output", "", SWITCH, "print the result as JSON")
_KEEP: Option[Any, Any] = Option("output", "COLS", NAMES, "columns to copy to the output, such as an id")
COMMANDS = {
    "train": _Command(
        "Train a model. If the job is stopped, the same command carries it on.",
        "DATA",
        {
            "target": Option("required", "COL", WORD, "the column to predict"),
            **OPTIONS,
            "json": _JSON,
            "quiet": Option("output", "", SWITCH, "show no progress and no summary"),
        },
    ),
    "learn": _Command(
        "Answer each row of a live stream, and learn it once its target has come.",
        "MODEL [DATA]",
        {
            "target": Option("required", "COL", WORD, "the column to predict"),
            "id": Option("columns", "COL", WORD, "a row without a target waits for a line with this id and the target"),
            **options_of(StreamingSettings),
            "grow": Option("columns", "", SWITCH, "let rows add columns and labels to a model from train too"),
            "max_waiting": Option("job", "N", whole(1), f"past this, the oldest rows are dropped ({MOST_WAITING:,})"),
            "checkpoint_every": OPTIONS["checkpoint_every"],
            "quiet": Option("output", "", SWITCH, "show no counts and no loss"),
        },
    ),
    "predict": _Command(
        "Write a prediction for each row, in order.",
        "MODEL DATA",
        {
            "output": Option(
                "output", "FILE", PATH, "a .csv or .parquet file, or on a cluster a folder; by default, stdout"
            ),
            "keep": _KEEP,
            "interval": Option("output", "LEVEL", SHARE, "add the ends of a confidence interval, such as 0.95"),
            **options_of(RunningSettings),
        },
    ),
    "evaluate": _Command(
        "Measure a model, beside a constant.",
        "MODEL DATA",
        {
            "by": Option("output", "COL", WORD, "also measure each level of this column, or bins of its numbers"),
            "plot": Option("output", "FILE", PATH, "draw calibration, lift and --by into a .png, .svg or .pdf file"),
            "json": _JSON,
            **options_of(RunningSettings),
        },
    ),
    "show": _Command(
        "Print a model's coefficients, in the data's own names and units.",
        "MODEL",
        {
            "json": _JSON,
            "all": Option("output", "", SWITCH, f"more than the {MOST_SHOWN} largest effects"),
            "covariance": Option("output", "", SWITCH, "print JSON, with the covariance of the coefficients"),
        },
    ),
    "export": _Command(
        "Write a model as one SQL query, or as a rating table in CSV. Either gives what predict would.",
        "MODEL",
        {
            "format": Option("output", "NAME", WORD, "sql (the default), or csv: a row for each level, knot and cell"),
            "table": Option("output", "NAME", WORD, "the table or view that SQL is to score, such as sales.orders"),
            "dialect": Option("output", "NAME", WORD, "duckdb (the default), postgresql or sqlite"),
            "keep": _KEEP,
        },
    ),
    "plot": _Command(
        "Draw a model's learning curve and its largest effects.",
        "MODEL",
        {"output": Option("required", "FILE", PATH, "a .png, .svg or .pdf file")},
    ),
}


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that raises a UsageError where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


class _Once(argparse.Action):
    """Store an option's one value. argparse's own action lets a second value replace the first in silence."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if self.dest in namespace:
            parser.error(f"{flag} takes one value, but is given more than once")
        setattr(namespace, self.dest, value)


def overview() -> list[str]:
    """Return the lines of `streamgd --help`."""
    return [
        "usage: streamgd COMMAND ...",
        "",
        "Linear models on Parquet and CSV files of any size, with nothing to tune.",
        "",
        *(f"  {name:<10}{command.about}" for name, command in COMMANDS.items()),
        "",
        "For the options, see streamgd COMMAND --help. For the version, streamgd --version.",
    ]


def usage(name: str) -> str:
    """Return how a command is called, with the options that it needs."""
    command = COMMANDS[name]
    positionals = re.sub("DATA$", "DATA...", command.positionals)
    return " ".join(["streamgd", name, positionals, *_required(command).values(), "[options]"])


def _required(command: _Command) -> dict[str, str]:
    """Return each option that a command needs as its flag and value, by name."""
    options = command.options.items()
    return {key: f"{one.flag_for(key)} {one.metavar}" for key, one in options if one.group == "required"}


def parse(name: str, arguments: list[str]) -> dict[str, Any]:
    """Return a command's arguments, checked and by their names in Python. Those that were not given are left out."""
    check_choice("The command", name, COMMANDS)
    command = COMMANDS[name]
    options = {key: option for key, option in command.options.items() if option.group}
    about = f"{command.about} {command.details}"
    parser = _ArgumentParser(
        f"streamgd {name}", usage(name), about, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    _add_positionals(parser, command.positionals)
    _add_options(parser, options, with_help="-h" in arguments or "--help" in arguments)
    _refuse_unknown_flags(name, arguments, [option.flag_for(key) for key, option in options.items()])
    given = vars(parser.parse_intermixed_args(_attach_negative_values(arguments)))
    if missing := [words for key, words in _required(command).items() if key not in given]:
        raise UsageError(f"streamgd {name} needs {' and '.join(missing)}.")
    return {key: options[key].convert(value, key) if key in options else value for key, value in given.items()}


def _add_positionals(parser: _ArgumentParser, positionals: str) -> None:
    """Add the arguments that a usage such as "MODEL DATA" names."""
    if "MODEL" in positionals:
        parser.add_argument("path", type=Path, metavar="MODEL", help="a model, or a job's checkpoint")
    if "[DATA]" in positionals:
        parser.add_argument("stream", nargs="?", metavar="DATA", help="JSON Lines or CSV; by default, standard input")
    elif "DATA" in positionals:
        parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders, globs, URLs, or - for a pipe")


def _add_options(parser: _ArgumentParser, options: dict[str, Option[Any, Any]], with_help: bool) -> None:
    """Add each option under its heading. Their help is left out unless it is wanted, since it imports the solvers."""
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    for key, option in options.items():
        about = help_text(key, option).replace("%", "%%") if with_help else None
        groups[option.group].add_argument(option.flag_for(key), dest=key, help=about, **_how_to_read(option))


def _refuse_unknown_flags(command: str, arguments: list[str], flags: list[str]) -> None:
    """Raise a UsageError that suggests the nearest flag, which argparse's own error would not."""
    for word in arguments:
        if word == "--":  # all after it are positional
            return
        flag = word.partition("=")[0]
        if flag.startswith("--") and flag not in ("--help", *flags):
            raise UsageError(f"streamgd {command} has no option {flag}.{suggestion(flag, flags)}")


def help_text(name: str, option: Option[Any, Any]) -> str:
    """Return an option's help. That of a switch such as --no-shuffle is negated."""
    from streamgd.configure import option_help

    text = option_help(name, option)
    return f"do not {text}" if option.default is True else text


def _how_to_read(option: Option[Any, Any]) -> dict[str, Any]:
    """Return the keywords of `add_argument` that say how an option's value is read."""
    if option.kind.parse is None:
        return {"action": "store_false" if option.default else "store_true"}
    return {
        "metavar": option.metavar,
        "type": option.kind.parse,
        "action": "extend" if option.kind.repeatable else _Once,
    }


def _attach_negative_values(arguments: list[str]) -> list[str]:
    """Return the arguments with `--missing -999,-1` as `--missing=-999,-1`, or argparse would see two options."""
    words: list[str] = []
    for word in arguments:
        if re.match(r"-[\d.]", word) and words and re.fullmatch(r"--[a-z\d-]+", words[-1]):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words
