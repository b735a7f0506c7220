"""Which blocks are shrunk when the user gives no `--l2`.

People compare us with `lm` and `glm`, and must find the same numbers wherever those are good. So a block is shrunk only
for one of these reasons:

    curve        it is a curve
    sparse       it is text, or a sparse column whose entries add up to the intercept
    validated    held-out rows have chosen its variance
    no events    a level lacks a label or an event, so its estimate is infinite
    separation   some other combination of features has no finite estimate
    wide         the model is too wide for a matrix
    approximate  earlier rows are known only by a quadratic that is not exact
    thin         shrinking would lower the held-out loss by more than a threshold
"""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.prior.blocks import SEPARATING, BlockKind, PriorBlock
from streamgd.solvers.prior.prior import Prior, Reason, Shrinkage
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

MOST_IN_A_MATRIX = 2000
"""A model with more coefficients, counting each class's own, is wide."""
_NEGLIGIBLE = 0.005  # of the held-out loss
_CHANCE = 2.33  # standard deviations, which are exceeded once in a hundred


def threshold(coefficients: float) -> float:
    """Return the gain from which shrinking is the default: 5%, or 1% for hundreds of coefficients, which few read."""
    return float(np.interp(coefficients, [100, 200], [0.05, 0.01]))


def with_reasons(prior: Prior, sums: Quadratic, approximate: bool) -> Prior:
    """Return the prior with a reason for each block that may need one. "thin" stands until `gain` has been weighed."""
    reasons = {block.name: reason for block in prior.classical if (reason := _need(block, prior))}
    reasons |= prior.shrinkage.reasons
    if prior.objective.estimates_prior and not prior.statistics.has_only_zeros:
        optional = [block for block in prior.blocks if reasons.get(block.name, Reason.THIN) == Reason.THIN]
        parameters = sum(block.parameters for block in prior.blocks if block.kind is not BlockKind.CURVE)
        wide = parameters * prior.objective.loss.outputs > MOST_IN_A_MATRIX and not sums.whole
        candidates = _candidates(optional, prior, sums)
        if wide or approximate:
            reasons |= {block.name: Reason.WIDE if wide else Reason.APPROXIMATE for block in candidates}
        elif prior.shrinkage.gain is None and candidates:
            # A fit that spent nothing on the candidates would gain the most.
            classical = classical_parameters(prior)
            most = gain(prior, sums, classical, classical - sum(block.parameters for block in candidates))
            if most >= threshold(classical * prior.objective.loss.free_outputs):
                reasons |= {block.name: Reason.THIN for block in candidates}
    return prior.but(reasons=reasons)


def _need(block: PriorBlock, prior: Prior) -> Reason | None:
    """Return why a block needs a prior however many rows there are, if it does."""
    if block.kind is BlockKind.CURVE:
        return Reason.CURVE
    if not prior.objective.estimates_prior or prior.statistics.has_only_zeros:
        return None
    if block.kind is BlockKind.WORDS:
        return Reason.SPARSE
    if prior.objective.l1:  # which keeps every estimate finite
        return None
    if block.kind is BlockKind.ENTRIES and _has_fixed_length(block, prior):
        return Reason.SPARSE
    return Reason.NO_EVENTS if levels_without_events(block, prior) else None


def levels_without_events(block: PriorBlock, prior: Prior) -> int:
    outcomes = prior.statistics.outcomes
    if block.kind is not BlockKind.LEVELS or outcomes is None or len(outcomes) < prior.layout.size:
        return 0
    return int(np.count_nonzero(~outcomes[block.features - prior.layout.width].all(axis=1)))


def _has_fixed_length(block: PriorBlock, prior: Prior) -> bool:
    """Whether every row seems to have equally many entries, such as one for its user.

    Unshrunk, an arbitrary one would get 0, and every new name would count as it.
    """
    length = prior.statistics.counts[block.features - prior.layout.width].sum() / prior.statistics.weight
    return bool(round(length) and abs(length - round(length)) < 1e-9)


def _candidates(blocks: list[PriorBlock], prior: Prior, sums: Quadratic) -> list[PriorBlock]:
    """Leave out the small blocks that the user wants to be classical, or whose coefficients together cost little."""
    small = [block for block in blocks if not block.is_large]
    sizes = np.array([block.parameters for block in small])
    factors = [block.parameters for block in small if block.kind is BlockKind.LEVELS]
    least_rank = 1 + sizes.sum() - sum(factors) + max(factors, default=0)  # factors may be nested
    if prior.objective.l1 or (prior.objective.inference and least_rank <= prior.observations):
        return [block for block in blocks if block.is_large]
    outputs = prior.objective.loss.free_outputs
    affordable = min(_NEGLIGIBLE / _cost_of_a_parameter(prior, sums), MOST_IN_A_MATRIX) / outputs
    return [block for block in blocks if block.is_large or sizes[sizes <= block.parameters].sum() > affordable]


def _cost_of_a_parameter(prior: Prior, sums: Quadratic) -> float:
    """Return the share of the held-out loss that fitting one parameter's noise adds: dispersion / (2 loss)."""
    n, loss = prior.observations, float(sums.totals[LOSS])
    if prior.objective.loss.quadratic or loss <= 0:
        return 1 / n
    dispersion = prior.dispersion(sums, loss)
    if dispersion != prior.weight / n:  # an estimate has been corrected for the parameters, and the loss has not
        dispersion *= max(1.0, n - prior.degrees_of_freedom) / n
    return dispersion / (2 * loss)


def _is_thin(block: PriorBlock, prior: Prior) -> bool:
    return prior.shrinkage.reasons.get(block.name) == Reason.THIN


def awaits_weighing(prior: Prior) -> bool:
    return prior.shrinkage.gain is None and Reason.THIN in prior.shrinkage.reasons.values()


def without_thin(prior: Prior) -> Prior:
    """Return the prior of the classical fit, which keeps only the blocks that need one."""
    thin = {block.name for block in prior.blocks if _is_thin(block, prior)}
    reasons = {name: reason for name, reason in prior.shrinkage.reasons.items() if name not in thin}
    variances = {name: own for name, own in prior.shrinkage.variances.items() if name not in thin}
    edfs = {name: own for name, own in prior.shrinkage.degrees_of_freedom.items() if name not in thin}
    return prior.but(reasons=reasons, variances=variances, degrees_of_freedom=edfs, mundlak=None) if thin else prior


def classical_parameters(prior: Prior) -> float:
    """Return k for each free output, by counting. Aliased coefficients make it too large."""
    return without_thin(prior).degrees_of_freedom


def gain(prior: Prior, sums: Quadratic, classical: float, shrunk: float) -> float:
    """Return the share of the held-out loss that is saved by spending `shrunk` degrees of freedom, not `classical`.

    For least squares that is about k / (n - k - 1) - edf / n, and for a likelihood the same times n over the deviance.
    It is (k - edf) / n plus a term for uneven leverage, which a prior saves only if it takes a whole parameter away.
    """
    n, saved = prior.observations, classical - shrunk
    if classical >= n - 1:
        return np.inf
    excess = saved / n + min(1, saved) * classical * (classical + 1) / (n * (n - classical - 1))
    return excess * n * _cost_of_a_parameter(prior, sums) * prior.objective.loss.free_outputs


def bias(prior: Prior, sums: Quadratic, shrunk_loss: float, classical_loss: float) -> float:
    """Return the share of the held-out loss that the prior costs by missing a signal, such as one between like columns.

    A prior that suits the data adds to the training deviance about 1 for each parameter that it saves: F = 1. This is
    (F / F* - 1) (k - edf) / n, where F* is what chance can reach, by Fisher's normal approximation of log F.
    """
    classical, loss = without_thin(prior), prior.objective.loss
    if loss.quadratic and classical_loss <= prior.rounding(sums):
        return np.inf
    saved = max(1.0, (classical.degrees_of_freedom - prior.degrees_of_freedom) * loss.free_outputs)
    residual = prior.observations - classical.degrees_of_freedom
    f = 2 * (shrunk_loss - classical_loss) / classical.dispersion(sums, classical_loss) / saved
    by_chance = np.exp(_CHANCE * np.sqrt(2 / saved + 2 / max(1.0, residual)))
    return float(max(0.0, f / by_chance - 1) * saved * _cost_of_a_parameter(prior, sums))


def with_separation(prior: Prior, moving: Array) -> Shrinkage:
    """Return the shrinkage with a reason for each classical block in which a marked coefficient is running off.

    A user who wants inference gets a block of only the numbers that are.
    """
    shrinkage, width = prior.shrinkage, prior.layout.width
    if not prior.objective.estimates_prior:
        return shrinkage
    moving = moving & prior.mask(prior.classical)
    if prior.objective.inference and moving[:width].any():
        separating = sorted({*shrinkage.separating, *np.flatnonzero(moving[:width]).tolist()})
        shrinkage = replace(
            shrinkage, separating=separating, reasons=shrinkage.reasons | {SEPARATING: Reason.SEPARATION}
        )
        moving[:width] = False
    separated = {block.name: Reason.SEPARATION for block in prior.classical if moving[block.features].any()}
    return replace(shrinkage, reasons=shrinkage.reasons | separated)
