"""How good predictions are: their losses, how well they rank the rows, and how actual values compare with expected.

`Criteria` measures some rows, on any thread. `Totals` adds those measurements up, for all rows or for one group, and
gives the report. `run.py` makes a pass of the two.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.model.evaluation.histogram import Histogram, ordered_keys
from streamgd.model.scoring import calibrate, count_unseen_rows
from streamgd.objective.links import LARGEST_LOG, LOG
from streamgd.objective.loss import Loss
from streamgd.objective.regression import Quantile
from streamgd.solvers.weights import row_losses

_WEIGHT, _ACTUAL, _EXPECTED, _VARIANCE, _ROWS = range(5)
"""What a histogram sums: w * exposure, w * actual, w * expected, `Criteria._variances`, and 1, for a weight w."""
_TARGET_BINS = 1 << 12  # for the best ranking, whose Gini errs only by the square of a bin's width
_ROUNDING = 1e-13  # of the mean square. A smaller variance is that of a constant target, which has no R²


class Measurement(NamedTuple):
    """What some rows add to the totals."""

    sums: dict[str, Array]
    """Each weighted sum, as a pair: for the model and for the constant."""
    unseen: int
    """How many rows have a level that the model has not met."""
    terms: Array
    """For each row, what a histogram sums."""
    prediction_keys: Array
    """For each row, its key in the order of the predictions."""
    target_keys: Array
    """The same in the order of the targets, or empty unless the best ranking is needed."""


@dataclass(frozen=True)
class Criteria:
    """What is measured of a model, which depends on its loss."""

    loss: Loss
    calibration: tuple[float, float]
    """The slope and the intercept that take margins to the link's scale."""
    constant: Array
    """The margins of the baseline."""
    positive: int | None
    """The position of the positive label, if there are two."""
    has_offset: bool
    has_exposure: bool
    """The offset is the logarithm of an exposure. Rows are then ranked by their rates, and count by their exposures."""

    @property
    def predicts_mean(self) -> bool:
        """Whether the target itself is compared with the prediction: for a number's mean, and for two labels."""
        return self.positive is not None or not (self.loss.classifies or isinstance(self.loss, Quantile))

    def measure(self, batch: Batch, margins: Array) -> Measurement:
        """Return what these rows add to the totals, given their margins."""
        weight, constant = batch.weight, self.constant + batch.offset[:, None]
        on_link = calibrate(self.calibration, margins)
        actual, expected, score = self._compare(batch, on_link)
        own = self._sums(batch, margins, on_link, actual, expected)
        baseline = self._sums(batch, constant, constant, *self._compare(batch, constant)[:2])
        sums = {name: np.array([own[name], baseline[name]]) for name in own}

        terms = np.empty((batch.rows, _ROWS + 1))
        terms[:, _WEIGHT], terms[:, _ROWS] = weight, 1
        terms[:, _ACTUAL], terms[:, _EXPECTED] = weight * actual, weight * expected
        terms[:, _VARIANCE] = self._variances(weight, actual, expected)
        if self.has_exposure:
            exposure = np.exp(batch.offset.clip(-LARGEST_LOG, LARGEST_LOG))
            terms[:, _WEIGHT] *= exposure
            score, actual = score / exposure, actual / exposure
        needs_best_ranking = self.predicts_mean and not self.loss.classifies
        target_keys = ordered_keys(actual) if needs_best_ranking else np.zeros(0, np.int64)
        return Measurement(sums, count_unseen_rows(batch.levels), terms, ordered_keys(score), target_keys)

    def _compare(self, batch: Batch, on_link: Array) -> tuple[Array, Array, Array]:
        """Return for each row an actual value, what the model expects that to be, and the score that ranks the row.

        The value is the target, or whether it is the positive label. Of more labels, it is whether the likeliest is
        right, and for a quantile whether the target is at most the prediction.
        """
        loss, target, predicted = self.loss, batch.target, self.loss.expected(on_link)
        if self.positive is not None:  # log-odds still differ where probabilities have been rounded to 1
            log_odds = on_link[:, self.positive] - on_link[:, 1 - self.positive] if loss.outputs > 1 else on_link[:, 0]
            return target if self.positive else 1 - target, predicted[:, self.positive], log_odds
        if loss.classifies:
            likeliest = predicted.max(axis=1)
            return 1.0 * (loss.chosen(on_link) == target), likeliest, likeliest
        if isinstance(loss, Quantile):
            return 1.0 * (target <= predicted[:, 0]), np.full(batch.rows, loss.parameter), predicted[:, 0]
        return target, predicted[:, 0], predicted[:, 0]

    def _variances(self, weight: Array, actual: Array, expected: Array) -> Array:
        """Return the variance of each row's weight * actual, up to a dispersion that all rows share.

        It follows from the mean where the loss says how. Squared errors would take a group without events for certain.
        """
        if self.loss.link is LOG:
            return np.asarray(weight * expected ** (2 - self.loss.curvature_growth))
        if self.loss.classifies or not self.predicts_mean:
            return np.asarray(weight * expected * (1 - expected))
        return np.asarray((weight * (actual - expected)) ** 2)

    def _sums(self, batch: Batch, margins: Array, on_link: Array, actual: Array, expected: Array) -> dict[str, Any]:
        """Return the weighted sums for one set of margins, given as they are and on the link's scale."""
        loss, weight, target = self.loss, batch.weight, batch.target
        sums = {"weight": weight.sum(), "loss": row_losses(loss, batch, margins).sum()}
        residuals = weight * (actual - expected)
        sums |= {"actual": weight @ actual, "expected": weight @ expected, "squared residuals": residuals @ residuals}
        if loss.classifies:  # a proportion is right in part
            return sums | {"right": weight @ np.maximum(0, 1 - abs(loss.chosen(on_link) - target))}
        errors = (expected if self.predicts_mean else on_link[:, 0]) - target
        centred = target - loss.expected(self.constant)
        sums |= {"squared": weight @ errors**2, "absolute": weight @ abs(errors)}
        return sums | {"target": weight @ centred, "squared target": weight @ centred**2}


class Totals:
    """The sums over all rows, or over those of one group. The order of the predictions is kept in so many `bins`."""

    def __init__(self, bins: int) -> None:
        self.rows = 0
        self.unseen = 0
        self.sums: dict[str, Array] = {}
        self.by_prediction = Histogram(_ROWS + 1, bins)
        self.by_target = Histogram(_ACTUAL + 1, _TARGET_BINS)

    def add(self, measured: Measurement) -> None:
        """Add some rows."""
        self._add_sums(measured.sums, len(measured.terms), measured.unseen)
        self.by_prediction.add(measured.prediction_keys, measured.terms)
        self.by_target.add(measured.target_keys, measured.terms[:, : _ACTUAL + 1])

    def merge(self, other: "Totals") -> None:
        """Add the rows of other totals."""
        self._add_sums(other.sums, other.rows, other.unseen)
        self.by_prediction.merge(other.by_prediction)
        self.by_target.merge(other.by_target)

    def _add_sums(self, sums: dict[str, Array], rows: int, unseen: int) -> None:
        self.sums |= {name: self.sums.get(name, 0) + pair for name, pair in sums.items()}
        self.rows += rows
        self.unseen += unseen

    def dispersion(self) -> float:
        """Return the factor by which the rows' variances add up to their squared residuals."""
        variance = self.by_prediction.sums()[:, _VARIANCE].sum()
        return float(self.sums["squared residuals"][0] / variance) if variance else 0.0

    def report(self, criteria: Criteria, dispersion: float) -> dict[str, Any]:
        """Return the model's metrics, with its own loss first, and the constant's. One that is not defined is None."""
        bins = self.by_prediction.sums()
        bins[:, _VARIANCE] *= dispersion
        means = {name: (pair / self.sums["weight"]).tolist() for name, pair in self.sums.items()}
        pairs = _losses(criteria.loss, means)
        if criteria.predicts_mean:
            ginis = self._ginis(criteria, bins)
            if criteria.loss.classifies:
                pairs["auc"] = [None if gini is None else (1 + gini) / 2 for gini in ginis]
            pairs["gini"] = ginis
        pairs["actual_over_expected"] = [*map(_ratio, means["actual"], means["expected"])]
        own, baseline = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
        comparison = _comparison(bins.sum(axis=0))
        details = {"baseline": baseline, "calibration": _tenths(bins), "with_unseen_levels": self.unseen}
        return {"rows": self.rows} | own | comparison | details

    def _ginis(self, criteria: Criteria, bins: Array) -> list[float | None]:
        """Return the model's and the constant's Gini: the concentration by its ranking, over that by the best one.

        For two labels that is 2 AUC - 1. With an offset the constant ranks the rows too, and its Gini is not known.
        """
        if criteria.loss.classifies:
            weight, positives = bins.sum(axis=0)[[_WEIGHT, _ACTUAL]]
            best = positives * (weight - positives) / 2
        else:
            best = _concentration(self.by_target.sums())
        if best <= 0:
            return [None, None]
        gini = float(np.clip(_concentration(bins) / best, -1, 1))
        return [gini, None if criteria.has_offset and not criteria.has_exposure else 0.0]


def _ratio(actual: float, expected: float) -> float | None:
    return actual / expected if expected else None


def _losses(loss: Loss, means: dict[str, list[float]]) -> dict[str, list[Any]]:
    """Return the model's own loss and then the usual others, each for the model and for the constant."""
    own = {"log_loss" if loss.classifies and loss.likelihood else f"{loss.name.replace('-', '_')}_loss": means["loss"]}
    if loss.classifies:
        return own | {"accuracy": means["right"]}
    errors: dict[str, list[Any]] = {"rmse": [error**0.5 for error in means["squared"]], "mae": means["absolute"]}
    errors["r2"] = _r2(means)
    return errors if loss.quadratic else own | errors


def _r2(means: dict[str, list[float]]) -> list[float | None]:
    """Return R² = 1 - mean squared error / the target's variance, for the model and for the constant."""
    mean_square = means["squared target"][0]
    variance = mean_square - means["target"][0] ** 2
    return [1 - error / variance if variance > _ROUNDING * mean_square else None for error in means["squared"]]


def _concentration(bins: Array) -> float:
    """Return the area between the Lorenz curve of these bins and its diagonal, times the total weight and actual.

    It is the sum over rows of w * actual * (the weight before the row - half of all weight), where a tie counts half.
    """
    weight = bins[:, _WEIGHT]
    ends = np.cumsum(weight)
    centred = bins[:, _ACTUAL] - weight * (bins[:, _ACTUAL].sum() / ends[-1])  # the same sum, with less rounding
    return float(centred @ (ends - weight / 2 - ends[-1] / 2))


def _tenths(bins: Array) -> list[dict[str, Any]]:
    """Return the comparison for each tenth of the weight, from the lowest predictions up.

    A bin that lies across a boundary is shared out in proportion, so tied rows are not ordered by chance.
    """
    below = np.vstack([np.zeros(_ROWS + 1), np.cumsum(bins, axis=0)])
    boundaries = np.linspace(0, below[-1, _WEIGHT], 11)
    at_boundaries = np.column_stack([np.interp(boundaries, below[:, _WEIGHT], column) for column in below.T])
    at_boundaries[:, _ROWS] = at_boundaries[:, _ROWS].round()
    return [_comparison(sums) for sums in np.diff(at_boundaries, axis=0)]


def _comparison(sums: Array) -> dict[str, Any]:
    """Return the rows, their weight, the expected and the actual mean, and the standard error of their difference."""
    weight, actual, expected, variance, rows = sums.tolist()
    means = {"expected": expected / weight, "actual": actual / weight}
    return {"rows": int(rows), "weight": weight, **means, "standard_error": max(variance, 0) ** 0.5 / weight}
