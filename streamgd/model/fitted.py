"""The fitted model: terms, coefficients and results. It scores and reports, and knows nothing of training."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamgd.arrays import Array, require
from streamgd.batch import Batch, Layout
from streamgd.buffers import grown
from streamgd.codec import decode, encode
from streamgd.engine.place import Counts
from streamgd.features.encoder import Encoder
from streamgd.history import History
from streamgd.model.metrics import best_constant, mean_is_best
from streamgd.notes import Note
from streamgd.objective.loss import Loss
from streamgd.settings import Settings
from streamgd.solvers.solver import Outcome
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights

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
    notes: list[Note] = field(default_factory=list)
    errors: dict[str, Any] | None = None
    """What the last job has found of the standard errors. docs/model-format.md lists the keys."""

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        results = cls(**state)
        results.history = History(results.history)
        return results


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
        classes = grown(statistics.classes.copy(), loss.labels)
        return loss.margins_of(np.maximum(classes / (classes.sum() or 1), 1e-15))


def outcome_state(outcome: Outcome) -> dict[str, Any]:
    weights, statistics = outcome.weights, outcome.statistics
    return {
        "solver": outcome.solver,
        "loss": encode(outcome.loss),
        "calibration": outcome.calibration,
        "scaling": weights.scaling,
        "dense": weights.dense,
        "indexed": weights.sparse,
        "unseen": weights.unseen,
        "counts": weights.counts,
        "evidence": outcome.evidence,
        "origin": statistics.origin,
        "moments": statistics.moments,
        "classes": statistics.classes,
        "step": outcome.step,
        "details": outcome.details,
        "inferable": outcome.inferable,
        "freedoms": outcome.freedoms,
    }


def restored_outcome(state: dict[str, Any], layout: Layout) -> Outcome:
    loss, width = decode(Loss, state["loss"]), layout.width
    shapes = {
        "scaling": (3, width),
        "dense": (loss.outputs, width),
        "indexed": (layout.size, loss.outputs),
        "unseen": (len(layout.groups) - 1, loss.outputs),
        "counts": (layout.size,),
        "origin": (width,),
        "moments": (3, width),
    }
    require(*(state[key].shape == shape and state[key].dtype == float for key, shape in shapes.items()))
    slope, intercept = map(float, state["calibration"])
    return Outcome(
        solver=str(state["solver"]),
        loss=loss,
        step=int(state["step"]),
        weights=Weights(*(state[key] for key in ("scaling", "dense", "indexed", "unseen", "counts"))),
        statistics=Statistics(state["origin"], state["moments"], classes=state["classes"]),
        evidence=float(state["evidence"]),
        details=dict(state["details"]),
        calibration=(slope, intercept),
        inferable=bool(state["inferable"]),
        freedoms=np.array(state["freedoms"], float).ravel(),
    )
