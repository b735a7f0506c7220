"""The fitted model: terms, coefficients and results. It is all that scoring, reports and export need.

`training/state.py` makes one from a model that is being trained or has been loaded. It knows nothing of training.
"""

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
from streamgd.model.baseline import best_constant, mean_is_best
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
    """The mean loss of the training rows."""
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
    """The learning curves of jobs on files."""
    progressive: Progressive | None = None
    """The losses of the events that have been learned one by one."""
    notes: list[Note] = field(default_factory=list)
    errors: dict[str, Any] | None = None
    """What the last job has found of the standard errors. docs/internals/model-format.md lists the keys."""

    def current_errors(self) -> dict[str, Any] | None:
        """Return what training has recorded of the standard errors, unless the model has learned since."""
        return self.errors if self.errors and self.errors["rows_seen"] == self.rows_seen else None

    def curves(self) -> dict[str, list[list[float]]]:
        """Return the learning curves of files and of events."""
        return {**self.history, **(self.progressive.curves() if self.progressive else {})}


@dataclass
class Fitted:
    """A model that can score: the `encoder` turns rows into features, and the solver's `outcome` has their weights."""

    settings: Settings
    encoder: Encoder
    outcome: Outcome
    results: Results
    finished: bool
    """False for the checkpoint of a job."""
    information: "Callable[[], Information | str] | None"
    """Returns the Fisher information for classical errors, or why there is none. It opens the solver's state."""
    intervals: "Intervals | None" = None
    """Set by a caller whose predictions are to have intervals."""

    @property
    def loss(self) -> Loss:
        return self.outcome.loss

    def sorted_outputs(self) -> list[int]:
        """Return the numbers of the outputs in the order of their labels, which is how reports list them."""
        return self.encoder.target.sorted_labels() if self.loss.outputs > 1 else [0]

    def without_solver(self) -> Self:
        """Return a copy that does not refer to the solver, and so is small enough to send to workers."""
        return replace(self, information=None)

    def baseline(self, sample: Callable[[], Batch]) -> Array:
        """Return the margins of the best constant model. Where training has not found them, a sample decides."""
        statistics, loss, constant = self.outcome.statistics, self.loss, self.results.constant
        if not mean_is_best(loss, bool(self.encoder.offset)):
            return np.array([best_constant(loss, sample()) if constant is None else constant])
        if not loss.classifies:
            return loss.margins_of(statistics.means[:1])
        classes = grow_rows(statistics.classes.copy(), loss.labels)
        return loss.margins_of(np.maximum(classes / (classes.sum() or 1), 1e-15))  # a share of 0 has no logarithm
