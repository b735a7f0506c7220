"""The command line. It uses argparse, since the libraries that read type hints add a third of a second to every run."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from streamgd.errors import UsageError, check_choice, suggestion
from streamgd.settings import column_names

MOST_SHOWN = 150
# Each option is its flag, its value's name and its help. Names that stand for a type:
_VALUES: dict[str, dict[str, Any]] = {
    "N": {"type": int},
    "X": {"type": float},
    "FRACTION": {"type": float},
    "FILE": {"type": Path},
    "COLS": {"type": column_names, "action": "extend"},
    "A:B": {"type": column_names, "action": "extend"},
}
_JSON = ("--json", "", "print the result as JSON")
_THREADS = ("--threads", "N", "by default, one for each core")
_READING = [
    ("--encoding", "NAME", "of CSV text, if it is not UTF-8: cp1252, utf-16, ..."),
    ("--delimiter", "CHAR", "between CSV fields, if it is not found"),
    ("--decimal", ".|,", "the decimal mark, if it is ambiguous"),
    ("--date-format", "FORMAT", "such as %%d/%%m/%%Y, if it is ambiguous"),
    ("--on-bad-rows", "error|skip", "stop (the default), or count them and go on"),
]
_TRAINING = {
    "required": [
        ("--target", "COL", "the column to predict"),
        ("--model", "PATH", "where to save; the checkpoint is PATH.ckpt"),
    ],
    "columns": [
        ("--features", "COLS", "use only these (comma-separated)"),
        ("--ignore", "COLS", "use all but these"),
        ("--categorical", "COLS", "numbers that are codes, not quantities"),
        ("--interact", "A:B", "pairs of columns to cross"),
        ("--weight", "COL", "how much each row counts"),
        ("--offset", "COL", "added to the linear prediction"),
    ],
    "model": [
        ("--loss", "NAME", "squared, huber, quantile, logistic, hinge, softmax, poisson or tweedie"),
        ("--positive", "LABEL", "by default, the label that sorts last"),
        ("--quantile", "X", "for the quantile loss (0.5)"),
        ("--power", "X", "for the tweedie loss, from 1 to 2, which is gamma (1.5)"),
        ("--delta", "X", "where the huber loss turns straight (found from the data)"),
        ("--l1", "X", "the lasso penalty"),
        ("--l2", "X", "the ridge penalty; it replaces the shrinking of columns with many levels"),
        ("--no-intercept", "", "fit through the origin"),
        ("--warm-start", "MODEL", "carry this model on with the data"),
        ("--initial-theta", "X", "where every weight starts"),
    ],
    "solver": [
        ("--solver", "NAME", "auto (the default), newton, lbfgs, bgd or sgd"),
        ("--rule", "NAME", "for sgd: adaptive (the default), plain, adam or ftrl"),
        ("--batch-size", "N", "rows in a step of sgd (1)"),
        ("--schedule", "NAME", "anneal, constant or invscaling"),
        ("--learning-rate", "X", "for the constant and invscaling schedules, and for bgd"),
        ("--t0", "X", "the anneal schedule is t0 / (t + t1) (5)"),
        ("--t1", "X", "(50)"),
        ("--memory", "N", "for data that drifts: about how many rows sgd remembers"),
        ("--no-shuffle", "", "learn rows in the order of the data"),
        ("--no-standardize", "", "step and penalise in the data's own units"),
        ("--seed", "N", "for shuffling and the holdout (0)"),
    ],
    "stopping": [
        ("--epochs", "N", "the most passes that learn"),
        ("--max-steps", "N", "the most updates"),
        ("--tol", "X", "stop when a pass changes the mean loss by less"),
        ("--stop-loss", "X", "stop when the mean loss is this low"),
        ("--holdout", "FRACTION", "score this share of the rows, and do not learn from them"),
    ],
    "job": [
        ("--checkpoint-every", "TIME|ROWS", "such as 5m or 1000000 (30s)"),
        ("--start-over", "", "set a checkpoint aside"),
        ("--same-data", "", "resume although files were touched, copied or moved"),
        ("--temp-dir", "FOLDER", "by default, the model's folder"),
        _THREADS,
        ("--scheduler", "ADDRESS", "run on this Dask cluster"),
        _JSON,
        ("--quiet", "", "show no progress and no summary"),
    ],
    "reading": _READING,
}
_PREDICTING = [
    ("--output", "FILE", "a .csv or .parquet file; by default, CSV on standard output"),
    ("--keep", "COLS", "columns to copy to the output, such as an id"),
    _THREADS,
]
_COMMANDS = {
    "train": ("Train a model. If the job is stopped, the same command carries it on.", "DATA", _TRAINING),
    "predict": (
        "Write a prediction for each row, in order.",
        "MODEL DATA",
        {"output": _PREDICTING, "reading": _READING},
    ),
    "evaluate": (
        "Measure a model, beside a constant.",
        "MODEL DATA",
        {"output": [_JSON, _THREADS], "reading": _READING},
    ),
    "show": (
        "Print a model's coefficients, in the data's own names and units.",
        "MODEL",
        {"output": [_JSON, ("--all", "", f"more than the {MOST_SHOWN} largest effects")]},
    ),
    "plot": (
        "Draw a model's learning curve and its largest effects.",
        "MODEL",
        {"required": [("--output", "FILE", "a .png, .svg or .pdf file")]},
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def overview() -> list[str]:
    commands = [f"  {name:<10}{about}" for name, (about, _, _) in _COMMANDS.items()]
    start = [
        "usage: streamgd COMMAND ...",
        "",
        "Linear models on Parquet and CSV files of any size, with nothing to tune.",
    ]
    return [
        *start,
        "",
        *commands,
        "",
        "For the options, see streamgd COMMAND --help. For the version, streamgd --version.",
    ]


def parse(command: str, arguments: list[str]) -> dict[str, Any]:
    """The arguments that were given, by their names in Python."""
    check_choice("The command", command, _COMMANDS)
    about, positionals, groups = _COMMANDS[command]
    required = [(flag, value) for flag, value, _ in groups.get("required", ())]
    usage = " ".join(["%(prog)s", positionals.replace("DATA", "DATA..."), *map(" ".join, required), "[options]"])
    parser = _Parser(f"streamgd {command}", usage, about, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    if "MODEL" in positionals:
        parser.add_argument("path", type=Path, metavar="MODEL", help="a model, or a job's checkpoint")
    if "DATA" in positionals:
        parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders, globs, URLs, or - for a pipe")
    for title, options in groups.items():
        group = parser.add_argument_group(title)
        for flag, value, text in options:
            switch = (
                {"action": "store_false", "dest": flag[5:]} if flag.startswith("--no-") else {"action": "store_true"}
            )
            group.add_argument(flag, help=text, **({"metavar": value, **_VALUES.get(value, {})} if value else switch))
    flags = ["--help", *(flag for options in groups.values() for flag, _, _ in options)]
    for word in arguments[: [*arguments, "--"].index("--")]:
        if word.startswith("--") and (flag := word.partition("=")[0]) not in flags:
            raise UsageError(f"streamgd {command} has no option {flag}.{suggestion(flag, flags)}")
    given = vars(parser.parse_intermixed_args(arguments))
    if missing := [f"{flag} {value}" for flag, value in required if flag[2:] not in given]:
        raise UsageError(f"streamgd {command} needs {' and '.join(missing)}.")
    if given.get("threads", 1) < 1:
        raise UsageError(f"--threads must be a whole number from 1, not {given['threads']}.")
    return given
