"""A model's summary as lines of text, for `train` and `show`.

Each function takes what `--json` would print, and returns lines for `terminal.py` to write.
"""

from typing import Any

from streamgd.cli.terminal import shorten

_MOST_NAMES = 12  # about a line's worth
_HEADINGS = {"number": "numbers", "boolean": "booleans", "time": "times", "vector": "lists", "interaction": "crossed"}
"""For the columns of each kind, where that is not the kind's own name."""
_MEASURES = {
    "deviance": "deviance",
    "null_deviance": "null deviance",
    "degrees_of_freedom": "degrees of freedom",
    "dispersion": "dispersion",
    "aic": "AIC",
}
_LEAST_WIDENING = 0.01  # less would be printed as 0%


def headed_line(heading: str, text: str) -> str:
    return f"{heading:<9}{text}"


def name_list(names: list[str]) -> str:
    """Return the first names, each shortened, and a count of the others."""
    text = ", ".join(map(shorten, names[:_MOST_NAMES]))
    return f"{text} and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else text


def summary_lines(about: dict[str, Any]) -> list[str]:
    """Return a line each for the rows, the target, each kind of column, the solver and the loss, and then the notes."""
    texts = {"rows": _rows_text(about), "target": _target_text(about), **_column_texts(about)}
    texts |= {"solver": _solver_text(about), "loss": _loss_text(about)}
    if about["ignored_keys"]:
        texts["ignored"] = name_list([f"{key} ({count:,})" for key, count in about["ignored_keys"].items()])
    if not about["finished"]:
        texts["job"] = f"unfinished, after {about['rows_read']:,} rows read"
    lines = [headed_line(heading, text) for heading, text in texts.items()]
    return lines + [headed_line("note", note) for note in about["notes"]]


def _rows_text(about: dict[str, Any]) -> str:
    counts = [f"{about['rows']:,} used"]
    if about["rows_filled"]:
        counts[0] += f" ({about['rows_filled']:,} with a number filled in)"
    if about["rows_held_out"]:
        counts.append(f"{about['rows_held_out']:,} held out")
    return ", ".join(counts + skipped_texts(about["rows_skipped"]))


def skipped_texts(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} skipped ({reason})" for reason, count in counts.items()]


def _target_text(about: dict[str, Any]) -> str:
    """Return the target's name, with a classifier's labels."""
    if not about.get("labels"):
        return str(about["target"])
    positive = f"; positive: {about['positive']}" if "positive" in about else ""
    return f"{about['target']} ({name_list([*map(str, about['labels'])])}{positive})"


def _column_texts(about: dict[str, Any]) -> dict[str, str]:
    """Return, by heading, the columns of each kind, and those with a role such as the weight's."""
    by_heading: dict[str, list[str]] = {}
    for column in about["columns"]:
        levels = f" ({_levels_text(column)})" if "levels" in column else ""
        by_heading.setdefault(_HEADINGS.get(column["kind"], column["kind"]), []).append(column["name"] + levels)
    texts = {heading: name_list(names) for heading, names in by_heading.items()}
    if about["curves"]:
        texts["curves"] = name_list(about["curves"])
    if monotone := [f"{name} ({way})" for way in ("increasing", "decreasing") for name in about[way]]:
        texts["monotone"] = ", ".join(monotone)
    texts |= {role: about[role] for role in ("weight", "offset", "exposure") if about[role]}
    if about["weight_kind"]:
        texts["weight"] += f" ({about['weight_kind']})"
    if about["absorbed"]:
        texts["absorbed"] = name_list(about["absorbed"])
    return texts


def _levels_text(column: dict[str, Any]) -> str:
    """Return how many levels a column has, by the word that suits its kind."""
    count = column["levels"]
    match column["kind"]:
        case "words":
            many = "words, pairs and pieces" if column["pieces"] else "words and pairs"
            return _count_text(count, "word or pair", many)
        case "sparse":
            return _count_text(count, "name", "names")
        case "interaction":
            return _count_text(count, "feature", "features")
    return _count_text(count, "level", "levels")


def _count_text(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _solver_text(about: dict[str, Any]) -> str:
    """Return the solver's name and how much work it has done."""
    if "rule" in about:
        epochs, steps = _count_text(about["epochs"], "epoch", "epochs"), _count_text(about["step"], "step", "steps")
        return f"{about['solver']}, {about['rule']} rule, {epochs}, {steps}"
    passes = _count_text(about["epochs"], "pass", "passes")
    return f"{about['solver']}, {passes}, {'converged' if about['converged'] else 'not converged'}"


def _loss_text(about: dict[str, Any]) -> str:
    """Return the loss's name and parameter, and each mean loss that is known."""
    from streamgd.objective.losses import PARAMETERS  # it brings NumPy, which help does without

    parameters = "".join(f" ({name} {about[name]:.4g})" for name in PARAMETERS if name in about)
    if about.get("alpha_error"):
        parameters = f" (alpha {about['alpha']:.4g}, standard error {about['alpha_error']:.2g})"
    parts = [about["loss"] + parameters]
    if about["training_loss"] is not None:
        rows = about["training_loss_rows"]
        where = f"on a sample of {rows:,} training rows" if rows else "in training"
        parts.append(f"{about['training_loss']:.6g} {where}")
    if about["holdout_loss"] is not None:
        parts.append(f"{about['holdout_loss']:.6g} held out")
    if about["progressive_loss"] is not None:
        constant = about["progressive_baseline"]
        parts.append(f"{about['progressive_loss']:.6g} progressive ({constant:.6g} for a constant)")
    return ", ".join(parts)


def inference_lines(about: dict[str, Any], cluster_by: Any) -> list[str]:
    """Return a line for the kind of the standard errors, and one for the measures of the fit if it has any."""
    errors = about["errors"] or "none: " + about["why_no_errors"].partition(": ")[2]
    if counts := about.get("clusters"):
        columns = zip(cluster_by, counts, strict=True) if isinstance(counts, list) else [(cluster_by, counts)]
        errors += " by " + " and ".join(f"{name} ({count:,} clusters)" for name, count in columns)
    if about.get("clipped"):
        errors += ", with negative eigenvalues of the covariance set to 0"
    if about.get("widening", 0) >= _LEAST_WIDENING:
        errors += f", widened by up to {about['widening']:.0%} since the solver stopped short of the optimum"
    lines = [headed_line("errors", errors)]
    if measures := [f"{words} {about[key]:,.7g}" for key, words in _MEASURES.items() if about[key] is not None]:
        lines.append(headed_line("fit", ", ".join(measures)))
    return lines
