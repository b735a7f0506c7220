"""Summaries, coefficients and metrics as lines of text."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from streamgd.cli.terminal import aligned, shortened

_MOST_NAMES = 12
_MOST_WORDS = 8
_KINDS = {"number": "numbers", "boolean": "booleans", "time": "times", "vector": "lists", "interaction": "crossed"}
_MEASURES = {
    "deviance": "deviance",
    "null_deviance": "null deviance",
    "degrees_of_freedom": "degrees of freedom",
    "dispersion": "dispersion",
    "aic": "AIC",
}
_WITHOUT_A_ROW = ("unseen level", "hashed", "curve", "surface")
_METRICS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "AUC"}


def _listed(names: list[str]) -> str:
    return ", ".join(map(shortened, names[:_MOST_NAMES])) + f" and {len(names) - _MOST_NAMES:,} more" * (
        len(names) > _MOST_NAMES
    )


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _skipped(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} skipped ({reason})" for reason, count in counts.items()]


def _units(column: dict[str, Any]) -> tuple[str, str]:
    if column["kind"] == "words":
        return "word or pair", "words, pairs and pieces" if column["pieces"] else "words and pairs"
    return {"sparse": ("name", "names"), "interaction": ("feature", "features")}.get(
        column["kind"], ("level", "levels")
    )


def summary(about: dict[str, Any]) -> list[str]:
    from streamgd.objective.losses import PARAMETERS  # it brings NumPy, which help does without

    held_out = [f"{about['rows_held_out']:,} held out"] * bool(about["rows_held_out"])
    lines = {"rows": ", ".join([f"{about['rows']:,} used", *held_out, *_skipped(about["rows_skipped"])])}
    lines["target"] = about["target"]
    if labels := about.get("labels"):
        positive = f"; positive: {about['positive']}" if "positive" in about else ""
        lines["target"] += f" ({_listed([str(label) for label in labels])}{positive})"
    kinds: dict[str, list[str]] = {}
    for column in about["columns"]:
        levels = f" ({_counted(column['levels'], *_units(column))})" if "levels" in column else ""
        kinds.setdefault(_KINDS.get(column["kind"], column["kind"]), []).append(column["name"] + levels)
    lines |= {kind: _listed(names) for kind, names in kinds.items()}
    lines |= {"curves": _listed(about["curves"])} if about["curves"] else {}
    lines |= {role: about[role] for role in ("weight", "offset") if about[role]}
    if about["weight_kind"]:
        lines["weight"] += f" ({about['weight_kind']})"
    if about["absorbed"]:
        lines["absorbed"] = _listed(about["absorbed"])
    if "rule" in about:
        work = [
            f"{about['rule']} rule",
            _counted(about["epochs"], "epoch", "epochs"),
            _counted(about["step"], "step", "steps"),
        ]
    else:
        work = [_counted(about["epochs"], "pass", "passes"), "converged" if about["converged"] else "not converged"]
    lines["solver"] = ", ".join([about["solver"], *work])
    lines["loss"] = about["loss"] + "".join(f" ({o} {about[o]:.4g})" for o in PARAMETERS if o in about)
    trained = f"on a sample of {rows:,} training rows" if (rows := about["training_loss_rows"]) else "in training"
    for key, words in (("training_loss", trained), ("holdout_loss", "held out")):
        lines["loss"] += f", {about[key]:.6g} {words}" if about[key] is not None else ""
    if about["progressive_loss"] is not None:
        lines["loss"] += (
            f", {about['progressive_loss']:.6g} progressive ({about['progressive_baseline']:.6g} for a constant)"
        )
    if about["ignored_keys"]:
        lines["ignored"] = _listed([f"{key} ({count:,})" for key, count in about["ignored_keys"].items()])
    if not about["finished"]:
        lines["job"] = f"unfinished, after {about['rows_read']:,} rows read"
    return [*map(line, lines, lines.values()), *(line("note", note) for note in about["notes"])]


def line(heading: str, text: str) -> str:
    return f"{heading:<9}{text}"


def inference(about: dict[str, Any], cluster_by: str | None) -> list[str]:
    """The kind of the standard errors, and the measures of the fit."""
    errors = about["errors"] or "none: " + about["why_no_errors"].partition(": ")[2]
    if about.get("clusters"):
        errors += f" by {cluster_by} ({about['clusters']:,} clusters)"
    if about.get("widening", 0) >= 0.01:
        errors += f", widened by up to {about['widening']:.0%} since the solver stopped short of the optimum"
    measures = [f"{words} {about[key]:,.7g}" for key, words in _MEASURES.items() if about[key] is not None]
    return [line("errors", errors), *[line("fit", ", ".join(measures))] * bool(measures)]


def coefficients(
    features: Iterable[dict[str, Any]],
    passed_over: Counter[str],
    classes: list[Any],
    most: int | None,
    ratio: str | None,
) -> list[str]:
    """A table for each output. Of more than `most` coefficients: those with errors, then the largest effects."""
    intercept, *named = (feature for feature in features if feature["kind"] not in _WITHOUT_A_ROW)
    lines = [*_references(named)]
    if most is not None and (absorbed := sum("absorbed" in feature for feature in named) + passed_over["absorbed"]):
        lines.append(f"For the {absorbed:,} absorbed effects, give --all.")
        named = [feature for feature in named if "absorbed" not in feature]
    words = [feature for feature in named if feature["kind"] == "word" and most is not None]
    if count := len(words) + passed_over["word"]:
        lines.append(f"These are the words that matter most, of {count:,}. For the rest, give --all.")
        named = [feature for feature in named if feature["kind"] != "word"]
    count = len(named) + passed_over.total() - passed_over["absorbed"] - passed_over["word"]
    if most is not None and count > most:
        lines.append(f"These are the {most} largest effects of {count:,}. For the rest, give --all.")
        named = heapq.nlargest(most, named, key=lambda feature: (_has_classical_error(feature), abs(feature["effect"])))
    errors = any("intervals" in feature for feature in (intercept, *named))
    tables = []
    for k, label in enumerate(classes):
        rows = [["" if label is None else f"class {label}", "coefficient", *[ratio or ""] * bool(ratio)]]
        rows[0] += ["std. error", "95% from", "to", "p"] * errors
        shown = (intercept, *named, *_telling(words, k, len(classes)))
        rows += [_row(feature, k, bool(ratio)) + _errors(feature, k) * errors for feature in shown]
        tables += ["", *aligned(rows)]
    return [*tables, *[""] * bool(lines), *lines]


def _has_classical_error(feature: dict[str, Any]) -> bool:
    return "intervals" in feature and "posterior" not in feature


def _telling(words: list[dict[str, Any]], k: int, outputs: int) -> list[dict[str, Any]]:
    """The words that speak most for a class, or with one output, most for and most against."""
    ranked = sorted(words, key=lambda word: -word["weights"][k])
    if outputs > 1:
        return ranked[:_MOST_WORDS]
    return ranked if len(ranked) <= 4 * _MOST_WORDS else ranked[: 2 * _MOST_WORDS] + ranked[-2 * _MOST_WORDS :]


def _row(feature: dict[str, Any], k: int, ratio: bool) -> list[str]:
    name, weight = feature["name"] + " (per day)" * (feature["kind"] == "time"), feature["weights"][k]
    return [name, f"{weight:.6g}", *[f"{math.exp(min(weight, 700)):.5g}"] * ratio]


def terms(found: list[dict[str, Any]], scale: str) -> list[str]:
    rows = [["", "kind", "importance", "degrees of freedom"]]
    for term in found:
        degrees_of_freedom = "" if term["degrees_of_freedom"] is None else f"{term['degrees_of_freedom']:.1f}"
        importance = f"{size:,.0f}" if 100 <= (size := term["importance"]) < 1e9 else f"{size:.3g}"
        rows.append([term["name"], term["kind"], importance, degrees_of_freedom])
    return ["", *aligned(rows), "", f"Importance is the standard deviation of what a term adds to {scale}."]


def _errors(feature: dict[str, Any], k: int) -> list[str]:
    if "intervals" not in feature:
        return [""] * 4
    if interval := feature["intervals"][k]:
        ends = (f"{end:.6g}" for end in interval)
        p = "posterior" if "posterior" in feature else f"{feature['p_values'][k]:.2g}"
        return [f"{feature['standard_errors'][k]:.4g}", *ends, p]
    if feature["kind"] == "intercept" and not any(feature["intervals"]):
        return ["not fitted", "", "", ""]
    return ["reference" if "level" in feature or any(feature["intervals"]) else "aliased", "", "", ""]


def _references(features: list[dict[str, Any]]) -> Iterable[str]:
    fixed = [f for f in features if "intervals" in f and not any(f["intervals"])]
    if references := [feature["name"] for feature in fixed if "level" in feature]:
        yield f"Levels are measured against {_listed(references)}."
    elif any(feature["kind"] == "level" for feature in features):
        yield "Only the differences between the levels of a column have a meaning."
    if any("posterior" in feature for feature in features):
        yield "A posterior interval is that of a shrunk coefficient, and holds under its prior. It is no test."
    if aliased := [feature["name"] for feature in fixed if "level" not in feature]:
        yield f"Aliased (constant, or told by other columns), so the data does not decide them: {_listed(aliased)}."


def metrics(found: dict[str, Any]) -> list[str]:
    def cell(value: float | None) -> str:
        return "undefined" if value is None else f"{value:.6g}"

    rows = [
        [_METRICS.get(name, name.replace("_", " ")), cell(found[name]), cell(constant)]
        for name, constant in found["baseline"].items()
    ]
    unseen = [f"{found['with_unseen_levels']:,} with an unseen level"] * bool(found["with_unseen_levels"])
    return [
        ", ".join([f"{found['rows']:,} rows", *unseen, *_skipped(found["skipped"])]),
        *aligned([["", "model", "constant"], *rows]),
    ]
