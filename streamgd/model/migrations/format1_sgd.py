"""Rewrites SGD's state of format 1 as that of format 2, for `format1.py`."""

from typing import Any

import numpy as np


def migrate_sgd(old: dict[str, Any]) -> dict[str, Any]:
    """Return the state of format 2, from the fields of an `SGD` whose `method`, `statistics` and `control` are dicts.

    The numbers that were all in `control` now stand in groups, and what format 1 did not have starts empty.
    """
    control, statistics = old["control"], old["statistics"]
    outputs, _, width = old["dense"].shape
    dense = np.pad(old["dense"], [(0, 0), (0, 2), (0, 0)])
    dense[:, 6] = control["curvature"] * control["seen"]
    return {
        "method": old["method"],
        "course": {
            "shuffled": control["lean"] == 4,
            "last_step": None,
            "measured": bool(control["frozen"]),
            "one_pass": control["one_pass"],
        },
        "initial": old["initial"],
        "origin": statistics["origin"],
        "moments": statistics["moments"],
        "classes": statistics["classes"],
        "surveyed_rows": 0,
        "counters": {
            **{name: control[name] for name in ("step", "rows", "due", "observed", "seen", "loss", "weight")},
            "distinct": min(control["seen"], control["observed"]),
            "averaged": control["seen"],
        },
        "minibatch": {
            "rows": control["waiting"],
            "weight": control["waiting"],
            "mass": control["waiting_mass"],
            "touched": control["touched"],
        },
        "estimates": {
            "squared_gradient": control["squared_slope"],
            **{name: control[name] for name in ("curvature", "dispersion", "unit", "squared_error")},
        },
        "penalties": {name: control[name] for name in ("mass", "shrinkage", "decay")} | {"entry_precision": 0.0},
        "outliers": {"count": control["wild"], "recent": 0.0, "last_row": 0},
        "replay": {"due": 0, "turn": 0},
        "calibration": {"slope": 1.0, "intercept": 0.0, "curvature": 0.0, "by_margin": 0.0, "by_square": 0.0},
        "scaling": old["scaling"],
        "extents": np.zeros(width),
        "multiplier_extents": np.zeros(len(old["levels"])),
        "dense": dense,
        "sparse": list(np.moveaxis(old["sparse"], 2, 0)),
        "levels": old["levels"],
        "unseen": old["unseen"],
        "touched": old["touched"][: control["touched"]],
        "directions": np.zeros((0, width)),
        "along": np.zeros((outputs, 8, 1)),
        "tail": None,
        "earlier": None,
    }
