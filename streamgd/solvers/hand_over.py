"""Which solver learns events, and which carries on from an earlier one or from a stored state."""

from streamgd.batches.batch import Batch, Layout
from streamgd.core.errors import UsageError
from streamgd.solvers.choice import SOLVERS
from streamgd.solvers.full_pass.solver import FullPassSolver
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.polishing import FirstEpoch
from streamgd.solvers.recursive.solver import Recursive
from streamgd.solvers.sgd.epochs import Epochs
from streamgd.solvers.tuning.solver import TuningSolver


def carry_on(earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Solver:
    """For a warm start. Left to choose, it stays with the kind of solver that has brought the model here."""
    _check_can_learn_on(layout)
    if isinstance(earlier, TuningSolver) and not request.steps:
        return TuningSolver.take_over(earlier, request, layout, rereads)
    request = request.with_penalties_of(earlier.objective)
    if request.asks_newton or (request.steps and isinstance(earlier, Recursive) and request.solver == "auto"):
        return carry_on_online(earlier, request, layout)
    if request.steps:
        kind: type[Solver] = Epochs
    elif request.solver != "auto":
        kind = SOLVERS[request.solver].kind
    else:
        kind = (
            FullPassSolver
            if isinstance(earlier, FullPassSolver) or (isinstance(earlier, Recursive) and earlier.is_exact)
            else Epochs
        )
    if kind is Epochs and isinstance(earlier, Recursive):
        earlier = earlier.as_epochs(layout, request.objective, request.method)
    return kind.take_over(earlier, request, layout, rereads)


def start_online(request: Request, first: Batch, layout: Layout) -> OnlineSolver:
    narrow = request.allows_newton and Recursive.has_room(request.objective.loss, 0)
    return (Recursive if narrow else Epochs).from_event(request, first, layout)


def carry_on_online(earlier: Solver, request: Request, layout: Layout) -> OnlineSolver:
    _check_can_learn_on(layout)
    request = request.with_penalties_of(earlier.objective)
    if request.allows_newton and Recursive.follows(earlier, layout):
        return Recursive.take_over(earlier, request, layout, rereads=False)
    if isinstance(earlier, Recursive):
        return earlier.as_epochs(layout, request.objective, request.method)
    return Epochs.take_over(earlier, request, layout, rereads=False)


def solver_for_deviations(solver: Solver, request: Request, layout: Layout) -> OnlineSolver | None:
    """Return a solver that knows how sure this one's predictions are. This one is left as it is."""
    if isinstance(solver, OnlineSolver):
        return solver
    return None if layout.absorbed else carry_on_online(solver, request, layout)


def _check_can_learn_on(layout: Layout) -> None:
    if layout.absorbed:
        raise UsageError("A model with absorbed effects keeps no sums to add to. Train a new one on all the rows.")


def restore(state: State, layout: Layout) -> Solver:
    kinds: dict[str, type[Solver]] = {
        kind.name: kind for kind in (FullPassSolver, TuningSolver, Epochs, FirstEpoch, Recursive)
    }
    return kinds[state["solver"]].restore(state, layout)
