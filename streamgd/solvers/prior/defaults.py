"""Which blocks are shrunk when the user gives no `--l2`. `full_pass/prior_update.py` asks after each pass.

People compare us with `lm` and `glm`, and must find the same numbers wherever those are good. So a block is shrunk only
for a `Reason`. Most reasons are facts about the block. THIN is provisional: it is given if shrinking could gain enough,
and withdrawn if the shrunk fit turns out not to. Gains and costs are shares of the loss on held-out rows.
"""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.prior.blocks import SEPARATING, BlockKind, PriorBlock
from streamgd.solvers.prior.dispersion import estimate_dispersion, rounding_loss
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Reason, Shrinkage
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

MOST_IN_A_MATRIX = 2000
"""A model with more coefficients, counting each class's own, is wide: its Hessian is slow to sum and to factorise."""
_NEGLIGIBLE_COST = 0.005  # Small blocks whose noise costs no more than this stay classical.
_CRITICAL_VALUE = 2.33  # standard deviations, which chance exceeds once in a hundred


def with_reasons(prior: Prior, sums: Quadratic, approximate: bool) -> Prior:
    """Return the prior with a reason for each block that may need shrinking. A block keeps any reason but THIN."""
    reasons = {block.name: reason for block in prior.classical if (reason := _intrinsic_reason(block, prior))}
    reasons |= prior.shrinkage.reasons
    if _has_default_prior(prior):
        undecided = [block for block in prior.blocks if reasons.get(block.name, Reason.THIN) == Reason.THIN]
        candidates = _candidates(undecided, prior, sums)
        if reason := _model_reason(candidates, prior, sums, approximate):
            reasons |= {block.name: reason for block in candidates}
    return prior.with_shrinkage(reasons=reasons)


def _has_default_prior(prior: Prior) -> bool:
    """Return whether the user has left the prior to the data, and there is any event to estimate it from."""
    return prior.objective.estimates_prior and not prior.statistics.has_only_zeros


def _intrinsic_reason(block: PriorBlock, prior: Prior) -> Reason | None:
    """Return why a block needs shrinking however many rows there are, if it does."""
    if block.kind is BlockKind.CURVE:
        return Reason.CURVE
    if not _has_default_prior(prior):
        return None
    if block.kind is BlockKind.WORDS:
        return Reason.SPARSE
    if prior.objective.l1:  # which keeps every estimate finite
        return None
    if block.kind is BlockKind.ENTRIES and _has_fixed_length(block, prior):
        return Reason.SPARSE
    return Reason.NO_EVENTS if count_levels_without_events(block, prior) else None


def count_levels_without_events(block: PriorBlock, prior: Prior) -> int:
    """Return how many of a block's levels lack some label, or have only targets of 0. It is 0 if that is not known."""
    outcomes = prior.statistics.outcomes
    if block.kind is not BlockKind.LEVELS or outcomes is None or len(outcomes) < prior.layout.size:
        return 0
    return int(np.count_nonzero(~outcomes[block.features - prior.layout.width].all(axis=1)))


def _has_fixed_length(block: PriorBlock, prior: Prior) -> bool:
    """Return whether every row seems to have equally many of a block's entries, such as one for its user.

    They then add up to the intercept. Unshrunk, an arbitrary one would get 0, and every new name would count as it.
    """
    length = prior.statistics.counts[block.features - prior.layout.width].sum() / prior.statistics.weight
    return bool(round(length) and abs(length - round(length)) < 1e-9)


def _candidates(blocks: list[PriorBlock], prior: Prior, sums: Quadratic) -> list[PriorBlock]:
    """Return those of the blocks that may be shrunk.

    A large one always may. A small one may not if the user wants the lasso or inference, or if the noise of its
    coefficients and those of all smaller blocks costs little.
    """
    small = [block for block in blocks if not block.is_large]
    sizes = np.array([block.parameters for block in small])
    factors = [block.parameters for block in small if block.kind is BlockKind.LEVELS]
    least_rank = 1 + sizes.sum() - sum(factors) + max(factors, default=0)  # factors may be nested
    if prior.objective.l1 or (prior.objective.inference and least_rank <= prior.observations):
        return [block for block in blocks if block.is_large]
    outputs = prior.objective.loss.free_outputs
    affordable = min(_NEGLIGIBLE_COST / _cost_of_a_parameter(prior, sums), MOST_IN_A_MATRIX) / outputs
    return [block for block in blocks if block.is_large or sizes[sizes <= block.parameters].sum() > affordable]


def _model_reason(candidates: list[PriorBlock], prior: Prior, sums: Quadratic, approximate: bool) -> Reason | None:
    """Return why the model as a whole calls for shrinking the candidates, if it does."""
    loss = prior.objective.loss
    parameters = sum(block.parameters for block in prior.blocks if block.kind is not BlockKind.CURVE)
    if parameters * loss.outputs > MOST_IN_A_MATRIX and not sums.whole:
        return Reason.WIDE
    if approximate:
        return Reason.APPROXIMATE
    if prior.shrinkage.gain is not None or not candidates:
        return None
    # A fit that spent nothing on the candidates would gain the most.
    classical = classical_parameters(prior)
    most = expected_gain(prior, sums, classical, classical - sum(block.parameters for block in candidates))
    return Reason.THIN if most >= gain_threshold(classical * loss.free_outputs) else None


def awaits_comparison(prior: Prior) -> bool:
    """Return whether some block is THIN, and the shrunk fit has yet to be compared with the classical one."""
    return prior.shrinkage.gain is None and Reason.THIN in prior.shrinkage.reasons.values()


def without_thin(prior: Prior) -> Prior:
    """Return the prior of the classical fit, which shrinks only the blocks that have another reason than THIN."""
    shrinkage = prior.shrinkage
    thin = {block.name for block in prior.blocks if shrinkage.reasons.get(block.name) == Reason.THIN}
    if not thin:
        return prior
    return prior.with_shrinkage(
        reasons={name: reason for name, reason in shrinkage.reasons.items() if name not in thin},
        variances={name: variances for name, variances in shrinkage.variances.items() if name not in thin},
        degrees_of_freedom={name: edf for name, edf in shrinkage.degrees_of_freedom.items() if name not in thin},
        mundlak=None,
    )


def classical_parameters(prior: Prior) -> float:
    """Return the classical fit's number of parameters for each free output. It counts aliased ones too."""
    return without_thin(prior).degrees_of_freedom


def gain_threshold(coefficients: float) -> float:
    """Return the gain from which shrinking is the default: 5%, or 1% for hundreds of coefficients, which few read."""
    return float(np.interp(coefficients, [100, 200], [0.05, 0.01]))


def expected_gain(prior: Prior, sums: Quadratic, parameters: float, edf: float) -> float:
    """Return the share of the held-out loss that is saved by spending `edf` degrees of freedom, and not k `parameters`.

    For least squares that is about k / (n - k - 1) - edf / n, and for a likelihood the same times n over the deviance.
    It is (k - edf) / n plus a term for uneven leverage, which a prior saves only if it takes a whole parameter away.
    """
    n, saved = prior.observations, parameters - edf
    if parameters >= n - 1:
        return np.inf
    excess = saved / n + min(1, saved) * parameters * (parameters + 1) / (n * (n - parameters - 1))
    return excess * n * _cost_of_a_parameter(prior, sums) * prior.objective.loss.free_outputs


def cost_of_bias(prior: Prior, sums: Quadratic, shrunk_loss: float, classical_loss: float) -> float:
    """Return the share of the held-out loss that the prior costs by missing a signal, such as one between like columns.

    A prior that suits the data adds to the training deviance about 1 for each parameter that it saves: F = 1. The cost
    is (F / F* - 1) (k - edf) / n, where F* is the critical value, by Fisher's normal approximation of log F.
    """
    classical, loss = without_thin(prior), prior.objective.loss
    if loss.quadratic and classical_loss <= rounding_loss(prior, sums):
        return np.inf
    saved = max(1.0, (classical.degrees_of_freedom - prior.degrees_of_freedom) * loss.free_outputs)
    residual = prior.observations - classical.degrees_of_freedom
    f = 2 * (shrunk_loss - classical_loss) / estimate_dispersion(classical, sums, classical_loss) / saved
    critical = np.exp(_CRITICAL_VALUE * np.sqrt(2 / saved + 2 / max(1.0, residual)))
    return float(max(0.0, f / critical - 1) * saved * _cost_of_a_parameter(prior, sums))


def _cost_of_a_parameter(prior: Prior, sums: Quadratic) -> float:
    """Return the share of the held-out loss that the noise of one parameter adds: dispersion / (2 * summed loss)."""
    n, summed_loss = prior.observations, float(sums.totals[LOSS])
    if prior.objective.loss.quadratic or summed_loss <= 0:
        return 1 / n
    dispersion = estimate_dispersion(prior, sums, summed_loss)
    if dispersion != prior.weight / n:  # an estimate has been corrected for the parameters, and the loss has not
        dispersion *= max(1.0, n - prior.degrees_of_freedom) / n
    return dispersion / (2 * summed_loss)


def with_separation(prior: Prior, diverging: Array) -> Shrinkage:
    """Return the shrinkage with the reason SEPARATION for each classical block that has a feature in this mask.

    For a user who wants inference, the diverging numbers become a block of their own, so the others stay classical.
    """
    shrinkage, width = prior.shrinkage, prior.layout.width
    if not prior.objective.estimates_prior:
        return shrinkage
    diverging = diverging & prior.mask(prior.classical)
    reasons, separating = dict(shrinkage.reasons), shrinkage.separating
    if prior.objective.inference and diverging[:width].any():
        separating = sorted({*separating, *np.flatnonzero(diverging[:width]).tolist()})
        reasons[SEPARATING] = Reason.SEPARATION
        diverging[:width] = False
    reasons |= {block.name: Reason.SEPARATION for block in prior.classical if diverging[block.features].any()}
    return replace(shrinkage, reasons=reasons, separating=separating)
