"""The table of solvers, and which of them a new model gets. `hand_over.py` chooses for a trained one.

The options are checked against the table, so a solver's row says which options go with it.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.solvers import polishing
from streamgd.solvers.full_pass.solver import FullPassSolver
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, Solver
from streamgd.solvers.sgd.solver import SGDSolver

STEP_OPTIONS = ("rule", "batch_size", "schedule", "t0", "t1", "memory", "learning_rate")
"""The options that only make sense for stochastic steps, or for a fixed rate."""


class Capabilities(NamedTuple):
    """What a value of `--solver` gives, and what goes with it."""

    kind: type[Solver]
    steps: bool | None = False
    """It takes stochastic steps, and so fits any loss. With None it does where the loss or an option calls for them."""
    options: tuple[str, ...] = STEP_OPTIONS
    """Those of `STEP_OPTIONS` that it takes."""
    exact: bool = False
    """Whether its fits are close enough to the optimum to choose a penalty by."""
    curvature: bool = False
    """Whether it keeps what standard errors need."""


SOLVERS = {
    "auto": Capabilities(FullPassSolver, steps=None, exact=True, curvature=True),
    "newton": Capabilities(FullPassSolver, options=(), exact=True, curvature=True),
    "lbfgs": Capabilities(FullPassSolver, options=(), exact=True),
    "bgd": Capabilities(FullPassSolver, options=("learning_rate",)),
    SGDSolver.name: Capabilities(SGDSolver, steps=True),
}
_MOST_FOR_PASSES = 2_200_000  # weights, for which L-BFGS takes about 700 MB
_FEW_NEW = 0.05  # of the features. If fewer occur only once in the sample, it has met nearly all.
_LARGE = 16_000  # features, from which rare ones may be hidden in the hashed table
_GROWN = 1 << 19  # features, in a vocabulary that the sample has not exhausted


def start(request: Request, sample: EncodedSample, layout: Layout) -> Solver:
    """Return the solver for a new model.

    Those that only an option calls for are imported on demand, since most jobs start sooner without them.
    """
    if request.tuned:
        from streamgd.solvers.tuning.solver import TuningSolver

        return TuningSolver.start(request, sample, layout)
    if request.asks_newton:
        from streamgd.solvers.recursive.solver import RecursiveSolver

        return RecursiveSolver.start(request, sample, layout)
    free = request.solver == "auto" and not (layout.absorbed or layout.monotone)
    if request.steps or (free and _too_wide_for_passes(request, sample, layout)):
        return SGDSolver.start(request, sample, layout)
    if free and not sample.complete and polishing.suits(request, layout):
        return polishing.FirstEpoch.start(request, sample, layout)
    return SOLVERS[request.solver].kind.start(request, sample, layout)


def _too_wide_for_passes(request: Request, sample: EncodedSample, layout: Layout) -> bool:
    """Return whether a classifier of sparse columns is likely to need too much memory for L-BFGS.

    For each class and sparse feature, L-BFGS holds some forty numbers and SGD four.
    """
    loss, rows = request.objective.loss, sample.rows
    if not (loss.classifies and layout.bags) or request.objective.l1:
        return False
    once = np.count_nonzero(np.bincount(rows.sparse.indices + 1) == 1)
    # Features that occur once foretell new ones, unless a large vocabulary has hidden them in its hashed table.
    grows = not sample.complete and (once > _FEW_NEW * layout.size or layout.size > _LARGE)
    if grows and not sample.spread and np.count_nonzero(np.diff(rows.target)) < loss.labels:
        return True  # the start of sorted data, which may have any number of classes
    features = max(layout.size, _GROWN) if grows else layout.size
    return loss.outputs > 1 and loss.outputs * features > _MOST_FOR_PASSES
