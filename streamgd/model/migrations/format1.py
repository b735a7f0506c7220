"""Rewrites a file of format 1 as the sections of format 2.

Format 1 was a dump of that release's objects, each tagged with its class under "$". So the keys that are read here
are that release's field names, and those that are written are format 2's. Neither may follow a renaming in the code.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.codec import pack_triangle
from streamgd.model.file import Contents, ModelFile
from streamgd.model.migrations.format1_sgd import migrate_sgd
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.weights import Weights

_JOINT = "\x1f"  # between a key and its level, and the name of the term that has all keys
_MOST_WEIGHTED_LEVELS = 200  # of more, the mean for an unseen level was not weighted by their rows
_PLACE = "first_read rows learned shuffles round_size spool spool_path needs_spool adopted cursor batch row"
"""The keys of a job that say where in the data it stands."""


def migrate(file: ModelFile) -> Contents:
    """Return the sections of format 2 for a file of format 1."""
    old = _with_arrays(file.header, file)
    tally, job, solver = old["tally"], old["job"], old["solver"]
    notes = [*map(_note, old["notes"])]
    learning = None
    if solver:
        learning = _sgd(old) if solver["$"] == "SGD" else _full_pass(solver, job)
    return {
        "options": old["options"] | {"latest_year": 2068},  # as C's strptime takes a year of two digits
        "features": _features(old["encoder"]),
        "results": _without_tag(tally) | {"history": old["history"], "notes": notes},
        "learning": learning,
        "files": [],
        "job": _job(job) if job else None,
    }


def as_format_1_predicted(outcome: Outcome, layout: Layout) -> Outcome:
    """Return the outcome with the weights that the first release gave to unseen levels, so that predictions stay.

    For a full-pass fit it stored none, and took the mean of the column's weights.
    """
    if "converged" not in outcome.details:
        return outcome
    weights = outcome.weights
    unseen = np.zeros_like(weights.unseen)
    for c, group in enumerate(layout.groups[:-1]):
        if len(seen := group[weights.counts[group] > 0]):
            counts = weights.counts[seen] if len(seen) <= _MOST_WEIGHTED_LEVELS else None
            unseen[c] = np.average(weights.sparse[seen], axis=0, weights=counts)
    return replace(
        outcome,
        weights=Weights.of(weights.scaling, weights.dense, weights.sparse.copy(), unseen, weights.counts, layout),
    )


def _with_arrays(value: Any, file: ModelFile) -> Any:
    """Return a part of the header with its arrays read, and its tagged dicts as plain ones."""
    if isinstance(value, list):
        return [_with_arrays(item, file) for item in value]
    if not isinstance(value, dict):
        return value
    if value["$"] == "array":
        return file.array(value)
    return {key: _with_arrays(item, file) for key, item in (value["items"] if value["$"] == "dict" else value).items()}


def _without_tag(old: dict[str, Any]) -> dict[str, Any]:
    """Return the stored fields without "$", under which format 1 kept the name of their class."""
    return {key: value for key, value in old.items() if key != "$"}


def _job(old: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's section `job`."""
    place = _pick(old, _PLACE)
    if old["options"]["holdout"]:  # held-out rows were spooled with negated weights, so such a spool is made again
        place["spool_path"] = None
    partial = old["scores"] if old["stage"] == "scoring" else None
    return _pick(old, "options fingerprint on_cluster") | {"stage": "solving", "place": place, "partial": partial}


def _full_pass(old: dict[str, Any], job: dict[str, Any] | None) -> dict[str, Any]:
    """Return the section `learning` of Newton's method, L-BFGS or gradient descent."""
    return _fit(old) | {"scanned": not job or job["stage"] != "survey"}


def _fit(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a full-pass solver's state. What format 1 did not have is empty."""
    objective = stored["objective"]
    state = {
        "solver": stored["$"].lower(),
        "loss": _pick(objective["loss"], "name parameter outputs"),
        **_pick(objective, "l1 l2 intercept standardize"),
        "limits": _pick(stored["limits"], "epochs max_steps tol stop_loss"),
        "basis": _pick(stored["basis"], "origin dependent mixes"),
        "statistics": _pick(stored["statistics"], "origin moments counts classes rows") | {"usual": np.zeros(0)},
        "coefficients": stored["point"],
        **{key: _quadratic(stored[key]) for key in ("running", "best", "earlier") if stored[key]},
        **_pick(stored, "strengths step passes first_loss done converged"),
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
            return state | _pick(stored, "promise stride") | {"information": stored["fisher"]}
        case "lbfgs":
            return state | _pick(stored, "steps changes")
    return state | _pick(stored, "rate")


def _pick(stored: dict[str, Any], keys: str) -> dict[str, Any]:
    """Return the items under these keys, which have spaces between them."""
    return {key: stored[key] for key in keys.split()}


def _quadratic(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the sums of a pass: its totals, gradient and curvature."""
    return {
        "coefficients": stored["point"],
        **_pick(stored, "totals gradient diagonal"),
        "curvature": pack_triangle(stored["matrix"]),
        "constants": np.zeros(0, np.int64),
        "products": np.zeros((0, 0)),
        "blocks": np.zeros((0, 0, 0)),
    }


def _sgd(old: dict[str, Any]) -> dict[str, Any]:
    """Return the section `learning` of SGD, with its progress through the epochs, which the job held."""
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
        migrate_sgd(part | {"method": _without_tag(part["method"])}) if part else None
        for part in (old["solver"], old["best"])
    )
    return _without_tag(objective) | {
        "solver": "sgd",
        "progress": progress,
        "steps": steps,
        "best": best,
        "first_rows": old["first_rows"],
    }


def _features(old: dict[str, Any]) -> dict[str, Any]:
    """Return the section `features`, with a term for each column, each crossing, and all sparse keys together."""
    columns = {column["name"]: _without_tag(column) for column in old["columns"]}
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
        texts = sum(part["kind"] == "text" for part in parts)
        terms.append(kinds[texts] | named)
    if keys := old["extras"]:
        standardized = any(moments and moments[1] for moments in keys.values())
        known = {"known": list(keys), "moments": [moments or [-1, 0] for moments in keys.values()]}
        terms.append({"kind": "keys", "name": _JOINT, "columns": [], "standardized": standardized} | known)
    return {
        "target": {key: value for key, value in _without_tag(old["target"]).items() if key != "closed"}
        | {"column": _without_tag(old["target"]["column"])},
        "terms": terms,
        "vocabulary": _vocabulary(old["vocabulary"], keys),
        "flags": old["gaps"],
    } | {key: old[key] for key in ("weight", "offset", "ignored")}


def _vocabulary(old: dict[str, Any], keys: dict[str, list[float]]) -> dict[str, Any]:
    """Return the vocabulary. Each sparse key owned its levels; now one term does, and the key is part of the name."""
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
    return {"size": size, "first_hashed": first_hashed, "budget": _without_tag(old["budget"])} | named


def _key_name(owner: str, keys: dict[str, list[float]]) -> bytes:
    """Return what goes before a level's name: its owner, if that is a sparse key."""
    if owner not in keys:
        return b""
    is_number = bool(keys[owner])  # only those had moments
    return (owner if is_number else owner + _JOINT).encode(errors="replace")


def _note(text: str) -> dict[str, Any]:
    """Return a note, which was a sentence, as a code and its fields."""
    if match := re.fullmatch(r"Not converged: stopped after pass (\d+)\. Raise (\S+) for the exact fit\.", text):
        return {"code": "not converged", "passes": int(match[1]), "limit": match[2]}
    return {"code": "text", "text": text}
