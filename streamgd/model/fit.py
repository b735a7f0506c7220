"""Everything that has been learned, and how: what a model file holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch
from streamgd.buffers import grown
from streamgd.errors import UsageError
from streamgd.features.encoder import Encoder
from streamgd.features.terms.term import Term
from streamgd.model import recipe
from streamgd.model.metrics import best_constant, mean_is_best
from streamgd.model.notes import Note
from streamgd.objective.loss import Loss
from streamgd.settings import Settings
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.sgd import starting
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
    ignored: dict[str, int] = field(default_factory=dict)
    """How many events had each key that the model has no use for."""


@dataclass
class Fit:
    options: dict[str, Any]
    encoder: Encoder
    solver: SGD | FullPass | None = None
    """None until the first row, when learning online."""
    tally: Tally = field(default_factory=Tally)
    history: dict[str, list[list[float]]] = field(default_factory=dict)
    """Learning curves by name, as pairs of rows seen and mean loss."""
    notes: list[Note] = field(default_factory=list)
    job: dict[str, Any] | None = None
    """In a checkpoint, where the job stands."""
    best: SGD | None = None
    """In a checkpoint, the solver after the epoch with the least held-out loss."""
    first_rows: Array | None = None
    """The values of the first few rows learned online, until there are enough to tell a wild one."""
    constant: float | None = None
    """The best intercept alone, where that is not the target's mean."""
    files: list[Any] = field(default_factory=list)
    """A record of each file that has been learned."""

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
        return self.solver.rows_seen if isinstance(self.solver, SGD) else self.tally.rows_seen

    @property
    def rows(self) -> int:
        return self.tally.rows + self.rows_seen - self.tally.rows_seen

    def weights(self) -> Weights:
        return self.started.weights(self.encoder.layout())

    def baseline(self, sample: Batch) -> Array:
        """The margins of the best model that uses no column. Where training has not found it, `sample` decides."""
        statistics, loss = self.started.statistics, self.loss
        if not mean_is_best(loss, bool(self.encoder.offset)):
            return np.array([best_constant(loss, sample) if self.constant is None else self.constant])
        if not loss.classifies:
            return loss.margins_of(statistics.means[:1])
        classes = grown(statistics.classes.copy(), loss.labels)
        return loss.margins_of(np.maximum(classes / (classes.sum() or 1), 1e-15))

    def find_constant(self, sample: Batch, rows: int) -> None:
        """From a sample of so many further rows."""
        if sample.weight.any() and not mean_is_best(self.loss, bool(self.encoder.offset)):
            found, share = best_constant(self.loss, sample), rows / max(rows, self.rows)
            self.constant = found if self.constant is None else self.constant + share * (found - self.constant)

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
            solver = self.solver = starting.taking_over(solver, objective, method, self.encoder.layout())
            solver.rows_seen = self.tally.rows_seen
        solver.configure(objective, method)
        solver.leave_job()
        solver.grow(self.encoder.vocabulary.size)
        return solver

    def add_terms(self, terms: list[Term], typical: Sequence[float]) -> None:
        before = len(self.encoder.gaps), len(self.encoder.factors) - len(self.encoder.multiplied)
        self.encoder.add(terms)
        self.make_room(terms, *before, typical)

    def make_room(self, terms: list[Term], width: int, plain: int, typical: Sequence[float]) -> None:
        """For terms that have joined, given a typical value of each dense feature. Earlier rows lacked them."""
        encoder, solver = self.encoder, self.solver
        if solver is None:
            return
        for term in terms:
            term.optional = True
        if len(typical):
            solver.add_numbers(width, np.array(typical))
        factors = encoder.factors[plain : len(encoder.factors) - len(encoder.multiplied)]
        for place in range(plain, plain + len(factors)):
            solver.add_text(place)
        if isinstance(solver, FullPass):
            encoder.admit_gaps(np.arange(width, len(encoder.gaps)))
            levels = [encoder.vocabulary.slot(term.name, "", admit=True) for term in factors]
            for index in (*encoder.gaps[width:].tolist(), *levels):
                solver.were_missing(index)
        if self.first_rows is not None:
            self.first_rows = np.pad(self.first_rows, ((0, 0), (0, len(typical))), constant_values=np.nan)

    def follow_labels(self, solver: SGD) -> None:
        if solver.objective.loss.classifies and (loss := recipe.loss(self.settings, self.encoder.target)) != self.loss:
            solver.relabel(loss)
