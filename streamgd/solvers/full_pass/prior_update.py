"""The update of the prior between two passes, which `loop.py` makes before each step.

It joins the parts of `prior/` to a step method, which gives them the posterior and the fits that they need.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.prior import defaults, empirical_bayes
from streamgd.solvers.prior.dispersion import estimate_dispersion
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

_MULTIPLE_SPREAD = 0.35  # of the prior on Mundlak's multiples, in the target's standard deviations or on a log scale


def update_prior(old: Prior, sums: Quadratic, method: StepMethod, approximate: bool, near_optimum: bool) -> Prior:
    """Return the prior that these sums suggest: its shrunk blocks, their variances, and Mundlak's correction.

    `approximate` is as in `Fit`. Only sums that are `near_optimum` can compare the shrunk fit with the classical one.
    """
    prior = empirical_bayes.with_first_variances(defaults.with_reasons(old, sums, approximate), sums)
    if not prior.is_estimated:
        return prior
    prior = _estimate_variances(prior, sums, method)
    if near_optimum and defaults.awaits_comparison(prior):
        prior = _compare_with_classical(prior, sums, method)
    if prior.shrinkage.mundlak is None and any(block.is_categorical for block in prior.shrunk):
        prior = _correct_bias(prior, sums, method)
    return prior if prior.equals(old) else prior.with_shrinkage(changes=prior.shrinkage.changes + 1)


def _estimate_variances(prior: Prior, sums: Quadratic, method: StepMethod) -> Prior:
    """Return the prior with the variances that empirical Bayes finds from the method's posterior."""
    rounds = method.variance_rounds(sums, prior)
    return empirical_bayes.estimate_variances(prior, sums, partial(method.posterior, sums), rounds)


def _compare_with_classical(prior: Prior, sums: Quadratic, method: StepMethod) -> Prior:
    """Return the prior if its gain, less the cost of its bias, is enough, and otherwise that of the classical fit."""
    classical = defaults.without_thin(prior)
    parameters = classical.degrees_of_freedom
    gain = defaults.expected_gain(prior, sums, parameters, prior.degrees_of_freedom)
    threshold = defaults.gain_threshold(parameters * prior.objective.loss.free_outputs)
    if gain >= threshold and method.is_newton and parameters < prior.observations:
        shrunk_loss = float(_after_step(sums, prior, method).totals[LOSS])
        classical_loss = float(_after_step(sums, classical, method).totals[LOSS])
        bias = defaults.cost_of_bias(prior, sums, shrunk_loss, classical_loss)
        gain = gain - bias if bias < gain else 0.0
    if gain >= threshold:
        return prior.with_shrinkage(gain=gain)
    return _estimate_variances(classical.with_shrinkage(gain=gain), sums, method)


def _correct_bias(prior: Prior, sums: Quadratic, method: StepMethod) -> Prior:
    """Return the prior with Mundlak's correction for the classical features that shrunk levels would bias.

    They are tested only once, at the start. Later the curvature follows each level's own targets, and fits that knew
    those would inflate the coefficient.
    """
    features = np.flatnonzero(prior.mask(prior.classical))
    if prior.objective.l1 or not len(features):
        return prior
    mundlak = method.fits_from_levels(sums, prior, features)
    if len(mundlak.features):
        fitted = _after_step(sums, prior, method)
        dispersion = estimate_dispersion(prior, sums, fitted.totals[LOSS])
        unit = 1.0
        if prior.objective.loss.link is IDENTITY:
            unit = prior.statistics.target_spread or 1.0
        mundlak = replace(mundlak, precisions=mundlak.precisions * dispersion / (_MULTIPLE_SPREAD * unit) ** 2)
        mundlak = mundlak.only_biased(prior.frame.gradient_to_standard(fitted.gradient), dispersion)
    prior = prior.with_shrinkage(mundlak=mundlak)
    return _estimate_variances(prior, sums, method) if prior.mundlak else prior


def _after_step(sums: Quadratic, prior: Prior, method: StepMethod) -> Quadratic:
    """Return the sums as they are predicted to be after the method's step under this prior."""
    return sums.at(method.step(sums, prior).coefficients)
