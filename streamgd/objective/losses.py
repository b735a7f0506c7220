"""The losses. Each gives a row's value, slope and curvature at its margin; solvers do the rest."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.jit import helper

SQUARED, HUBER, QUANTILE, LOGISTIC, HINGE, SOFTMAX, POISSON, TWEEDIE = range(8)
MARGIN, SLOPE, CURVE, REACH = range(4)
_SURE = 3.0  # a class has no finite optimum, so one step may go this far past even odds
_LARGEST_LOG = 200.0  # keeps the square of an exponential finite


class Family(NamedTuple):
    code: int
    link: Literal["identity", "log", "binary", "softmax"]
    smooth: bool = True
    likelihood: bool = True
    option: str | None = None
    """The setting that gives its parameter."""
    default: float = 0.0


LOSSES = {
    "squared": Family(SQUARED, "identity"),
    "huber": Family(HUBER, "identity", likelihood=False, option="delta"),
    "quantile": Family(QUANTILE, "identity", smooth=False, likelihood=False, option="quantile", default=0.5),
    "logistic": Family(LOGISTIC, "binary"),
    "hinge": Family(HINGE, "binary", smooth=False, likelihood=False),
    "softmax": Family(SOFTMAX, "softmax"),
    "poisson": Family(POISSON, "log"),
    "tweedie": Family(TWEEDIE, "log", option="power", default=1.5),
}


@dataclass(frozen=True)
class Loss:
    name: str
    parameter: float = 0.0
    """Huber's threshold, the quantile, Tweedie's power, or which of two labels is positive."""
    outputs: int = 1

    @property
    def family(self) -> Family:
        return LOSSES[self.name]

    @property
    def classifies(self) -> bool:
        return self.family.link in ("binary", "softmax")

    @property
    def quadratic(self) -> bool:
        return self.name == "squared"

    def least_target(self) -> tuple[float | None, str]:
        """The smallest target that this loss can take, and the same in words."""
        if self.family.link != "log":
            return None, ""
        if self.name == "tweedie" and self.parameter == 2:
            return math.ulp(0), "the gamma loss (--power 2) needs a target above 0"
        return 0.0, f"the {self.name} loss needs a target of 0 or more"

    def expected(self, margins: Array) -> Array:
        """Predictions on the target's scale, or for classes the probability of each label."""
        match self.family.link:
            case "identity":
                return margins
            case "log":
                return np.asarray(np.exp(np.minimum(margins, _LARGEST_LOG)))
            case "binary":
                signs = np.array([-1.0, 1.0] if self.parameter else [1.0, -1.0])
                return np.asarray(np.exp(-np.logaddexp(0, -margins * signs)))
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def chosen(self, margins: Array) -> Array:
        """The position of the likeliest label."""
        if self.outputs > 1:
            return np.asarray(margins.argmax(axis=-1))
        return np.asarray((margins[..., 0] > 0) == bool(self.parameter), np.int64)

    def constant(self, batch: Batch) -> Array:
        """The intercept of about the best model that uses no column."""
        weight, offset, target = batch.values[:, [WEIGHT, OFFSET, TARGET]][batch.values[:, WEIGHT] > 0].T
        if not len(weight):
            return np.zeros(self.outputs)
        if self.classifies:
            classes = np.bincount(target.astype(int), weight, max(2, self.outputs))
            shift = np.average(offset, weights=weight)
            return np.asarray(self.log_odds(classes + weight.mean() / 2) - shift)
        if self.family.link == "log":
            exposure = weight @ np.exp(np.clip(offset, -_LARGEST_LOG, _LARGEST_LOG))
            return np.log([(weight @ target or weight.mean() / 2) / exposure])
        if self.quadratic:
            return np.array([np.average(target - offset, weights=weight)])
        share = self.parameter if self.name == "quantile" else 0.5
        return np.asarray(np.quantile(target - offset, [share], weights=weight, method="inverted_cdf"))

    def log_odds(self, classes: Array) -> Array:
        """The margins at which each class is as probable as its share of `classes`."""
        logs = np.log(np.maximum(classes, 1e-300))
        if self.family.link == "softmax":
            return np.asarray(logs - logs.mean())
        return np.array([logs[int(self.parameter)] - logs[1 - int(self.parameter)]])


@helper
def row_loss(code: int, parameter: float, y: float, pull: float, anchor: float, out: Array) -> float:
    """The loss at `out[MARGIN]`. Also fills in `out` for each output:

    SLOPE, CURVE  the first and second derivative
    REACH         how far the margin is from this row's own optimum, which a safe step does not pass

    The target is first moved a share `pull` of the way to `anchor`, or to even odds. That keeps the
    optimum finite when classes are separable.
    """
    if code == SOFTMAX:
        return _softmax(int(y), pull, out)
    margin = out[MARGIN, 0]
    error = margin - y
    if code == SQUARED:  # error^2
        loss, slope, curve, reach = error * error, 2 * error, 2.0, abs(error)
    elif code == HUBER:  # error^2 / 2 up to the threshold, then straight on
        slope = min(max(error, -parameter), parameter)
        loss, reach = slope * (error - slope / 2), abs(error)
        # The straight part has no curvature. A little keeps Newton's matrix invertible.
        curve = 1.0 if reach <= parameter else 0.1 * parameter / reach
    elif code == QUANTILE:  # the pinball loss
        slope = 1 - parameter if error > 0 else -parameter if error < 0 else 0.0
        loss, curve, reach = slope * error, 0.0, abs(error)
    elif code == HINGE:  # max(0, 1 - sign * margin)
        sign = 1.0 if y == parameter else -1.0
        loss = max(0.0, 1 - sign * margin)
        slope, curve, reach = -sign if loss > 0 else 0.0, 0.0, loss
    elif code == LOGISTIC:  # the log loss
        truth = 1 - pull / 2 if y == parameter else pull / 2
        odds = math.exp(-abs(margin))
        lesser = odds / (1 + odds)
        loss = math.log1p(odds) + ((1 - truth) * margin if margin > 0 else -truth * margin)
        slope = 1 - truth - lesser if margin > 0 else lesser - truth
        curve, reach = max(lesser * (1 - lesser), _least_curve(pull / 2, abs(margin))), _SURE + loss
    else:
        power = 1.0 if code == POISSON else parameter
        loss, slope, curve = _half_deviance(power, margin, y, y + pull * (anchor - y))
        reach = abs(margin - math.log(y)) if y > 0 else math.inf
    out[SLOPE, 0], out[CURVE, 0], out[REACH, 0] = slope, curve, reach
    return float(loss)


@helper
def _least_curve(truth: float, distance: float) -> float:
    """Far from even odds only the pull is left, which is straight. A little curvature keeps Newton's step near."""
    return truth / (1 + distance)


@helper
def _half_deviance(power: float, margin: float, y: float, pulled: float) -> tuple[float, float, float]:
    margin = min(max(margin, -_LARGEST_LOG), _LARGEST_LOG)
    rising, falling = math.exp((2 - power) * margin), pulled * math.exp((1 - power) * margin)
    if power == 1:
        loss = rising - pulled * margin + (y * math.log(y) - y if y > 0 else 0.0)
    elif power == 2:
        loss = margin + falling - math.log(y) - 1
    else:
        loss = rising / (2 - power) - falling / (1 - power) + y ** (2 - power) / ((1 - power) * (2 - power))
    return loss, rising - falling, (2 - power) * rising - (1 - power) * falling


@helper
def _softmax(label: int, pull: float, out: Array) -> float:
    """Cross-entropy. CURVE gets the probabilities p: the full curvature is diag(p) - p p'."""
    classes = out.shape[1]
    top, total, loss, raised = -math.inf, 0.0, 0.0, 0.0
    for k in range(classes):
        top = max(top, out[MARGIN, k])
    for k in range(classes):
        out[CURVE, k] = math.exp(out[MARGIN, k] - top)
        total += out[CURVE, k]
    for k in range(classes):
        truth = pull / classes + (1 - pull if k == label else 0.0)
        out[CURVE, k] /= total
        out[SLOPE, k], out[REACH, k] = out[CURVE, k] - truth, _SURE + top - out[MARGIN, label]
        loss += truth * (top - out[MARGIN, k])
        out[CURVE, k] = max(out[CURVE, k], _least_curve(pull / classes, top - out[MARGIN, k]))
        raised += out[CURVE, k]
    for k in range(classes if pull else 0):
        out[CURVE, k] /= raised
    return loss + math.log(total)


@helper
def expected_curvature(code: int, parameter: float, margin: float, observed: float) -> float:
    """Fisher's information, from which standard errors come. It is the curvature for canonical links."""
    return math.exp((2 - parameter) * margin) if code == TWEEDIE else observed
