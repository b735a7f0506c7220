"""Turns the margins of many rows into predictions and probabilities, for `Model` and the estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.model.scoring import calibrate
from streamgd.objective.loss import Loss


@dataclass(frozen=True)
class Predictions:
    """The margins of some rows, and what the model took them to mean at that moment."""

    margins: Array
    """By row and output, with NaN for a row that was skipped."""
    loss: Loss
    calibration: tuple[float, float]
    """The slope and intercept that turn a margin into the link's scale."""
    labels: list[Any]
    """A classifier's labels, in the order of their arrival."""
    order: list[int]
    """Their positions, in sorted order."""

    def values(self) -> Array:
        """Return a number or the likeliest label for each row. A row that was skipped gets NaN or None."""
        if not self.loss.classifies:
            return self.loss.expected(self.margins)[:, 0]
        chosen = np.minimum(self.loss.chosen(self._on_link()), len(self.labels) - 1)
        skipped = np.isnan(self.margins[:, 0])
        if len({type(label) for label in self.labels}) == 1 and not skipped.any():
            return np.asarray(np.array(self.labels)[chosen])
        return np.asarray(np.array([*self.labels, None], object)[np.where(skipped, -1, chosen)])

    def probabilities(self) -> Array:
        """Return each row's probability of each label, in sorted order."""
        require_classifier(self.loss)
        with np.errstate(invalid="ignore"):
            probabilities = self.loss.expected(self._on_link())[:, self.order]
        return probabilities if len(self.order) > 1 else np.ones_like(probabilities)

    def log_probabilities(self) -> Array:
        """Return the logarithms of `probabilities`, worked out from the margins so that none underflows."""
        from scipy.special import log_softmax

        require_classifier(self.loss)
        scores = self._on_link()
        if scores.shape[1] == 1:  # it is the positive label's, against 0 for the other
            scores = np.insert(scores, 1 - int(self.loss.parameter), 0.0, axis=1)
        return np.asarray(log_softmax(scores[:, self.order], axis=1))

    def sorted_margins(self) -> Array:
        """Return the margins, with those of several classes in the sorted order of their labels."""
        return self.margins if self.margins.shape[1] == 1 else self.margins[:, self.order]

    def _on_link(self) -> Array:
        """Return the margins on the link's scale."""
        return calibrate(self.calibration, self.margins)


def require_classifier(loss: Loss) -> None:
    """Raise a UsageError unless the loss is a classifier's."""
    if not loss.classifies:
        raise UsageError(f"Only a classifier has probabilities, and this model has the {loss.name} loss.")
