"""Files of earlier formats, as the current one has them."""

import re
from typing import Any

import numpy as np

_JOINT = "\x1f"


def encoder_of_format_1(old: dict[str, Any]) -> dict[str, Any]:
    columns = {column["name"]: column for column in old["columns"]}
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
        terms.append({"kind": "keys", "name": _JOINT, "columns": [], "known": keys, "standardized": standardized})
    return {
        "target": {key: value for key, value in old["target"].items() if key != "closed"},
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
    return {"size": size, "first_hashed": first_hashed, "budget": old["budget"]} | named


def _key_name(owner: str, keys: dict[str, list[float]]) -> bytes:
    return (owner + _JOINT * (not keys[owner])).encode(errors="replace") if owner in keys else b""


def note_of_format_1(text: str) -> dict[str, Any]:
    """Notes were sentences."""
    if match := re.fullmatch(r"Not converged: stopped after pass (\d+)\. Raise (\S+) for the exact fit\.", text):
        return {"code": "not converged", "passes": int(match[1]), "limit": match[2]}
    return {"code": "text", "text": text}
