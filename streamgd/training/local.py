"""Passes over the data on this machine."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch
from streamgd.model.fit import Fit
from streamgd.objective.loss import Loss
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.gram import has_short_cut, summed
from streamgd.solvers.newton import Newton
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.statistics import Moments, Statistics
from streamgd.solvers.sums import ROWS, Question
from streamgd.solvers.weights import Weights, row_losses
from streamgd.training import solvers
from streamgd.training.feed import Work
from streamgd.training.job import Job
from streamgd.training.plan import learns_in_survey, shuffling
from streamgd.training.shuffle import Windows, permutation

_SLICE = 16_384  # rows of a shuffle window between chances to checkpoint
_QUICK_TO_SOLVE = 300


def survey(job: Job) -> None:
    """Find the levels and the scales. For least squares that is all it takes, given the sums."""
    fit, solver, vocabulary = job.fit, job.fit.started, job.fit.encoder.vocabulary
    if isinstance(solver, SGD):
        return job.sweep("Shuffling", Work(), lambda *_: None)
    statistics, question = solver.statistics, first_question(fit)

    def absorb(batch: Batch, prepared: tuple[Moments, Any]) -> None:
        statistics.absorb(batch, prepared[0], vocabulary.size, len(fit.encoder.target.labels))
        if isinstance(fit.solver, Newton) and learns_in_survey(fit):
            if batch.width + vocabulary.size > solvers.MOST_WEIGHTS[job.settings.solver]:
                return _outgrow(job, fit.solver, batch)
            fit.solver.absorb(batch, prepared[1], vocabulary.size)
            fit.tally.rows_seen += prepared[0].rows
        return None

    def loss_so_far() -> float | None:
        quick = isinstance(fit.solver, Newton) and learns_in_survey(fit) and fit.solver.running.span <= _QUICK_TO_SOLVE
        return fit.solver.settled(fit.encoder.layout()).loss if quick and isinstance(fit.solver, Newton) else None

    if question:
        job.warm_up(lambda nothing: solver.running.absorb(nothing, question.measure(nothing), solver.basis))
    job.running_loss = loss_so_far
    work = survey_work(statistics, lambda: question if learns_in_survey(fit) else None, job.spool is not None)
    job.sweep("Pass 1" if question else "Reading", work, absorb)
    job.running_loss = lambda: fit.tally.loss
    return None


def survey_work(statistics: Statistics, question: Callable[[], Question | None], needs_rows: bool = False) -> Work:
    """`question` gives what least squares asks, for as long as the model fits its matrix."""
    first = question()

    def prepare(batch: Batch, _: int) -> tuple[Moments, Any]:
        return statistics.measure(batch), first and question() and first.measure(batch)

    # Only gaps could make a model of bare columns outgrow its matrix, and then the rows themselves are needed.
    if first and has_short_cut(first) and 2 * len(statistics.origin) <= solvers.MOST_WEIGHTS["auto"] and not needs_rows:
        return Work(prepare, partial(summed, first))
    return Work(prepare)


def first_question(fit: Fit) -> Question | None:
    """What least squares asks in the first read, when slots are not known ahead."""
    if not (isinstance(fit.solver, Newton) and learns_in_survey(fit)):
        return None
    question = fit.solver.question()
    return question._replace(point=question.point[: len(fit.encoder.gaps)].copy(), pull=0.0)


def _outgrow(job: Job, solver: Newton, batch: Batch) -> None:
    """A stream's rows so far live on in their sums, and the rest are spooled."""
    lost = not (job.source.repeatable or job.spool)
    if lost:
        job.progress.needs_spool = True
        job.open_spool()
        job.keep(batch)
    job.fit.solver = solvers.without_matrix(solver, keep_sums=lost)


def full_pass(job: Job, solver: FullPass) -> None:
    question, slots = solver.question(), job.fit.encoder.vocabulary.size

    def absorb(batch: Batch, measured: Any) -> None:
        solver.absorb(batch, measured, slots)
        job.fit.tally.rows_seen += int(measured.totals[ROWS])

    job.warm_up(lambda nothing: absorb(nothing, question.measure(nothing)))
    job.sweep(f"Pass {solver.passes + 1}", Work(lambda batch, _: question.measure(batch)), absorb)


def epoch(job: Job, solver: SGD) -> None:
    fit, progress, settings, number = job.fit, job.progress, job.settings, job.fit.tally.epochs

    def order(batch: Batch, _: int) -> Array:
        return permutation(batch.rows, settings.seed, number) if shuffling(settings) else np.arange(batch.rows)

    def learn(batch: Batch, order: Array) -> bool:
        if progress.first_read:
            fit.follow_labels(solver)
        while len(order):  # in pieces that end at the points of the learning curve
            point = fit.next_point("running")
            piece, order = np.split(order, [max(1, point - fit.rows_seen)])
            stopped = solver.learn(batch, fit.encoder.vocabulary.size, piece) < len(piece)
            fit.tally.rows_seen = fit.rows_seen
            if fit.rows_seen >= point:
                _record(job, solver)
            if stopped:
                return True
        return False

    job.warm_up(lambda nothing: solver.learn(nothing, 0))
    job.running_loss = lambda: fit.history["running"][-1][1] if "running" in fit.history else None
    if not (progress.shuffles and job.spool and progress.spool):
        return job.sweep(f"Epoch {number + 1}", Work(order, busy_consumer=True), learn)
    windows, job.activity = Windows(progress.spool[-1], job.spool.row_bytes), f"Epoch {number + 1}"
    numbers, length = range(progress.batch, windows.count), int(min(_SLICE, job.interval.rows))
    parts = job.feed.from_spool(
        job.spool, lambda n: windows.spans(settings.seed, number, n), numbers, Work(order, busy_consumer=True)
    )
    with closing(parts):
        for part in parts:
            for start in range(progress.row, part.batch.rows, length):
                rows, last = part.prepared[start : start + length], start + length >= part.batch.rows
                with job.signals.held():
                    stopped = learn(part.batch, rows)
                    progress.batch, progress.row = (progress.batch + 1, 0) if last else (progress.batch, start + length)
                    fit.tally.rows_read += len(rows)
                if stopped:
                    return None
                job.fraction = (progress.batch + progress.row / part.batch.rows) / windows.count
                job.advanced(len(rows))
    return None


def _record(job: Job, solver: SGD) -> None:
    totals = solver.loss_totals
    loss, weight = np.subtract(totals, job.progress.curve_mark).tolist()
    if weight > 0:
        job.fit.record("running", loss / weight)
        job.progress.curve_mark = totals


def scores(loss: Loss, weights: Weights, batch: Batch) -> list[float]:
    """As `Progress.scores` holds them."""
    losses, held_out = row_losses(loss, batch, weights.margins(batch)), batch.held_out
    return [float(part[rows].sum()) for rows in (~held_out, held_out) for part in (losses, batch.weight)]


def score(job: Job) -> None:
    loss, weights = job.fit.loss, job.fit.weights()

    def absorb(_: Batch, more: list[float]) -> None:
        job.progress.scores = np.add(job.progress.scores, more).tolist()

    job.sweep("Scoring", Work(lambda batch, _: scores(loss, weights, batch), scores=True), absorb)
