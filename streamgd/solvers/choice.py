"""The table of solvers, and which of them a request gets."""

import numpy as np

from streamgd.batch import Batch, Layout
from streamgd.errors import UsageError
from streamgd.solvers.recursive.solver import Recursive
from streamgd.solvers.repeating import Passes
from streamgd.solvers.sgd.epochs import Epochs
from streamgd.solvers.solver import Online, Request, Sampled, Solver, State
from streamgd.solvers.start import FULL_PASS
from streamgd.solvers.tuning.solver import Tuning
from streamgd.solvers.tuning.tuned import Tuned

SOLVERS: dict[str, type[Solver]] = {"auto": Passes, **dict.fromkeys(FULL_PASS, Passes), "sgd": Epochs}
_MOST_FOR_PASSES = 2_200_000  # weights
_FEW_NEW = 0.05
_LARGE = 16_000  # features
_GROWN = 1 << 19  # features, in a vocabulary that the sample has not exhausted
_STORED = SOLVERS | {Recursive.name: Recursive}


def start(request: Request, sample: Sampled, layout: Layout) -> Solver:
    if layout.absorbed:
        return _absorbing().start(request, sample, layout)
    if request.tuned:
        return Tuning.start(request, sample, layout)
    if request.asks_newton:
        return Recursive.start(request, sample, layout)
    steps = request.steps or (request.solver == "auto" and _too_wide_for_passes(request, sample, layout))
    return (Epochs if steps else SOLVERS[request.solver]).start(request, sample, layout)


def _too_wide_for_passes(request: Request, sample: Sampled, layout: Layout) -> bool:
    """For each class and sparse feature, L-BFGS holds some forty numbers and SGD four."""
    loss, rows = request.objective.loss, sample.rows
    if not (loss.classifies and layout.bags) or request.objective.l1:
        return False
    once = np.count_nonzero(np.bincount(rows.sparse.indices + 1) == 1)
    # Features that occur once foretell new ones, unless a large vocabulary has hidden them in its hashed table.
    grows = not sample.complete and (once > _FEW_NEW * layout.size or layout.size > _LARGE)
    if grows and not sample.spread and np.count_nonzero(np.diff(rows.target)) < loss.labels:
        return True  # the start of sorted data, which may have any number of classes
    return bool(loss.outputs > 1 and loss.outputs * max(layout.size, _GROWN * grows) > _MOST_FOR_PASSES)


def carry_on(earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Solver:
    """For a warm start. Left to choose, it stays with the kind of solver that has brought the model here."""
    _check_can_learn_on(layout)
    if isinstance(earlier, Tuning) and not request.steps:
        return Tuning.taking_over(earlier, request, layout, rereads)
    request = request.keeping(earlier.objective)
    if request.asks_newton or (request.steps and isinstance(earlier, Recursive) and request.solver == "auto"):
        return carry_on_online(earlier, request, layout)
    if isinstance(earlier, Recursive) and earlier.is_exact and not request.steps:
        earlier = earlier.as_passes(layout, matrix=True)
    elif isinstance(earlier, Recursive):
        earlier = earlier.as_epochs(layout, request.objective, request.method)
    kind = Epochs if request.steps else type(earlier) if request.solver == "auto" else SOLVERS[request.solver]
    return kind.taking_over(earlier, request, layout, rereads)


def start_online(request: Request, first: Batch, layout: Layout) -> Online:
    narrow = request.allows_newton and Recursive.has_room(request.objective.loss, 0)
    return (Recursive if narrow else Epochs).from_event(request, first, layout)


def carry_on_online(earlier: Solver, request: Request, layout: Layout) -> Online:
    _check_can_learn_on(layout)
    request = request.keeping(earlier.objective)
    if request.allows_newton and Recursive.follows(earlier, layout):
        return Recursive.taking_over(earlier, request, layout, rereads=False)
    if isinstance(earlier, Recursive):
        return earlier.as_epochs(layout, request.objective, request.method)
    return Epochs.taking_over(earlier, request, layout, rereads=False)


def spreading(solver: Solver, request: Request, layout: Layout) -> Online | None:
    """A solver that knows how sure this one's predictions are. This one is left as it is."""
    if isinstance(solver, Recursive) or not (request.allows_newton and Recursive.follows(solver, layout)):
        return solver.as_online()
    return Recursive.taking_over(solver, request, layout, rereads=False)


def _absorbing() -> type[Solver]:
    from streamgd.solvers.absorbing import Absorbing  # other jobs start sooner without it

    return Absorbing


def _check_can_learn_on(layout: Layout) -> None:
    if layout.absorbed:
        raise UsageError("A model with absorbed effects keeps no sums to add to. Train a new one on all the rows.")


def restore(state: State, layout: Layout) -> Solver:
    if "path" in state:
        return (Tuning if "tuning" in state else Tuned).restore(state, layout)
    return (_absorbing() if layout.absorbed else _STORED[state["solver"]]).restore(state, layout)
