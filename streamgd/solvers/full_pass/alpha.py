"""The estimate of the negative binomial's alpha, which `loop.py` updates between two passes.

As in MASS's `glm.nb`, coefficients and alpha take turns, which converges fast since the two are orthogonal. Each pass
tabulates the likelihood for every alpha (`sums/alpha_profile.py`), so alpha needs no pass of its own.
"""

import math
from dataclasses import replace

from streamgd.objective.regression import LEAST_ALPHA
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.alpha_profile import AlphaProfile
from streamgd.solvers.sums.quadratic import LOSS

_LEAST_TOLERANCE = 1e-10  # of the loss, which leaves alpha about five digits
_ROUNDING = 1e-13  # of the sum of the targets, which is about the size of the profile's terms


def with_best_alpha(fit: Fit, prior: Prior) -> Fit:
    """Return the fit with the likeliest alpha at its accepted point, if that gains enough. It has then not converged.

    Enough is more than the method's tolerance, and until convergence more than the step of the coefficients. A change
    costs the comparison of the next pass with this one, from which L-BFGS learns.
    """
    loss, progress, profile = fit.objective.loss, fit.progress, _profile(fit, prior)
    alpha = profile.best_alpha()
    least_gain = max(
        max(fit.method.tolerance(prior), _LEAST_TOLERANCE) * fit.accepted.totals[LOSS],
        _ROUNDING * fit.statistics.means[0] * prior.weight,
        0.0 if progress.converged else progress.decrease,
    )
    if profile.loss(loss.parameter) - profile.loss(alpha) <= least_gain:
        return fit
    fit = replace(fit, objective=replace(fit.objective, loss=replace(loss, parameter=alpha)))
    return fit.with_progress(converged=False, loss_changed=True)


def alpha_error(fit: Fit, prior: Prior) -> float | None:
    """Return the standard error of a converged fit's alpha, from the observed information. At its bound it has none."""
    alpha = fit.objective.loss.parameter
    if not fit.progress.converged or alpha == LEAST_ALPHA:
        return None
    information = _profile(fit, prior).information(alpha) * prior.observations / prior.weight
    return 1 / math.sqrt(information) if information > 0 else None


def _profile(fit: Fit, prior: Prior) -> AlphaProfile:
    """Return alpha's likelihood at the accepted point. As in REML, a shrunk fit makes up for its degrees of freedom."""
    spent = min(1.0, prior.degrees_of_freedom / prior.observations) if prior.is_estimated else 0.0
    return AlphaProfile(fit.accepted.alpha_table, spent)
