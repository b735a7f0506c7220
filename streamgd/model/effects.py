"""What each term does to the prediction. That is how a model with curves is read, since its weights are too many."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.terms.term import Feature

_KINDS = {"level": "levels", "slope of a level": "slopes", "number": "line", "time": "line", "missing": "line"}


class Values(NamedTuple):
    """A term at each of its points or levels, less its mean over the rows."""

    effects: Array
    """For each output."""
    shares: Array
    errors: Array | None


@dataclass(eq=False)
class Effect:
    """The features of `show --json` that belong together, such as a number's slope, its curve and its missing flag."""

    name: str
    features: list[Feature] = field(default_factory=list)
    shrunk_to: float | None = None
    """The degrees of freedom that shrinking has left its levels."""

    @property
    def smooth(self) -> Feature | None:
        return next((feature for feature in self.features if "axes" in feature), None)

    @property
    def kind(self) -> str:
        if smooth := self.smooth:
            kinds = [axis["kind"] for axis in smooth["axes"]]
            if len(kinds) == 1:
                return "cycle" if kinds == ["cycle"] else "curve"
            return ("surface", "curve by level", "levels")[kinds.count("levels")]
        return str(_KINDS.get(self.features[0]["kind"], self.features[0]["kind"]))

    def _of_kind(self, *kinds: str) -> list[Feature]:
        return [feature for feature in self.features if feature["kind"] in kinds]

    def values(self, places: dict[str, int] | None = None, covariance: Array | None = None) -> Values:
        """Of a smooth term or of levels. The errors need the place of each feature in the `covariance`."""
        smooth, slopes = self.smooth, self._of_kind("number", "time")
        parts = [smooth, *slopes] if smooth else self._of_kind("level")
        weights = np.hstack([np.reshape(part["weights"], (len(part["weights"]), -1)) for part in parts])
        shares = np.ravel(smooth["shares"] if smooth else [part["share"] for part in parts])
        shares = shares / (shares.sum() or 1)
        if not (smooth and slopes) and (places is None or covariance is None):
            return Values(weights - weights @ shares[:, None], shares, None)
        design = np.eye(len(shares))
        if smooth and slopes:
            design = np.column_stack(
                [design, np.clip(smooth["axes"][0]["knots"], slopes[0].get("low"), slopes[0].get("high", np.inf))]
            )
        design -= shares @ design
        if places is None or covariance is None:
            return Values(weights @ design.T, shares, None)
        own = np.concatenate([places[part["name"]] + np.arange(np.size(part["weights"][0])) for part in parts])
        variances = np.einsum("pi,pi->p", design @ covariance[np.ix_(own, own)], design)
        return Values(weights @ design.T, shares, np.sqrt(np.maximum(variances, 0)))

    @property
    def importance(self) -> float:
        """The standard deviation, over the rows, of what it adds to the margin."""
        if not (smooth := self.smooth):
            return math.hypot(*(feature["effect"] for feature in self.features))
        effects, shares, _ = self.values()
        spread = math.sqrt((effects**2 @ shares).max() * smooth["share"])
        return math.hypot(spread, *(feature["effect"] for feature in self._of_kind("missing")))

    @property
    def degrees_of_freedom(self) -> float | None:
        """Those of a curve are unknown after SGD."""
        if smooth := self.smooth:
            own = smooth["degrees_of_freedom"]
            return None if own is None else float(own + len(self.features) - 1)
        return float(len(self.features) - (self.kind == "levels")) if self.shrunk_to is None else self.shrunk_to

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "importance": self.importance,
            "degrees_of_freedom": self.degrees_of_freedom,
        }


def effects(features: list[Feature]) -> list[Effect]:
    """From the most important on."""
    found: dict[str, Effect] = {}
    for feature in features:
        if "effect" in feature or "axes" in feature:
            name = feature.get("column") or feature["name"]
            found.setdefault(name, Effect(name)).features.append(feature)
        elif feature["kind"] == "unseen level" and feature["column"] in found:
            found[feature["column"]].shrunk_to = feature["degrees_of_freedom"]
    return sorted(found.values(), key=lambda effect: -effect.importance)
