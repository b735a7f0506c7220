"""A model's weights as coefficients: each with a name, in the data's own units, and with its error if it has one.

Solvers hold weights by index, on scaled numbers. `list_features` undoes that, and gives the entries of `features` in
`show --json`, which docs/internals/model-format.md describes. `report.py` arranges them for each reader.
"""

import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy
from streamgd.features.terms.term import Factor, Feature, NamedTerm
from streamgd.model.fitted import Fitted
from streamgd.model.level_order import level_order
from streamgd.solvers.statistics import TOTAL
from streamgd.solvers.weights import CENTER, FILL, INVERSE, Weights

if TYPE_CHECKING:
    from streamgd.model.standard_errors import StandardErrors


@dataclass
class FeatureList:
    """A model's features, and where their weights lie. A place counts the dense features, then the feature indices."""

    features: list[Feature] = field(default_factory=list)
    """The intercept comes first."""
    places: dict[int, tuple[Feature, float]] = field(default_factory=dict)
    """By place, each feature with one weight for each output, and the scale that its value is divided by."""
    grids: dict[int, Feature] = field(default_factory=dict)
    """Each curve and surface, by the place of its first point."""
    omitted: Counter[str] = field(default_factory=Counter)
    """How many features a short list has left out, by their kind, or as "absorbed"."""

    def place_by_name(self) -> dict[str, int]:
        """Return the place at which each feature's weights begin."""
        places = {feature["name"]: place for place, (feature, _) in self.places.items()}
        return places | {feature["name"]: place for place, feature in self.grids.items()}


def list_features(fit: Fitted, errors: "StandardErrors | None" = None, most: int | None = None) -> FeatureList:
    """Return the model's features. With `most`, a term gives only those that a table of so many rows might show."""
    builder = _ListBuilder(fit, errors)
    builder.add_dense()
    builder.add_smooths()
    builder.add_named(most)
    if most is None:
        builder.add_hashed()
    builder.mark_aliased()
    make_names_unique(builder.result.features, {column.name for column in fit.encoder.columns})
    return builder.result


def is_fixed(feature: Feature) -> bool:
    """Return whether a feature is held at 0 for every output, as a reference or because it is aliased."""
    return "intervals" in feature and not any(feature["intervals"])


def reported_weights(fit: Fitted) -> Weights:
    """Return weights that predict the same, but with each reference level at 0 and its effect in the intercept."""
    if not fit.settings.intercept:
        return fit.outcome.weights
    layout, record = fit.encoder.layout(), fit.results.current_errors() or {}
    references = np.append(record.get("references", layout.references), layout.references)
    return fit.outcome.weights.measured_against(references, layout)


def dense_coefficients(weights: Weights) -> Array:
    """Return the intercept and the dense slopes in the data's units, as rows, with a column for each output.

    slope = weight * inverse, and intercept = the first weight - sum(center * slope).
    """
    slopes = (weights.dense * weights.scaling[INVERSE]).T
    slopes[0] = weights.dense[:, 0] - weights.scaling[CENTER, 1:] @ slopes[1:]
    return np.asarray(slopes)


def make_names_unique(features: list[Feature], columns: Container[str]) -> None:
    """Put brackets around each made-up name that a column or an earlier feature has. A column keeps its own."""
    used = set()
    for feature in features:
        is_column = feature["name"] == feature.get("column") and "parts" not in feature
        while feature["name"] in used or (feature["name"] in columns and not is_column):
            feature["name"] = f"({feature['name']})"
        used.add(feature["name"])


class _ListBuilder:
    """Fills a `FeatureList`, one kind of term after another."""

    def __init__(self, fit: Fitted, errors: "StandardErrors | None") -> None:
        self.fit, self.encoder, self.layout = fit, fit.encoder, fit.encoder.layout()
        self.weights, self.statistics = reported_weights(fit), fit.outcome.statistics
        self.outputs = fit.sorted_outputs()
        self.errors = errors
        self.result = FeatureList()

    def add_dense(self) -> None:
        """Add the intercept, and each dense feature with its missing flag if a row has had that."""
        weights, slopes = self.weights, dense_coefficients(self.weights)
        standard = self.statistics.scaling(centered=True, standardized=True)
        curved = {term.columns[0].name for term in self.encoder.smooths if len(term.columns) == 1}
        self._add({"name": "intercept", "kind": "intercept"}, slopes[0], place=0)
        for j, about in enumerate(self.encoder.features, start=1):
            if about["column"] in curved and "parts" not in about:
                about = about | {"curved": True}
            deviation = 1 / standard[INVERSE, j] if standard[INVERSE, j] else 0.0
            index = self.layout.flags[j]
            flagged = index >= 0 and weights.counts[index] > 0
            # Beside a flag the fill is arbitrary, so it is reported as the mean, and the flag takes the difference.
            fill = standard[FILL, j] if flagged else weights.scaling[FILL, j]
            self._add(about | {"fill": float(fill)} | self._effect(slopes[j], deviation), slopes[j], place=j)
            if flagged:
                flag = weights.sparse[index] + slopes[j] * (weights.scaling[FILL, j] - fill)
                share = 1 - self.statistics.moments[TOTAL, j] / self.statistics.weight
                missing = {"name": f"{about['name']} is missing", "kind": "missing"}
                missing |= {key: about[key] for key in ("column", "parts", "index") if key in about}
                missing |= self._effect(flag, math.sqrt(max(0, share * (1 - share))))
                self._add(missing, flag, place=self.layout.width + index)

    def add_smooths(self) -> None:
        """Add one feature for each curve or surface, whose weights and shares have the shape of its grid."""
        all_rows, *totals = self.statistics.moments[TOTAL]
        present = {feature["name"]: total for feature, total in zip(self.encoder.features, totals, strict=True)}
        for n, (term, start) in enumerate(zip(self.encoder.smooths, self.encoder.starts, strict=True)):
            points = slice(start, start + term.size)
            counts, feature = self.weights.counts[points], term.feature()
            feature |= {
                "weights": self.weights.sparse[points, self.outputs].T.reshape(-1, *term.shape).tolist(),
                "shares": (counts / (counts.sum() or 1)).reshape(term.shape).tolist(),
                "share": float(present.get(feature["column"], all_rows) / (all_rows or 1)),
                "degrees_of_freedom": self._degrees_of_freedom(n),
            }
            self.result.grids[self.layout.width + start] = feature
            self.result.features.append(feature)

    def add_named(self, most: int | None) -> None:
        """Add the levels of each factor and its stand-in for an unseen one, then the names of each sparse term."""
        encoder, vocabulary = self.encoder, self.encoder.vocabulary
        names = [term.name for term in (*encoder.factors, *encoder.sparse)]
        indices, levels = vocabulary.indices(names), vocabulary.levels(names)
        for n, factor in enumerate(encoder.factors):
            self._add_levels(factor, indices[n], levels[n], self.weights.unseen[n], most)
            unseen: Feature = factor.unseen() | {
                "hashed": vocabulary.overflows(factor.name),
                "caseless": factor.caseless,
                "degrees_of_freedom": self._degrees_of_freedom(len(encoder.smooths) + n),
            }
            self._add(unseen, self.weights.unseen[n], place=None, scale=unseen["scale"])
        for n, term in enumerate(encoder.sparse, start=len(encoder.factors)):
            self._add_levels(term, indices[n], levels[n], np.zeros(self.fit.loss.outputs), most)

    def add_hashed(self) -> None:
        """Add one feature for the whole table of hashed levels, if there is one."""
        if hashed := self.encoder.vocabulary.hashed:
            weights = self.weights.sparse[hashed.start : hashed.stop, self.outputs]
            self.result.features.append({"name": "hashed levels", "kind": "hashed", "weights": weights.T.tolist()})

    def mark_aliased(self) -> None:
        """Mark the features that are held at 0 though they are no references.

        Of a factor's levels that are held, the references are any that were asked for, and then the most common.
        """
        places, asked = self.result.places, set((self.layout.width + self.layout.references).tolist())
        fixed = [place for place, (feature, _) in places.items() if place and is_fixed(feature)]
        if not fixed:
            return
        references = {factor.name: _references_needed(factor, places) for factor in self.encoder.factors}
        for place in sorted(fixed, key=lambda place: (place in asked, places[place][0].get("share", 0)), reverse=True):
            feature = places[place][0]
            if "level" in feature and references.get(feature["column"]):
                references[feature["column"]] -= 1
            else:
                feature["aliased"] = True

    def _add_levels(self, term: NamedTerm, indices: Array, levels: pa.Array, unseen: Array, most: int | None) -> None:
        """Add a term's levels that some row has had, in sorted order.

        A level's effect is (weight - unseen) * sqrt(its share of the rows), for the output where that is largest.
        """
        shares = np.minimum(1, self.weights.counts[indices] / (self.fit.outcome.total_weight or 1.0))
        distances = (self.weights.sparse[indices] - unseen)[:, self.outputs]
        outputs = np.abs(distances).argmax(axis=1)
        effects = distances[np.arange(len(indices)), outputs] * np.sqrt(shares)
        wanted = shares > 0
        if most is not None and wanted.any():
            kind = "absorbed" if term.name in self.encoder.absorbed else term.feature(levels[0].as_py())["kind"]
            notable = self._notable(indices, effects, wanted & term.legible(levels), most)
            self.result.omitted[kind] += int(np.count_nonzero(wanted & ~notable))
            wanted = notable
        chosen = np.flatnonzero(wanted)
        names, places = levels.take(from_numpy(chosen)).to_pylist(), self.layout.width + indices
        columns = (values[chosen].tolist() for values in (places, shares, effects, outputs))
        rows = zip(names, self.weights.sparse[indices[chosen]], *columns, strict=True)
        for level, weights, place, share, effect, output in sorted(rows, key=lambda row: level_order(row[0])):
            about = term.feature(level) | {"share": share, "effect": effect, "output": output}
            self._add(about, weights, place, term.scale_of(level))

    def _notable(self, indices: Array, effects: Array, among: Array, most: int) -> Array:
        """Return a mask of the levels with a classical error, a largest effect, or an output's extreme weight."""
        candidates = np.flatnonzero(among)
        if len(candidates) <= most:
            return among
        notable = np.zeros_like(among)
        if self.errors:
            notable = among & np.isin(self.layout.width + indices, self.errors.unshrunk_places)
        weights = self.weights.sparse[indices[candidates]].T
        for scores in chain([-np.abs(effects[candidates])], weights, map(np.negative, weights)):
            notable[candidates[np.argpartition(scores, most)[:most]]] = True
        return np.asarray(notable)

    def _degrees_of_freedom(self, term: int) -> float | None:
        """Return the effective degrees of freedom of a shrunk term, counting the curves first and then the factors."""
        freedoms = self.fit.outcome.freedoms
        return float(freedoms[term]) if term < len(freedoms) and np.isfinite(freedoms[term]) else None

    def _effect(self, weights: Array, deviation: float) -> dict[str, Any]:
        """Return the `output` whose weight is largest, and the `effect` on it of one standard deviation."""
        output = int(np.abs(weights[self.outputs]).argmax())
        return {"effect": float(weights[self.outputs[output]] * deviation), "output": output}

    def _add(self, about: Feature, weights: Array, place: int | None, scale: float = 1.0) -> None:
        """Add a feature with its coefficients, weights / scale, and with their errors if it has a place."""
        values = weights.tolist()
        feature = about | {"weights": [values[k] / scale for k in self.outputs]}
        if about.get("column") in self.encoder.absorbed:
            feature["absorbed"] = True
        if place is not None:
            self.result.places[place] = feature, scale
            if self.errors:
                feature |= self.errors.of_feature(place, feature["weights"], self.outputs, scale)
        self.result.features.append(feature)


def _references_needed(factor: Factor, places: dict[int, tuple[Feature, float]]) -> int:
    """Return how many references a factor has by design: one, or I + J - 1 for a crossing of I levels with J."""
    if len(factor.formula().texts) == 1:
        return 1
    cells = [feature["level"] for feature, _ in places.values() if feature.get("column") == factor.name]
    return 1 + sum(len(set(levels)) - 1 for levels in zip(*cells, strict=True))
