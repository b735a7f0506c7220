"""The notes that tell the user how a fit has ended, and which terms were shrunk and why.

`solver.py` gives them to the job when it ends. `core/notes.py` has the sentence for each code.
"""

import numpy as np

from streamgd.core.notes import Note, join_names, note
from streamgd.objective.regression import LEAST_ALPHA
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method_choice import MOST_FOR_NEWTON
from streamgd.solvers.full_pass.schur import Schur
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.prior import defaults
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Reason

_ALMOST_PERFECT = 0.03  # of a constant's loss. Real labels are hardly ever told apart so well.
_AMPLE_ROWS = 20  # for each coefficient. If so many still call for shrinking, it is the events that are few.
_FIXED_EXPLANATIONS = {
    Reason.SPARSE: "its features overlap",
    Reason.VALIDATED: "its features overlap, so held-out rows chose by how much",
    Reason.SEPARATION: "separation, where some rows are predicted perfectly, leaves no finite estimate",
    Reason.WIDE: "the model has thousands of coefficients",
    Reason.APPROXIMATE: "the earlier rows are known only approximately",
}


def notes_of(fit: Fit, job: JobView) -> list[Note]:
    """Return the notes on a finished fit."""
    progress, request, prior = fit.progress, job.request, fit.prior(job.layout)
    notes, separable = [], False
    if progress.separated:
        notes.append(note("separation"))
    elif not progress.converged:
        limit = "--max-steps" if progress.steps >= (request.limits.max_steps or np.inf) else "--epochs"
        notes.append(note("not converged", passes=progress.passes, limit=limit))
    elif prior.degrees_of_freedom > prior.observations and not (prior.variances or fit.objective.l1):
        notes.append(note("too few rows"))
    elif _is_all_but_separable(fit, prior):
        separable = True
        notes.append(note("separable"))

    if shrunk := _describe_shrinkage(prior, job, separable):
        notes.append(note("shrunk", terms=shrunk))
    if isinstance(fit.method, Schur) and (infinite := fit.method.infinite) and infinite.rows:
        code = "one label" if fit.objective.loss.classifies else "no events"
        notes.append(note(code, count=len(infinite.levels), rows=infinite.rows))
    if fit.objective.loss.estimated and fit.objective.loss.parameter == LEAST_ALPHA:
        notes.append(note("no overdispersion"))
    if progress.binding:
        notes.append(note("binding", columns=join_names([repr(name) for name in progress.binding], 6)))
    if fit.approximate:
        notes.append(note("approximate"))
    if request.solver == "newton" and not fit.method.is_newton:
        notes.append(note("too wide", most=MOST_FOR_NEWTON))
    return notes


def _is_all_but_separable(fit: Fit, prior: Prior) -> bool:
    """Return whether classes are told apart almost perfectly, with too many rows for that to be chance."""
    if not (fit.objective.loss.classifies and fit.best) or fit.objective.is_penalised:
        return False
    if prior.observations <= 2 * (1 + sum(block.parameters for block in prior.blocks)):
        return False
    shares = fit.statistics.classes[fit.statistics.classes > 0] / fit.statistics.weight
    loss_of_a_constant = -float(shares @ np.log(shares))
    return fit.separates_classes or fit.best.loss < _ALMOST_PERFECT * loss_of_a_constant


def _describe_shrinkage(prior: Prior, job: JobView, separable: bool) -> str:
    """Return the shrunk terms, grouped by reason, as "'a', 'b', because ...; 'c', because ...". It may be empty."""
    by_reason: dict[Reason, list[PriorBlock]] = {}
    for block in prior.shrunk:
        if block.kind not in (BlockKind.CURVE, BlockKind.RIDGE):
            reason = prior.shrinkage.reasons[block.name]
            if separable and reason == Reason.THIN:
                reason = Reason.SEPARATION
            by_reason.setdefault(reason, []).append(block)
    clauses = []
    for reason, blocks in by_reason.items():
        names = [repr(name) for name in job.names(np.flatnonzero(prior.mask(blocks)))]
        clauses.append(f"{join_names(names, 6)}, because {_explain(reason, blocks, prior)}")
    return "; ".join(clauses)


def _explain(reason: Reason, blocks: list[PriorBlock], prior: Prior) -> str:
    """Return the words that follow "because" for these blocks."""
    loss = prior.objective.loss
    if reason in _FIXED_EXPLANATIONS:
        return _FIXED_EXPLANATIONS[reason]
    if reason == Reason.NO_EVENTS:
        count = sum(defaults.count_levels_without_events(block, prior) for block in blocks)
        lack = "some class has no rows" if loss.classifies else "there are no events"
        return f"{lack} in {count:,} of the levels, which leaves no finite estimate (separation)"
    coefficients, gain = defaults.classical_parameters(prior) * loss.free_outputs, prior.shrinkage.gain
    has_events = loss.classifies or prior.statistics.has_zero
    lack = "have few events" if has_events and prior.observations > _AMPLE_ROWS * coefficients else "are few"
    few = f"{prior.observations:,.0f} rows {lack} for {coefficients:,.0f} coefficients"
    return f"{few} (it saves about {gain / (1 + gain):.0%} of the loss on new rows)" if gain and gain < 1 else few
