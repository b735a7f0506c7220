"""A model as training holds it: the parts of the fitted model, and beside them all that further learning needs.

Jobs and the online learner change a `State`, `storage.py` saves it, and `State.fitted` gives the view that scoring
and reports use.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamgd import configure
from streamgd.core.errors import UsageError
from streamgd.features.budget import set_budget
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Event
from streamgd.features.terms.term import Factor, Term
from streamgd.model.fitted import Fitted, Results
from streamgd.objective.loss import Loss
from streamgd.options.settings import Settings
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.solver import Solver
from streamgd.training.waiting import WaitingRows

if TYPE_CHECKING:
    from streamgd.solvers.inference.information import Information


@dataclass
class State:
    """All that a model file holds. The solver is opened from the file only when it is first needed."""

    settings: Settings
    encoder: Encoder
    results: Results = field(default_factory=Results)
    files: list[Any] = field(default_factory=list)
    """A record of each file that has been learned."""
    job: dict[str, Any] | None = None
    """In a checkpoint, the stored form of the job's `TrainingProgress`. It is None in a finished model."""
    first_events: list[list[Any]] | None = None
    """The first events of a new online model, while they may have to be learned again."""
    waiting: WaitingRows = field(default_factory=WaitingRows)
    """The rows that `streamgd learn` has answered, and whose targets are yet to come."""
    outcome: Outcome | None = None
    """The solver's coefficients, for as long as it does not learn. So a model that only serves needs no solver."""
    open_solver: Callable[[], Solver] | None = None
    """Reads the solver from the model's file, if that has yet to be done."""
    _solver: Solver | None = None

    @property
    def has_learned(self) -> bool:
        """Whether the model has a solver, opened or not. A new online model has none before its first event."""
        return bool(self._solver or self.open_solver)

    @property
    def solver(self) -> Solver:
        """The solver, which is opened if need be. Setting another forgets the `outcome`."""
        if self.open_solver:
            self._solver, self.open_solver = self.open_solver(), None
        if self._solver is None:
            raise UsageError("The model has not learned from any row yet.")
        return self._solver

    @solver.setter
    def solver(self, solver: Solver) -> None:
        self._solver = solver
        self.open_solver = self.outcome = None

    @property
    def loss(self) -> Loss:
        """The loss, without opening the solver where the outcome can tell it."""
        if self.outcome:
            return self.outcome.loss
        if self.has_learned:
            return self.solver.objective.loss
        return configure.loss(self.settings, self.encoder.target)

    @property
    def requested_loss(self) -> Loss:
        """The loss to go on with: that of the settings, for the labels so far, but with any estimate that was made."""
        if self.has_learned and self.loss.estimated:
            return self.loss
        return configure.loss(self.settings, self.encoder.target)

    @property
    def rows_seen(self) -> int:
        """The rows learned from in all passes, with those that only the solver has counted so far."""
        own = self._solver.rows_seen if self._solver else None
        return self.results.rows_seen if own is None else own

    def current_results(self) -> Results:
        """Return a copy of the results whose counts include the events that have been learned since the last job."""
        rows_seen = self.rows_seen
        return replace(self.results, rows=self.results.rows + rows_seen - self.results.rows_seen, rows_seen=rows_seen)

    def fitted(self) -> Fitted:
        """Return the model as it is now, for scoring and reports."""
        outcome = self.outcome or self.solver.outcome(self.encoder.layout())
        return Fitted(
            self.settings,
            self.encoder,
            outcome,
            self.current_results(),
            finished=self.job is None,
            information=self._information,
        )

    def _information(self) -> "Information | str":
        """Return the solver's curvature for standard errors, or the code of the reason why there is none."""
        solver, layout = self.solver, self.encoder.layout()
        if reason := solver.why_no_errors(layout):
            return reason
        return solver.information(layout) if solver.has_information else "not asked"

    def begin_again(self, terms: list[Term]) -> None:
        """Forget all that was learned but the labels, and start again with these terms."""
        self.encoder = Encoder(self.encoder.target)
        self._solver = self.open_solver = self.outcome = None
        self.results.notes, self.results.progressive = [], None
        self.add_terms(terms, [])

    def add_terms(self, terms: list[Term], typical: Sequence[float]) -> None:
        """Add terms to the encoder and the solver, given a typical value of each of their dense features.

        The rows that were learned so far are taken to have had these columns missing.
        """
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
        # The encoder keeps the factors without a multiplier first, and adds to the end of either kind.
        new_plain = encoder.factors[plain : len(encoder.factors) - len(encoder.multiplied)]
        for place in range(plain, plain + len(new_plain)):
            solver.add_factor(place)
        for place in range(had_factors + len(new_plain), len(encoder.factors)):
            solver.add_slopes(place)
        if solver.counts_earlier_rows_as_missing:
            self._mark_missing_so_far(width, new_plain)

    def _mark_missing_so_far(self, width: int, factors: list[Factor]) -> None:
        """Tell the solver that all earlier rows lacked the dense columns from `width` on, and these factors."""
        encoder = self.encoder
        encoder.insert_flags(np.arange(width, len(encoder.flags)))
        missing = Event({column.name: "" for term in factors for column in term.columns}, {})
        levels = [encoder.vocabulary.index(term.name, term.formula().level(missing), insert=True) for term in factors]
        for index in (*encoder.flags[width:].tolist(), *levels):
            self.solver.mark_missing_so_far(index)
