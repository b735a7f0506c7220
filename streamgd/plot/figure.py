"""Lays out the picture of a model, and writes it to a file.

A model with curves gets a panel for each term, from `panels.py`. Any other gets two: how it learned, and its largest
effects.
"""

import heapq
import math
from pathlib import Path
from typing import Any

from streamgd.model.effects import effects
from streamgd.model.fitted import Fitted
from streamgd.model.report import Report
from streamgd.plot.canvas import figure_in
from streamgd.plot.panels import BLUE, GREY, ORANGE, draw_panel, in_panels, short_label
from streamgd.plot.penalty_path import draw_path

_MOST_EFFECTS = 15  # more labels would overlap
_MOST_PANELS = 24  # six rows of four
_MOST_MARKERS = 40  # from so many points on, they would hide the line
_CURVES = {
    "running": ("each row before it is learned", GREY),
    "training": ("training rows", BLUE),
    "holdout": ("held-out rows", ORANGE),
    "progressive": ("each event before it is learned", "seagreen"),
    "constant": ("a constant, on the same events", "black"),
}


def draw(fit: Fitted, path: Path) -> None:
    """Draw the model into a file that has passed `check_can_draw`."""
    with figure_in(path) as figure:
        target = short_label(fit.encoder.target.column.name)
        figure.suptitle(f"{target}: {fit.loss.name} loss, {fit.outcome.solver}, {fit.results.rows:,} rows")
        if fit.encoder.smooths:
            _draw_terms(figure, fit, target)
        else:
            _draw_overview(figure, fit, target)


def _draw_overview(figure: Any, fit: Fitted, target: str) -> None:
    """Draw the learning curves or the path of a chosen penalty, and beside that the largest effects."""
    left, right = figure.subplots(1, 2)
    if penalties := fit.outcome.details.get("cross_validation"):  # it says more than passes at changing penalties
        draw_path(left, penalties, BLUE, ORANGE)
    else:
        _draw_learning_curves(left, fit)
    _draw_largest_effects(right, fit, target)


def _draw_terms(figure: Any, fit: Fitted, target: str) -> None:
    """Draw a panel for each of the most important terms, row by row."""
    report = Report(fit)
    assert report.inference
    listed = report.list_features()
    found = in_panels(effects(listed.features))
    shown, places = found[:_MOST_PANELS], listed.place_by_name()
    errors = report.inference.errors if fit.loss.outputs == 1 else None
    columns = 3 if len(shown) in (5, 6, 9) else min(len(shown), 4)  # three where that leaves fewer gaps
    rows = math.ceil(len(shown) / columns)
    figure.set_size_inches(max(6, 3.5 * columns), 2.6 * rows + 0.6)
    for n, effect in enumerate(shown, start=1):
        values = effect.values(places, errors) if effect.has_values else None
        draw_panel(figure.add_subplot(rows, columns, n), effect, values, report.classes)
    bands = "" if errors is None else ", with 95% bands"
    caption = f"What each term adds to {fit.loss.link.scale.format(target)}{bands}. Grey shows where the rows are."
    if len(shown) < len(found):
        caption += f" These are the first {len(shown)} of {len(found)} terms."
    figure.supxlabel(caption, fontsize=10)


def _bar_label(feature: dict[str, Any], classes: list[Any]) -> str:
    """Return a feature's name, and of several classes the one that its effect is on."""
    return short_label(feature["name"]) + (f" → {short_label(classes[feature['output']])}" if len(classes) > 1 else "")


def _draw_learning_curves(axes: Any, fit: Fitted) -> None:
    """Draw each recorded mean loss against the rows learned, on a log scale if they span a factor of 100."""
    from matplotlib.ticker import EngFormatter

    curves = fit.results.curves()
    for name, (label, colour) in _CURVES.items():
        if points := curves.get(name):
            marker = "o" if len(points) < _MOST_MARKERS else ""
            axes.plot(*zip(*points, strict=True), marker=marker, color=colour, label=label)
    losses = [loss for points in curves.values() for _, loss in points]
    if not losses:
        axes.text(0.5, 0.5, "No loss has been recorded.", ha="center", transform=axes.transAxes)
    else:
        axes.legend(frameon=False)
        if max(losses) > 100 * min(losses) > 0:
            axes.set_yscale("log")
            axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    axes.set(title="Learning curve", xlabel="rows learned from", ylabel="mean loss")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_largest_effects(axes: Any, fit: Fitted, target: str) -> None:
    """Draw a bar for each feature whose standard deviation changes the margin most."""
    report = Report(fit, errors=False)
    features = (feature for feature in report.features() if "effect" in feature)
    largest = heapq.nlargest(_MOST_EFFECTS, features, key=lambda feature: abs(feature["effect"]))[::-1]
    effects = [feature["effect"] for feature in largest]
    bars = axes.barh(range(len(largest)), effects, color=[BLUE if effect > 0 else ORANGE for effect in effects])
    axes.bar_label(
        bars, fmt=lambda effect: f"{effect:,.0f}" if 100 <= abs(effect) < 1e6 else f"{effect:.3g}", padding=3
    )
    axes.locator_params(axis="x", nbins=5)
    axes.set_yticks(range(len(largest)), [_bar_label(feature, report.classes) for feature in largest])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.25, y=0.02)
    scale = fit.loss.link.scale.format(target)
    axes.set(title="Largest effects", xlabel=f"change in {scale} for one standard deviation")
