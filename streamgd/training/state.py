"""A model as training holds it: the fitted model's parts, and beside them all that learning on needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamgd import configure
from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.features.budget import set_budget
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Event
from streamgd.features.terms.term import Term
from streamgd.model.fitted import Fitted, Results
from streamgd.objective.loss import Loss
from streamgd.options.settings import Settings
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.solver import Solver
from streamgd.training.online.waiting import Waiting

if TYPE_CHECKING:
    from streamgd.solvers.inference.information import Information


@dataclass
class State:
    settings: Settings
    encoder: Encoder
    results: Results = field(default_factory=Results)
    files: list[Any] = field(default_factory=list)
    """A record of each file that has been learned."""
    job: dict[str, Any] | None = None
    """In a checkpoint, where the job stands."""
    first_events: list[list[Any]] | None = None
    """Those of a new online model, while they may have to be learned again."""
    waiting: Waiting = field(default_factory=Waiting)
    """The rows that `streamgd learn` has answered, and whose targets are yet to come."""
    outcome: Outcome | None = None
    """The solver's, for as long as that does not learn. A model that only serves never opens its solver."""
    stored: Callable[[], Solver] | None = None
    _solver: Solver | None = None

    @property
    def has_learned(self) -> bool:
        return bool(self._solver or self.stored)

    @property
    def solver(self) -> Solver:
        if self.stored:
            self._solver, self.stored = self.stored(), None
        if self._solver is None:
            raise UsageError("The model has not learned from any row yet.")
        return self._solver

    @solver.setter
    def solver(self, solver: Solver) -> None:
        self._solver = solver
        self.stored = self.outcome = None

    @property
    def loss(self) -> Loss:
        if self.outcome:
            return self.outcome.loss
        return self.solver.objective.loss if self.has_learned else configure.loss(self.settings, self.encoder.target)

    @property
    def rows_seen(self) -> int:
        """With those that only the solver has counted."""
        own = self._solver.rows_seen if self._solver else None
        return self.results.rows_seen if own is None else own

    def counted(self) -> Results:
        """The results, with the events that have been learned since the last job."""
        rows_seen = self.rows_seen
        return replace(self.results, rows=self.results.rows + rows_seen - self.results.rows_seen, rows_seen=rows_seen)

    def fitted(self) -> Fitted:
        outcome = self.outcome or self.solver.outcome(self.encoder.layout())
        results = (self.counted(), self.job is None, self._information)
        return Fitted(self.settings, self.encoder, outcome, *results, covariance=self._covariance)

    def _covariance(self) -> Array | None:
        return self.solver.covariance(self.encoder.layout())

    def _information(self) -> "Information | str":
        solver, layout = self.solver, self.encoder.layout()
        return solver.why_no_errors(layout) or (solver.information(layout) if solver.has_information else "not asked")

    def begin_again(self, terms: list[Term]) -> None:
        """With these terms, and with nothing learned but the labels."""
        self.encoder = Encoder(self.encoder.target)
        self._solver = self.stored = self.outcome = None
        self.results.notes, self.results.progressive = [], None
        self.add_terms(terms, [])

    def add_terms(self, terms: list[Term], typical: Sequence[float]) -> None:
        """Let terms join, given a typical value of each dense feature. Any rows so far had their columns missing."""
        encoder = self.encoder
        width, plain = len(encoder.flags), len(encoder.factors) - len(encoder.multiplied)
        solver = self.solver if self.has_learned else None
        had_sparse, had_factors = bool(encoder.sparse), len(encoder.factors)
        encoder.add(terms)
        if not had_sparse:
            set_budget(encoder)
        if solver is None:
            return
        for term in terms:
            term.optional = True
        if len(typical):
            solver.add_numbers(width, np.array(typical))
        factors = encoder.factors[plain : len(encoder.factors) - len(encoder.multiplied)]
        for place in range(plain, plain + len(factors)):
            solver.add_factor(place)
        for place in range(len(factors) + had_factors, len(encoder.factors)):
            solver.add_slopes(place)
        if solver.counts_earlier_rows_as_missing:
            encoder.insert_flags(np.arange(width, len(encoder.flags)))
            missing = Event({column.name: "" for term in factors for column in term.columns}, {})
            levels = [
                encoder.vocabulary.index(term.name, term.formula().level(missing), insert=True) for term in factors
            ]
            for index in (*encoder.flags[width:].tolist(), *levels):
                solver.mark_missing_so_far(index)
