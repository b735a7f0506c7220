"""Which solver carries on from an earlier one or from a stored state, and which learns a new model's events.

This module imports every solver. A new job needs only `choice.py`, and starts sooner for it.
"""

from streamgd.batches.batch import Batch, Layout
from streamgd.core.errors import UsageError
from streamgd.solvers.choice import SOLVERS
from streamgd.solvers.full_pass.solver import FullPassSolver
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.polishing import FirstEpoch
from streamgd.solvers.recursive.solver import RecursiveSolver
from streamgd.solvers.sgd.solver import SGDSolver
from streamgd.solvers.tuning.solver import TuningSolver


def carry_on(earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Solver:
    """Return the solver for a warm start. With `rereads`, the rows of the earlier one's unfinished job come again."""
    _check_can_learn_on(layout)
    if isinstance(earlier, TuningSolver) and not request.steps:
        return TuningSolver.take_over(earlier, request, layout, rereads)
    request = request.with_penalties_of(earlier.objective)
    if request.asks_newton or (request.steps and isinstance(earlier, RecursiveSolver) and request.solver == "auto"):
        return carry_on_online(earlier, request, layout)
    kind = _kind_to_carry_on(earlier, request)
    if kind is SGDSolver and isinstance(earlier, RecursiveSolver):
        earlier = earlier.as_sgd(layout, request.objective, request.method)
    return kind.take_over(earlier, request, layout, rereads)


def _kind_to_carry_on(earlier: Solver, request: Request) -> type[Solver]:
    """Return the kind of solver that was asked for, or else the kind that has brought the model here."""
    if request.steps:
        return SGDSolver
    if request.solver != "auto":
        return SOLVERS[request.solver].kind
    has_sums = isinstance(earlier, FullPassSolver) or (isinstance(earlier, RecursiveSolver) and earlier.is_exact)
    return FullPassSolver if has_sums else SGDSolver


def start_online(request: Request, first: Batch, layout: Layout) -> OnlineSolver:
    """Return the solver for a new model's events: the rule `newton` where it may and can serve, or else SGD."""
    narrow = request.allows_newton and RecursiveSolver.has_room(request.objective.loss, 0)
    return (RecursiveSolver if narrow else SGDSolver).from_event(request, first, layout)


def carry_on_online(earlier: Solver, request: Request, layout: Layout) -> OnlineSolver:
    """Return the solver that learns events on top of what the earlier one has learned."""
    _check_can_learn_on(layout)
    request = request.with_penalties_of(earlier.objective)
    if request.allows_newton and RecursiveSolver.follows(earlier, layout):
        return RecursiveSolver.take_over(earlier, request, layout, rereads=False)
    if isinstance(earlier, RecursiveSolver):
        return earlier.as_sgd(layout, request.objective, request.method)
    return SGDSolver.take_over(earlier, request, layout, rereads=False)


def solver_for_deviations(solver: Solver, request: Request, layout: Layout) -> OnlineSolver | None:
    """Return a solver that knows how sure this one's predictions are. This one is left as it is."""
    if isinstance(solver, OnlineSolver):
        return solver
    return None if layout.absorbed else carry_on_online(solver, request, layout)


def _check_can_learn_on(layout: Layout) -> None:
    """Raise UsageError if no solver could add rows to this model."""
    if layout.absorbed:
        raise UsageError("A model with absorbed effects keeps no sums to add to. Train a new one on all the rows.")


def restore(state: State, layout: Layout) -> Solver:
    """Return the stored solver, of whichever kind its state names."""
    kinds: dict[str, type[Solver]] = {
        kind.name: kind for kind in (FullPassSolver, TuningSolver, SGDSolver, FirstEpoch, RecursiveSolver)
    }
    return kinds[state["solver"]].restore(state, layout)
