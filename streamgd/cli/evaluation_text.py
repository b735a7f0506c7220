"""The report of `evaluate` as lines of text: the metrics, the calibration, and a line for each group."""

from typing import Any

from streamgd.cli.summary_text import skipped_texts
from streamgd.cli.terminal import align, shorten

_METRICS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "AUC", "gini": "Gini"}
"""The names of the metrics, where those are not their keys with spaces."""


def evaluation_lines(report: dict[str, Any]) -> list[str]:
    """Return the lines for what `evaluate --json` would print."""
    counts = [f"{report['rows']:,} rows"]
    if report["with_unseen_levels"]:
        counts.append(f"{report['with_unseen_levels']:,} with an unseen level")
    metrics = [["", "model", "constant"]]
    for key, constant in report["baseline"].items():
        metrics.append([_name(key), _number(report[key], 6), _number(constant, 6)])
    lines = [", ".join(counts + skipped_texts(report["skipped"])), *align(metrics)]

    tenths = [(str(n), tenth) for n, tenth in enumerate(report["calibration"], start=1)]
    lines += ["", f"{shorten(report['mean_of'])}, from the lowest predictions to the highest"]
    lines += _comparison_table("tenth", [*tenths, ("all", report)], report["weight_of"], [])
    if "by" in report:
        own_loss = next(iter(report["baseline"]))
        metrics_shown = [own_loss, "gini"] if "gini" in report else [own_loss]
        groups = [*report["by"].items()]
        lines += ["", *_comparison_table(report["by_column"], groups, report["weight_of"], metrics_shown)]
    return lines


def _comparison_table(
    heading: str, parts: list[tuple[str, dict[str, Any]]], weight_of: str, metrics: list[str]
) -> list[str]:
    """Return a table of the actual and the expected mean of each named part of the rows, and of further metrics."""
    sizes = {"rows": "rows"} if weight_of == "rows" else {"rows": "rows", "weight": weight_of}
    rows = [[heading, *sizes.values(), "expected", "actual", "A/E", "std. error", *map(_name, metrics)]]
    for name, part in parts:
        ratios = ["", ""]
        if expected := part["expected"]:
            ratios = [f"{part['actual'] / expected:.3f}", f"{part['standard_error'] / abs(expected):.3f}"]
        numbers = [_number(part[key]) for key in [*sizes, "expected", "actual"]]
        rows.append([name, *numbers, *ratios, *(_number(part[key]) for key in metrics)])
    return align(rows)


def _name(key: str) -> str:
    return _METRICS.get(key, key.replace("_", " "))


def _number(value: float | None, digits: int = 4) -> str:
    """Return a number with so many significant digits, or in full if it has more before the decimal point."""
    if value is None:
        return "undefined"
    if isinstance(value, int) or 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}" if value else "0"
