"""Gives each plot a figure in the same style, and writes it to a file. It imports matplotlib only then."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from streamgd.core.errors import StreamgdError, check_choice
from streamgd.core.files import replacing

_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is not the start of a formula
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "date.converter": "concise",
}


def check_can_draw(path: Path, flag: str) -> None:
    """Raise an error, before any work is done, if no plot can be drawn into the file that this option names."""
    check_choice(f"The suffix of {flag}", path.suffix.lower(), (".png", ".svg", ".pdf"))
    if not path.parent.is_dir():
        raise StreamgdError(f"Cannot write {path}: its folder does not exist.")
    try:
        import_module("matplotlib.figure")
    except ImportError:
        raise StreamgdError("Plots need matplotlib. Install streamgd with its plot extra.") from None


@contextmanager
def figure_in(path: Path) -> Iterator[Any]:
    """Yield a figure, and then write it to a PNG, SVG or PDF file, which appears only when it is complete."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((12, 5), dpi=130, layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())
