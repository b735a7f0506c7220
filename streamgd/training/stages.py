"""The stages of a job, and what follows each. A stage reads the data once, and can be taken up at any batch."""

import copy
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from streamgd.batch import Batch
from streamgd.errors import DataError
from streamgd.features.target import quoted
from streamgd.model import recipe
from streamgd.model.notes import note
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.newton import Newton
from streamgd.solvers.sgd import starting
from streamgd.solvers.sgd.solver import SGD
from streamgd.training import solvers
from streamgd.training.job import Job
from streamgd.training.plan import learns_in_survey, most_epochs, scores_epochs, shuffling
from streamgd.training.shuffle import Windows

_PATIENCE = 2  # epochs without a better held-out loss
_BETTER = 1 - 1e-4
_EXPLOSION = 100.0


class Passes(Protocol):
    """A way to read the data once: on this machine, or on a cluster."""

    def survey(self, job: Job) -> None: ...
    def full_pass(self, job: Job, solver: FullPass) -> None: ...
    def epoch(self, job: Job, solver: SGD) -> None: ...
    def score(self, job: Job) -> None: ...


def run(job: Job, passes: Passes) -> None:
    while (stage := job.progress.stage) != "done":
        solver = job.fit.started
        if stage == "survey":
            passes.survey(job)
            _after_survey(job)
        elif stage == "scoring":
            passes.score(job)
            _after_scoring(job)
        elif isinstance(solver, FullPass):
            passes.full_pass(job, solver)
            _after_pass(job, solver)
        else:
            solver.expect(shuffled=shuffling(job.settings), last_step=job.progress.last_step)
            passes.epoch(job, solver)
            _after_epoch(job, solver)
    if isinstance(last := job.fit.solver, SGD) and last.exploded(_EXPLOSION):
        raise last.divergence()
    _conclude(job)


def _check_rows(job: Job) -> None:
    tally, target, name = job.fit.tally, job.fit.encoder.target, job.source.name
    if not job.progress.learned:
        counts = tally.skipped | ({"held out": tally.held_out} if tally.held_out else {})
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
        raise DataError(f"{name} has no rows to learn from{f' ({reasons})' * bool(reasons)}.")
    if len(target.labels) == 1:
        raise DataError(
            f"The target {target.column.name!r} is {quoted(target.labels[0])} in every row that was read from "
            f"{name}. A classifier needs two labels."
        )


def _after_survey(job: Job) -> None:
    _check_rows(job)
    fit, settings, solver, layout = job.fit, job.settings, job.fit.started, job.fit.encoder.layout()
    objective = replace(solver.objective, loss=recipe.loss(settings, fit.encoder.target))
    if isinstance(solver, FullPass) and learns_in_survey(fit):
        return _after_pass(job, solver)
    rows = _spread_rows(job)
    if isinstance(solver, SGD):
        if rows and not settings.warm_start:  # a better sample than the one it started from
            solver = starting.from_sample(objective, solver.method, rows, layout, settings.initial_theta)
            solver.expect(measured=rows.rows == (job.progress.spool or [0])[-1])
    else:
        solver = solvers.after_survey(solver, settings, objective, layout, rows)
    with job.signals.held():
        fit.solver = solver
        job.progress.begin("epoch" if isinstance(solver, SGD) else "pass")
        if isinstance(solver, SGD):
            fit.follow_labels(solver)
    return None


def _spread_rows(job: Job) -> Batch | None:
    """Rows from all over the data. Where a spool is not sure to exist, the result must not depend on it."""
    progress = job.progress
    if progress.needs_spool and job.spool and progress.spool:
        return job.spool.read(
            Windows(progress.spool[-1], job.spool.row_bytes).spans(job.settings.seed, 0, 0)
        ).training()
    return job.sample() if isinstance(job.fit.solver, Newton) else None


def _after_pass(job: Job, solver: FullPass) -> None:
    fit, following = job.fit, solver.after_pass(job.fit.encoder.layout())
    with job.signals.held():
        if not fit.history:
            fit.history["training"] = [[0, following.first_loss]] if following.first_loss != following.loss else []
        fit.solver, fit.tally.loss, fit.tally.epochs = following, following.loss, following.passes
        fit.record("training", following.loss or 0.0)
        job.progress.begin("pass" if not following.done else "scoring" if fit.tally.held_out else "done")


def _after_epoch(job: Job, solver: SGD) -> None:
    _check_rows(job)
    fit, progress = job.fit, job.progress
    with job.signals.held():
        solver.end_epoch()
        totals = solver.loss_totals
        loss, weight = np.subtract(totals, progress.epoch_mark).tolist()
        fit.tally.epochs, fit.tally.loss, progress.epoch_mark = fit.tally.epochs + 1, loss / (weight or 1), totals
        progress.begin("scoring" if scores_epochs(job.settings) else _next_epoch(job, solver))


def _next_epoch(job: Job, solver: SGD) -> Any:
    most = most_epochs(job.settings, job.progress.learned, job.source.repeatable)
    over = job.fit.tally.epochs >= most or solver.step >= (job.progress.last_step or np.inf)
    return "done" if over or not (job.source.repeatable or job.spool) else "epoch"


def _after_scoring(job: Job) -> None:
    fit, progress, tally, solver = job.fit, job.progress, job.fit.tally, job.fit.started
    loss, weight, held_loss, held_weight = progress.scores
    with job.signals.held():
        previous, progress.scores = progress.last_score, [0.0] * 4
        tally.loss = progress.last_score = loss / weight
        tally.holdout_loss = held_loss / held_weight if held_weight else None
        if not isinstance(solver, SGD):
            fit.record("holdout", tally.holdout_loss or 0.0)
            return progress.begin("done")
        fit.record("training", tally.loss)
        progress.satisfied = recipe.limits(job.settings).satisfied(tally.loss, previous)
        if tally.holdout_loss is not None:
            fit.record("holdout", tally.holdout_loss)
            if not fit.best or tally.holdout_loss < progress.best_losses[1] * _BETTER:
                fit.best, progress.best_epoch = copy.deepcopy(solver), tally.epochs
                progress.best_losses = [tally.loss, tally.holdout_loss]
            progress.satisfied |= tally.epochs - progress.best_epoch >= _PATIENCE
        progress.begin("done" if progress.satisfied else _next_epoch(job, solver))
    return None


def _conclude(job: Job) -> None:
    """From here on the job is over, and no checkpoint is written."""
    job.signals.silence()
    fit, progress, tally, solver, settings = job.fit, job.progress, job.fit.tally, job.fit.started, job.settings
    notes = fit.notes
    fit.encoder.settle(solver.statistics.means)
    if isinstance(solver, SGD):
        tally.rows = min(tally.rows, tally.rows_seen)
        if fit.best and progress.best_epoch < tally.epochs:
            fit.solver = solver = fit.best
            tally.loss, tally.holdout_loss = progress.best_losses
            solver.rows_seen = tally.rows_seen
            notes.append(note("best epoch", best=progress.best_epoch, epochs=tally.epochs))
        solver.end_job(fit.encoder.layout())
        if (settings.tol is not None or settings.stop_loss is not None) and not progress.satisfied:
            notes.append(note("goal not met", epochs=tally.epochs))
        if solver.outliers:
            notes.append(note("outliers", count=solver.outliers))
    elif not solver.converged:
        limit = "--max-steps" if settings.max_steps and solver.step >= settings.max_steps else "--epochs"
        notes.append(note("not converged", passes=solver.passes, limit=limit))
    elif solver.penalty(fit.encoder.layout()).underdetermined:
        notes.append(note("too few rows"))
    elif solver.best and solver.separates(solver.best):
        notes.append(note("separable"))
    if not (
        settings.max_steps and isinstance(solver, SGD) and solver.step >= (progress.last_step or 0) and tally.epochs < 2
    ):
        fit.files = progress.files
    if settings.holdout and not tally.held_out:
        notes.append(note("nothing held out"))
    if solver.name == "lbfgs" and settings.solver == "newton":
        notes.append(note("too wide", most=solvers.MOST_WEIGHTS["newton"]))
    if fit.encoder.vocabulary.hashed:
        notes.append(note("hashed"))
    notes += [note("text", text=text) for text in job.source.notes]
    fit.job = fit.best = None
