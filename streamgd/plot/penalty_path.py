"""The panel for a model whose penalty was chosen by cross-validation: the held-out loss at each one tried."""

from typing import Any

import numpy as np


def draw_path(axes: Any, path: dict[str, Any], colour: str, accent: str) -> None:
    """Draw the held-out loss along the first penalty. With both, each l2 that was not chosen gets a faint line."""
    name = "l1" if "l1" in path else "l2"
    penalties, losses, errors = (np.array(path[key], float) for key in (name, "loss", "standard_error"))
    l2 = np.array(path["l2"]) if name == "l1" and "l2" in path else np.zeros(len(losses))
    best = losses.argmin()
    for value in np.unique(l2):
        style = {"alpha": 1, "marker": "."} if value == l2[best] else {"alpha": 0.2, "marker": ""}
        axes.plot(penalties[l2 == value], losses[l2 == value], color=colour, **style)
    own = l2 == l2[best]
    axes.fill_between(penalties[own], (losses - errors)[own], (losses + errors)[own], color=colour, alpha=0.15, lw=0)
    chosen = ", ".join(f"{key} = {path[key][best]:.3g}" for key in ("l1", "l2") if key in path)
    axes.axvline(penalties[best], color=accent, label=chosen)
    axes.legend(frameon=False)
    axes.set(title="Penalty path", xscale="log", xlabel=name, ylabel="held-out loss, and its standard error")
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
