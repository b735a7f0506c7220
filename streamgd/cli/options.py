"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="Files, folders, globs, URLs, or - for stdin.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model, or a job's checkpoint.", readable=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="Threads to use. By default, one for each core.")]
Encoding = Annotated[str | None, option("Reading", "Of CSV text, if not UTF-8: cp1252, utf-16...", metavar="NAME")]
Delimiter = Annotated[str | None, option("Reading", "Between CSV fields, if it is not found.", metavar="CHAR")]
Decimal = Annotated[str | None, option("Reading", "The decimal mark, if it is ambiguous.", metavar=".|,")]
DateFormat = Annotated[str | None, option("Reading", "Such as %d/%m/%Y, if it is ambiguous.", metavar="FORMAT")]
OnBadRows = Annotated[str, option("Reading", "Stop (the default), or count them and go on.", metavar="error|skip")]
