"""Carrying a model on with other data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.data import Source
from streamgd.data.ledger import Again
from streamgd.errors import DataError, UsageError
from streamgd.features.terms.term import Table
from streamgd.messages import log
from streamgd.model import recipe
from streamgd.model.fit import Fit, Tally
from streamgd.model.notes import Note, listed, note
from streamgd.schema import folded
from streamgd.settings import Settings, flag
from streamgd.solvers import start
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.sgd import starting
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.statistics import TOTAL
from streamgd.training import solvers
from streamgd.training.plan import Plan, encoded, learns_in_survey, most_epochs, planned, sample_for, scores_epochs
from streamgd.training.progress import Progress
from streamgd.training.roles import add_terms, roles_of
from streamgd.training.spool import exists

_FIXED = ("interact", "weight", "offset", "loss", "positive", "quantile", "power", "delta", "intercept", "standardize")
_ADDED_TO = ("ignore", "categorical", "missing")
_INHERITED = (*_FIXED, "features", "l1", "l2", "latest_year", "grow")


def unlearned(source: Source, settings: Settings, earlier: Fit | None) -> tuple[Source | None, list[Any], list[Note]]:
    """The files that a model has yet to learn, its records once it has, and notes on the others."""
    again: Again = "all" if settings.relearn else "changed" if settings.changed_files == "learn" else "none"
    found = source.compare(earlier.files if earlier else (), again)
    if found.changed and settings.changed_files == "error":
        raise DataError(
            f"{listed(found.changed)} changed after the model had learned it, so rows could count twice. Give "
            "--changed-files skip to leave it out, --changed-files learn if all its rows are new, "
            "or train without --warm-start."
        )
    skipped = {"files learned": found.learned, "files changed": found.changed}
    notes = [note(code, count=len(names), names=listed(names)) for code, names in skipped.items() if names]
    return found.unlearned, found.records, notes


def unchanged(fit: Fit, settings: Settings, path: Path) -> Fit:
    """The model of a warm start that has no file to learn."""
    merged = inherited(settings, fit, path)
    for name in ("l1", "l2"):
        if getattr(merged, name) != getattr(fit.settings, name):
            raise UsageError(
                f"{path} has learned all these files. For another {flag(name)}, train without --warm-start."
            )
    return replace(
        fit, job=None, best=None, notes=[n for n in fit.notes if n["code"] not in ("files learned", "files changed")]
    )


def warm_started(source: Source, settings: Settings, fit: Fit, path: Path) -> Plan:
    old, job = fit.started, Progress(**fit.job) if fit.job else None
    merged = inherited(settings, fit, path)
    adopted = job if job and _holds_unread_rows(job, fit) and not settings.on_cluster else None
    steps = recipe.needs_sgd(merged) or (merged.solver == "auto" and isinstance(old, SGD))
    repeats = round(fit.rows_seen / max(1, fit.rows)) if isinstance(old, SGD) else 1
    fit.tally, fit.notes = Tally(fit.rows, fit.rows_seen, ignored=fit.tally.ignored), []
    fit.options, fit.job, fit.best, fit.first_rows = merged.binding(), None, None, None
    if steps:
        fit.as_sgd(merged)
    else:
        fit.solver = _full_pass(merged, fit, adopted is not None)
    if not adopted:  # spooled rows have no room for further columns
        _let_columns_join(source, merged, fit)
    sample = sample_for(fit.encoder, source)
    rows = encoded(fit.encoder, sample)
    if isinstance(solver := fit.started, SGD):
        fit.follow_labels(solver)
        starting.warm_start(solver, rows, fit.encoder.layout())
        if not (job or merged.epochs or merged.max_steps or scores_epochs(merged)):
            # New rows that came up more often than the old ones did would crowd them out.
            fit.options["epochs"] = int(min(max(1, repeats), most_epochs(merged, sample.estimated_rows, True)))
    else:
        solver.place_origins(rows)
    plan = planned(fit, source, settings, replace(sample, complete=sample.complete and not adopted), rows)
    if adopted:
        # A stream's rows that were spooled cannot be read again, so they stay in the job.
        progress = plan.progress
        progress.spool, progress.spool_path, progress.needs_spool = adopted.spool, adopted.spool_path, True
        progress.adopted, progress.learned = True, adopted.learned
        progress.stage, progress.shuffles = "survey", steps and merged.shuffle
        return plan._replace(spool_rows=sample.estimated_rows or 0)
    return plan


def _let_columns_join(source: Source, settings: Settings, fit: Fit) -> None:
    """The data's further columns, and those that have been empty so far and now turn out not to hold numbers."""
    encoder, present = fit.encoder, {folded(name): name for name in source.names}
    lists = {
        key: [n for n in getattr(settings, key) if folded(n) in present]
        for key in ("features", "ignore", "categorical")
    }
    if settings.features and not lists["features"]:
        return
    empty = [name for name in encoder.empty_columns(fit.started.statistics.moments[TOTAL]) if folded(name) in present]
    for column in source.sample(empty, [n for n in empty if n in lists["categorical"]]).columns if empty else ():
        if column.kind != "number":
            encoder.retire(column.name)
    own = set(map(folded, encoder.may_read()))
    roles = roles_of(source, settings.but(**lists, interact=None), [n for key, n in present.items() if key in own])
    before = len(encoder.gaps), len(encoder.factors) - len(encoder.multiplied)
    terms = add_terms(encoder, settings, roles)
    fit.notes += roles.notes
    if terms:
        runs = [Table(run) for run in roles.sample.runs]
        dense = [term for term in encoder.dense if any(term is new for new in terms)]
        columns = [[values for term in dense for values in term.of_table(run)] for run in runs]
        fit.make_room(terms, *before, [_typical(parts) for parts in zip(*columns, strict=True)])
        fit.notes.append(note("joined", columns=listed([repr(column.name) for column in roles.features], 12)))
    encoder.ignored = [
        name for name in dict.fromkeys([*encoder.ignored, *source.names]) if name not in encoder.may_read()
    ]


def _typical(parts: tuple[Array, ...]) -> float:
    values = np.concatenate(parts)
    return float(np.nanmedian(values)) if not np.isnan(values).all() else 0.0


def _holds_unread_rows(job: Progress, fit: Fit) -> bool:
    """Whether a stream's spool has rows that the model does not yet stand for."""
    unlearned = job.shuffles if isinstance(fit.solver, SGD) else not learns_in_survey(fit)
    if not (unlearned and (job.fingerprint is None or job.adopted) and job.spool and job.spool_path):
        return False
    if not (found := exists(Path(job.spool_path))):
        log.warning("The %s rows that the checkpoint had spooled are gone, and only its weights carry on.", job.rows)
    return found


def inherited(settings: Settings, fit: Fit, path: Path) -> Settings:
    """The earlier model's options, and those that are given, where they may differ."""
    old, given, target = fit.settings, settings.given(), fit.encoder.target.column.name
    stored = {name: getattr(old, name) for name in _INHERITED}
    _refuse_differences(
        given | {"target": settings.target}, stored | {"target": target, "loss": fit.loss.name}, fit, path
    )
    if isinstance(fit.solver, SGD) and settings.solver in ("auto", "sgd"):
        same_steps = not given.keys() & {"rule", "schedule", "learning_rate", "t0", "t1"}
        stored |= {name: getattr(old, name) for name in recipe.SGD_OPTIONS if same_steps}
        if old.solver == "sgd":
            given["solver"] = "sgd"
    added = {name: list(dict.fromkeys(getattr(old, name) + getattr(settings, name))) for name in _ADDED_TO}
    added["ignore"] = [name for name in added["ignore"] if name not in settings.features]
    recipe.check(merged := Settings.of(target, **stored | given | added))
    return merged


def _refuse_differences(given: dict[str, Any], stored: dict[str, Any], fit: Fit, path: Path) -> None:
    differing = [n for n in (*_FIXED, "target") if n in given and str(given[n]).casefold() != str(stored[n]).casefold()]
    kinds = {folded(column.name): column.kind for column in fit.encoder.columns}
    features, ignore, categorical = (
        {*map(folded, given.get(name, ()))} for name in ("features", "ignore", "categorical")
    )
    crossed = {folded(column.name) for term in fit.encoder.terms if len(term.columns) > 1 for column in term.columns}
    differing += ["features"] * bool(features and kinds.keys() - features - crossed)
    differing += ["ignore"] * bool(ignore & kinds.keys())
    differing += ["categorical"] * any(kinds.get(name, "text") != "text" for name in categorical)
    if differing:
        raise UsageError(
            f"{flag(differing[0])} differs from that of {path}. Leave it out, or train without --warm-start."
        )


def _full_pass(settings: Settings, fit: Fit, rereads: bool) -> FullPass:
    """What a full-pass solver has learned is kept as a quadratic. From SGD only the weights carry over."""
    old, layout = fit.started, fit.encoder.layout()
    if isinstance(old, SGD):
        fit.follow_labels(old)
    request = solvers.request(settings, recipe.objective(settings, recipe.loss(settings, fit.encoder.target)))
    if isinstance(old, FullPass):
        solver = start.from_solver(request, old, layout, rereads)
    else:
        solver = start.from_weights(request, fit.weights(), old.statistics.origin, layout)
    if not solver.statistics.rows:
        fit.tally.rows = 0
    return solver
