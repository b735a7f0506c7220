"""A model in the file's own units and names."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import OFFSET, TARGET, Batch
from streamgd.features.target import spelt
from streamgd.features.terms import JOINT, Term
from streamgd.model.fit import Fit
from streamgd.solvers.newton import Newton
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.statistics import TOTAL
from streamgd.solvers.weights import CENTER, FILL, INVERSE

Feature = dict[str, Any]
_UNNAMED = ("intercept", "unseen level", "hashed")


class Report:
    """Features are the entries of `show --json`, which docs/model-format.md describes."""

    def __init__(self, fit: Fit, errors: bool = True) -> None:
        self.fit, self.encoder, self.layout = fit, fit.encoder, fit.encoder.layout()
        solver = fit.started
        self.weights, self.statistics = solver.weights(self.layout), solver.statistics
        self.outputs = self.encoder.target.sorted_labels() if fit.loss.outputs > 1 else [0]
        self.classes = [spelt(self.encoder.target.labels[k]) for k in self.outputs] if fit.loss.outputs > 1 else [None]
        self.uncertainty = solver.uncertainty(self.layout) if errors and isinstance(solver, Newton) else None
        if self.uncertainty:
            from scipy import special

            self.reach = float(special.stdtrit(min(self.uncertainty.freedom, 1e15), 0.975))
        self.places: dict[int, tuple[Feature, float]] = {}
        self.total = (solver.counter("seen") if isinstance(solver, SGD) else self.statistics.weight) or 1.0

    def features(self) -> Iterator[Feature]:
        yield from self._numbers()
        sparse, extras = self.encoder.terms.sparse, [Term(name) for name in self.encoder.extras]
        owners, vocabulary = [term.name for term in sparse + extras], self.encoder.vocabulary
        named = zip(sparse + extras, vocabulary.slots(owners), vocabulary.levels(owners), strict=True)
        for c, (term, slots, levels) in enumerate(named):
            unseen = self.weights.unseen[c] if c < len(sparse) else np.zeros(self.fit.loss.outputs)
            yield from self._levels(term, slots, levels.to_pylist(), unseen)
        if hashed := vocabulary.hashed:
            weights = self.weights.sparse[hashed.start : hashed.stop, self.outputs]
            yield {"name": "hashed levels", "kind": "hashed", "weights": weights.T.tolist()}

    def _numbers(self) -> Iterator[Feature]:
        weights, terms, width = self.weights, self.encoder.terms.dense, self.layout.width
        slopes = (weights.dense * weights.scaling[INVERSE]).T
        standard = self.statistics.scaling(centered=True, standardized=True)
        slopes[0] = weights.dense[:, 0] - weights.scaling[CENTER, 1:] @ slopes[1:]
        yield self._feature("intercept", "intercept", slopes[0], 0)
        for j, (term, item) in enumerate(((t, item) for t in terms for item in enumerate(t.labels)), start=1):
            kind, (index, label) = "product" if len(term.numbers) > 1 else term.numbers[0].kind, item
            where = _columns(term) | ({"index": index} if kind == "vector" else {})
            unit = {"unit": "day", "origin": "1970-01-01T00:00:00Z"} if kind == "time" else {}
            effect = self._effect(slopes[j], 1 / standard[INVERSE, j] if standard[INVERSE, j] else 0.0)
            flagged = (slot := self.layout.flags[j]) >= 0 and weights.counts[slot] > 0
            about = where | {"fill": float((standard if flagged else weights.scaling)[FILL, j])} | unit | effect
            (feature := self._feature(label, kind, slopes[j], j)).update(about)
            yield feature
            if flagged:
                flag = weights.sparse[slot] + slopes[j] * (weights.scaling[FILL, j] - standard[FILL, j])
                share = 1 - self.statistics.moments[TOTAL, j] / self.statistics.weight
                about = where | self._effect(flag, math.sqrt(max(0, share * (1 - share))))
                yield self._feature(f"{label} is missing", "missing", flag, width + slot) | about

    def _levels(self, term: Term, slots: Array, levels: list[str], unseen: Array) -> Iterator[Feature]:
        weights, numeric = self.weights, bool(self.encoder.extras.get(term.name))
        scale, where = self.encoder.extra_scale(term.name) if numeric else term.scale, _columns(term)
        shares = np.minimum(1, weights.counts[slots] / self.total)
        distances = (weights.sparse[slots] - unseen)[:, self.outputs]
        outputs = np.abs(distances).argmax(axis=1)
        effects = distances[np.arange(len(slots)), outputs] * np.sqrt(shares)
        rows = zip(levels, slots.tolist(), shares.tolist(), effects.tolist(), outputs.tolist(), strict=True)
        for level, slot, share, effect, output in sorted(rows):
            if share:
                parts = level.split(JOINT, 1) if len(term.texts) > 1 else [level]
                name = term.name if numeric else _level_name(term, parts)
                kind = "sparse number" if numeric else "slope of a level" if term.numbers else "level"
                about = {} if numeric else {"level": [p or None for p in parts] if len(parts) > 1 else level or None}
                feature = self._feature(name, kind, weights.sparse[slot], self.layout.width + slot, scale)
                yield feature | where | about | {"effect": effect, "output": output}
        if not numeric:
            hashed = {"hashed": self.encoder.vocabulary.overflows(term.name), "scale": scale}
            yield self._feature(f"{term.name} is new", "unseen level", unseen, None, scale) | where | hashed

    def _effect(self, weights: Array, spread: float) -> dict[str, Any]:
        output = int(np.abs(weights[self.outputs]).argmax())
        return {"effect": float(weights[self.outputs[output]] * spread), "output": output}

    def _feature(self, name: str, kind: str, weights: Array, place: int | None, scale: float = 1.0) -> Feature:
        values = weights.tolist()
        feature = {"name": name, "kind": kind, "weights": [values[k] / scale for k in self.outputs]}
        if place is not None:
            self.places[place] = feature, scale
        if self.uncertainty and place is not None:
            errors = [
                None if math.isnan(e) else e for e in (self.uncertainty.errors[place, self.outputs] / scale).tolist()
            ]
            pairs = zip(feature["weights"], errors, strict=True)
            intervals = [None if e is None else [w - self.reach * e, w + self.reach * e] for w, e in pairs]
            feature |= {"standard_errors": errors, "intervals": intervals}
        return feature

    def terms(self, row: Batch, output: int) -> list[tuple[str, float, float]]:
        """The name, value and weight of each feature that one row uses. Their products add up to its margin."""
        width, k = row.width, self.outputs.index(output)
        features, [values] = list(self.features()), row.values
        unseen = [f for f in features if f["kind"] == "unseen level"]
        terms = [
            ("intercept", 1.0, features[0]["weights"][k]),
            *[("offset", values[OFFSET], 1.0)] * bool(values[OFFSET]),
        ]
        for j, value in enumerate(values[TARGET + 1 : TARGET + width].tolist(), start=1):
            feature = self.places[j][0]
            terms.append((feature["name"], feature["fill"] if math.isnan(value) else value, feature["weights"][k]))
            if math.isnan(value) and row.flags[j] >= 0 and width + row.flags[j] in self.places:
                flag = self.places[width + row.flags[j]][0]
                terms.append((flag["name"], 1.0, flag["weights"][k]))
        amounts = values[TARGET + width :].tolist()
        for c, (slot, amount) in enumerate(
            zip(row.levels[0], [1.0] * (row.levels.size - len(amounts)) + amounts, strict=True)
        ):
            if slot in self.encoder.vocabulary.hashed:
                terms.append(("a hashed level", amount, self.weights.sparse[slot, output]))
            elif slot >= 0 and width + slot in self.places:
                feature, scale = self.places[width + slot]
                terms.append((feature["name"], amount * scale, feature["weights"][k]))
            elif c < len(self.weights.unseen):
                terms.append((unseen[c]["name"], amount, self.weights.unseen[c, output]))
        return terms

    def by_class(self, features: list[Feature], key: str) -> Any:
        """The `key` of each named feature, and with several classes that for each class."""
        named = [feature for feature in features if feature["kind"] not in _UNNAMED]
        return self.each_class([{f["name"]: f[key][k] for f in named} for k in range(len(self.outputs))])

    def each_class(self, values: list[Any]) -> Any:
        return values[0] if self.fit.loss.outputs == 1 else dict(zip(self.classes, values, strict=True))

    def everything(self) -> dict[str, Any]:
        intercept, *features = self.features()
        result = summary(self.fit) | {"intercept": self.each_class(intercept["weights"])}
        result["coefficients"] = self.by_class(features, "weights")
        if self.uncertainty:
            for key in ("standard_errors", "intervals"):
                result[key] = self.by_class([intercept | {"kind": ""}, *features], key)
            aliased = [f for f in features if f["kind"] == "level" and not any(f["standard_errors"])]
            references: dict[str, list[Any]] = {}
            for feature in aliased:
                references.setdefault(feature["column"], []).append(feature["level"])
            result["reference_levels"] = references
        return result | {"features": [intercept, *features], "history": self.fit.history}


def summary(fit: Fit) -> dict[str, Any]:
    """What was learned from what, without the weights."""
    encoder, solver, tally, loss = fit.encoder, fit.started, fit.tally, fit.loss
    target, vocabulary = encoder.target, encoder.vocabulary
    columns = [{"name": column.name, "kind": column.kind} for column in encoder.columns]
    columns += [{"name": f"{i.first}:{i.second}", "kind": "interaction"} for i in encoder.interactions]
    sizes = {name: {"levels": int(vocabulary.sizes[owner])} for name, owner in vocabulary.owners.items()}
    result = {"target": target.column.name, "loss": loss.name, "link": loss.link.name, "solver": solver.name}
    details: dict[str, Any] = {loss.option: loss.parameter} if loss.option else {}
    if loss.classifies:
        details["labels"] = [target.labels[n] for n in target.sorted_labels()]
    if len(target.labels) == 2:
        details["positive"] = target.labels[target.positive_position()]
    if isinstance(solver, SGD):
        details |= {"rule": solver.method.rule, "schedule": solver.method.schedule, "wild": solver.counter("wild")}
    else:
        details["converged"] = bool(solver.converged)
    return result | details | {
        "finished": fit.job is None,
        "step": solver.step,
        "epochs": tally.epochs,
        "rows": fit.rows,
        "rows_seen": fit.rows_seen,
        "rows_read": tally.rows_read,
        "rows_held_out": tally.held_out,
        "rows_skipped": tally.skipped,
        "training_loss": tally.loss,
        "holdout_loss": tally.holdout_loss,
        "columns": [column | sizes.get(column["name"], {}) for column in columns],
        "weight": encoder.weight,
        "offset": encoder.offset,
        "notes": fit.notes,
    }  # fmt: skip


def _columns(term: Term) -> dict[str, Any]:
    parts = [column.name for column in (*term.texts, *term.numbers)]
    return {"column": term.name} | ({"parts": parts} if len(parts) > 1 else {})


def _level_name(term: Term, levels: list[str]) -> str:
    names = [column.name for column in term.texts] or [term.name]
    parts = [f"{name}={level}" if level else f"{name} is missing" for name, level in zip(names, levels, strict=True)]
    return ":".join(parts + [column.name for column in term.numbers])
