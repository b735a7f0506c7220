"""The fitting loop. It minimises the summed loss plus the prior's penalty, with one pass over the data for each step.

    1. A pass sums the loss, its gradient and some of its curvature at the point on trial.
    2. If the objective has risen, go back along the last step.
    3. Otherwise update the prior from the sums (`prior_update.py`), and any alpha (`alpha.py`),
    4. let the method find a step (`method.py`),
    5. and stop if the prior has stayed as it was and the step would gain next to nothing (`stopping.py`).

With Newton's step this is iteratively reweighted least squares, and with the prior penalised quasi-likelihood. The
caller runs the passes, so the body of the loop is `after_pass`.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.core.errors import DivergenceError
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass import stopping
from streamgd.solvers.full_pass.alpha import with_best_alpha
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method import NEAR_OPTIMUM, Step, objective_at, standard_gradient
from streamgd.solvers.full_pass.prior_update import update_prior
from streamgd.solvers.prior import defaults
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, PREDICTED, Quadratic
from streamgd.solvers.warm_start.remainder import taylor_remainder

_ROUGHLY_CONVERGED = 1e-2  # of the loss. After a step that predicts less, the sums tell what shrinking is worth.
_BIASING_MOVE = 0.005  # mean squared move of a margin, beyond which the earlier rows' quadratic biases predictions


def after_pass(fit: Fit, layout: Layout) -> Fit:
    """Return the fit that follows from the pass that has just ended: ready for the next one, or done.

    The given fit is left whole, for a checkpoint to save.
    """
    sums, size = replace(fit.sums), layout.width + layout.size
    sums.widen(size, fit.span(size))
    return after_sums(fit, sums.plus(fit.earlier) if fit.earlier else sums, layout)


def after_sums(fit: Fit, sums: Quadratic, layout: Layout) -> Fit:
    """Return the fit that follows from these sums at the point on trial, which include any earlier rows."""
    prior = fit.prior(layout)
    fit = replace(fit, statistics=prior.statistics).with_progress(passes=fit.progress.passes + 1)
    if fit.progress.information:
        step = fit.method.step(sums, prior) if sums.cells else None  # for its reduced system
        return replace(fit, best=sums, last_step=step).as_finished()

    if fit.progress.loss_changed:
        fit = replace(fit, best=None).with_progress(loss_changed=False, decrease=0.0)
    with np.errstate(all="ignore"):  # a step that went too far shows in the loss
        if fit.progress.added_to_targets:
            method, sums = fit.method.after_accepting(sums, None, prior)
            trial = method.first_point(sums, prior)
            fit = replace(fit, method=method, coefficients=trial).with_progress(added_to_targets=0.0, steps=1)
        elif fit.best and not fit.method.accepts(sums, fit.best, prior, fit.progress):
            fit, trial = _backtrack(fit, sums, prior)
        else:
            fit, trial = _advance(fit, sums, prior)
            # The pass after a new alpha is accepted unseen, so the step to it must be a small one.
            if fit.objective.loss.estimated and fit.progress.decrease <= _ROUGHLY_CONVERGED * sums.totals[LOSS]:
                fit = with_best_alpha(fit, fit.prior(layout))

    progress, limits = fit.progress, fit.limits
    out_of_passes = progress.passes >= (limits.epochs or fit.method.most_passes)
    out_of_steps = progress.steps >= (limits.max_steps or np.inf)
    # Standard errors need the expected curvature, which is the observed one only for a canonical loss.
    gives_information = fit.has_matrix or bool(layout.absorbed)
    needs_information = gives_information and not (fit.objective.loss.canonical or fit.approximate)
    if progress.converged and needs_information and not out_of_passes:
        return fit.with_progress(information=True).with_trial(fit.coefficients, layout)
    if progress.converged or progress.separated or out_of_passes or out_of_steps:
        return fit.as_finished()
    return replace(fit, method=fit.method.for_next_pass(fit.last_step, layout)).with_trial(trial, layout)


def solve_so_far(fit: Fit, layout: Layout) -> Fit:
    """Return the fit with the best coefficients that it can give now. Least squares has some within its first pass."""
    has_unsolved_sums = fit.learns_in_scan and not fit.best and fit.sums.weight > 0
    return after_pass(fit, layout) if has_unsolved_sums else fit


def _backtrack(fit: Fit, sums: Quadratic, prior: Prior) -> tuple[Fit, Array]:
    """Refuse the point on trial, and return the fit and the next point to try.

    That is the minimum of the parabola that has the objective's value at both ends of the step and its slope at the
    start, but from a tenth to a half of the way (Nocedal and Wright, Numerical Optimization, section 3.5).
    """
    best = fit.accepted
    step = sums.coefficients - best.coefficients
    slope = float(np.vdot(standard_gradient(best, prior), prior.frame.to_standard(step)))
    share = np.divide(-slope, 2 * (objective_at(sums, prior) - objective_at(best, prior) - slope))
    only_rounding = bool(abs(slope) <= 1e-13 * best.totals[LOSS])
    fit = replace(fit, coefficients=best.coefficients).with_progress(decrease=0.0, stride=1.0, converged=only_rounding)
    return fit, np.asarray(best.coefficients + np.clip(np.nan_to_num(share), 0.1, 0.5) * step)


def _advance(fit: Fit, sums: Quadratic, old_prior: Prior) -> tuple[Fit, Array]:
    """Accept the point on trial, update the prior and find a step. Return the fit and the next point to try."""
    if not (np.isfinite(sums.loss) and np.isfinite(sums.gradient).all() and np.isfinite(sums.matrix).all()):
        raise DivergenceError("The loss is too large to compute. Look for outliers, or scale them down.")
    previous = fit.best
    fit = fit.with_progress(steps=fit.progress.steps + 1, first_loss=fit.progress.first_loss or sums.loss)
    method, sums = fit.method.after_accepting(sums, previous, old_prior)
    is_exact = method.is_newton and fit.objective.loss.quadratic
    last_step_was_small = previous is not None and fit.progress.decrease <= _ROUGHLY_CONVERGED * sums.totals[LOSS]
    near_optimum = is_exact or last_step_was_small

    prior = old_prior if method.is_textbook else update_prior(old_prior, sums, method, fit.approximate, near_optimum)
    fit = replace(fit, method=method, best=sums, shrinkage=prior.shrinkage)

    step = method.step(sums, prior)
    if step.decrease <= NEAR_OPTIMUM * sums.totals[LOSS] and (corrected := _with_remainder(fit, prior, _BIASING_MOVE)):
        fit, step = corrected, method.step(corrected.accepted, prior)
    trusted = is_exact or method.trusts(step, sums, fit.progress)
    fit = replace(fit, coefficients=step.coefficients if trusted else sums.coefficients, last_step=step)
    fit = fit.with_progress(binding=step.binding)
    if is_exact:
        return _after_exact_step(fit, step, prior.layout), step.coefficients

    prior_has_settled = prior.equals(old_prior) and not defaults.awaits_comparison(prior)
    fit = replace(fit, progress=stopping.progress_after(fit, step, prior, prior_has_settled))
    if prior_has_settled:
        if (diverging := stopping.diverging_features(fit, step, prior)) is not None:
            return _after_separation(fit, diverging, prior), sums.coefficients
        if stopping.has_converged(fit, step, previous, prior):
            fit = _as_converged(fit, prior)
    return fit, step.coefficients + (fit.progress.stride - 1) * (step.coefficients - sums.coefficients)


def _after_exact_step(fit: Fit, step: Step, layout: Layout) -> Fit:
    """Return a least-squares fit after Newton's step. It has converged, unless a second pass is to refine it."""
    refines = step.needs_refining and fit.may_refine and fit.progress.passes == 1 and fit.limits.epochs != 1
    changes_method = fit.method.for_next_pass(step, layout) is not fit.method
    fit = replace(fit, best=fit.accepted.at(step.coefficients))
    return fit.with_progress(converged=not (refines or changes_method))


def _after_separation(fit: Fit, diverging: Array, prior: Prior) -> Fit:
    """Return the fit with a prior for the blocks of the diverging features. If they can have none, it stops here.

    Absorbed effects may diverge, since the other coefficients converge all the same.
    """
    shrinkage = defaults.with_separation(prior, diverging)
    if (shrinkage.reasons, shrinkage.separating) != (prior.shrinkage.reasons, prior.shrinkage.separating):
        fit = replace(fit, coefficients=fit.accepted.coefficients, shrinkage=shrinkage)
        return fit.with_progress(decrease=0.0, linear=False)
    if not fit.progress.linear:  # only such steps are known to do what they predict
        fit = replace(fit, coefficients=fit.accepted.coefficients)
    only_absorbed = bool(prior.layout.absorbed) and not diverging[prior.mask(prior.classical)].any()
    return fit.with_progress(converged=only_absorbed, separated=not only_absorbed)


def _as_converged(fit: Fit, prior: Prior) -> Fit:
    """Return the fit as converged, with its sums brought up to date for standard errors and warm starts."""
    fit = _with_remainder(fit, prior, least_move=0.0) or fit
    if fit.method.is_newton and fit.limits.tol is None and fit.limits.stop_loss is None:
        fit = replace(fit, best=fit.accepted.at(fit.coefficients))  # a step this small does what it predicts
    if prior.is_estimated and fit.objective.intercept and not fit.objective.loss.canonical:
        fit = _with_balanced_intercept(fit, prior)
    return fit.with_progress(converged=True)


def _with_balanced_intercept(fit: Fit, prior: Prior) -> Fit:
    """Return the fit with the intercept that, under a log link, makes its predictions add up to the targets."""
    targets = fit.statistics.means[0] * prior.weight
    predicted = fit.accepted.at(fit.coefficients).totals[PREDICTED]
    coefficients = fit.coefficients.copy()
    if targets > 0 and predicted > 0:
        coefficients[0] += np.log(targets / predicted)
    return replace(fit, coefficients=coefficients)


def _with_remainder(fit: Fit, prior: Prior, least_move: float) -> Fit | None:
    """Return the fit with the Taylor remainder added to the earlier rows' quadratic, or None if there is none to add.

    There is none unless the mean squared move of their margins is over `least_move`.
    """
    if not fit.earlier or fit.objective.loss.link is IDENTITY:
        return None
    best = fit.accepted
    if not (remainder := taylor_remainder(fit.earlier, best, prior, least_move * best.totals[CURVATURE])):
        return None
    return replace(fit, earlier=fit.earlier.at(remainder.coefficients).plus(remainder), best=best.plus(remainder))
