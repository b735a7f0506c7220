"""How a job begins: a sample of the data decides the columns, the loss, the solver and whether to spool."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batch import Batch
from streamgd.data import Source, conform
from streamgd.errors import DataError, RowError
from streamgd.features.encoder import Encoder
from streamgd.features.sampling import looks_ordered
from streamgd.model import recipe
from streamgd.model.fit import Fit
from streamgd.objective.links import IDENTITY
from streamgd.schema import Column, Sample
from streamgd.settings import Settings
from streamgd.solvers import start
from streamgd.solvers.newton import Newton
from streamgd.solvers.sgd import starting
from streamgd.solvers.sgd.solver import SGD
from streamgd.training import solvers
from streamgd.training.progress import Progress
from streamgd.training.roles import new_encoder, roles_of

_ENOUGH_UPDATES = 2_000_000
_ODD_LOG = 50


class Plan(NamedTuple):
    fit: Fit
    progress: Progress
    spool_rows: int | None = None
    """About how many rows to spool, or None for no spool."""


def from_scratch(source: Source, settings: Settings) -> Plan:
    roles = roles_of(source, settings)
    encoder, sample = new_encoder(source, settings, roles), roles.sample
    rows, layout = encoded(encoder, sample), encoder.layout()
    objective = recipe.objective(settings, recipe.loss(settings, encoder.target))
    if objective.loss.link is not IDENTITY and (largest := abs(rows.offset).max(initial=0)) > _ODD_LOG:
        raise DataError(
            f"The offset {roles.offset!r} reaches {largest:g}, but the {objective.loss.name} loss adds it on a "
            "logarithmic scale. If it is an exposure, give its log."
        )
    fit = Fit(settings.binding(), encoder, notes=roles.notes)
    if objective.loss.name == "huber" and settings.delta is None:
        usable = (rows.weight > 0).any()
        fit.options["delta"] = solvers.huber_threshold(objective, rows, layout) if usable else 1.0
        objective = replace(objective, loss=replace(objective.loss, parameter=fit.options["delta"]))
    name = solvers.choose(settings, (layout.width + layout.size) * objective.loss.outputs, sample.estimated_rows)
    if name == "sgd":
        fit.solver = starting.from_sample(objective, recipe.method(settings), rows, layout, settings.initial_theta)
        fit.solver.expect(measured=sample.complete)
    else:
        fit.solver = start.from_sample(solvers.request(settings, objective), rows, layout, sample.complete)
    return planned(fit, source, settings, sample, rows)


def planned(fit: Fit, source: Source, settings: Settings, sample: Sample, rows: Batch) -> Plan:
    """Decide on the first stage and the spool, given the solver."""
    progress, solver = Progress(settings.binding(), source.fingerprint()), fit.started
    progress.on_cluster, settings = settings.on_cluster, fit.settings
    if isinstance(solver, SGD):
        progress.last_step = settings.max_steps and solver.step + settings.max_steps
        progress.epoch_mark = progress.curve_mark = solver.loss_totals
        endless = settings.max_steps and not source.repeatable
        if shuffling(settings) and not endless:
            progress.shuffles = sample.complete or looks_ordered(rows, sample.spread)
        progress.stage = "survey" if progress.shuffles or progress.on_cluster else "epoch"
        rereads = most_epochs(settings, sample.estimated_rows, source.repeatable) > 1 or scores_epochs(settings)
    else:
        rereads = not learns_in_survey(fit) or bool(settings.holdout)
    if isinstance(solver, Newton):
        solver.may_refine = source.repeatable or sample.complete
        rereads |= sample.complete and not source.repeatable
    progress.needs_spool = progress.shuffles or (rereads and not source.repeatable)
    slow = sample.complete or not source.cheap or (solver.name != "newton" and fit.encoder.vocabulary.size > 10_000)
    spools = (progress.needs_spool or (rereads and slow)) and not progress.on_cluster
    return Plan(fit, progress, (sample.estimated_rows or 0) if spools else None)


def sample_for(encoder: Encoder, source: Source) -> Sample:
    """A sample of the columns of an encoder that exists already."""
    columns = encoder.reads(True, source.names)
    sample = source.sample([c.name for c in columns], [c.name for c in columns if c.kind == "text"])
    if sample.columns == columns:
        return sample
    try:
        return replace(sample, runs=[_conformed(run, sample.columns, columns) for run in sample.runs])
    except DataError:  # the pass over the data can say where
        return replace(sample, runs=[])


def _conformed(run: pa.RecordBatch, found: list[Column], wanted: list[Column]) -> pa.RecordBatch:
    others = [column for column, own in zip(wanted, found, strict=True) if column != own]
    changed = conform(run, others)[1]
    arrays = [(changed if column in others else run).column(column.name) for column in wanted]
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in wanted])


def encoded(encoder: Encoder, sample: Sample) -> Batch:
    """The sample as one batch. A faulty row is left to the pass over the data, which can say where it is."""
    batches = [encoder.no_rows()]
    for run in sample.runs:
        with suppress(RowError):
            batches.append(encoder.finish(encoder.draft(run, skip=True), admit=True))
    return Batch.join(batches)


def learns_in_survey(fit: Fit) -> bool:
    return isinstance(fit.solver, Newton) and fit.loss.quadratic


def shuffling(settings: Settings) -> bool:
    return settings.shuffle and not settings.memory


def scores_epochs(settings: Settings) -> bool:
    return any(limit is not None for limit in (settings.holdout, settings.tol, settings.stop_loss))


def most_epochs(settings: Settings, rows: int | None, repeatable: bool) -> float:
    """For SGD. Asked for by name it runs one, unless another option says when to stop."""
    if settings.epochs:
        return settings.epochs
    if settings.max_steps:
        return np.inf if repeatable else 1
    if scores_epochs(settings):
        return 100
    if settings.solver == "sgd" or settings.memory:
        return 1
    return float(np.clip(round(_ENOUGH_UPDATES / (rows or _ENOUGH_UPDATES)), 1, 500))
