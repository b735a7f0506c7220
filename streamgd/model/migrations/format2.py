"""Rewrites the sections of format 2 as those of format 3.

They differ in how full-pass solvers, their prior, SGD's sparse weights, the covariance and files are stored. The keys
that are read here are format 2's, and must not follow a renaming in the code.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.core.codec import decode, encode, pack_triangle
from streamgd.data.files.partitions import partition_of
from streamgd.data.files.record import FileRecord
from streamgd.features.encoder import Encoder
from streamgd.model.file import Contents
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.method_choice import schur_for
from streamgd.solvers.full_pass.schur import LARGE_EFFECT, Schur
from streamgd.solvers.prior.blocks import curve_blocks, factor_name
from streamgd.solvers.sgd import stored
from streamgd.solvers.sgd.initial_beliefs import set_beliefs
from streamgd.solvers.sgd.settings import Method
from streamgd.solvers.sgd.state import COUNT, SGDState
from streamgd.solvers.sums.quadratic import Quadratic

Stored = dict[str, Any]
_OBJECTIVE = ("loss", "l1", "l2", "intercept", "standardize")
_TOO_FEW_ROWS = "There are too few rows for this many weights, so many models fit them. Try `--l2 auto`."
_SEPARABLE = "The classes are all but separable, so the coefficients are large and unsure."


def migrate(old: Contents) -> Contents:
    """Return the sections of format 3. Those that are given are changed on the way, and are of no further use."""
    results, job, learning = old["results"], old["job"], old["learning"]
    _complete_terms(old["features"], old["options"])
    _list_cluster_columns(old)
    results["notes"] = [_note(note) for note in results["notes"] if note["code"] != "no errors: curves"]
    if (errors := results.get("errors")) and errors["reason"] == "curves":  # the solver now gives classical ones
        errors["reason"] = None if errors["kind"] == "classical" else "not asked"
        errors.pop("totals", None)
    if uncertainty := (results.get("errors") or {}).get("uncertainty"):
        lower = np.zeros((len(uncertainty["estimates"]["kept"]),) * 2)
        lower[np.tri(len(lower), dtype=bool)] = uncertainty["covariance"]
        uncertainty["covariance"] = pack_triangle(lower)
        uncertainty["clusters"] = [uncertainty["clusters"]] if uncertainty["clusters"] else []
    if job:
        job["place"]["by_block"] = True
        job["files"] = _learned_files(job.get("files", []))
        if job["fingerprint"]:
            job["fingerprint"] = [_read_file(*entry) for entry in job["fingerprint"]]
        if job.get("information"):
            job["information"] = _information(job["information"])
    # A pass that is under way starts again if its sums now have another form.
    restarts_pass = bool(job and job["partial"] is not None and job["stage"] == "errors")
    if learning and learning["solver"] in ("sgd", "recursive"):
        learning = learning | {"objective": _pick(learning, *_OBJECTIVE)}
        if learning["solver"] == "sgd":
            learning |= {key: _with_beliefs(learning[key], old) for key in ("steps", "best") if learning[key]}
        else:
            learning["features"] = _with_scales(learning["features"])
    elif learning:
        learning = _FullPassMigration(old).migrate(learning)
        restarts_pass |= bool((learning["fit"].get("running") or {}).get("cells"))
    if restarts_pass:
        job["partial"] = None
        job["place"] |= {"cursor": [], "batch": 0, "bundle": 0, "row": 0}
    model = _outcome(old["model"]) if old.get("model") else None
    return old | {"learning": learning, "model": model, "files": _learned_files(old["files"])}


def _list_cluster_columns(old: Contents) -> None:
    """Turn the one column of clusters into a list, in the features and in the options of the model and its job."""
    features = old["features"]
    column, caseless = features.pop("cluster", None), features.pop("cluster_caseless", False)
    features["cluster_by"] = [{"column": column, "caseless": caseless}] if column else []
    for section in filter(None, (old, old["job"])):
        name = section["options"].get("cluster_by")
        section["options"] = section["options"] | {"cluster_by": [name] if name else []}


def _with_scales(features: Array) -> Array:
    """Return the rule newton's 11 numbers for each feature, from 5. The mean square stands in for the recent scale."""
    wider = np.pad(features, ((0, 6), (0, 0)))
    np.divide(features[2], features[1], out=wider[7], where=features[1] > 0)
    return wider


def _learned_files(records: list[list[Any]]) -> list[list[Any]]:
    """Return the records of files without the digest of the first rows, which each ended with."""
    return [list(FileRecord(*record[:5])) for record in records]


def _read_file(name: str, size: int, modified: int | None, partition: str, digest: str | None) -> list[Any]:
    """Return a file's record from a checkpoint's own, which had digests of smaller pieces."""
    return list(FileRecord(name, partition_of(name), size, modified, digest, excerpt_bytes=1 << 14))


def _complete_terms(features: Stored, options: Stored) -> None:
    """Give the columns the notation that the options state, and let text be matched as it was learned."""
    stated = {"number": {"decimal": options.get("decimal")}, "time": {"date_format": options.get("date_format")}}
    stated["text"] = {"keeps_selectors": True}
    for column in [features["target"]["column"], *(own for term in features["terms"] for own in term["columns"])]:
        column |= stated.get(column["kind"], {})
    for term in features["terms"]:
        if term["kind"] == "words":
            term["plain"] = False


def _pick(record: Stored, *keys: str) -> Stored:
    """Return the items under those of the keys that the record has."""
    return {key: record[key] for key in keys if key in record}


def _with_beliefs(steps: Stored, old: Contents) -> Stored:
    """Return SGD's state with the same weights, of which the rule adaptive now keeps the sparse ones as beliefs."""
    blank = SGDState.blank(1, len(steps["dense"]), len(steps["levels"]), 4)
    steps = steps | {name: getattr(blank, name) for name in ("blocks", "centers", "owners")}
    if steps["method"]["rule"] != "adaptive":
        return steps
    objective = decode(Objective, _pick(old["learning"], *_OBJECTIVE))
    value, _, average, count, *_ = steps["sparse"]
    fields = [count if field == COUNT else np.zeros_like(count) for field in range(Method(**steps["method"]).fields)]
    steps |= {"sparse": fields, "owners": np.zeros(len(count), np.int32), "touched": blank.touched}
    steps["minibatch"]["touched"] = 0
    solver, layout = stored.restore(objective, steps), Encoder.restore(old["features"]).layout()
    solver.resize(layout.size)
    weights = grow_rows(np.where((value == 0) & (objective.l1 > 0), 0.0, average)[: layout.size], layout.size)
    set_beliefs(solver.arrays, weights, None, objective, layout)
    return stored.state_of(solver)


def _note(note: Stored) -> Stored:
    """Return a note under its present code, or as the text that it had if that code now says something else."""
    if text := {"too few rows": _TOO_FEW_ROWS, "separable": _SEPARABLE}.get(note["code"]):
        return {"code": "text", "text": text}
    return note | {"code": "shrunk"} if note["code"] == "penalised" else note


def _outcome(old: Stored) -> Stored:
    """Return the section `model`, whose weights and statistics now stand in groups."""
    weights = _pick(old, "scaling", "dense", "unseen", "counts") | {"sparse": old["indexed"]}
    statistics = _pick(old, "origin", "moments", "classes")
    return old | {"weights": weights, "statistics": statistics, "total_weight": old["evidence"]}


def _information(old: Stored) -> Stored:
    """Return the stored Fisher information, whose `left_out` is now a mask."""
    return old | {"left_out": old["left_out"] > 0, "totals": old["totals"] or [], "complete": not old["factors"]}


class _FullPassMigration:
    """The migration of a full-pass solver, which needs to know the model's features and options."""

    def __init__(self, contents: Contents) -> None:
        self.layout, options = Encoder.restore(contents["features"]).layout(), contents["options"]
        asked = (options.get("errors") or options.get("cluster_by")) and options.get("errors") != "none"
        self.inference = bool(asked or options.get("absorb"))

    def migrate(self, old: Stored) -> Stored:
        """Return the section `learning`. Every kind of step is now the one solver "passes", or "tuning" around it."""
        if old["solver"] == "absorb":
            reduced = _information(old["information"]) if old["information"] else None
            return {
                "solver": "passes",
                "fit": self._absorbed_fit(old),
                "scanned": old["progress"]["scanned"],
                "reduced": reduced,
            }
        new: Stored = {"solver": "passes", "fit": self._fit(old)} | _pick(old, "scanned", "piloted", "path")
        if "tuning" not in old:
            return new | {"fit": self._with_mundlak_pass(new["fit"])} if old["scanned"] else new
        names, search = old["tuning"]["names"], old["tuning"]["search"]
        if search and search["kind"] == "trials":
            trials = search | {"fits": [self._fit(fit) for fit in search["fits"]], "coefficients": old["coefficients"]}
            search = search | {"trials": trials}
        elif search:
            for key in ("folds", "others"):
                search[key] = [_quadratic(sums, old["coefficients"]) for sums in search[key]]
        return new | {
            "solver": "tuning",
            "names": names,
            "search": search | {"name": search["kind"], "names": names} if search else None,
        }

    def _with_mundlak_pass(self, fit: Stored) -> Stored:
        """Return the fit, set to begin a pass that sums cells if L-BFGS had yet to find Mundlak's correction."""
        if (
            fit["method"]["name"] != "lbfgs"
            or fit["progress"]["done"]
            or fit["shrinkage"]["mundlak"]
            or "earlier" in fit
        ):
            return fit
        objective = decode(Objective, fit["objective"])
        if not (schur := schur_for(objective, self.layout, fit["statistics"]["rows"], first_only=True)):
            return fit
        return fit | {"best": None} | self._new_schur_pass(schur, objective, fit["coefficients"])

    def _new_schur_pass(self, schur: Schur, objective: Objective, coefficients: Array) -> Stored:
        """Return the fields of a fit that takes Schur steps, and has summed no row of its pass."""
        sums = Quadratic.empty(coefficients, schur.span(objective, self.layout.width, len(coefficients)))
        return {"method": encode(schur), "running": encode(replace(sums, cells=schur.cells(self.layout)))}

    def _common_fields(self, old: Stored) -> Stored:
        """Return the objective, limits, basis and statistics, which every kind of fit has."""
        statistics = old["statistics"]
        unweighted = statistics["moments"][0, 0] == statistics["rows"]
        return {
            "objective": _pick(old, *_OBJECTIVE) | {"inference": self.inference},
            "limits": old["limits"],
            "basis": old["basis"] | {"intercept": old["intercept"]},
            "statistics": statistics | {"divisor": 1 if unweighted else -1},
        }

    def _fit(self, old: Stored) -> Stored:
        """Return the fit of Newton's method, L-BFGS or gradient descent."""
        coefficients, done = old["coefficients"], old["done"]
        sums = {key: _quadratic(old[key], coefficients) for key in ("running", "best", "earlier") if key in old}
        if done:
            sums.pop("running", None)
        method = {
            "newton": {"name": "cholesky"},
            "lbfgs": {"name": "lbfgs"},
            "bgd": {"name": "bgd", "rate": old.get("rate")},
        }
        progress = {"steps": old["step"]} | _pick(old, "passes", "first_loss", "information", "done", "converged")
        return self._common_fields(old) | sums | {
            "method": method[old["solver"]],
            "shrinkage": self._shrinkage(old),
            "progress": progress,
            **_pick(old, "coefficients", "may_refine", "approximate", "earlier_classes", "class_offsets"),
        }  # fmt: skip

    def _shrinkage(self, old: Stored) -> Stored:
        """Return the prior's variances by block, and why each block is shrunk.

        Format 2 had strengths, the inverses of variances: one for each factor, each sparse term and the rest.
        """
        factors, bags = len(self.layout.groups) - 1, [f"sparse {n}" for n in range(len(self.layout.bags))]
        names = [*map(factor_name, range(factors)), "hashed", *bags, "indicators"]
        strengths = dict(zip(names, old["strengths"], strict=False))
        validated = {name: own for name, own in zip(bags, old.get("validated", ()), strict=False) if own}
        variances = {name: np.array([1 / own]) for name, own in (strengths | validated).items() if own}
        reasons = {name: "validated" if name in validated else "wide" for name in variances}
        curves, left = curve_blocks(self.layout), old["variances"]
        if len(left):
            for block in curves:
                assert block.components is not None
                variances[block.name], left = np.split(left, [len(block.components)])
                reasons[block.name] = "curve"
        found = old["confounding"]
        return {
            "reasons": reasons,
            "variances": variances,
            "degrees_of_freedom": dict(zip([block.name for block in curves], old["freedoms"], strict=False)),
            "mundlak": found if found and not found["directions"].shape[1] else None,
        }

    def _absorbed_fit(self, old: Stored) -> Stored:
        """Return a fit with fixed effects. It kept no sums, so an unfinished one goes on from its best coefficients."""
        progress, layout = old["progress"], self.layout
        coefficients = np.zeros((layout.width + layout.size, 1))
        stored = old["coefficients"] if progress["done"] else old["best"]
        coefficients[: len(stored), 0] = stored
        coefficients[layout.width + np.flatnonzero(old["eventless"])] = -LARGE_EFFECT
        fit = self._common_fields(old) | {"coefficients": coefficients}
        fit["progress"] = {"steps": progress["step"]} | _pick(progress, "passes", "done", "converged")
        if progress["scanned"] and not progress["done"]:
            return fit | self._new_schur_pass(
                Schur([*layout.absorbed]), decode(Objective, fit["objective"]), coefficients
            )
        if progress["done"]:
            return fit | {"method": encode(Schur([*layout.absorbed]))}
        return fit | {"method": {"name": "lbfgs"}, "running": encode(Quadratic.empty(coefficients, 0))}


def _quadratic(old: Stored, coefficients: Any) -> Stored:
    """Return the sums of a pass. Predictions were not summed, and no row is known to have been predicted rightly."""
    totals = np.append(old["totals"], [0.0, old["totals"][1]])
    new = {"coefficients": old.get("coefficients", coefficients), "totals": totals, "matrix": old["curvature"]}
    return new | _pick(old, "gradient", "diagonal", "constants", "blocks")
