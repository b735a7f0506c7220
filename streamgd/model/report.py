"""A model in the file's own units and names."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.batches.batch import TARGET, Batch
from streamgd.core.arrays import Array, from_numpy, to_numpy
from streamgd.core.errors import UsageError
from streamgd.core.notes import note_text
from streamgd.features.terms.term import Feature, NamedTerm
from streamgd.model.effects import effects
from streamgd.model.error_kinds import reported_weights
from streamgd.model.fitted import Fitted
from streamgd.objective.links import LOG
from streamgd.solvers.statistics import TOTAL
from streamgd.solvers.weights import CENTER, FILL, INVERSE
from streamgd.values.events import spelt

_UNNAMED = ("intercept", "unseen level", "hashed", "curve", "surface")


class Report:
    """Features are the entries of `show --json`, which docs/model-format.md describes."""

    def __init__(self, fit: Fitted, errors: bool = True) -> None:
        self.fit, self.encoder, self.layout = fit, fit.encoder, fit.encoder.layout()
        self.weights, self.statistics = reported_weights(fit), fit.outcome.statistics
        self.outputs = self.encoder.target.sorted_labels() if fit.loss.outputs > 1 else [0]
        self.classes = [spelt(self.encoder.target.labels[k]) for k in self.outputs] if fit.loss.outputs > 1 else [None]
        self.inference = None
        if errors:
            from streamgd.model.inference import Inference

            self.inference = Inference(fit)
        self.ratio = None
        """What the exponential of a coefficient is called."""
        if fit.loss.likelihood and (fit.loss.classifies or fit.loss.link is LOG):
            self.ratio = "odds ratio" if fit.loss.classifies else "relativity"
        self.places: dict[int, tuple[Feature, float]] = {}
        self.grids: dict[int, Feature] = {}
        self.passed_over = Counter[str]()
        """How many features were left out, by their kind, or as "absorbed"."""
        self.total = fit.outcome.evidence or 1.0

    def features(self, most: int | None = None) -> Iterator[Feature]:
        """Each has a name of its own. Columns keep theirs, and a made-up name that is taken goes in brackets.

        With `most`, a term gives only those that a short table might list. `passed_over` counts the others.
        """
        self.passed_over.clear()
        columns, used = {column.name for column in self.encoder.columns}, set()
        for feature in self._features(most):
            own = feature["name"] == feature.get("column") and "parts" not in feature
            while feature["name"] in used or (feature["name"] in columns and not own):
                feature["name"] = f"({feature['name']})"
            used.add(feature["name"])
            yield feature

    def _features(self, most: int | None) -> Iterator[Feature]:
        yield from self._dense()
        yield from self._smooth()
        encoder, vocabulary = self.encoder, self.encoder.vocabulary
        terms: list[NamedTerm] = [*encoder.factors, *encoder.sparse]
        owners = [term.name for term in terms]
        for c, (term, indices, levels) in enumerate(
            zip(terms, vocabulary.indices(owners), vocabulary.levels(owners), strict=True)
        ):
            unseen = self.weights.unseen[c] if c < len(encoder.factors) else np.zeros(self.fit.loss.outputs)
            yield from self._named(term, indices, levels, unseen, most)
            if c < len(encoder.factors):
                about: Feature = encoder.factors[c].unseen() | {
                    "hashed": vocabulary.overflows(term.name),
                    "caseless": term.caseless,
                    "degrees_of_freedom": self._degrees_of_freedom(len(encoder.smooths) + c),
                }
                yield self._weighted(about, unseen, None, about["scale"])
        if most is None and (hashed := vocabulary.hashed):
            weights = self.weights.sparse[hashed.start : hashed.stop, self.outputs]
            yield {"name": "hashed levels", "kind": "hashed", "weights": weights.T.tolist()}

    def _dense(self) -> Iterator[Feature]:
        weights, width = self.weights, self.layout.width
        slopes = (weights.dense * weights.scaling[INVERSE]).T
        standard = self.statistics.scaling(centered=True, standardized=True)
        slopes[0] = weights.dense[:, 0] - weights.scaling[CENTER, 1:] @ slopes[1:]
        yield self._weighted({"name": "intercept", "kind": "intercept"}, slopes[0], 0)
        for j, about in enumerate(self.encoder.features, start=1):
            effect = self._effect(slopes[j], 1 / standard[INVERSE, j] if standard[INVERSE, j] else 0.0)
            flagged = (index := self.layout.flags[j]) >= 0 and weights.counts[index] > 0
            fill = float((standard if flagged else weights.scaling)[FILL, j])
            yield self._weighted(about | {"fill": fill} | effect, slopes[j], j)
            if flagged:
                flag = weights.sparse[index] + slopes[j] * (weights.scaling[FILL, j] - standard[FILL, j])
                share = 1 - self.statistics.moments[TOTAL, j] / self.statistics.weight
                where = {key: about[key] for key in ("column", "parts", "index") if key in about}
                effect = self._effect(flag, math.sqrt(max(0, share * (1 - share))))
                missing = {"name": f"{about['name']} is missing", "kind": "missing"}
                yield self._weighted(missing | where | effect, flag, width + index)

    def _smooth(self) -> Iterator[Feature]:
        """One entry for each grid. Its weights and shares have the grid's shape."""
        moments = self.statistics.moments
        shares = {f["name"]: share for f, share in zip(self.encoder.features, moments[TOTAL, 1:], strict=True)}
        for n, (term, start) in enumerate(zip(self.encoder.smooths, self.encoder.starts, strict=True)):
            own = slice(start, start + term.size)
            counts, feature = self.weights.counts[own], term.feature()
            feature |= {
                "weights": self.weights.sparse[own, self.outputs].T.reshape(-1, *term.shape).tolist(),
                "shares": (counts / (counts.sum() or 1)).reshape(term.shape).tolist(),
                "share": float(shares.get(feature["column"], moments[TOTAL, 0]) / (moments[TOTAL, 0] or 1)),
                "degrees_of_freedom": self._degrees_of_freedom(n),
            }
            self.grids[self.layout.width + start] = feature
            yield feature

    def _degrees_of_freedom(self, term: int) -> float | None:
        """Return those of a shrunk term, counting the curves first and then the factors."""
        freedoms = self.fit.outcome.freedoms
        return float(freedoms[term]) if term < len(freedoms) and np.isfinite(freedoms[term]) else None

    def _named(
        self, term: NamedTerm, indices: Array, levels: pa.Array, unseen: Array, most: int | None
    ) -> Iterator[Feature]:
        weights = self.weights
        shares = np.minimum(1, weights.counts[indices] / self.total)
        distances = (weights.sparse[indices] - unseen)[:, self.outputs]
        outputs = np.abs(distances).argmax(axis=1)
        effects = distances[np.arange(len(indices)), outputs] * np.sqrt(shares)
        wanted = shares > 0
        if most is not None and wanted.any():
            kind = "absorbed" if term.name in self.encoder.absorbed else term.feature(levels[0].as_py())["kind"]
            notable = self._notable(indices, effects, wanted & term.legible(levels), most)
            self.passed_over[kind] += int(np.count_nonzero(wanted & ~notable))
            wanted = notable
        import pyarrow.compute as pc

        chosen = np.flatnonzero(wanted)
        chosen = chosen[to_numpy(pc.sort_indices(levels.take(from_numpy(chosen))))]
        names, places = levels.take(from_numpy(chosen)).to_pylist(), self.layout.width + indices
        columns = (values[chosen].tolist() for values in (places, shares, effects, outputs))
        rows = zip(names, weights.sparse[indices[chosen]], *columns, strict=True)
        for level, own, place, share, effect, output in rows:
            about = term.feature(level) | {"share": share, "effect": effect, "output": output}
            yield self._weighted(about, own, place, term.scale_of(level))

    def _notable(self, indices: Array, effects: Array, among: Array, most: int) -> Array:
        """Which have errors, one of the largest effects, or one of an output's greatest or least weights."""
        if len(places := np.flatnonzero(among)) <= most:
            return among
        uncertainty = self.inference and self.inference.uncertainty
        with_errors: Any = (
            np.setdiff1d(uncertainty.estimates.shown, uncertainty.estimates.shrunk) if uncertainty else []
        )
        notable = among & np.isin(self.layout.width + indices, with_errors)
        weights = self.weights.sparse[indices[places]].T
        for scores in chain([-np.abs(effects[places])], weights, map(np.negative, weights)):
            notable[places[np.argpartition(scores, most)[:most]]] = True
        return np.asarray(notable)

    def _effect(self, weights: Array, spread: float) -> dict[str, Any]:
        output = int(np.abs(weights[self.outputs]).argmax())
        return {"effect": float(weights[self.outputs[output]] * spread), "output": output}

    def _weighted(self, about: Feature, weights: Array, place: int | None, scale: float = 1.0) -> Feature:
        values = weights.tolist()
        feature = about | {"weights": [values[k] / scale for k in self.outputs]}
        if place is not None:
            self.places[place] = feature, scale
        if about.get("column") in self.encoder.absorbed:
            feature["absorbed"] = True
        if self.inference and place is not None:
            feature |= self.inference.about(place, feature["weights"], self.outputs, scale)
        return feature

    def contributions(self, row: Batch, output: int) -> list[tuple[str, float, float]]:
        """The name, value and weight of each feature that one row uses. Their products add up to its margin."""
        width, k = row.width, self.outputs.index(output)
        features, [values] = list(self.features()), row.values
        unseen = [f for f in features if f["kind"] == "unseen level"]
        parts = [(features[0]["name"], 1.0, features[0]["weights"][k])]
        parts += [("offset", float(row.offset[0]), 1.0)] * bool(row.offset[0])
        for j, value in enumerate(values[TARGET + 1 : TARGET + width].tolist(), start=1):
            feature = self.places[j][0]
            parts.append((feature["name"], feature["fill"] if math.isnan(value) else value, feature["weights"][k]))
            if math.isnan(value) and row.flags[j] >= 0 and width + row.flags[j] in self.places:
                flag = self.places[width + row.flags[j]][0]
                parts.append((flag["name"], 1.0, flag["weights"][k]))
        multipliers = values[TARGET + width :].tolist()
        amounts = [1.0] * (row.levels.size - len(multipliers)) + multipliers + row.sparse.values.tolist()
        for c, (index, amount) in enumerate(zip([*row.levels[0], *row.sparse.indices], amounts, strict=True)):
            if index in self.encoder.vocabulary.hashed:
                parts.append(("a hashed level", amount, self.weights.sparse[index, output]))
            elif index >= 0 and width + index in self.places:
                feature, scale = self.places[width + index]
                parts.append((feature["name"], amount * scale, feature["weights"][k]))
            elif c < len(self.weights.unseen):
                parts.append((unseen[c]["name"], amount, self.weights.unseen[c, output]))
        for grid in self.layout.grids:
            own = (row.sparse.indices >= grid.start) & (row.sparse.indices < grid.start + grid.size)
            value = row.sparse.values[own] @ self.weights.sparse[row.sparse.indices[own], output]
            parts.append((self.grids[width + grid.start]["name"], 1.0, float(value)))
        return parts

    def place_by_name(self) -> dict[str, int]:
        """Where the coefficients of the features so far begin."""
        places = {feature["name"]: place for place, (feature, _) in self.places.items()}
        return places | {feature["name"]: place for place, feature in self.grids.items()}

    def by_class(self, features: list[Feature], key: str) -> Any:
        """The `key` of each named feature, and with several classes that for each class."""
        named = [feature for feature in features if feature["kind"] not in _UNNAMED and key in feature]
        return self.each_class([{f["name"]: f[key][k] for f in named} for k in range(len(self.outputs))])

    def each_class(self, values: list[Any]) -> Any:
        return values[0] if self.fit.loss.outputs == 1 else dict(zip(self.classes, values, strict=True))

    def everything(self, covariance: bool = False) -> dict[str, Any]:
        intercept, *features = self.features()
        result = summary(self.fit) | {"intercept": self.each_class(intercept["weights"])}
        result["coefficients"] = self.by_class(features, "weights")
        assert self.inference
        result |= self.inference.summary()
        if self.ratio:
            by_class = result["coefficients"].values() if self.fit.loss.outputs > 1 else [result["coefficients"]]
            ratios = [dict(zip(own, map(exponential, own.values()), strict=True)) for own in by_class]
            result["odds_ratios" if self.fit.loss.classifies else "relativities"] = self.each_class(ratios)
        if covariance:
            result["covariance"] = self.covariance()
        if self.inference.uncertainty:
            for key in ("standard_errors", "intervals", "p_values"):
                result[key] = self.by_class([intercept | {"kind": ""}, *features], key)
            references: dict[str, list[Any]] = {}
            for feature in filter(is_reference, features):
                references.setdefault(feature["column"], []).append(feature["level"])
            result["reference_levels"] = references
            result["posterior"] = [feature["name"] for feature in features if "posterior" in feature]
        if self.layout.grids:
            result["terms"] = [effect.summary() for effect in effects(features)]
        return result | {"features": [intercept, *features], "history": self.fit.results.curves()}

    def table(self) -> list[dict[str, Any]]:
        """A row for each coefficient and class. What a coefficient lacks is None."""
        rows = []
        for feature in (feature for feature in self.features() if feature["kind"] not in _UNNAMED[1:]):
            for k, label in enumerate(self.classes):
                error, interval, p = (
                    feature[key][k] if key in feature else None for key in ("standard_errors", "intervals", "p_values")
                )
                values = {"coefficient": feature["weights"][k]} | dict(
                    zip(("lower", "upper"), interval or (None, None), strict=True)
                )
                row = {"name": feature["name"]} | ({} if label is None else {"class": label})
                row |= values | {"standard_error": error, "p_value": p, "posterior": "posterior" in feature}
                if self.ratio:
                    names = (self.ratio.replace(" ", "_") + end for end in ("", "_lower", "_upper"))
                    row |= {
                        name: None if v is None else exponential(v)
                        for name, v in zip(names, values.values(), strict=True)
                    }
                rows.append(row)
        return rows

    def covariance(self) -> dict[str, dict[str, float]]:
        """Among the coefficients that have errors, by name. With several classes, the class comes before that."""
        if not (self.inference and self.inference.uncertainty):
            raise UsageError(f"The model has no covariance. {self.inference and self.inference.why_none}")
        list(self.features())
        names, positions, scales = [], [], []
        for place, (feature, scale) in self.places.items():
            for output, label, error in zip(
                self.outputs, self.classes, feature.get("standard_errors", ()), strict=False
            ):
                if error is not None:
                    names.append(feature["name"] if label is None else f"{label}: {feature['name']}")
                    positions.append(self.inference.positions[place] * len(self.outputs) + output)
                    scales.append(scale)
        matrix = self.inference.covariance[np.ix_(positions, positions)] / np.outer(scales, scales)
        return {name: dict(zip(names, row, strict=True)) for name, row in zip(names, matrix.tolist(), strict=True)}


def exponential(coefficient: float) -> float:
    return math.exp(min(coefficient, 700))


def is_reference(feature: Feature) -> bool:
    """Whether it is a level, or a level's slope, that the others are measured against."""
    return "level" in feature and "intervals" in feature and not any(feature["intervals"])


def summary(fit: Fitted) -> dict[str, Any]:
    """What was learned from what, without the weights."""
    encoder, outcome, results, loss = fit.encoder, fit.outcome, fit.results, fit.loss
    target, vocabulary = encoder.target, encoder.vocabulary
    columns = {tuple(column.items()): column for term in encoder.terms if (column := term.summary())}.values()
    sizes = {name: {"levels": int(vocabulary.sizes[owner])} for name, owner in vocabulary.owners.items()}
    result = {"target": target.column.name, "loss": loss.name, "link": loss.link.name, "solver": outcome.solver}
    details: dict[str, Any] = {loss.option: loss.parameter} if loss.option else {}
    if loss.classifies:
        details["labels"] = [target.labels[n] for n in target.sorted_labels()]
    if len(target.labels) == 2:
        details["positive"] = target.labels[target.positive_position()]
    if loss.classifies and not loss.likelihood:
        details["calibration"] = list(outcome.calibration)
    details |= outcome.details
    progressive, constant = results.progressive.means() if results.progressive else (None, None)
    return result | details | {
        "finished": fit.finished,
        "step": outcome.step,
        "epochs": results.epochs,
        "rows": results.rows,
        "rows_seen": results.rows_seen,
        "rows_read": results.rows_read,
        "rows_held_out": results.held_out,
        "rows_skipped": results.skipped,
        "ignored_keys": results.ignored,
        "training_loss": results.loss,
        "training_loss_rows": results.loss_rows,
        "holdout_loss": results.holdout_loss,
        "progressive_loss": progressive,
        "progressive_baseline": constant,
        "columns": [column | sizes.get(column["name"], {}) for column in columns],
        "curves": list(dict.fromkeys(t.columns[0].name for t in encoder.smooths if len(t.columns) == 1)),
        "weight": encoder.weight,
        "weight_kind": results.weight_kind,
        "offset": encoder.offset,
        "cluster_by": encoder.group and encoder.group.name,
        "absorbed": encoder.absorbed,
        "notes": [*map(note_text, results.notes)],
    }  # fmt: skip
