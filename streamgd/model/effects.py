"""What each term does to the prediction. That is how a model with curves is read, since its weights are too many.

It groups the features of `coefficients.py` by column. `show` lists the terms by importance, and `plot` draws each.
"""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.terms.term import Feature

if TYPE_CHECKING:
    from streamgd.model.standard_errors import StandardErrors

_KINDS = {"level": "levels", "slope of a level": "slopes", "number": "line", "time": "line", "missing": "line"}
"""What a term is called after the kind of its first feature, where the two differ."""


class EffectValues(NamedTuple):
    """A term's value at each of its points or levels, less its mean over the rows."""

    effects: Array
    """By output and point."""
    shares: Array
    """The share of the rows at each point."""
    errors: Array | None
    """The standard error at each point, if it is known."""


@dataclass(eq=False)
class Effect:
    """The features of `show --json` that belong together, such as a number's slope, its curve and its missing flag."""

    name: str
    features: list[Feature] = field(default_factory=list)
    shrunk_to: float | None = None
    """The degrees of freedom that shrinking has left its levels."""

    @property
    def smooth(self) -> Feature | None:
        """Its curve or surface, if it has one."""
        return next((feature for feature in self.features if "axes" in feature), None)

    @property
    def kind(self) -> str:
        """What `show` calls the term, such as line, levels, curve, cycle or surface."""
        if smooth := self.smooth:
            kinds = [axis["kind"] for axis in smooth["axes"]]
            if len(kinds) == 1:
                return "cycle" if kinds == ["cycle"] else "curve"
            return ("surface", "curve by level", "levels")[kinds.count("levels")]
        return str(_KINDS.get(self.features[0]["kind"], self.features[0]["kind"]))

    @property
    def has_values(self) -> bool:
        """Whether it is a smooth term or a factor, which `values` can evaluate."""
        return bool(self.smooth) or self.kind == "levels"

    def _of_kind(self, *kinds: str) -> list[Feature]:
        return [feature for feature in self.features if feature["kind"] in kinds]

    def values(self, places: dict[str, int] | None = None, errors: "StandardErrors | None" = None) -> EffectValues:
        """Return the values of a smooth term or a factor: D w, where D evaluates the weights w and takes off the mean.

        Given the model's `errors`, and each feature's place, a covariance C of w gives the errors sqrt(diag(D C D')).
        """
        smooth, slopes = self.smooth, self._of_kind("number", "time")
        parts = [smooth, *slopes] if smooth else self._of_kind("level")
        weights = np.hstack([np.reshape(part["weights"], (len(part["weights"]), -1)) for part in parts])
        shares = np.ravel(smooth["shares"] if smooth else [part["share"] for part in parts])
        shares = shares / (shares.sum() or 1)
        covariance = None
        if places and errors:
            own = np.concatenate([places[part["name"]] + np.arange(np.size(part["weights"][0])) for part in parts])
            covariance = errors.among(own)
        if not (smooth and slopes) and covariance is None:  # levels may be too many for a matrix
            return EffectValues(weights - weights @ shares[:, None], shares, None)
        design = np.eye(len(shares))
        if smooth and slopes:  # a number's own slope adds a straight line to its curve
            values = np.clip(smooth["axes"][0]["knots"], slopes[0].get("low"), slopes[0].get("high", np.inf))
            design = np.column_stack([design, values])
        design -= shares @ design
        if covariance is None:
            return EffectValues(weights @ design.T, shares, None)
        variances = np.einsum("pi,pi->p", design @ covariance, design)
        return EffectValues(weights @ design.T, shares, np.sqrt(np.maximum(variances, 0)))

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
        """The term's effective number of parameters. That of a curve is unknown after SGD."""
        if smooth := self.smooth:
            own = smooth["degrees_of_freedom"]
            return None if own is None else float(own + len(self.features) - 1)
        if self.shrunk_to is not None:
            return self.shrunk_to
        references = 1 if self.kind == "levels" else 0
        return float(len(self.features) - references)

    def summary(self) -> dict[str, Any]:
        """Return its item of `terms` in `show --json`."""
        return {
            "name": self.name,
            "kind": self.kind,
            "importance": self.importance,
            "degrees_of_freedom": self.degrees_of_freedom,
        }


def effects(features: list[Feature]) -> list[Effect]:
    """Return the features grouped into terms, the most important first."""
    found: dict[str, Effect] = {}
    for feature in features:
        if "effect" in feature or "axes" in feature:
            name = feature.get("column") or feature["name"]
            found.setdefault(name, Effect(name)).features.append(feature)
        elif feature["kind"] == "unseen level" and feature["column"] in found:
            found[feature["column"]].shrunk_to = feature["degrees_of_freedom"]
    return sorted(found.values(), key=lambda effect: -effect.importance)
