"""The fitted model: terms, coefficients and results. It scores and reports, and knows nothing of training."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.core.history import History
from streamgd.core.notes import Note
from streamgd.engine.place import Counts
from streamgd.features.encoder import Encoder
from streamgd.model.metrics import best_constant, mean_is_best
from streamgd.model.progressive import Progressive
from streamgd.objective.loss import Loss
from streamgd.options.settings import Settings
from streamgd.solvers.interface.outcome import Outcome

if TYPE_CHECKING:
    from streamgd.model.intervals import Intervals
    from streamgd.solvers.inference.information import Information


@dataclass
class Results(Counts):
    """What training has counted, measured and noticed."""

    epochs: int = 0
    loss: float | None = None
    loss_rows: int | None = None
    """The size of the sample that `loss` was measured on, if not on all rows."""
    holdout_loss: float | None = None
    constant: float | None = None
    """The best intercept alone, where that is not the target's mean."""
    weight_kind: str | None = None
    """What the prior has taken the weights for, if the rows had any."""
    ignored: dict[str, int] = field(default_factory=dict)
    """How many events had each key that the model has no use for."""
    history: History = field(default_factory=History)
    progressive: Progressive | None = None
    """The losses of the events that have been learned one by one."""
    notes: list[Note] = field(default_factory=list)
    errors: dict[str, Any] | None = None
    """What the last job has found of the standard errors. docs/model-format.md lists the keys."""

    def curves(self) -> dict[str, list[list[float]]]:
        """Return the learning curves of files and of events."""
        return {**self.history, **(self.progressive.curves() if self.progressive else {})}


@dataclass
class Fitted:
    settings: Settings
    encoder: Encoder
    outcome: Outcome
    results: Results
    finished: bool
    information: "Callable[[], Information | str] | None"
    """For classical errors, or why there are none. It takes work, and the solver's state."""
    intervals: "Intervals | None" = None
    """If predictions are to have them."""
    covariance: Callable[[], Array | None] | None = None
    """Of all coefficients, for the bands of curves."""

    @property
    def loss(self) -> Loss:
        return self.outcome.loss

    def without_solver(self) -> Self:
        """All that scoring needs, to send to workers."""
        return replace(self, information=None, covariance=None)

    def baseline(self, sample: Callable[[], Batch]) -> Array:
        """The margins of the best model that uses no column. Where training has not found it, a sample decides."""
        statistics, loss, constant = self.outcome.statistics, self.loss, self.results.constant
        if not mean_is_best(loss, bool(self.encoder.offset)):
            return np.array([best_constant(loss, sample()) if constant is None else constant])
        if not loss.classifies:
            return loss.margins_of(statistics.means[:1])
        classes = grow_rows(statistics.classes.copy(), loss.labels)
        return loss.margins_of(np.maximum(classes / (classes.sum() or 1), 1e-15))
