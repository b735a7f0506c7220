"""The standard errors, intervals and p-values of coefficients, in the data's own units.

Solvers give the covariance in their own basis, as an `Uncertainty`. `inference.py` finds that, and
`coefficients.py` asks for each feature's part of it.
"""

from typing import Any

import numpy as np

from streamgd.core.arrays import Array
from streamgd.model.fitted import Fitted
from streamgd.solvers.inference.uncertainty import Uncertainty

_NORMAL_DEGREES = 1e15  # in the place of infinity: Student's t is then the normal distribution


class StandardErrors:
    """The covariance of a model's coefficients. A feature is known by its place, as in a `FeatureList`."""

    def __init__(self, fit: Fitted, uncertainty: Uncertainty) -> None:
        estimates, outputs = uncertainty.estimates, fit.loss.outputs
        self.uncertainty = uncertainty
        self._outputs = outputs
        self._covariance = uncertainty.in_units(fit.encoder.layout(), fit.outcome.statistics, outputs)
        """Among the design's features times the outputs."""
        rows = np.searchsorted(estimates.features, estimates.shown)
        self._rows = dict(zip(estimates.shown.tolist(), rows, strict=True))
        """By place, the number among the design's features of each one whose error is shown."""
        self._errors = np.sqrt(np.maximum(np.diag(self._covariance), 0)).reshape(-1, outputs)
        self._shrunk = set(estimates.shrunk.tolist())
        self._widened = set(estimates.features[uncertainty.widened // outputs].tolist())
        self._degrees = min(uncertainty.degrees, _NORMAL_DEGREES)

    @property
    def unshrunk_places(self) -> Array:
        """The places of the features whose errors are classical or robust, and no posterior's."""
        estimates = self.uncertainty.estimates
        return np.setdiff1d(estimates.shown, estimates.shrunk)

    def critical_value(self, level: float) -> float:
        """Return how many errors an interval extends to either side: the quantile (1 + level) / 2 of Student's t."""
        from scipy import special

        return float(special.stdtrit(self._degrees, (1 + level) / 2))

    def of_feature(self, place: int, coefficients: list[float], outputs: list[int], scale: float) -> dict[str, Any]:
        """Return a feature's errors, 95% intervals and two-sided p-values for these outputs, if its error is shown.

        They are None where it is aliased or a reference. A shrunk feature's are a posterior's, which has no p-value.
        """
        if place not in self._rows:
            return {}
        from scipy import special

        errors, values = self._errors[self._rows[place], outputs] / scale, np.array(coefficients)
        with np.errstate(all="ignore"):
            t_values = np.where(values == 0, 0, np.abs(values) / errors)
        arrays = {
            "standard_errors": errors,
            "intervals": values[:, None] + np.outer(errors, [-1, 1]) * self.critical_value(0.95),
            "p_values": 2 * special.stdtr(self._degrees, -t_values),
        }
        known = np.isfinite(errors)
        found: dict[str, Any] = {
            key: [value if is_known else None for value, is_known in zip(array.tolist(), known, strict=True)]
            for key, array in arrays.items()
        }
        if place in self._shrunk:
            found |= {"p_values": [None] * len(outputs), "posterior": True}
        if place in self._widened:
            found["widened"] = True
        return found

    def among(self, places: Array) -> Array | None:
        """Return the covariance of the weights at these places, such as a curve's points, with 0 for a reference.

        It is None if the model has several outputs, or if one of the weights has no error, as in a wide model.
        """
        if self._outputs > 1 or not all(place in self._rows for place in places.tolist()):
            return None
        return np.nan_to_num(self.covariance([(place, 0) for place in places.tolist()]))

    def covariance(self, coefficients: list[tuple[int, int]]) -> Array:
        """Return the covariance matrix of these weights, each given as a feature's place and an output."""
        positions = [self._rows[place] * self._outputs + output for place, output in coefficients]
        return np.asarray(self._covariance[np.ix_(positions, positions)])
