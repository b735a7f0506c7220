"""What the summary says of a finished fit."""

import numpy as np

from streamgd.core.notes import Note, join_names, note
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method_choice import MOST_FOR_NEWTON
from streamgd.solvers.full_pass.schur import EVENTLESS_EFFECT
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.prior import defaults
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.prior import Prior, Reason

_ALMOST_NONE = 0.03  # of a constant's loss
_AMPLE = 20  # rows for each coefficient
_WHY = {
    Reason.SPARSE: "its features overlap",
    Reason.VALIDATED: "its features overlap, so held-out rows chose by how much",
    Reason.SEPARATION: "separation, where some rows are predicted perfectly, leaves no finite estimate",
    Reason.WIDE: "the model has thousands of coefficients",
    Reason.APPROXIMATE: "the earlier rows are known only approximately",
}


def notes_of(fit: Fit, job: JobView) -> list[Note]:
    progress, request, layout, prior = fit.progress, job.request, job.layout, fit.prior(job.layout)
    notes, separable = [], False
    if progress.separated:
        notes.append(note("separation"))
    elif not progress.converged:
        limit = "--max-steps" if progress.steps >= (request.limits.max_steps or float("inf")) else "--epochs"
        notes.append(note("not converged", passes=progress.passes, limit=limit))
    elif prior.degrees_of_freedom > prior.observations and not (prior.variances or fit.objective.l1):
        notes.append(note("too few rows"))
    elif separable := _is_all_but_separable(fit, prior):
        notes.append(note("separable"))
    if shrunk := _what_and_why(prior, job, separable):
        notes.append(note("shrunk", terms=shrunk))
    if count := sum(
        int((fit.coefficients[layout.width + layout.groups[n]] == EVENTLESS_EFFECT).sum()) for n in layout.absorbed
    ):
        notes.append(note("no events", count=count))
    if fit.approximate:
        notes.append(note("approximate"))
    if request.solver == "newton" and not fit.method.newton:
        notes.append(note("too wide", most=MOST_FOR_NEWTON))
    return notes


def _is_all_but_separable(fit: Fit, prior: Prior) -> bool:
    """Whether classes are told apart almost perfectly, with too many rows for that to be chance."""
    objective, classes = fit.objective, fit.statistics.classes[fit.statistics.classes > 0] / fit.statistics.weight
    if not (objective.loss.classifies and fit.best) or objective.is_penalised:
        return False
    enough = prior.observations > 2 * (1 + sum(block.parameters for block in prior.blocks))
    return enough and (fit.separates_classes or fit.best.loss < _ALMOST_NONE * -float(classes @ np.log(classes)))


def _what_and_why(prior: Prior, job: JobView, separable: bool) -> str:
    groups: dict[Reason, list[PriorBlock]] = {}
    for block in prior.shrunk:
        if block.kind not in (BlockKind.CURVE, BlockKind.RIDGE):
            reason = prior.shrinkage.reasons[block.name]
            groups.setdefault(Reason.SEPARATION if separable and reason == Reason.THIN else reason, []).append(block)
    parts = []
    for reason, blocks in groups.items():
        names = job.names(prior.mask(blocks).nonzero()[0])
        parts.append(
            f"{join_names([*map(repr, names)], 6)}, because {_WHY.get(reason) or _counted(reason, blocks, prior)}"
        )
    return "; ".join(parts)


def _counted(reason: Reason, blocks: list[PriorBlock], prior: Prior) -> str:
    if reason == Reason.NO_EVENTS:
        count = sum(defaults.levels_without_events(block, prior) for block in blocks)
        lack = "some class has no rows" if prior.objective.loss.classifies else "there are no events"
        return f"{lack} in {count:,} of the levels, which leaves no finite estimate (separation)"
    coefficients, gain = defaults.classical_parameters(prior) * prior.objective.loss.free_outputs, prior.shrinkage.gain
    rare_events = prior.objective.loss.classifies or prior.statistics.has_zero
    lack = "have few events" if rare_events and prior.observations > _AMPLE * coefficients else "are few"
    few = f"{prior.observations:,.0f} rows {lack} for {coefficients:,.0f} coefficients"
    return f"{few} (it saves about {gain / (1 + gain):.0%} of the loss on new rows)" if gain and gain < 1 else few
