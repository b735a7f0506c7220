"""Writes the manual's pages of commands and of Python, from the command's options and the docstrings.

Run it after changing either: python scripts/reference.py
"""

import inspect
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import streamgd
from streamgd import river, sklearn
from streamgd.api.keywords import keyword_help
from streamgd.cli import arguments
from streamgd.options.option import Option
from streamgd.options.settings import OPTIONS

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
HEADER = "<!-- Written by scripts/reference.py. Change the code, and run that. -->"
ESTIMATORS = [river.SGDRegressor, river.SGDClassifier, sklearn.StreamRegressor, sklearn.StreamClassifier]


def table(headings: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def prose(text: str) -> str:
    """Return plain text as one line of Markdown, with its flags as code."""
    return re.sub(r"(?<![\w`-])--[a-z][a-z\d-]*", r"`\g<0>`", " ".join(text.split()))


def commands_page() -> Iterator[str]:
    """Yield the paragraphs of the page of commands. An option that `train` has too is described only there."""
    yield "# Commands"
    yield (
        "`streamgd COMMAND --help` prints the same. Results go to standard output, and progress and notes to standard "
        "error. `COLS` is column names with commas between them. A command that fails exits with "
        "[a status](../errors.md) other than 0."
    )
    yield table(["command", ""], [[f"[`{name}`](#{name})", one.about] for name, one in arguments.COMMANDS.items()])
    for name, command in arguments.COMMANDS.items():
        yield f"## {name}"
        yield f"```text\n{arguments.usage(name)}\n```"
        yield prose(f"{command.about} {command.details}")
        options = {key: option for key, option in command.options.items() if option.group}
        if name == "train":
            for group in arguments.GROUPS:
                yield f"### {group.capitalize()}"
                yield options_table({key: option for key, option in options.items() if option.group == group})
            continue
        shared = [key for key, option in options.items() if option is OPTIONS.get(key)]
        yield options_table({key: option for key, option in options.items() if key not in shared})
        if shared:
            flags = ", ".join(f"`{options[key].flag_for(key)}`" for key in shared)
            yield f"It also takes these options of [`train`](#train): {flags}."


def options_table(options: dict[str, Option[Any, Any]]) -> str:
    """Return a row for each of a command's options."""
    rows = [
        ["`" + f"{option.flag_for(key)} {option.metavar}".strip() + "`", prose(arguments.help_text(key, option))]
        for key, option in options.items()
    ]
    return table(["option", ""], rows)


def python_page() -> Iterator[str]:
    """Yield the paragraphs of the page of Python."""
    yield "# Python"
    yield (
        "`help()` prints the same. Each option of [the command](commands.md) is a keyword, so `--cluster-by a,b` is "
        '`cluster_by=["a", "b"]`, and `--no-shuffle` is `shuffle=False`. The estimators say `fit_intercept` '
        "for `intercept`, and scikit-learn's `random_state` for `seed`. Notes go to the logger `streamgd`."
    )
    yield "## Functions"
    for function in (streamgd.train, streamgd.load, streamgd.read_batches, streamgd.read_rows):
        yield f"### {function.__name__}"
        yield from entry(f"streamgd.{function.__name__}", function, function.__doc__)

    yield "## Model"
    yield from entry("streamgd.Model", streamgd.Model, f"{streamgd.Model.__doc__}\n\n{streamgd.Model.__init__.__doc__}")
    members = own_members(streamgd.Model)
    yield members_table({name: one for name, one in members.items() if isinstance(one, property)})
    for name, method in members.items():
        if not isinstance(method, property):
            yield f"### Model.{name}"
            yield from entry(f"model.{name}", method, method.__doc__)

    for estimator in ESTIMATORS:
        yield f"## {estimator.__name__}"
        yield from entry(f"{estimator.__module__}.{estimator.__name__}", estimator, estimator.__doc__)
        yield members_table(own_members(estimator))

    yield "## Errors"
    errors = [one for _, one in inspect.getmembers(streamgd, inspect.isclass) if issubclass(one, BaseException)]
    rows = [
        [f"`{error.__name__}`", ", ".join(f"`{base.__name__}`" for base in error.__bases__), prose(error.__doc__)]
        for error in errors
    ]
    yield table(["error", "extends", ""], rows)


def own_members(owner: type) -> dict[str, Any]:
    """Return a class's public methods and properties, without those that River or scikit-learn gives it."""
    return {
        name: member
        for name, member in inspect.getmembers(owner)
        if not name.startswith("_")
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("streamgd")
    }


def members_table(members: dict[str, Any]) -> str:
    """Return a row for each method or property, with its docstring."""
    rows = [
        [f"`{name}`" if isinstance(member, property) else f"`{call(name, member)}`", prose(member.__doc__)]
        for name, member in members.items()
    ]
    return table(["member", ""], rows)


def call(name: str, function: Any, left_out: Collection[str] = ()) -> str:
    """Return how a function is called, without annotations, and with `**options` for the parameters left out."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", *left_out)
    ]
    if left_out:
        parameters.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    return f"{name}{inspect.Signature(parameters)}"


def entry(name: str, function: Any, docstring: str) -> Iterator[str]:
    """Yield a function's call, and the parts of its docstring, which is in NumPy's style."""
    about, *rest = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(docstring), flags=re.MULTILINE)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    described = dict(re.findall(r"^(\w+)\n((?: +.*\n?)+)", sections.get("Parameters", ""), re.MULTILINE))
    parameters = {key: prose(words) for key, words in described.items()}
    options = {key: words for key, words in parameters.items() if words == prose(keyword_help(key))}

    yield f"```text\n{call(name, function, options)}\n```"
    yield about.strip()
    listed = {key: words for key, words in parameters.items() if key not in options or function is streamgd.train}
    if listed:
        yield table(["parameter", ""], [[f"`{key}`", words] for key, words in listed.items()])
    if options and function is not streamgd.train:
        yield f"The options are these of [`train`](#train): {', '.join(f'`{key}`' for key in options)}."
    if "Examples" in sections:
        yield f"```pycon\n{sections['Examples'].strip()}\n```"


def pages() -> dict[Path, str]:
    """Return the text of each page, by its path."""
    paragraphs = {"commands.md": commands_page(), "python.md": python_page()}
    return {FOLDER / name: "\n\n".join([HEADER, *found]) + "\n" for name, found in paragraphs.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
