"""How the prior follows the data between two passes: which blocks, their variances, and Mundlak's correction."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.prior import defaults, empirical_bayes
from streamgd.solvers.prior.blocks import BlockKind
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

_MULTIPLE = 0.35  # the prior spread of Mundlak's multiples, in standard deviations of the target or on a log scale


def adapted(before: Prior, sums: Quadratic, method: StepMethod, approximate: bool, near: bool) -> Prior:
    """Return the prior that these sums suggest. It is weighed against the classical fit once they are `near` theirs."""
    prior = empirical_bayes.started(defaults.with_reasons(before, sums, approximate), sums)
    if not prior.is_estimated:
        return prior
    prior = _estimated(prior, sums, method)
    if near and defaults.awaits_weighing(prior):
        prior = _weighed(prior, sums, method)
    if prior.shrinkage.mundlak is None and any(
        block.kind in (BlockKind.LEVELS, BlockKind.INDICATORS) for block in prior.shrunk
    ):
        prior = _corrected(prior, sums, method)
    return prior if prior.equals(before) else prior.but(changes=prior.shrinkage.changes + 1)


def _estimated(prior: Prior, sums: Quadratic, method: StepMethod) -> Prior:
    if not prior.is_estimated:
        return prior
    return empirical_bayes.estimated(prior, sums, partial(method.posterior, sums), method.rounds(sums, prior))


def _weighed(prior: Prior, sums: Quadratic, method: StepMethod) -> Prior:
    """Keep the prior only if it gains enough over the classical fit."""
    classical, outputs = defaults.without_thin(prior), prior.objective.loss.free_outputs
    parameters, edf = classical.degrees_of_freedom, prior.degrees_of_freedom
    gain, threshold = defaults.gain(prior, sums, parameters, edf), defaults.threshold(parameters * outputs)
    if gain >= threshold and method.newton and parameters < prior.observations:
        losses = [float(sums.at(method.step(sums, own).coefficients).totals[LOSS]) for own in (prior, classical)]
        bias = defaults.bias(prior, sums, *losses)
        gain = gain - bias if bias < gain else 0.0
    return prior.but(gain=gain) if gain >= threshold else _estimated(classical.but(gain=gain), sums, method)


def _corrected(prior: Prior, sums: Quadratic, method: StepMethod) -> Prior:
    """Test the classical features for bias, once, at the start.

    Later the curvature follows each level's own targets, and fits that knew those would inflate the coefficient.
    """
    features = np.flatnonzero(prior.mask(prior.classical))
    if prior.objective.l1 or not len(features):
        return prior
    mundlak = method.fits_from_levels(sums, prior, features)
    if len(mundlak.features):
        fitted = sums.at(method.step(sums, prior).coefficients)
        gradient = prior.frame.gradient_to_standard(fitted.gradient)
        dispersion = prior.dispersion(sums, fitted.totals[LOSS])
        unit = (prior.statistics.target_spread or 1.0) if prior.objective.loss.link is IDENTITY else 1.0
        mundlak = replace(mundlak, precisions=mundlak.precisions * dispersion / (_MULTIPLE * unit) ** 2)
        mundlak = mundlak.where_biased(gradient, dispersion)
    prior = prior.but(mundlak=mundlak)
    return _estimated(prior, sums, method) if prior.mundlak else prior
