"""The variances that make the data most probable, by the Fellner-Schall update (Wood and Fasiolo, Biometrics 73, 2017).

With P the inverse of a block's covariance, V its posterior covariance and b its posterior mean, each component C has

    edf = v tr(C (P - P V P))        signal = v b' P C P b / dispersion        v <- v * signal / edf

For a diagonal block that is MacKay's update, v = |b|^2 / (dispersion * edf). It needs only the summed curvature, and so
no pass over the data. A *round* asks the step method for the posterior once, and then updates each block several times
with the others held still. A *gain* is a rise in the log marginal likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.dispersion import estimate_dispersion
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Reason
from streamgd.solvers.sums.quadratic import CURVATURE, Quadratic

# Where variances start
_FIRST_SIGNAL = 10.0  # times the noise. From below, a signal in the difference of two like columns can be missed.
_FIRST_CURVE = 0.03  # divided by a row's curvature, for a curve's smoothest component
_FIRST_CURVE_DECAY = 3.0  # Each rougher component starts so many times smaller.

# How far they may go
_VARIANCE_RANGE = np.array([1e-3, 1e11])  # divided by the curvature of all rows: from all but 0 to all but classical
_MOST_FOR_EACH_FEATURE = 1e6  # the same. A weaker diagonal prior would be lost in the rounding of a factorisation.
_MOST_CHANGE = 30.0  # times, in one round, since all blocks move at once
_UPDATES = 4  # of one block in a round
_UPDATES_OF_LEVELS = 25  # Levels do not overlap, so they can go far with other blocks held still.

# When they have settled
_LEAST_UPDATE_GAIN = 0.003  # A block's updates end well before a round's gain would be too small to keep.
_LEAST_ROUND_GAIN = 0.01  # A smaller one would not show, and any change of the prior costs a pass.
_LEAST_SHARE_OF_DEVIANCE = 1e-4  # the same, for large data
_THRESHOLD_GROWTH = 1.3  # Each change of the prior makes the next so much harder, so that they end.
_GAIN_DECAY = 5  # A round gains about so many times as much as the next, or more.

# The hyperprior
_LOG_SPREAD = 1.0  # Blocks' variances usually differ from their common center by a factor of about e.
_TAIL_DEGREES = 4.0  # of the t distribution. Heavy tails leave a block alone that is plainly unlike the others.
_EXTRA_SIGNAL = 0.25  # degrees of freedom, which all diagonal blocks share. It keeps their variances off 0.
_CURVE_CHARGE = 2.5  # the most degrees of freedom that a curve is charged, or straight lines would bend by chance
_HALF_CHARGE_EDF = 3.0  # A curve with so many pays half of that.
_ROWS_FOR_A_CURVE = 20  # With so few, the charge is doubled.

_MOST_SAMPLED = 30_000  # features of one block, which are plenty to estimate one variance from


class Posterior(NamedTuple):
    """A normal approximation under the current prior, in standard coordinates and in units of the dispersion."""

    mean: Array
    variances: Array
    covariances: dict[str, Array]
    """For each curve, a matrix for each output."""
    loss: float
    """The summed loss at the mean."""


def with_first_variances(prior: Prior, sums: Quadratic) -> Prior:
    """Return the prior with the variances of a strong signal for each block that has a reason but no variance yet."""
    new = [block for block in prior.classical if block.name in prior.shrinkage.reasons]
    if not new:
        return prior
    diagonal, n = prior.loss_diagonal(sums).mean(axis=1, keepdims=True), prior.observations
    curvature = sum(float((diagonal[block.features] / block.scales).sum()) for block in new if block.components is None)
    variances = dict(prior.shrinkage.variances)
    for block in new:
        if block.components is None:
            variances[block.name] = np.array([_FIRST_SIGNAL * n / (curvature or sums.totals[CURVATURE])])
        else:
            smoothest = _FIRST_CURVE * n / sums.totals[CURVATURE]
            variances[block.name] = smoothest / _FIRST_CURVE_DECAY ** np.arange(len(block.components))
    return prior.with_shrinkage(variances=variances)


def estimate_variances(
    prior: Prior, sums: Quadratic, posterior_under: Callable[[Prior], Posterior], rounds: int
) -> Prior:
    """Return the prior after at most so many rounds of updates, with each shrunk block's edf.

    A round that gains too little is not kept, so a prior that has settled stays the same to the last bit.
    """
    if all(_has_fixed_variance(block, prior) for block in prior.shrunk):
        return prior
    last_gain, most_updates = np.inf, _UPDATES_OF_LEVELS
    for _ in range(rounds):
        posterior = posterior_under(prior)
        marginals = _marginals(prior, posterior)
        edfs = {name: float(marginal.edf(prior.variances[name]).sum()) for name, marginal in marginals.items()}
        prior = prior.with_shrinkage(degrees_of_freedom=edfs)
        dispersion = estimate_dispersion(prior, sums, posterior.loss)

        free = [marginal for marginal in marginals.values() if not _has_fixed_variance(marginal.block, prior)]
        hyperprior = _Hyperprior.of(free, prior, dispersion)
        updates = {
            marginal.block.name: _update_block(marginal, prior, sums, dispersion, hyperprior, most_updates)
            for marginal in free
        }
        gain = sum(update.gain for update in updates.values())
        least_gain = max(_LEAST_ROUND_GAIN, _LEAST_SHARE_OF_DEVIANCE * 2 * posterior.loss / dispersion)
        least_gain *= _THRESHOLD_GROWTH**prior.shrinkage.changes
        if gain > least_gain:
            prior = prior.with_shrinkage(
                variances=prior.shrinkage.variances | {name: update.variances for name, update in updates.items()},
                degrees_of_freedom=edfs | {name: update.edf for name, update in updates.items()},
            )
        if not gain > _GAIN_DECAY * least_gain:
            break
        if gain > last_gain:  # blocks that stand in for each other have overshot together
            most_updates = 1
        last_gain = gain
    return prior


def _has_fixed_variance(block: PriorBlock, prior: Prior) -> bool:
    """Return whether the user or held-out rows have chosen the block's variance."""
    return block.kind is BlockKind.RIDGE or prior.shrinkage.reasons.get(block.name) == Reason.VALIDATED


class _Marginal(NamedTuple):
    """What the data says of a block once its coefficients are integrated out.

    A curve has a matrix and a vector for each output. A diagonal block has only diagonals, in units in which its
    component is the identity.
    """

    block: PriorBlock
    precision: Array
    """P - P V P."""
    score: Array
    """P b."""
    stride: int = 1
    """Of a very large block only one feature in so many is kept."""

    def after_change(self, change: Array) -> "_Marginal":
        """Return the marginal under variances that are greater by `change`, if all other blocks stay as they are.

        Both precision and score are multiplied by (I + precision sum(change_k C_k))^-1.
        """
        if (components := self.block.components) is None:
            divisor = 1 + self.precision * change[0]
            return self._replace(precision=self.precision / divisor, score=self.score / divisor)
        matrix = np.eye(components.shape[1]) + self.precision @ np.tensordot(change, components, 1)
        both = np.linalg.solve(matrix, np.concatenate([self.precision, self.score[:, :, None]], axis=2))
        return self._replace(precision=both[:, :, :-1], score=both[:, :, -1])

    def edf(self, variances: Array) -> Array:
        """Return each component's effective degrees of freedom, v tr(C precision)."""
        if (components := self.block.components) is None:
            return np.asarray(variances * self.precision.sum() * self.stride)
        return np.asarray(np.maximum(0, variances * np.tensordot(components, self.precision.sum(axis=0), 2)))

    def signal(self, variances: Array, dispersion: float) -> Array:
        """Return each component's v score' C score / dispersion, which equals its edf at the best variance."""
        if (components := self.block.components) is None:
            return np.asarray(variances * np.vdot(self.score, self.score) * self.stride / dispersion)
        return np.asarray(variances * np.tensordot(components, self.score.T @ self.score, 2) / dispersion)


def _marginals(prior: Prior, posterior: Posterior) -> dict[str, _Marginal]:
    """Return the marginal of each shrunk block, by its name."""
    marginals, deviations = {}, prior.deviations(posterior.mean)
    for block in prior.shrunk:
        if block.components is None:
            [variance] = prior.variances[block.name]
            stride = 1 + len(block.features) // _MOST_SAMPLED
            features = block.features[::stride]
            ridge = prior.ridge[features]
            precision = np.clip(1 - ridge * posterior.variances[features], 0, 1) / variance
            score = np.sqrt(ridge / variance) * deviations[features]
            marginals[block.name] = _Marginal(block, precision, score, stride)
    for block, prior_precision in prior.curves:
        precision = prior_precision - prior_precision @ posterior.covariances[block.name] @ prior_precision
        marginals[block.name] = _Marginal(block, precision, deviations[block.features].T @ prior_precision)
    return marginals


class _Hyperprior(NamedTuple):
    """The prior on the variances, which decides them where the data cannot.

    The log variances of diagonal blocks have a t distribution about a common center. So small blocks borrow from the
    others, and one that is plainly unlike them is left alone. Together they get a little more signal than they show,
    which keeps them off 0 (Chung and others, Psychometrika 78, 2013). A curve instead is charged some extra edf.
    """

    center: float
    total_edf: float
    """The edf of all the diagonal blocks."""
    curve_charge: float
    """The most degrees of freedom that a curve is charged."""

    @classmethod
    def of(cls, marginals: list[_Marginal], prior: Prior, dispersion: float) -> Self:
        """Return the hyperprior whose center is the precision-weighted mean of where each block's own update leads."""
        curve_charge = _CURVE_CHARGE * (1 + _ROWS_FOR_A_CURVE * len(prior.curves) / prior.observations)
        diagonal = [(own, prior.variances[own.block.name]) for own in marginals if own.block.components is None]
        if not diagonal:
            return cls(0.0, 1.0, curve_charge)
        edf = np.concatenate([marginal.edf(variance) for marginal, variance in diagonal])
        signal = np.concatenate([marginal.signal(variance, dispersion) for marginal, variance in diagonal])
        logs = np.log(np.concatenate([variance for _, variance in diagonal]))
        steps, curvatures = _fellner_schall(signal + _EXTRA_SIGNAL * edf / (edf.sum() or 1), edf)
        center = np.average(logs + steps, weights=1 / (1 / curvatures + _LOG_SPREAD**2))
        for _ in range(3):  # reweighting, as for any location under a t distribution
            center = np.average(logs + steps, weights=1 / (1 / curvatures + _normal_variance_at(logs - center)))
        return cls(float(center), float(edf.sum()) or 1.0, curve_charge)

    def step(self, block: PriorBlock, variances: Array, signal: Array, edf: Array) -> tuple[Array, Array]:
        """Return the step in a block's log variances and its curvature, for the likelihood times this prior."""
        if block.components is not None:
            return _fellner_schall(signal, edf * (1 + self.curve_charge / (_HALF_CHARGE_EDF + edf.sum())))
        step, curvature = _fellner_schall(signal + _EXTRA_SIGNAL * np.minimum(1, edf / self.total_edf), edf)
        distance = self.center - np.log(variances)
        total = curvature + 1 / _normal_variance_at(distance)
        return (curvature * step + distance / _normal_variance_at(distance)) / total, total


def _normal_variance_at(distance: Array) -> Array:
    """Return the variance of the normal whose log density has the t distribution's slope this far from the center."""
    return np.asarray((_TAIL_DEGREES * _LOG_SPREAD**2 + distance**2) / (_TAIL_DEGREES + 1))


def _fellner_schall(signal: Array, edf: Array) -> tuple[Array, Array]:
    """Return the step in the log variance, log(signal / edf), and the curvature that would make it Newton's step.

    The log marginal likelihood has the slope (signal - edf) / 2, so that curvature is the slope over the step.
    """
    signal, edf = np.maximum(signal, 1e-100), np.maximum(edf, 1e-100)
    step = np.log(signal / edf)
    return step, np.divide(signal - edf, step, where=np.abs(step) > 1e-6, out=edf.copy()) / 2


class _BlockUpdate(NamedTuple):
    """Where a round has taken one block."""

    variances: Array
    edf: float
    gain: float


def _update_block(
    marginal: _Marginal, prior: Prior, sums: Quadratic, dispersion: float, hyperprior: _Hyperprior, most_updates: int
) -> _BlockUpdate:
    """Repeat the update of one block's variances, with all other blocks held still, until it gains next to nothing."""
    block, start = marginal.block, prior.variances[marginal.block.name]
    least, most = np.clip([start / _MOST_CHANGE, start * _MOST_CHANGE], *_variance_range(block, sums))
    if block.kind is not BlockKind.LEVELS:
        most_updates = min(most_updates, _UPDATES)
    variances, total_gain = start, 0.0
    for update in range(most_updates):
        current = marginal.after_change(variances - start) if update else marginal
        edf = current.edf(variances)
        step, curvature = hyperprior.step(block, variances, current.signal(variances, dispersion), edf)
        proposed = np.clip(variances * np.exp(step), least, most)
        gain = float((curvature * step) @ np.log(proposed / variances)) / 2
        variances, total_gain = proposed, total_gain + gain
        if gain < _LEAST_UPDATE_GAIN:
            break
    return _BlockUpdate(variances, float(edf.sum()), total_gain)


def _variance_range(block: PriorBlock, sums: Quadratic) -> Array:
    """Return the least and the greatest variance that a block may have."""
    most = np.inf if block.kind is BlockKind.CURVE else _MOST_FOR_EACH_FEATURE * len(block.features)
    return np.asarray(np.minimum(_VARIANCE_RANGE, most) / sums.totals[CURVATURE])
