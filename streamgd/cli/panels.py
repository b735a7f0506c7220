"""A panel for each term of a model with curves, in the data's units."""

import calendar
from collections.abc import Callable
from typing import Any

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.messages import printable
from streamgd.model.effects import Effect, Values

Axis = dict[str, Any]
"""An entry of a feature's `axes` in `show --json`."""
BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#a0aec0"
_MOST_LEVELS = 16
_MOST_LINES = 8
_MOST_TICKS = 6
_LONG_TAIL = 30  # times the typical value. On a linear scale, it would squeeze the others into a corner.
_NAMES = {"day": [*map(str, range(24))], "week": calendar.day_abbr[:], "year": calendar.month_abbr[1:]}
_CYCLES = {"day": "hour (UTC)", "week": "day (UTC)", "year": "time of year"}


def short(name: object, most: int = 40) -> str:
    text = str(name)
    return printable(text if len(text) <= most else text[: most - 1] + "…")


def in_panels(effects: list[Effect]) -> list[Effect]:
    """Terms with neither a curve nor levels share the last one."""
    own = [effect for effect in effects if effect.smooth or effect.kind == "levels"]
    rest = [feature for effect in effects if effect not in own for feature in effect.features]
    return own + [Effect("other terms", rest)] * bool(rest)


def panel(axes: Any, effect: Effect, values: Callable[[], Values], classes: list[Any]) -> None:
    axes.set_title(short(effect.name), loc="left", fontweight="bold", fontsize=10)
    if not (smooth := effect.smooth):
        _levels(axes, effect, values() if effect.kind == "levels" else None, classes)
    elif len(smooth["axes"]) == 1:
        _curve(axes, smooth["axes"][0], values(), classes)
    else:
        _pair(axes, smooth["axes"], values(), classes)


def _points(axis: Axis) -> Array:
    if axis["kind"] == "cycle":
        return np.linspace(0, len(_NAMES[axis["period"]]), axis["points"], endpoint=False)
    knots = np.array(axis["knots"])
    return (knots * 86_400).astype("datetime64[s]") if axis["time"] else knots


def _typical_size(points: Array, shares: Array) -> float:
    """Return the median absolute value of the rows that are not 0."""
    sizes = np.abs(points)
    return float(np.quantile(sizes[sizes > 0], 0.5, weights=shares[sizes > 0] + 1e-12, method="inverted_cdf"))


def _along(axes: Any, axis: Axis, shares: Array) -> None:
    """Label and scale the horizontal axis, and show under it where the rows are."""
    from matplotlib import ticker

    points = _points(axis)
    axes.set_xlabel(short(_CYCLES[axis["period"]] if axis["kind"] == "cycle" else axis["column"]))
    if axis["kind"] == "cycle":
        ticks = {"day": range(0, 24, 6), "week": range(7), "year": range(0, 12, 2)}[axis["period"]]
        axes.set_xticks(ticks, [_NAMES[axis["period"]][tick] for tick in ticks])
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


def _curve(axes: Any, axis: Axis, values: Values, classes: list[Any]) -> None:
    points, marker = _points(axis), "o" * (axis.get("period") == "week")
    for effects, label in zip(values.effects, classes, strict=True):
        axes.plot(points, effects, marker=marker, color=BLUE if label is None else None, label=short(label, 16))
    if values.errors is not None:
        reach = 1.96 * values.errors
        axes.fill_between(points, effects - reach, effects + reach, color=BLUE, alpha=0.2, lw=0)
    if 1 < len(classes) <= _MOST_LINES:
        axes.legend(frameon=False, fontsize=7)
    _along(axes, axis, values.shares)


def _strongest(axes: Any, values: Values, classes: list[Any]) -> Array:
    """Of several classes, a panel has room for the one that the term does most to."""
    output = int((values.effects**2 @ values.shares).argmax())
    if len(classes) > 1:
        axes.set_title(f"class {short(classes[output], 16)}", loc="right", fontsize=8)
    return np.asarray(values.effects[output])


def _levels(axes: Any, effect: Effect, values: Values | None, classes: list[Any]) -> None:
    """The levels that matter most. Any other term without a curve gets the effects of its features."""
    features = effect.features
    if values:
        effects, errors = _strongest(axes, values, classes), values.errors
        sizes = effects**2 * values.shares
        labels = [feature["name"].removeprefix(f"{effect.name}=") for feature in features]
    else:
        effects, errors = np.array([feature["effect"] for feature in features]), None
        sizes, labels = np.abs(effects), [feature["name"] for feature in features]
        axes.set_xlabel("for one standard deviation")
    shown = np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]
    shown = shown[np.argsort(effects[shown], kind="stable")]
    reach = None if errors is None else 1.96 * errors[shown]
    axes.errorbar(effects[shown], range(len(shown)), xerr=reach, fmt="o", color=BLUE, markersize=4, elinewidth=1)
    axes.set_yticks(range(len(shown)), [short(labels[n], 18) for n in shown], fontsize=7)
    axes.axvline(0, color=GREY, linewidth=0.6, zorder=0)
    axes.locator_params(axis="x", nbins=_MOST_TICKS - 1)
    if len(shown) < len(features):
        axes.set_xlabel(f"{len(shown)} of {len(features):,}")


def _pair(axes: Any, sides: list[Axis], values: Values, classes: list[Any]) -> None:
    shape = [len(side["shares"]) for side in sides]
    effects, shares = _strongest(axes, values, classes).reshape(shape), values.shares.reshape(shape)
    if sides[0]["kind"] == "levels" != sides[1]["kind"] or (sides[0]["kind"] != "levels" and shape[0] <= 3 < shape[1]):
        sides, effects, shares = sides[::-1], effects.T, shares.T
    effects = np.where(shares > 0, effects, np.nan)
    along, across = sides
    few = effects.shape[1] <= (_MOST_LINES if across["kind"] == "levels" else 3)
    if along["kind"] == "levels" or not few:
        _heat_map(axes, sides, effects, shares)
        return
    points = _points(along)
    shares = shares[: len(points)].sum(axis=1)
    for line, label in zip(effects[: len(points)].T, _labels(across), strict=True):
        axes.plot(points[~np.isnan(line)], line[~np.isnan(line)], label=label, linewidth=1.2)
    axes.legend(frameon=False, fontsize=7, ncols=2)
    _along(axes, along, shares)


def _labels(axis: Axis) -> list[str]:
    if axis["kind"] == "levels":
        return [short(level or "missing", 14) for level in axis["levels"]]
    points = _points(axis)
    if axis["kind"] == "cycle":
        return [_NAMES[axis["period"]][int(point)] for point in points]
    if axis["time"]:
        labels = list(
            np.datetime_as_string(points, "M" if (days := np.ptp(axis["knots"])) > 300 else "D" if days > 10 else "m")
        )
    else:
        labels = [f"{point:,.0f}" if 1e4 <= abs(point) < 1e9 else f"{point:.4g}" for point in points]
    return labels + ["missing"] * axis["missing"]


def _heat_map(axes: Any, sides: list[Axis], effects: Array, shares: Array) -> None:
    """A cell for each point, so each holds about as many rows. One without any is grey."""
    for n, side in enumerate(sides):
        used = np.flatnonzero(shares.sum(axis=1 - n))[: _MOST_LEVELS if side["kind"] == "levels" else None]
        effects, shares, labels = effects.take(used, n), shares.take(used, n), _labels(side)
        step = 1 if side["kind"] == "levels" or len(used) <= 7 else -(-len(used) // _MOST_TICKS)
        turned = 90 * (n == 0 and max(map(len, labels)) * len(used) > 40 * step)
        own = axes.yaxis if n else axes.xaxis
        own.set_ticks(range(0, len(used), step), [labels[k] for k in used[::step]], fontsize=7, rotation=turned)
        own.set_label_text(short(_CYCLES[side["period"]] if side["kind"] == "cycle" else side["column"]))
    sizes = np.nan_to_num(np.abs(effects))
    limit = np.quantile(sizes, 0.99, weights=shares, method="inverted_cdf") or 1.0
    image = axes.imshow(effects.T, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", aspect="auto")
    axes.set_facecolor("#d9d9d9")
    axes.figure.colorbar(image, ax=axes, pad=0.02).ax.tick_params(labelsize=7)
