"""A full-pass solver of model format 1 as the state that `state.restore` takes."""

import numpy as np

from streamgd.solvers.solver import State
from streamgd.solvers.state import packed_triangle


def migrated(stored: State) -> State:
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


def _picked(stored: State, keys: str) -> State:
    return {key: stored[key] for key in keys.split()}


def _quadratic(stored: State) -> State:
    return {
        "coefficients": stored["point"],
        **_picked(stored, "totals gradient diagonal"),
        "curvature": packed_triangle(stored["matrix"]),
        "constants": np.zeros(0, np.int64),
        "products": np.zeros((0, 0)),
        "blocks": np.zeros((0, 0, 0)),
    }
