"""Whether a fit has converged, or has no finite optimum to converge to.

Near a finite optimum, what Newton's step gains falls to its square from pass to pass. On the way to an infinite one,
which is called separation, each step leaves 1/e of it.
"""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method import FitProgress, Step
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, Quadratic

_EXTRAPOLATION = 3.0
_STEADY = 0.05  # a step that changes no curvature by more than this share is one on a parabola, nearly
_NEXT_TO_LAST = 1e-6  # of the loss. After such a step on a parabola, the next would gain about its square.
_ROUNDING = 1e-10  # of the loss
_STRIDING = 3e-3  # Steps towards infinity keep their length, and others fall below this.
_MOVING = 0.02  # of the largest move


def progress_after(fit: Fit, step: Step, prior: Prior, settled: bool) -> FitProgress:
    """Return the progress with this step's rate of convergence. Towards infinity, several steps are taken at once."""
    progress, sums, objective = fit.progress, fit.accepted, fit.objective
    rate = step.decrease / progress.decrease * np.exp(progress.stride - 1) if progress.decrease and settled else None
    may_run_off = fit.method.newton and objective.loss.link is not IDENTITY and not objective.is_penalised
    may_run_off = may_run_off and bool(_moves(fit, step, prior).max() > _STRIDING)
    running = may_run_off and rate is not None and 0.25 < rate < 0.5
    # While all classes come apart, each step gains a fixed share of the loss instead.
    parting = may_run_off and objective.loss.classifies and sums.loss < 0.2
    parting = parting and 0.2 < step.decrease / sums.totals[LOSS] < 0.5
    linear = running or (may_run_off and settled and progress.linear and (rate is None or rate >= 0.05))
    stride = _EXTRAPOLATION if running or parting else 1.0
    return replace(progress, decrease=step.decrease, rate=rate, stride=stride, linear=bool(linear))


def _moves(fit: Fit, step: Step, prior: Prior) -> Array:
    """Return how far the step moves each feature's coefficients, in standard coordinates."""
    return np.asarray(np.abs(prior.frame.to_standard(step.coefficients - fit.accepted.coefficients)).max(axis=1))


def running_off(fit: Fit, step: Step, prior: Prior) -> Array | None:
    """Return marks for the coefficients that are running off to infinity, once it is sure that any are."""
    sums, separates = fit.accepted, fit.separates_classes and not (prior.variances or fit.method.textbook)
    if not (separates or fit.progress.linear):
        return None
    dispersion = prior.dispersion(sums, sums.totals[LOSS])
    if separates:  # with no prior to take over, the fit goes on until it is all but perfect
        return None if fit.objective.forbids_prior and step.decrease > 1e-3 * dispersion else np.ones(prior.size, bool)
    if step.decrease > max(1e-6 * dispersion, 1e-9 * sums.totals[LOSS]):  # an outlier's pull fades in the same way
        return None
    moves = _moves(fit, step, prior)
    return np.asarray(moves > _MOVING * moves[1:].max(initial=_STRIDING))


def has_converged(fit: Fit, step: Step, previous: Quadratic | None, prior: Prior) -> bool:
    """Whether the user's own test is met, or without `--tol`, the step would gain next to nothing."""
    sums, progress, loss = fit.accepted, fit.progress, fit.objective.loss
    if fit.limits.satisfied(sums.loss, previous.loss if previous and not progress.linear else None):
        return True
    if fit.limits.tol is not None or progress.linear:
        return False
    tolerance, rate = fit.method.tolerance(prior), progress.rate if fit.method.newton else None
    if rate is not None and rate > 0.5:  # steps have stopped shrinking
        tolerance = max(tolerance, _ROUNDING)
    elif rate is not None and rate < 0.01 and tolerance > _ROUNDING and previous:
        smooth = loss.likelihood and not (fit.objective.l1 or fit.earlier)
        if smooth and np.allclose(sums.diagonal, previous.diagonal, _STEADY, 0):
            tolerance = _NEXT_TO_LAST
    # A perfect fit has no loss to measure by.
    unit = fit.statistics.target_spread if loss.link is IDENTITY else 1.0
    least = max(1e-5 * progress.first_loss * sums.weight, _ROUNDING * sums.totals[CURVATURE] * unit**2)
    return bool(step.decrease <= tolerance * max(sums.totals[LOSS], least))
