"""Draws the report of `evaluate`: calibration, lift, and actual beside expected for each group of `--by`.

It takes what `evaluate --json` would print. A *part* is a tenth or a group there, with its rows, weight and means.
"""

import heapq
from pathlib import Path
from typing import Any

import numpy as np

from streamgd.core.arrays import Array
from streamgd.plot.canvas import figure_in
from streamgd.plot.panels import BLUE, GREY, ORANGE, Z_95, short_label

Report = dict[str, Any]
_MOST_GROUPS = 60  # more labels would overlap
_LEVEL_CHARACTERS = 120  # that fit side by side under a panel. Longer labels are slanted
_WIDE_RANGE = 30  # the highest tenth over the lowest. On a linear scale, the low ones would crowd into a corner


def draw_evaluation(report: Report, path: Path) -> None:
    """Draw the report into a file that has passed `check_can_draw`."""
    is_quantile = "quantile_loss" in report  # every tenth then expects the same share, so there is no diagonal
    rows = [["lift"] if is_quantile else ["calibration", "lift"]]
    if "by" in report:
        rows.append(["by"] * len(rows[0]))
    with figure_in(path) as figure:
        figure.set_size_inches(12, 4.6 * len(rows))
        figure.suptitle(_title(report))
        panels = figure.subplot_mosaic(rows)
        if "calibration" in panels:
            _draw_calibration(panels["calibration"], report)
        _draw_lift(panels["lift"], report)
        if "by" in panels:
            _draw_groups(panels["by"], report)
        figure.legend(*panels["lift"].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


def _title(report: Report) -> str:
    facts = [f"{report['rows']:,} rows"]
    for key, name in (("actual_over_expected", "actual over expected"), ("gini", "Gini")):
        if report.get(key) is not None:
            facts.append(f"{name} {report[key]:.3f}")
    return f"{short_label(report['mean_of'], 70)}: {', '.join(facts)}"


def _column(parts: list[Report], key: str) -> Array:
    return np.array([part[key] for part in parts])


def _draw_actual(axes: Any, places: Array, parts: list[Report], report: Report) -> None:
    """Draw each part's actual mean with its 95% interval, which ends where the mean itself must."""
    actual, half_width = _column(parts, "actual"), Z_95 * _column(parts, "standard_error")
    is_share = "accuracy" in report or "quantile_loss" in report
    low = np.maximum(actual - half_width, 0) if is_share or actual.min() >= 0 else actual - half_width
    high = np.minimum(actual + half_width, 1) if is_share else actual + half_width
    axes.vlines(places, low, high, color=BLUE, linewidth=1)
    axes.plot(places, actual, "o", color=BLUE, markersize=5, label="actual, with a 95% interval")


def _draw_calibration(axes: Any, report: Report) -> None:
    """Draw each tenth's actual mean against its expected one. A calibrated model has them on the diagonal."""
    tenths = report["calibration"]
    expected, actual = _column(tenths, "expected"), _column(tenths, "actual")
    ends = min(expected.min(), actual.min()), max(expected.max(), actual.max())
    axes.plot(ends, ends, color=ORANGE, linewidth=1.2)
    _draw_actual(axes, expected, tenths, report)
    if 0 < _WIDE_RANGE * ends[0] < ends[1] and not ("accuracy" in report and ends[1] > 0.5):
        axes.set(xscale="log", yscale="log", ylim=(ends[0] / 2, ends[1] * 2))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_formatter="{x:g}", minor_formatter="")
    axes.set(title="Calibration", xlabel="expected", ylabel="actual")


def _draw_lift(axes: Any, report: Report) -> None:
    """Draw the actual and the expected mean of each tenth, beside the mean of all rows."""
    tenths, places = report["calibration"], np.arange(1, 11)
    axes.plot(places, _column(tenths, "expected"), "D-", color=ORANGE, markersize=4, linewidth=1.2, label="expected")
    _draw_actual(axes, places, tenths, report)
    axes.axhline(report["actual"], color=GREY, linestyle="--", linewidth=1, zorder=0, label="actual, over all rows")
    lowest, highest = tenths[0]["actual"], tenths[-1]["actual"]
    title = "Lift" if "gini" in report else "By the prediction"
    if "gini" in report and min(lowest, highest) > 0:
        title += f": the highest tenth has {highest / lowest:,.2f} times the lowest's actual"
    xlabel = f"tenths of the {report['weight_of']}, from the lowest predictions to the highest"
    axes.set(title=title, xticks=places, xlabel=xlabel, ylabel=short_label(report["mean_of"], 50))


def _draw_groups(axes: Any, report: Report) -> None:
    """Draw the actual and the expected mean of each of the largest groups, over a bar for its weight."""
    groups = report["by"]
    largest = heapq.nlargest(_MOST_GROUPS, groups, key=lambda name: groups[name]["weight"])
    names = [name for name in groups if name in largest]
    parts, places = [groups[name] for name in names], np.arange(len(names))
    axes.plot(places, _column(parts, "expected"), "D", color=ORANGE, markersize=7)
    _draw_actual(axes, places, parts, report)
    axes.axhline(report["actual"], color=GREY, linestyle="--", linewidth=1, zorder=0)
    _draw_weights(axes, places, _column(parts, "weight"), report["weight_of"])

    labels = [short_label(name, 36) for name in names]
    is_crowded = len(labels) * (max(map(len, labels)) + 2) > _LEVEL_CHARACTERS
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": 8}
    axes.set_xticks(places, labels, **(slanted if is_crowded else {}))
    title = f"By {short_label(report['by_column'])}"
    if len(names) < len(groups):
        title += f": the {len(names)} largest of {len(groups)} groups"
    axes.set(title=title, xlim=(-0.6, len(names) - 0.4), ylabel=short_label(report["mean_of"], 50))


def _draw_weights(axes: Any, places: Array, weights: Array, label: str) -> None:
    """Draw a bar for each weight behind a panel, in its lowest third, with a scale on the right."""
    from matplotlib.ticker import MaxNLocator

    behind = axes.twinx()
    behind.bar(places, weights, color=GREY, alpha=0.35, linewidth=0)
    behind.set(ylim=(0, 3 * weights.max()), yticks=MaxNLocator(3).tick_values(0, weights.max()))
    behind.yaxis.set_major_formatter("{x:,.10g}")
    behind.set_ylabel(f"{label} (bars)", loc="bottom")
    axes.set_zorder(behind.get_zorder() + 1)
    axes.patch.set_visible(False)
