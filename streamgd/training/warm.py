"""Carrying a model on with other data."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from streamgd.buffers import grown
from streamgd.data import Source
from streamgd.errors import UsageError
from streamgd.model import recipe, storage
from streamgd.model.fit import Fit, Tally
from streamgd.settings import Settings, flag
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.statistics import Statistics
from streamgd.training import solvers
from streamgd.training.job import log
from streamgd.training.plan import Plan, encoded, learns_in_survey, most_epochs, planned, sample_for, scores_epochs
from streamgd.training.progress import Progress
from streamgd.training.spool import exists

_FIXED = (
    *("features", "ignore", "categorical", "interact", "weight", "offset"),
    *("loss", "positive", "quantile", "power", "delta", "intercept", "standardize"),
)
_INHERITED = (*_FIXED, "l1", "l2")


def warm_started(source: Source, settings: Settings, path: Path) -> Plan:
    fit = storage.load(path)
    old, job, encoder = fit.started, Progress(**fit.job) if fit.job else None, fit.encoder
    merged = _merged(settings, fit, path)
    sample = sample_for(encoder, source)
    if isinstance(old, FullPass) and encoder.target.labels[1:]:
        encoder.target.closed = not recipe.needs_sgd(merged)
    rows, layout = encoded(encoder, sample), encoder.layout()
    adopted = job if job and _holds_unread_rows(job, fit) and not settings.scheduler else None
    name = solvers.choose(merged, (layout.width + layout.size) * fit.loss.outputs, sample.estimated_rows)
    if merged.solver == "auto" and not recipe.needs_sgd(merged):
        name = "sgd" if isinstance(old, SGD) else "lbfgs" if name == "sgd" else name
    if name == "sgd" and not (job or merged.epochs or merged.max_steps or scores_epochs(merged)):
        # New rows that came up more often than the old ones did would crowd them out.
        earlier = round(fit.rows_seen / max(1, fit.rows)) if isinstance(old, SGD) else 1
        merged = replace(merged, epochs=int(min(max(1, earlier), most_epochs(merged, sample.estimated_rows, True))))
    fit.options, fit.job, fit.best, fit.first_rows = merged.binding(), None, None, None
    fit.tally = Tally(fit.rows, fit.rows_seen)
    fit.notes = [note for note in fit.notes if note.startswith("Left out")]
    if adopted and name == "newton" and fit.loss.quadratic:
        name = "lbfgs"  # newton would be done after the new rows
    if name == "sgd":
        fit.follow_labels(fit.as_sgd(merged))
    else:
        fit.solver = _full_pass(name, merged, fit, adopted is not None)
    plan = planned(fit, source, settings, replace(sample, complete=sample.complete and not adopted), rows)
    if adopted:
        # A stream's rows that were spooled cannot be read again, so they stay in the job.
        progress = plan.progress
        progress.spool, progress.spool_path, progress.needs_spool = adopted.spool, adopted.spool_path, True
        progress.adopted, progress.learned = True, adopted.learned
        progress.stage, progress.shuffles = "survey", name == "sgd" and merged.shuffle
        return plan._replace(spool_rows=sample.estimated_rows or 0)
    return plan


def _holds_unread_rows(job: Progress, fit: Fit) -> bool:
    """Whether a stream's spool has rows that the model does not yet stand for."""
    unlearned = job.shuffles if isinstance(fit.solver, SGD) else not learns_in_survey(fit)
    if not (unlearned and (job.fingerprint is None or job.adopted) and job.spool and job.spool_path):
        return False
    if not (found := exists(Path(job.spool_path))):
        log.warning("The %s rows that the checkpoint had spooled are gone, and only its weights carry on.", job.rows)
    return found


def _merged(settings: Settings, fit: Fit, path: Path) -> Settings:
    old, given = fit.settings, settings.chosen()
    stored = {name: getattr(old, name) for name in _INHERITED} | {"target": fit.encoder.target.column.name}
    for name in given.keys() & {*_FIXED, "target"}:
        was = fit.loss.name if name == "loss" else stored[name]
        if str(given[name]).casefold() != str(was).casefold():
            raise UsageError(f"{flag(name)} differs from that of {path}. Leave it out, or train without --warm-start.")
    if isinstance(fit.solver, SGD) and settings.solver in ("auto", "sgd"):
        same_steps = not given.keys() & {"rule", "schedule", "learning_rate", "t0", "t1"}
        stored |= {name: getattr(old, name) for name in recipe.SGD_OPTIONS if same_steps}
        stored |= {"solver": old.solver} if old.solver == "sgd" else {}
    merged = Settings.of(**(stored | given | {"target": stored["target"]}))
    recipe.check(merged)
    return merged


def _full_pass(name: str, settings: Settings, fit: Fit, rereads: bool) -> FullPass:
    """What a full-pass solver has learned is kept as a quadratic. From SGD only the weights carry over."""
    old, layout = fit.started, fit.encoder.layout()
    if isinstance(old, SGD):
        fit.follow_labels(old)
    objective, width = recipe.objective(settings, recipe.loss(settings, fit.encoder.target)), layout.width
    if isinstance(old, FullPass):
        basis, point = old.basis, old.settled(layout).point
        earlier = old.earlier if rereads else old.knowledge(layout)
    else:
        basis, weights, earlier = Basis.shifted(old.statistics.origin, objective.intercept), fit.weights(), None
        point = Frame(basis, weights.scaling, layout.flags).from_standard(np.vstack([weights.dense.T, weights.sparse]))
    statistics = old.statistics
    if earlier is None and not (rereads and isinstance(old, FullPass)):
        statistics, fit.tally.rows = Statistics(statistics.origin, np.zeros_like(statistics.moments)), 0
    exact = name == "newton" and objective.loss.quadratic  # its first pass measures at a point without slots
    point = point[:width].copy() if exact else grown(point, width + layout.size)
    return solvers.full_pass(name, settings, objective, basis, statistics, point, earlier=earlier)
