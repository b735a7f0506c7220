"""Everything that has been learned, and how: what a model file holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.errors import UsageError
from streamgd.features.encoder import Encoder
from streamgd.model import recipe
from streamgd.objective.loss import Loss
from streamgd.settings import Settings
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.weights import Weights


@dataclass
class Tally:
    rows: int = 0
    """Learned from in one pass."""
    rows_seen: int = 0
    rows_read: int = 0
    held_out: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    epochs: int = 0
    loss: float | None = None
    holdout_loss: float | None = None


@dataclass
class Fit:
    options: dict[str, Any]
    encoder: Encoder
    solver: SGD | FullPass | None = None
    """None until the first row, when learning online."""
    tally: Tally = field(default_factory=Tally)
    history: dict[str, list[list[float]]] = field(default_factory=dict)
    """Learning curves by name, as pairs of rows seen and mean loss."""
    notes: list[str] = field(default_factory=list)
    job: dict[str, Any] | None = None
    """In a checkpoint, where the job stands."""
    best: SGD | None = None
    """In a checkpoint, the solver after the epoch with the least held-out loss."""
    first_rows: Array | None = None
    """The values of the first few rows learned online, until there are enough to tell a wild one."""

    @property
    def settings(self) -> Settings:
        return Settings.of(**self.options)

    @property
    def started(self) -> SGD | FullPass:
        if self.solver is None:
            raise UsageError("The model has not learned from any row yet.")
        return self.solver

    @property
    def loss(self) -> Loss:
        return self.solver.objective.loss if self.solver else recipe.loss(self.settings, self.encoder.target)

    @property
    def rows_seen(self) -> int:
        """With those learned online, which only the solver has counted."""
        return int(self.solver.counter("rows")) if isinstance(self.solver, SGD) else self.tally.rows_seen

    @property
    def rows(self) -> int:
        return self.tally.rows + self.rows_seen - self.tally.rows_seen

    def weights(self) -> Weights:
        return self.started.weights(self.encoder.layout())

    def baseline(self) -> Array:
        """What a model without columns would predict: the training mean, or the share of each label."""
        statistics = self.started.statistics
        if not self.loss.classifies:
            return statistics.means[:1]
        classes = np.zeros(max(2, len(self.encoder.target.labels)))
        classes[: len(statistics.classes)] = statistics.classes
        return np.asarray(classes / classes.sum() if classes.any() else classes + 1 / len(classes))

    def record(self, curve: str, loss: float) -> None:
        """Add a point to a curve. Thousands of epochs are thinned out."""
        points = self.history.setdefault(curve, [])
        if len(points) > 200 and self.rows_seen < 1.02 * points[-2][0]:
            points.pop()
        points.append([self.rows_seen, loss])

    def next_point(self, curve: str) -> int:
        """The number of rows seen at which a curve that has a point for every tenth more is due one."""
        return int(self.history[curve][-1][0] * 1.1) + 32 if curve in self.history else 32

    def as_sgd(self, settings: Settings) -> SGD:
        """Go on with SGD, whichever solver has brought the model here."""
        solver = self.started
        objective, method = recipe.objective(settings, self.loss), recipe.method(settings)
        if isinstance(solver, FullPass):
            solver = self.solver = SGD.taking_over(solver, objective, method, self.encoder.layout())
            solver.control["rows"] = self.tally.rows_seen
        solver.configure(objective, method)
        solver.control["frozen"] = solver.control["one_pass"] = 0
        solver.grow(self.encoder.vocabulary.size)
        return solver

    def follow_labels(self, solver: SGD) -> None:
        if solver.objective.loss.classifies and (loss := recipe.loss(self.settings, self.encoder.target)) != self.loss:
            solver.relabel(loss)
