"""Draws one term of a model with curves into a panel, in the data's units.

`figure.py` lays the panels out, and `model/effects.py` gives the values. `axes` is always matplotlib's panel, and an
`Axis` is one of the term's own.
"""

import calendar
import math
from typing import Any, Literal

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.messages import printable
from streamgd.model.effects import Effect, EffectValues

Axis = dict[str, Any]
"""An entry of a feature's `axes` in `show --json`."""
BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#a0aec0"
# What a panel has room for:
_MOST_LEVELS = 16
_MOST_LINES = 8
_MOST_TICKS = 6
_FEW_POINTS = 3  # an axis of a surface with no more is drawn as a line for each
Z_95 = 1.96  # standard errors to either side
_LONG_TAIL = 30  # times the typical value. On a linear scale, it would squeeze the others into a corner.
_CYCLE_TICKS = {"day": [*map(str, range(24))], "week": calendar.day_abbr[:], "year": calendar.month_abbr[1:]}
_CYCLE_TITLES = {"day": "hour (UTC)", "week": "day (UTC)", "year": "time of year"}


def short_label(name: object, most: int = 40) -> str:
    """Return a name printable, and cut to so many characters."""
    text = str(name)
    return printable(text if len(text) <= most else text[: most - 1] + "…")


def in_panels(effects: list[Effect]) -> list[Effect]:
    """Return the term for each panel. Those with neither a curve nor levels share the last one."""
    panels = [effect for effect in effects if effect.has_values]
    if rest := [feature for effect in effects if not effect.has_values for feature in effect.features]:
        panels.append(Effect("other terms", rest))
    return panels


def draw_panel(axes: Any, effect: Effect, values: EffectValues | None, classes: list[Any]) -> None:
    """Draw a term as a curve, a surface, or a dot for each level. Without `values`, each feature gets a dot."""
    axes.set_title(short_label(effect.name), loc="left", fontweight="bold", fontsize=10)
    smooth = effect.smooth
    if smooth is None or values is None:
        _draw_levels(axes, effect, values, classes)
    elif len(smooth["axes"]) == 1:
        _draw_curve(axes, smooth["axes"][0], values, classes)
    else:
        _draw_surface(axes, smooth["axes"], values, classes)


def _title(axis: Axis) -> str:
    return short_label(_CYCLE_TITLES[axis["period"]] if axis["kind"] == "cycle" else axis["column"])


def _points(axis: Axis) -> Array:
    """Return where an axis's points are drawn: at its knots, or at hours, days or months of a cycle."""
    if axis["kind"] == "cycle":
        return np.linspace(0, len(_CYCLE_TICKS[axis["period"]]), axis["points"], endpoint=False)
    knots = np.array(axis["knots"])
    return (knots * 86_400).astype("datetime64[s]") if axis["time"] else knots


def _typical_size(points: Array, shares: Array) -> float:
    """Return the median absolute value of the rows that are not 0."""
    sizes = np.abs(points)
    return float(np.quantile(sizes[sizes > 0], 0.5, weights=shares[sizes > 0] + 1e-12, method="inverted_cdf"))


def _draw_x_axis(axes: Any, axis: Axis, shares: Array) -> None:
    """Label and scale the horizontal axis, and show under it where the rows are."""
    from matplotlib import ticker

    points = _points(axis)
    axes.set_xlabel(_title(axis))
    if axis["kind"] == "cycle":
        ticks = {"day": range(0, 24, 6), "week": range(7), "year": range(0, 12, 2)}[axis["period"]]
        axes.set_xticks(ticks, [_CYCLE_TICKS[axis["period"]][tick] for tick in ticks])
    elif axis["time"]:
        axes.xaxis.get_major_locator().maxticks = dict.fromkeys(range(7), _MOST_TICKS + 2)
        points = axes.xaxis.convert_units(points)
    elif (typical := _typical_size(points, shares)) * _LONG_TAIL < np.abs(points).max():
        if points[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(typical)))
        large = ticker.EngFormatter(sep="")  # its m for a thousandth would be read as a million
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}" if abs(value) < 1 else large(value))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        axes.locator_params(axis="x", nbins=_MOST_TICKS, integer=not (points % 1).any(), steps=[1, 2, 5, 10])
    density = shares / np.gradient(axes.xaxis.get_transform().transform(points))
    heights = 0.14 * density / density.max()
    axes.fill_between(points, heights, transform=axes.get_xaxis_transform(), color=GREY, alpha=0.5, lw=0, step="mid")
    axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    axes.margins(x=0.01, y=0.18)


def _draw_curve(axes: Any, axis: Axis, values: EffectValues, classes: list[Any]) -> None:
    """Draw a line for each output, with a 95% band if the errors are known."""
    points = _points(axis)
    marker = "o" if axis.get("period") == "week" else ""
    for effects, label in zip(values.effects, classes, strict=True):
        axes.plot(points, effects, marker=marker, color=BLUE if label is None else None, label=short_label(label, 16))
    if values.errors is not None:
        half_width = Z_95 * values.errors
        axes.fill_between(points, effects - half_width, effects + half_width, color=BLUE, alpha=0.2, lw=0)
    if 1 < len(classes) <= _MOST_LINES:
        axes.legend(frameon=False, fontsize=7)
    _draw_x_axis(axes, axis, values.shares)


def _choose_class(axes: Any, values: EffectValues, classes: list[Any]) -> Array:
    """Return the values of the class that the term does most to, and name it in the panel if there are several."""
    output = int((values.effects**2 @ values.shares).argmax())
    if len(classes) > 1:
        axes.set_title(f"class {short_label(classes[output], 16)}", loc="right", fontsize=8)
    return np.asarray(values.effects[output])


def _draw_levels(axes: Any, effect: Effect, values: EffectValues | None, classes: list[Any]) -> None:
    """Draw a dot for each of the levels that matter most. Without `values`, for each feature's effect."""
    features = effect.features
    if values:
        effects, errors = _choose_class(axes, values, classes), values.errors
        sizes = effects**2 * values.shares
        labels = [feature["name"].removeprefix(f"{effect.name}=") for feature in features]
    else:
        effects, errors = np.array([feature["effect"] for feature in features]), None
        sizes, labels = np.abs(effects), [feature["name"] for feature in features]
        axes.set_xlabel("for one standard deviation")
    shown = np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]
    shown = shown[np.argsort(effects[shown], kind="stable")]
    half_width = None if errors is None else Z_95 * errors[shown]
    axes.errorbar(effects[shown], range(len(shown)), xerr=half_width, fmt="o", color=BLUE, markersize=4, elinewidth=1)
    axes.set_yticks(range(len(shown)), [short_label(labels[n], 18) for n in shown], fontsize=7)
    axes.axvline(0, color=GREY, linewidth=0.6, zorder=0)
    axes.locator_params(axis="x", nbins=_MOST_TICKS - 1)
    if len(shown) < len(features):
        axes.set_xlabel(f"{len(shown)} of {len(features):,}")


def _draw_surface(axes: Any, sides: list[Axis], values: EffectValues, classes: list[Any]) -> None:
    """Draw a line for each point of one axis if it has few, or else a heat map."""
    shape = [len(side["shares"]) for side in sides]
    effects, shares = _choose_class(axes, values, classes).reshape(shape), values.shares.reshape(shape)
    if _is_better_swapped(sides):
        sides, effects, shares = sides[::-1], effects.T, shares.T
    effects = np.where(shares > 0, effects, np.nan)
    along, across = sides
    few = effects.shape[1] <= (_MOST_LINES if across["kind"] == "levels" else _FEW_POINTS)
    if along["kind"] == "levels" or not few:
        _draw_heat_map(axes, sides, effects, shares)
        return
    points = _points(along)
    shares = shares[: len(points)].sum(axis=1)
    for line, label in zip(effects[: len(points)].T, _point_labels(across), strict=True):
        axes.plot(points[~np.isnan(line)], line[~np.isnan(line)], label=label, linewidth=1.2)
    axes.legend(frameon=False, fontsize=7, ncols=2)
    _draw_x_axis(axes, along, shares)


def _is_better_swapped(sides: list[Axis]) -> bool:
    """Return whether the second axis should be the horizontal one, since the first suits a line for each point."""
    first, second = sides
    if first["kind"] == "levels":
        return bool(second["kind"] != "levels")
    return len(first["shares"]) <= _FEW_POINTS < len(second["shares"])


def _point_labels(axis: Axis) -> list[str]:
    """Return a label for each point of an axis."""
    if axis["kind"] == "levels":
        return [short_label(level or "missing", 14) for level in axis["levels"]]
    points = _points(axis)
    if axis["kind"] == "cycle":
        return [_CYCLE_TICKS[axis["period"]][int(point)] for point in points]
    if axis["time"]:
        labels = list(np.datetime_as_string(points, _time_unit(np.ptp(axis["knots"]))))
    else:
        labels = [f"{point:,.0f}" if 1e4 <= abs(point) < 1e9 else f"{point:.4g}" for point in points]
    return [*labels, "missing"] if axis["missing"] else labels


def _time_unit(days: float) -> Literal["M", "D", "m"]:
    """Return NumPy's unit for labels on an axis that spans so many days: months, days or minutes."""
    if days > 300:
        return "M"
    return "D" if days > 10 else "m"


def _draw_heat_map(axes: Any, sides: list[Axis], effects: Array, shares: Array) -> None:
    """Draw a cell for each point of the grid, so that each holds about as many rows. One without any is grey."""
    for n, side in enumerate(sides):
        used = np.flatnonzero(shares.sum(axis=1 - n))[: _MOST_LEVELS if side["kind"] == "levels" else None]
        effects, shares, labels = effects.take(used, n), shares.take(used, n), _point_labels(side)
        step = 1 if side["kind"] == "levels" or len(used) <= 7 else math.ceil(len(used) / _MOST_TICKS)
        crowded = n == 0 and max(map(len, labels)) * len(used) > 40 * step  # characters that fit side by side
        turned = 90 if crowded else 0
        own = axes.yaxis if n else axes.xaxis
        own.set_ticks(range(0, len(used), step), [labels[k] for k in used[::step]], fontsize=7, rotation=turned)
        own.set_label_text(_title(side))
    sizes = np.nan_to_num(np.abs(effects))
    limit = np.quantile(sizes, 0.99, weights=shares, method="inverted_cdf") or 1.0
    image = axes.imshow(effects.T, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", aspect="auto")
    axes.set_facecolor("#d9d9d9")
    axes.figure.colorbar(image, ax=axes, pad=0.02).ax.tick_params(labelsize=7)
