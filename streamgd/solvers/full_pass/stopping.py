"""Whether a fit has converged, or has no finite optimum to converge to. `loop.py` asks after it has found a step.

Near a finite optimum, the predicted decrease of Newton's step falls to its square from pass to pass. On the way to an
infinite one, which is called separation, it falls only to 1/e of itself, and the steps keep their length.
"""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method import FitProgress, Step
from streamgd.solvers.prior.dispersion import estimate_dispersion
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, Quadratic

# Separation
_EXTRAPOLATION = 3.0  # steps that are taken at once towards infinity, which halves the passes of such fits
_LEAST_DIVERGING_MOVE = 3e-3  # in standard coordinates. Steps to a finite optimum soon fall below it.
_DIVERGING_SHARE = 0.02  # of the largest move. A feature that moves less is only following the others.

# Convergence
_ROUNDING = 1e-10  # of the loss
_STEADY_CURVATURE = 0.05  # A step that changes no curvature by more than this share is nearly one on a parabola.
_NEXT_TO_LAST = 1e-6  # of the loss. After such a step on a parabola, the next would gain about its square.


def progress_after(fit: Fit, step: Step, prior: Prior, prior_has_settled: bool) -> FitProgress:
    """Return the progress with this step's rate of convergence, and with the stride at which to take the step."""
    progress, sums, rate = fit.progress, fit.accepted, None
    if progress.decrease and prior_has_settled:  # each further stride of the last step has taken off another 1/e
        rate = step.decrease / progress.decrease * np.exp(progress.stride - 1)
    if not _may_be_diverging(fit, step, prior):
        return replace(progress, decrease=step.decrease, rate=rate, stride=1.0, linear=False)

    falls_by_e = rate is not None and 0.25 < rate < 0.5
    stays_linear = prior_has_settled and progress.linear and (rate is None or rate >= 0.05)
    # While all classes come apart, the loss is small, and each step gains a fixed share of it.
    classes_come_apart = (
        fit.objective.loss.classifies and sums.loss < 0.2 and 0.2 < step.decrease / sums.totals[LOSS] < 0.5
    )
    may_extrapolate = not prior.layout.monotone  # beyond its end, a step may break the constraints
    stride = _EXTRAPOLATION if may_extrapolate and (falls_by_e or classes_come_apart) else 1.0
    return replace(progress, decrease=step.decrease, rate=rate, stride=stride, linear=bool(falls_by_e or stays_linear))


def _may_be_diverging(fit: Fit, step: Step, prior: Prior) -> bool:
    """Return whether this is a long Newton step of a loss that can have its optimum at infinity."""
    if not fit.method.is_newton or fit.objective.loss.link is IDENTITY or fit.objective.is_penalised:
        return False
    return bool(_moves(fit, step, prior).max() > _LEAST_DIVERGING_MOVE)


def _moves(fit: Fit, step: Step, prior: Prior) -> Array:
    """Return the most that the step moves any coefficient of each feature, in standard coordinates."""
    return np.asarray(np.abs(prior.frame.to_standard(step.coefficients - fit.accepted.coefficients)).max(axis=1))


def diverging_features(fit: Fit, step: Step, prior: Prior) -> Array | None:
    """Return a mask of the features that are diverging to infinity, or None until it is sure that any are."""
    sums = fit.accepted
    separates_all = fit.separates_classes and not (prior.variances or fit.method.is_textbook)
    if not (separates_all or fit.progress.linear):
        return None
    dispersion = estimate_dispersion(prior, sums, sums.totals[LOSS])
    if separates_all:
        if fit.objective.forbids_prior and step.decrease > 1e-3 * dispersion:
            return None  # with no prior to take over, the fit goes on until it is all but perfect
        return np.ones(prior.size, bool)
    if step.decrease > max(1e-6 * dispersion, 1e-9 * sums.totals[LOSS]):
        return None  # it may yet be an outlier, whose loss fades in the same way
    moves = _moves(fit, step, prior)
    return np.asarray(moves > _DIVERGING_SHARE * moves[1:].max(initial=_LEAST_DIVERGING_MOVE))


def has_converged(fit: Fit, step: Step, previous: Quadratic | None, prior: Prior) -> bool:
    """Return whether the user's own test is met, or without `--tol`, the step would gain next to nothing.

    `previous` has the sums at the accepted point before this one.
    """
    sums, progress = fit.accepted, fit.progress
    if fit.limits.satisfied(sums.loss, previous.loss if previous and not progress.linear else None):
        return True
    if fit.limits.tol is not None or progress.linear:
        return False
    # A perfect fit has no loss to measure by.
    unit = fit.statistics.target_spread if fit.objective.loss.link is IDENTITY else 1.0
    least_loss = max(1e-5 * progress.first_loss * sums.weight, _ROUNDING * sums.totals[CURVATURE] * unit**2)
    return bool(step.decrease <= _tolerance(fit, previous, prior) * max(sums.totals[LOSS], least_loss))


def _tolerance(fit: Fit, previous: Quadratic | None, prior: Prior) -> float:
    """Return the method's tolerance, or a wider one where Newton's rate shows that a further pass would add nothing."""
    tolerance, rate = fit.method.tolerance(prior), fit.progress.rate
    if not fit.method.is_newton or rate is None:
        return tolerance
    if rate > 0.5:  # steps have stopped shrinking
        return max(tolerance, _ROUNDING)
    converges_quadratically = rate < 0.01 and fit.objective.loss.likelihood and not (fit.objective.l1 or fit.earlier)
    wants_all_digits = tolerance <= _ROUNDING
    if not converges_quadratically or wants_all_digits or not previous:
        return tolerance
    on_a_parabola = np.allclose(fit.accepted.diagonal, previous.diagonal, rtol=_STEADY_CURVATURE, atol=0)
    return _NEXT_TO_LAST if on_a_parabola else tolerance
