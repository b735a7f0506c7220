"""What `show` prints: the summary, a table of the terms if the model has curves, and one of the coefficients.

A model may have millions of coefficients, so a table shows the few that matter most, and says what it leaves out.
"""

import heapq
from collections import Counter
from typing import Any

from streamgd.cli.summary_text import inference_lines, name_list, summary_lines
from streamgd.cli.terminal import align
from streamgd.features.terms.term import Feature
from streamgd.model.coefficients import FeatureList, is_fixed
from streamgd.model.effects import effects
from streamgd.model.report import NO_COEFFICIENT, Report, exponential
from streamgd.model.summary import summary

_WORDS_FOR_A_CLASS = 8
_WORDS_AT_AN_END = 16  # of a model with one output: so many that speak for it, and as many against


def report_lines(report: Report, most: int | None) -> list[str]:
    """Return the summary and at most `most` coefficients or terms. With None, all of both."""
    fit, about = report.fit, summary(report.fit)
    has_curves = bool(fit.encoder.smooths)
    listed = report.list_features(None if has_curves else most)  # a term's importance takes all its levels
    assert report.inference
    lines = summary_lines(about) + inference_lines(report.inference.summary(), about["cluster_by"])
    if has_curves:
        terms = [effect.summary() for effect in effects(listed.features)]
        lines += _term_lines(terms[:most], fit.loss.link.scale.format(about["target"]))
    return lines + _coefficient_lines(report, listed, most)


def _term_lines(terms: list[dict[str, Any]], scale: str) -> list[str]:
    """Return a table of the terms. `scale` says in words what they add to."""
    rows = [["", "kind", "importance", "degrees of freedom"]]
    for term in terms:
        importance, degrees = term["importance"], term["degrees_of_freedom"]
        importance_cell = f"{importance:,.0f}" if 100 <= importance < 1e9 else f"{importance:.3g}"
        rows.append([term["name"], term["kind"], importance_cell, "" if degrees is None else f"{degrees:.1f}"])
    return ["", *align(rows), "", f"Importance is the standard deviation of what a term adds to {scale}."]


def _coefficient_lines(report: Report, listed: FeatureList, most: int | None) -> list[str]:
    """Return a table of coefficients for each output, and then the remarks on how to read them."""
    intercept, *features = (feature for feature in listed.features if feature["kind"] not in NO_COEFFICIENT)
    first = [intercept]
    if most is not None and listed.grids:  # beside curves, the intercept and their linear parts say little
        first, features = [], [feature for feature in features if "curved" not in feature]
        if not features:
            return []
    remarks = _reading_remarks(features)
    words: list[Feature] = []
    if most is not None:
        features, words, omissions = _shortlist(features, listed.omitted, most)
        remarks += omissions
    has_errors = any("intervals" in feature for feature in (intercept, *features))
    lines = []
    for k, label in enumerate(report.classes):
        header = ["" if label is None else f"class {label}", "coefficient"]
        if report.ratio:
            header.append(report.ratio)
        if has_errors:
            header += ["std. error", "95% from", "to", "p"]
        shown = [*first, *features, *_strongest_words(words, k, len(report.classes))]
        lines += ["", *align([header, *(_row(feature, k, bool(report.ratio), has_errors) for feature in shown)])]
    return [*lines, "", *remarks] if remarks else lines


def _shortlist(
    features: list[Feature], omitted: Counter[str], most: int
) -> tuple[list[Feature], list[Feature], list[str]]:
    """Return the features for a table of `most` rows, the words to choose from, and remarks on what is left out.

    Absorbed effects go. Of the rest, those with classical errors come first, and then the largest effects.
    """
    remarks = []
    if absorbed := sum("absorbed" in feature for feature in features) + omitted["absorbed"]:
        remarks.append(f"For the {absorbed:,} absorbed effects, give --all.")
    words = [feature for feature in features if feature["kind"] == "word"]
    if word_count := len(words) + omitted["word"]:
        remarks.append(f"These are the words that matter most, of {word_count:,}. For the rest, give --all.")
    others = [feature for feature in features if "absorbed" not in feature and feature["kind"] != "word"]
    count = len(others) + omitted.total() - omitted["absorbed"] - omitted["word"]
    if count > most:
        remarks.append(f"These are the {most} largest effects of {count:,}. For the rest, give --all.")
        others = heapq.nlargest(most, others, key=_priority)
    return others, words, remarks


def _priority(feature: Feature) -> tuple[bool, float]:
    """Return whether the feature has an error that is no posterior's, and the size of its effect."""
    return "intervals" in feature and "posterior" not in feature, abs(feature["effect"])


def _strongest_words(words: list[Feature], k: int, outputs: int) -> list[Feature]:
    """Return the words that speak most for the k-th class, or with one output, most for and most against."""
    ranked = sorted(words, key=lambda word: -word["weights"][k])
    if outputs > 1:
        return ranked[:_WORDS_FOR_A_CLASS]
    if len(ranked) <= 2 * _WORDS_AT_AN_END:
        return ranked
    return ranked[:_WORDS_AT_AN_END] + ranked[-_WORDS_AT_AN_END:]


def _row(feature: Feature, k: int, has_ratio: bool, has_errors: bool) -> list[str]:
    """Return the cells of a feature's coefficient for the k-th output."""
    name = f"{feature['name']} (per day)" if feature["kind"] == "time" else feature["name"]
    cells = [f"{name}, linear part" if "curved" in feature else name, f"{feature['weights'][k]:.6g}"]
    if has_ratio:
        cells.append("" if "curved" in feature else f"{exponential(feature['weights'][k]):.5g}")
    if has_errors:
        cells += _error_cells(feature, k)
    return cells


def _error_cells(feature: Feature, k: int) -> list[str]:
    """Return the standard error, the interval's two ends and the p-value, or a word for why there are none."""
    if "intervals" not in feature:
        return ["", "", "", ""]
    if interval := feature["intervals"][k]:
        p_value = "posterior" if "posterior" in feature else f"{feature['p_values'][k]:.2g}"
        mark = "*" if "widened" in feature else ""
        return [f"{mark}{feature['standard_errors'][k]:.4g}", *(f"{end:.6g}" for end in interval), p_value]
    if feature["kind"] == "intercept" and is_fixed(feature):
        return ["not fitted", "", "", ""]
    return ["aliased" if "aliased" in feature else "reference", "", "", ""]  # a level, or a class


def _reading_remarks(features: list[Feature]) -> list[str]:
    """Return the sentences that explain reference levels, posterior intervals, widened errors and aliased columns."""
    remarks = []
    if references := [feature["name"] for feature in features if is_fixed(feature) and "aliased" not in feature]:
        remarks.append(f"Levels are measured against {name_list(references)}.")
    elif any(feature["kind"] == "level" for feature in features):
        remarks.append("Only the differences between the levels of a column have a meaning.")
    if any("posterior" in feature for feature in features):
        remarks.append(
            "A posterior interval is that of a shrunk coefficient, and holds under its prior. It is no test."
        )
    if any("widened" in feature for feature in features):
        remarks.append(
            "An error with * was widened: it rests on one row, one cluster or no events, or the solver stopped short."
        )
    if aliased := [feature["name"] for feature in features if "aliased" in feature]:
        remarks += [
            f"The design is not identified. These are aliased, being constant or told by others: {name_list(aliased)}.",
            "They are held at 0, so the coefficients of those others include their effects. Predictions are unharmed.",
        ]
    return remarks
