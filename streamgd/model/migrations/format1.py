"""Format 1 as format 2."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.codec import pack_triangle
from streamgd.model.file import Contents, ModelFile
from streamgd.model.migrations.format1_sgd import upgraded
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.weights import Weights

_JOINT = "\x1f"
_PLACE = "first_read rows learned shuffles round_size spool spool_path needs_spool adopted cursor batch row"


def migrate(file: ModelFile) -> Contents:
    """It was a dump of classes, each object tagged with its class under "$"."""
    old = _built(file.header, file)
    tally, job, solver = old["tally"], old["job"], old["solver"]
    notes = [*map(_note, old["notes"])]
    return {
        "options": old["options"] | {"latest_year": 2068},
        "features": _features(old["encoder"]),
        "results": _untagged(tally) | {"history": old["history"], "notes": notes},
        "learning": solver and (_sgd(old) if solver["$"] == "SGD" else _full_pass(solver, job)),
        "files": [],
        "job": job and _job(job),
    }


def as_format_1_predicted(outcome: Outcome, layout: Layout) -> Outcome:
    """It stored no weight for an unseen level of a full-pass fit, which was the mean of the column's weights."""
    if "converged" not in outcome.details:
        return outcome
    weights = outcome.weights
    unseen = np.zeros_like(weights.unseen)
    for c, group in enumerate(layout.groups[:-1]):
        if len(seen := group[weights.counts[group] > 0]):
            unseen[c] = np.average(
                weights.sparse[seen], axis=0, weights=None if seen[200:].size else weights.counts[seen]
            )
    return replace(
        outcome,
        weights=Weights.of(weights.scaling, weights.dense, weights.sparse.copy(), unseen, weights.counts, layout),
    )


def _built(value: Any, file: ModelFile) -> Any:
    if isinstance(value, list):
        return [_built(item, file) for item in value]
    if not isinstance(value, dict):
        return value
    if value["$"] == "array":
        return file.array(value)
    return {key: _built(item, file) for key, item in (value["items"] if value["$"] == "dict" else value).items()}


def _untagged(old: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in old.items() if key != "$"}


def _job(old: dict[str, Any]) -> dict[str, Any]:
    scoring = old["stage"] == "scoring"
    return {
        **{key: old[key] for key in ("options", "fingerprint", "on_cluster")},
        "stage": "solving",
        # Held-out rows were spooled with negated weights, so such a spool is made again.
        "place": {key: old[key] for key in _PLACE.split()}
        | ({"spool_path": None} if old["options"]["holdout"] else {}),
        "partial": old["scores"] if scoring else None,
    }


def _full_pass(old: dict[str, Any], job: dict[str, Any] | None) -> dict[str, Any]:
    return _fit(old) | {"scanned": not job or job["stage"] != "survey"}


def _fit(stored: dict[str, Any]) -> dict[str, Any]:
    """`stored` is the solver's part of the header, with its arrays read. Each object has its class under "$"."""
    objective = stored["objective"]
    state = {
        "solver": stored["$"].lower(),
        "loss": _picked(objective["loss"], "name parameter outputs"),
        **_picked(objective, "l1 l2 intercept standardize"),
        "limits": _picked(stored["limits"], "epochs max_steps tol stop_loss"),
        "basis": _picked(stored["basis"], "origin dependent mixes"),
        "statistics": _picked(stored["statistics"], "origin moments counts classes rows") | {"usual": np.zeros(0)},
        "coefficients": stored["point"],
        **{key: _quadratic(stored[key]) for key in ("running", "best", "earlier") if stored[key]},
        **_picked(stored, "strengths step passes first_loss done converged"),
        "variances": np.zeros(0),
        "freedoms": np.zeros(0),
        "reshrinks": stored["step"],
        "confounding": None,
        "directions": np.zeros((0, 0)),
        "last_pulled": 0,
        "may_refine": stored.get("may_refine", True),
        "earlier_classes": np.zeros(0),
        "class_offsets": np.zeros(0),
        "approximate": bool(stored["earlier"]) and objective["loss"]["name"] != "squared",
    }
    if stored["done"]:
        del state["running"]
    match state["solver"]:
        case "newton":
            return state | _picked(stored, "promise stride") | {"information": stored["fisher"]}
        case "lbfgs":
            return state | _picked(stored, "steps changes")
    return state | _picked(stored, "rate")


def _picked(stored: dict[str, Any], keys: str) -> dict[str, Any]:
    return {key: stored[key] for key in keys.split()}


def _quadratic(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "coefficients": stored["point"],
        **_picked(stored, "totals gradient diagonal"),
        "curvature": pack_triangle(stored["matrix"]),
        "constants": np.zeros(0, np.int64),
        "products": np.zeros((0, 0)),
        "blocks": np.zeros((0, 0, 0)),
    }


def _sgd(old: dict[str, Any]) -> dict[str, Any]:
    objective, job = old["solver"]["objective"], old["job"]
    progress: dict[str, Any] = {"epochs": old["tally"]["epochs"]}
    if job:
        progress |= {key: job[key] for key in ("last_step", "satisfied", "best_epoch")} | {
            "stage": job["stage"].replace("survey", "scan"),
            "mark": job["curve_mark"],
            "losses": [job["last_score"], old["tally"]["holdout_loss"]],
            "best_losses": job["best_losses"] or [None, None],
        }
    steps, best = (
        part and upgraded(part | {"method": _untagged(part["method"])}) for part in (old["solver"], old["best"])
    )
    return _untagged(objective) | {
        "solver": "sgd",
        "progress": progress,
        "steps": steps,
        "best": best,
        "first_rows": old["first_rows"],
    }


def _features(old: dict[str, Any]) -> dict[str, Any]:
    columns = {column["name"]: _untagged(column) for column in old["columns"]}
    terms = [
        {"kind": "levels" if column["kind"] == "text" else "numbers", "name": name, "columns": [column]}
        | {"optional": name in old["optional"]}
        for name, column in columns.items()
    ]
    for crossing in old["interactions"]:
        parts = sorted((columns[crossing[key]] for key in ("first", "second")), key=lambda part: part["kind"] != "text")
        kinds = [
            {"kind": "product", "fills": [None, None]},
            {"kind": "level slopes", "scale": crossing["scale"], "fill": 0.0},
            {"kind": "level pairs"},
        ]
        named = {"name": f"{crossing['first']}:{crossing['second']}", "columns": parts}
        terms.append(kinds[sum(part["kind"] == "text" for part in parts)] | named)
    if keys := old["extras"]:
        standardized = any(moments and moments[1] for moments in keys.values())
        known = {"known": list(keys), "moments": [moments or [-1, 0] for moments in keys.values()]}
        terms.append({"kind": "keys", "name": _JOINT, "columns": [], "standardized": standardized} | known)
    return {
        "target": {key: value for key, value in _untagged(old["target"]).items() if key != "closed"}
        | {"column": _untagged(old["target"]["column"])},
        "terms": terms,
        "vocabulary": _vocabulary(old["vocabulary"], keys),
        "flags": old["gaps"],
    } | {key: old[key] for key in ("weight", "offset", "ignored")}


def _vocabulary(old: dict[str, Any], keys: dict[str, list[float]]) -> dict[str, Any]:
    """Each sparse key owned its levels. Now one term owns them all, and the key is part of the name."""
    owners, text = list(old["owners"]), old["text"]
    _, owner, index, end = old["names"].T
    if keys:
        spans = zip(owner.tolist(), [0, *end[:-1]], end, strict=True)
        names = [_key_name(owners[n], keys) + text[start:stop].tobytes() for n, start, stop in spans]
        text, end = np.frombuffer(b"".join(names), np.uint8), np.cumsum([len(name) for name in names])
        terms = [name for name in owners if name not in keys]
        owner = np.array([len(terms) if name in keys else terms.index(name) for name in owners])[owner]
        owners = [*terms, _JOINT]
    _, _, size, first_hashed = old["counts"].tolist()
    named = {"terms": owners, "term": owner, "index": index, "end": end, "text": text}
    return {"size": size, "first_hashed": first_hashed, "budget": _untagged(old["budget"])} | named


def _key_name(owner: str, keys: dict[str, list[float]]) -> bytes:
    return (owner + _JOINT * (not keys[owner])).encode(errors="replace") if owner in keys else b""


def _note(text: str) -> dict[str, Any]:
    """Notes were sentences."""
    if match := re.fullmatch(r"Not converged: stopped after pass (\d+)\. Raise (\S+) for the exact fit\.", text):
        return {"code": "not converged", "passes": int(match[1]), "limit": match[2]}
    return {"code": "text", "text": text}
