"""The fitting loop. It minimises the summed loss plus the prior's penalty, with one pass over the data for each step.

    1. A pass sums the loss, its gradient and some of its curvature at the point on trial.
    2. If the objective has risen, go back along the last step.
    3. Otherwise let the prior follow the sums (`adapting.py`),
    4. let the method find a step,
    5. and stop if the prior has stayed as it was and the step would gain next to nothing (`stopping.py`).

With Newton's step this is iteratively reweighted least squares, and with the prior penalised quasi-likelihood.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.core.errors import DivergenceError
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass import stopping
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method import NEAR, objective_at, standard_gradient
from streamgd.solvers.full_pass.prior_update import adapted
from streamgd.solvers.prior import defaults
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, PREDICTED, Quadratic
from streamgd.solvers.warm_start.extension import remainder

_ROUGHLY_NEAR = 1e-2  # of the loss
_FAR = 0.005  # mean squared move of a margin, beyond which earlier rows' quadratic biases predictions


def after_pass(fit: Fit, layout: Layout) -> Fit:
    """Return the fit as the next pass finds it. The given one is left whole, for a checkpoint to save."""
    sums, size = replace(fit.sums), layout.width + layout.size
    sums.widen(size, fit.span(size))
    return after_sums(fit, sums.plus(fit.earlier) if fit.earlier else sums, layout)


def after_sums(fit: Fit, sums: Quadratic, layout: Layout) -> Fit:
    """Return the same, given the sums of all rows."""
    prior, fit = fit.prior(layout), fit.but(passes=fit.progress.passes + 1)
    if fit.progress.information:
        return replace(fit, best=sums).finished()
    with np.errstate(all="ignore"):
        if fit.progress.added_to_targets:
            trial = fit.method.first_point(sums, prior)
            fit = replace(fit, coefficients=trial).but(added_to_targets=0.0, steps=1)
        elif fit.best and not fit.method.accepts(sums, fit.best, prior, fit.progress):
            fit, trial = _retreat(fit, sums, fit.best, prior)
        else:
            fit, trial = _advance(fit, sums, prior)
    progress, limits = fit.progress, fit.limits
    spent = progress.passes >= (limits.epochs or fit.method.most_passes)
    if progress.converged and not spent and fit.has_matrix and not (fit.objective.loss.canonical or fit.approximate):
        return fit.but(information=True).trying(fit.coefficients)
    if progress.converged or progress.separated or spent or progress.steps >= (limits.max_steps or np.inf):
        return fit.finished()
    return replace(fit, method=fit.method.following()).trying(trial, layout)


def settled(fit: Fit, layout: Layout) -> Fit:
    """Return the fit with the best answer that it can give now. Least squares has one within its first pass."""
    unsolved = fit.learns_in_scan and not fit.best and fit.sums.weight > 0
    return after_pass(fit, layout) if unsolved else fit


def _retreat(fit: Fit, sums: Quadratic, best: Quadratic, prior: Prior) -> tuple[Fit, Array]:
    """Return the fit and the next point to try: the lowest of a parabola along the step that went too far."""
    step = sums.coefficients - best.coefficients
    slope = float(np.vdot(standard_gradient(best, prior), prior.frame.to_standard(step)))
    share = np.divide(-slope, 2 * (objective_at(sums, prior) - objective_at(best, prior) - slope))
    only_rounding = bool(abs(slope) <= 1e-13 * best.totals[LOSS])
    fit = replace(fit, coefficients=best.coefficients).but(decrease=0.0, stride=1.0, converged=only_rounding)
    return fit, np.asarray(best.coefficients + np.clip(np.nan_to_num(share), 0.1, 0.5) * step)


def _advance(fit: Fit, sums: Quadratic, before: Prior) -> tuple[Fit, Array]:
    """Accept the point on trial, and return the fit and the next point to try."""
    if not (np.isfinite(sums.loss) and np.isfinite(sums.gradient).all() and np.isfinite(sums.matrix).all()):
        raise DivergenceError("The loss is too large to compute. Look for outliers, or scale them down.")
    previous, fit = fit.best, fit.but(steps=fit.progress.steps + 1, first_loss=fit.progress.first_loss or sums.loss)
    method, sums = fit.method.after(previous, sums, before)
    exact = method.newton and fit.objective.loss.quadratic
    near = exact or (previous is not None and fit.progress.decrease <= _ROUGHLY_NEAR * sums.totals[LOSS])
    prior = before if method.textbook else adapted(before, sums, method, fit.approximate, near)

    fit, step = replace(fit, method=method, best=sums, shrinkage=prior.shrinkage), method.step(sums, prior)
    if step.decrease <= NEAR * sums.totals[LOSS] and (mended := _with_earlier_mended(fit, prior, _FAR)) is not fit:
        fit, step = mended, method.step(mended.accepted, prior)
    trusted = exact or method.trusts(step, sums, fit.progress)
    fit = replace(fit, coefficients=step.coefficients if trusted else sums.coefficients, last_step=step)
    if exact:
        refine = step.refine and fit.may_refine and fit.progress.passes == 1 and fit.limits.epochs != 1
        fit = replace(fit, best=fit.accepted.at(step.coefficients))
        return fit.but(converged=not refine and method.following() is method), step.coefficients

    is_settled = prior.equals(before) and not defaults.awaits_weighing(prior)
    fit = replace(fit, progress=stopping.progress_after(fit, step, prior, is_settled))
    if is_settled and (moving := stopping.running_off(fit, step, prior)) is not None:
        return _after_separation(fit, moving, prior), sums.coefficients
    if is_settled and stopping.has_converged(fit, step, previous, prior):
        fit = _balanced(_with_earlier_mended(fit, prior, 0.0), prior).but(converged=True)
    return fit, step.coefficients + (fit.progress.stride - 1) * (step.coefficients - sums.coefficients)


def _after_separation(fit: Fit, moving: Array, prior: Prior) -> Fit:
    """Give a prior to the blocks that are running off. If they can have none, stop where they are."""
    held = defaults.with_separation(prior, moving)
    if (held.reasons, held.separating) != (prior.shrinkage.reasons, prior.shrinkage.separating):
        return replace(fit, coefficients=fit.accepted.coefficients, shrinkage=held).but(decrease=0.0, linear=False)
    if not fit.progress.linear:  # only such steps are known to do what they predict
        fit = replace(fit, coefficients=fit.accepted.coefficients)
    only_absorbed = bool(prior.layout.absorbed) and not moving[prior.mask(prior.classical)].any()
    return fit.but(converged=only_absorbed, separated=not only_absorbed)


def _balanced(fit: Fit, prior: Prior) -> Fit:
    """Return a converged fit. If it is shrunk, its intercept makes the predictions add up to the targets."""
    if fit.method.newton and fit.limits.tol is None and fit.limits.stop_loss is None:
        fit = replace(fit, best=fit.accepted.at(fit.coefficients))  # a step this small does what it predicts
    if fit.objective.loss.canonical or not (prior.is_estimated and fit.objective.intercept):
        return fit
    targets, predicted = fit.statistics.means[0] * prior.weight, fit.accepted.at(fit.coefficients).totals[PREDICTED]
    coefficients = fit.coefficients.copy()
    coefficients[0] += np.log(targets / predicted) if targets > 0 and predicted > 0 else 0.0
    return replace(fit, coefficients=coefficients)


def _with_earlier_mended(fit: Fit, prior: Prior, least: float) -> Fit:
    """Return the fit with the earlier rows' quadratic mended for how far it has moved, if that matters."""
    if not fit.earlier or fit.objective.loss.link is IDENTITY:
        return fit
    if not (change := remainder(fit.earlier, fit.accepted, prior, least * fit.accepted.totals[CURVATURE])):
        return fit
    return replace(fit, earlier=fit.earlier.at(change.coefficients).plus(change), best=fit.accepted.plus(change))
