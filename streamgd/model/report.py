"""A model's coefficients, arranged for each reader: `show --json`, a table, a covariance, or a dict by name.

The features come from `coefficients.py` and their errors from `inference.py`. `Model`, `show` and `plot` call this.
"""

import math
from typing import Any

import numpy as np

from streamgd.core.errors import UsageError
from streamgd.features.terms.term import Feature
from streamgd.model.coefficients import FeatureList, dense_coefficients, is_fixed, list_features, reported_weights
from streamgd.model.effects import effects
from streamgd.model.fitted import Fitted
from streamgd.model.summary import summary
from streamgd.objective.links import LOG
from streamgd.values.events import as_level

NO_COEFFICIENT = ("unseen level", "hashed", "curve", "surface")
"""The kinds of feature that have no row in a table of coefficients."""
_LARGEST_EXPONENT = 700  # a float overflows a little above it


class Report:
    """Describes a fitted model. Without `errors` it is quicker, and never opens the model's solver."""

    def __init__(self, fit: Fitted, errors: bool = True) -> None:
        self.fit = fit
        self.outputs = fit.sorted_outputs()
        self.classes: list[str | None] = [None]
        """The label of each of `outputs`, or None for a model's only output."""
        if fit.loss.outputs > 1:
            self.classes = [as_level(fit.encoder.target.labels[k]) for k in self.outputs]
        self.ratio = None
        """What the exponential of a coefficient is called, if it has a meaning."""
        if fit.loss.likelihood and (fit.loss.classifies or fit.loss.link is LOG):
            self.ratio = "odds ratio" if fit.loss.classifies else "relativity"
        self.inference = None
        if errors:
            from streamgd.model.inference import infer

            self.inference = infer(fit)

    def list_features(self, most: int | None = None) -> FeatureList:
        """Return the features with their places. With `most`, only those that a table of so many rows might show."""
        return list_features(self.fit, self.inference.errors if self.inference else None, most)

    def features(self) -> list[Feature]:
        """Return the intercept and all other features."""
        return self.list_features().features

    def intercept(self) -> Any:
        """Return the intercept, or with several classes a dict of each one's."""
        return self._by_class(dense_coefficients(reported_weights(self.fit))[0, self.outputs].tolist())

    def coefficients(self) -> dict[str, Any]:
        """Return the coefficients other than the intercept by name, or with several classes such a dict for each."""
        return dict(self._by_class(self._by_name(self.features()[1:], "weights")))

    def _by_name(self, features: list[Feature], key: str) -> list[dict[str, Any]]:
        """Return, for each output, the value of a key such as "p_values" by the name of each feature that has it."""
        having = [feature for feature in features if feature["kind"] not in NO_COEFFICIENT and key in feature]
        return [{feature["name"]: feature[key][k] for feature in having} for k in range(len(self.outputs))]

    def _by_class(self, values: list[Any]) -> Any:
        """Return a value for each output as users get them: the only one as it is, and several in a dict by label."""
        return values[0] if self.fit.loss.outputs == 1 else dict(zip(self.classes, values, strict=True))

    def as_json(self, covariance: bool = False) -> dict[str, Any]:
        """Return all that `show --json` prints."""
        assert self.inference
        listed = self.list_features()
        intercept, *others = listed.features
        coefficients = self._by_name(others, "weights")
        result = summary(self.fit)
        result |= {"intercept": self._by_class(intercept["weights"]), "coefficients": self._by_class(coefficients)}
        result |= self.inference.summary()
        if self.ratio:
            straight = self._by_name([feature for feature in others if "curved" not in feature], "weights")
            ratios = [{name: exponential(value) for name, value in by_name.items()} for by_name in straight]
            result["odds_ratios" if self.fit.loss.classifies else "relativities"] = self._by_class(ratios)
        if covariance:
            result["covariance"] = self.covariance()
        if self.inference.errors:
            for key in ("standard_errors", "intervals", "p_values"):
                result[key] = self._by_class(self._by_name(listed.features, key))
            result["reference_levels"] = _reference_levels(others)
            for mark in ("posterior", "aliased", "widened"):
                result[mark] = [feature["name"] for feature in listed.features if mark in feature]
        if listed.grids:
            result["terms"] = [effect.summary() for effect in effects(others)]
        return result | {"features": listed.features, "history": self.fit.results.curves()}

    def table(self) -> list[dict[str, Any]]:
        """Return a row for each coefficient and class. What a coefficient lacks is None."""
        features = [feature for feature in self.features() if feature["kind"] not in NO_COEFFICIENT]
        return [self._table_row(feature, k) for feature in features for k in range(len(self.outputs))]

    def _table_row(self, feature: Feature, k: int) -> dict[str, Any]:
        """Return the row of a feature's coefficient for the k-th of `outputs`."""
        error, interval, p_value = (
            feature[key][k] if key in feature else None for key in ("standard_errors", "intervals", "p_values")
        )
        coefficient = feature["weights"][k]
        lower, upper = interval or (None, None)
        row = {"name": feature["name"]}
        if self.classes[k] is not None:
            row["class"] = self.classes[k]
        row |= {"coefficient": coefficient, "lower": lower, "upper": upper}
        row |= {"standard_error": error, "p_value": p_value, "posterior": "posterior" in feature}
        if self.ratio:
            for suffix, value in (("", coefficient), ("_lower", lower), ("_upper", upper)):
                ratio = None if value is None or "curved" in feature else exponential(value)
                row[self.ratio.replace(" ", "_") + suffix] = ratio
        return row

    def covariance(self) -> dict[str, dict[str, float]]:
        """Return the covariance of the coefficients that have errors, by name, or by "class: name"."""
        assert self.inference
        if not self.inference.errors:
            raise UsageError(f"The model has no covariance. {self.inference.why_no_errors}")
        names, coefficients, scales = [], [], []
        for place, (feature, scale) in self.list_features().places.items():
            for k, error in enumerate(feature.get("standard_errors", ())):
                if error is not None:
                    label = self.classes[k]
                    names.append(feature["name"] if label is None else f"{label}: {feature['name']}")
                    coefficients.append((place, self.outputs[k]))
                    scales.append(scale)
        matrix = self.inference.errors.covariance(coefficients) / np.outer(scales, scales)
        return {name: dict(zip(names, row, strict=True)) for name, row in zip(names, matrix.tolist(), strict=True)}


def exponential(coefficient: float) -> float:
    """Return exp(coefficient), or a very large number where that would overflow."""
    return math.exp(min(coefficient, _LARGEST_EXPONENT))


def _reference_levels(features: list[Feature]) -> dict[str, list[Any]]:
    """Return by column the levels that others are measured against."""
    references: dict[str, list[Any]] = {}
    for feature in features:
        if is_fixed(feature) and "aliased" not in feature:
            references.setdefault(feature["column"], []).append(feature["level"])
    return references
