"""The variances that make the data most probable, by the Fellner-Schall update (Wood and Fasiolo, Biometrics 73, 2017).

With P the inverse of a block's covariance, V its posterior covariance and b its posterior mean, each component has

    edf = v tr(C (P - P V P))        signal = v b' P C P b / dispersion        v <- v * signal / edf

For a diagonal block that is MacKay's update, v = |b|^2 / (dispersion * edf). It needs only the summed curvature, and so
no pass over the data.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.prior import Prior, Reason
from streamgd.solvers.sums.quadratic import CURVATURE, Quadratic

_RANGE = np.array([1e-3, 1e11])  # of a variance, over the curvature of all rows
_MOST_FOR_EACH = 1e6  # times a diagonal block's features. A weaker prior would be lost in the rounding of a factor.
_STRIDE = 30.0  # the most that a round changes a variance by, since all blocks move at once
_STEPS, _STEPS_OF_LEVELS = 4, 25  # in a round, with other blocks held still. Levels do not overlap, so they can go far.
_SPREAD = 1.0  # of the logarithms of the blocks' variances
_TAILS = 4.0  # degrees of freedom of their t distribution
_OFF_ZERO = 0.25  # degrees of freedom
_CAUTION, _FEW = 2.5, 3.0  # degrees of freedom
_ROWS_FOR_A_CURVE = 20  # with so few, that charge is doubled
_PATIENCE = 1.3  # each change of the prior makes the next so much harder, so that they end
_FIRST_SIGNAL = 10.0  # times the noise. From below, a signal in the difference of two like columns can be missed.
_FIRST_CURVE = 0.03  # over a row's curvature
_NEGLIGIBLE = 1e-4  # of the deviance
_AHEAD = 5  # a round gains at least about so many times as much as the next
_MOST_CONSULTED = 30_000  # features of one block


class Posterior(NamedTuple):
    """A normal approximation under the current prior, in standard coordinates and in units of the dispersion."""

    mean: Array
    variances: Array
    covariances: dict[str, Array]
    """For each curve, a matrix for each output."""
    loss: float
    """The summed loss at the mean."""


class _Marginal(NamedTuple):
    """What the data says of a block whose coefficients are integrated out: P - P V P, and P b.

    A curve has a matrix and a vector for each output. A diagonal block has only diagonals, in units in which its
    component is the identity, and of many features only every `step`-th.
    """

    block: PriorBlock
    precision: Array
    score: Array
    step: int = 1

    def widened(self, change: Array) -> "_Marginal":
        """Return the same under variances that are greater by `change`, if all other blocks stay as they are."""
        if (components := self.block.components) is None:
            factor = 1 + self.precision * change[0]
            return self._replace(precision=self.precision / factor, score=self.score / factor)
        matrix = np.eye(components.shape[1]) + self.precision @ np.tensordot(change, components, 1)
        both = np.linalg.solve(matrix, np.concatenate([self.precision, self.score[:, :, None]], axis=2))
        return self._replace(precision=both[:, :, :-1], score=both[:, :, -1])

    def edf(self, variances: Array) -> Array:
        if (components := self.block.components) is None:
            return np.asarray(variances * self.precision.sum() * self.step)
        return np.asarray(np.maximum(0, variances * np.tensordot(components, self.precision.sum(axis=0), 2)))

    def signal(self, variances: Array, dispersion: float) -> Array:
        if (components := self.block.components) is None:
            return np.asarray(variances * np.vdot(self.score, self.score) * self.step / dispersion)
        return np.asarray(variances * np.tensordot(components, self.score.T @ self.score, 2) / dispersion)


def _marginals(prior: Prior, posterior: Posterior) -> list[_Marginal]:
    marginals, deviations = [], prior.deviations(posterior.mean)
    for block in prior.shrunk:
        if block.components is None:
            step, [variance] = 1 + len(block.features) // _MOST_CONSULTED, prior.variances[block.name]
            features = block.features[::step]
            ridge = prior.ridge[features]
            precision = np.clip(1 - ridge * posterior.variances[features], 0, 1) / variance
            marginals.append(_Marginal(block, precision, np.sqrt(ridge / variance) * deviations[features], step))
    for block, own in prior.curves:
        precision = own - own @ posterior.covariances[block.name] @ own
        marginals.append(_Marginal(block, precision, deviations[block.features].T @ own))
    return marginals


def started(prior: Prior, sums: Quadratic) -> Prior:
    """Give first variances to the blocks that are to be shrunk and have none: those of a strong signal."""
    shrinkage, diagonal = prior.shrinkage, prior.diagonal(sums).mean(axis=1, keepdims=True)
    new = [block for block in prior.classical if block.name in shrinkage.reasons]
    curvature = sum(float((diagonal[b.features] / b.scales).sum()) for b in new if b.components is None)
    variances = dict(shrinkage.variances)
    for block in new:
        if block.components is None:
            variances[block.name] = np.array(
                [_FIRST_SIGNAL * prior.observations / (curvature or sums.totals[CURVATURE])]
            )
        else:
            smoothest = _FIRST_CURVE * prior.observations / sums.totals[CURVATURE]
            variances[block.name] = smoothest / 3.0 ** np.arange(len(block.components))
    return prior.but(variances=variances) if new else prior


def estimated(prior: Prior, sums: Quadratic, posterior_under: Callable[[Prior], Posterior], rounds: int) -> Prior:
    """Return the prior with better variances, or with the same ones if no change is worth following."""
    if all(_is_fixed(block, prior) for block in prior.shrunk):
        return prior
    last_gain, steps = np.inf, _STEPS_OF_LEVELS
    for _ in range(rounds):
        posterior = posterior_under(prior)
        marginals = _marginals(prior, posterior)
        edfs = {own.block.name: float(own.edf(prior.variances[own.block.name]).sum()) for own in marginals}
        prior = prior.but(degrees_of_freedom=edfs)
        dispersion = prior.dispersion(sums, posterior.loss)
        free = [own for own in marginals if not _is_fixed(own.block, prior)]
        hyperprior = _Hyperprior.of([own for own in free if own.block.components is None], prior, dispersion)
        updates = {
            own.block.name: _updated(own, prior, dispersion, hyperprior, _limits(own.block, sums), steps)
            for own in free
        }
        gain = sum(update.gain for update in updates.values())
        enough = max(0.01, _NEGLIGIBLE * 2 * posterior.loss / dispersion) * _PATIENCE**prior.shrinkage.changes
        if gain > enough:
            prior = prior.but(
                variances=prior.shrinkage.variances | {name: update.variances for name, update in updates.items()},
                degrees_of_freedom=edfs | {name: update.edf for name, update in updates.items()},
            )
        if not gain > _AHEAD * enough:
            break
        if gain > last_gain:  # blocks that stand in for each other have overshot together
            steps = 1
        last_gain = gain
    return prior


def _limits(block: PriorBlock, sums: Quadratic) -> Array:
    most = np.inf if block.kind is BlockKind.CURVE else _MOST_FOR_EACH * len(block.features)
    return np.asarray(np.minimum(_RANGE, most) / sums.totals[CURVATURE])


def _is_fixed(block: PriorBlock, prior: Prior) -> bool:
    return block.kind is BlockKind.RIDGE or prior.shrinkage.reasons.get(block.name) == Reason.VALIDATED


class _Hyperprior(NamedTuple):
    """What decides the variance of a diagonal block where the data cannot.

    The blocks' log variances have a t distribution about a common center. So small blocks borrow from the others,
    and one that is plainly unlike them is left alone. Together they
    get a little more signal than they show, which keeps them off 0 (Chung and others, Psychometrika 78, 2013).
    """

    center: float
    edf: float
    """That of all the diagonal blocks."""
    caution: float
    """The most degrees of freedom that a curve is charged."""

    @classmethod
    def of(cls, marginals: list[_Marginal], prior: Prior, dispersion: float) -> Self:
        """The center is the mean of where each block's own update leads, weighted by its precision."""
        caution = _CAUTION * (1 + _ROWS_FOR_A_CURVE * len(prior.curves) / prior.observations)
        if not marginals:
            return cls(0.0, 1.0, caution)
        variances = [prior.variances[own.block.name] for own in marginals]
        edf = np.concatenate([own.edf(v) for own, v in zip(marginals, variances, strict=True)])
        signal = np.concatenate([own.signal(v, dispersion) for own, v in zip(marginals, variances, strict=True)])
        steps, curvatures = _fellner_schall(signal + _OFF_ZERO * edf / (edf.sum() or 1), edf)
        logs = np.log(np.concatenate(variances))
        center = np.average(logs + steps, weights=1 / (1 / curvatures + _SPREAD**2))
        for _ in range(3):
            center = np.average(logs + steps, weights=1 / (1 / curvatures + _spread_at(logs - center)))
        return cls(float(center), float(edf.sum()) or 1.0, caution)

    def step(self, variances: Array, signal: Array, edf: Array) -> tuple[Array, Array]:
        """Return `_fellner_schall` for the product of the data's probability and this density."""
        step, curvature = _fellner_schall(signal + _OFF_ZERO * np.minimum(1, edf / self.edf), edf)
        distance = self.center - np.log(variances)
        total = curvature + 1 / _spread_at(distance)
        return (curvature * step + distance / _spread_at(distance)) / total, total


def _spread_at(distance: Array) -> Array:
    """Return the variance of the normal density that has the t density's slope at this distance from the center."""
    return np.asarray((_TAILS * _SPREAD**2 + distance**2) / (_TAILS + 1))


def _fellner_schall(signal: Array, edf: Array) -> tuple[Array, Array]:
    """Return the step in the log variance, and the curvature of the log probability that makes it Newton's step."""
    signal, edf = np.maximum(signal, 1e-100), np.maximum(edf, 1e-100)
    step = np.log(signal / edf)
    return step, np.divide(signal - edf, step, where=np.abs(step) > 1e-6, out=edf.copy()) / 2


class _Update(NamedTuple):
    variances: Array
    edf: float
    gain: float
    """About how much more probable they make the data, as a logarithm."""


def _updated(
    marginal: _Marginal, prior: Prior, dispersion: float, hyperprior: _Hyperprior, limits: Array, steps: int
) -> _Update:
    start = prior.variances[marginal.block.name]
    least, most = np.clip([start / _STRIDE, start * _STRIDE], *limits)
    variances, moved, total = start, marginal, 0.0
    for step in range(steps if marginal.block.kind is BlockKind.LEVELS else min(steps, _STEPS)):
        if step:
            moved = marginal.widened(variances - start)
        edf = moved.edf(variances)
        signal = moved.signal(variances, dispersion)
        if marginal.block.components is None:
            change, curvature = hyperprior.step(variances, signal, edf)
        else:  # a curve is charged a few degrees of freedom, or straight lines would bend by chance
            change, curvature = _fellner_schall(signal, edf * (1 + hyperprior.caution / (_FEW + edf.sum())))
        proposed = np.clip(variances * np.exp(change), least, most)
        gain = float((curvature * change) @ np.log(proposed / variances)) / 2
        variances, total = proposed, total + gain
        if gain < 0.003:
            break
    return _Update(variances, float(edf.sum()), total)
