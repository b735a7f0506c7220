"""Which method a fit gets, and where it starts."""

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.core.notes import join_names
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.cholesky import Cholesky
from streamgd.solvers.full_pass.gradient_descent import GradientDescent
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.full_pass.schur import Schur
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.prior.defaults import MOST_IN_A_MATRIX

MOST_FOR_AUTO = MOST_IN_A_MATRIX
MOST_FOR_NEWTON = 5000
"""How large a model gets a matrix."""
MOST_WITH_CURVES = 3000
_MOST_ELIMINATED = 3  # factors. With more, nearly every row has a cell of its own.
_MOST_CELLS = 5_000_000
_MOST_SUMS = 1 << 23  # levels times features of the design
_MOST_ABSORBED_SUMS = 1 << 28
_LEAST_WORK = 3e7  # products in a step of conjugate gradients, which are allowed however few the rows are


def most_coefficients(request: Request, layout: Layout) -> int:
    """Curves gain more from a matrix than levels do, so they may make it larger."""
    most, smooth = (
        MOST_FOR_AUTO if request.solver == "auto" else MOST_FOR_NEWTON,
        sum(grid.size for grid in layout.grids),
    )
    return max(most, min(most + smooth * request.objective.loss.outputs, MOST_WITH_CURVES))


def first_method(request: Request, layout: Layout) -> StepMethod:
    """Return the method for the first read of the data, when not all levels are known."""
    if request.solver == GradientDescent.solver:
        if layout.grids:
            raise UsageError("Curves are too stiff for --solver bgd. Leave it out, or give --solver lbfgs.")
        return GradientDescent(request.rate)
    if request.solver == LBFGS.solver or layout.absorbed:
        return LBFGS()
    coefficients = (layout.width + layout.size) * request.objective.loss.outputs
    return Cholesky() if coefficients <= most_coefficients(request, layout) else LBFGS()


def schur_for(objective: Objective, layout: Layout, rows: int, first_only: bool) -> Schur | None:
    """Return Schur's method, if the model has large factors and eliminating them is affordable."""
    large = layout.large_factors
    if objective.loss.outputs > 1 or objective.l1 or any(bag.favours_rare for bag in layout.bags):
        return None
    count = len(layout.features_without(large))
    if not 0 < len(large) <= _MOST_ELIMINATED or count > MOST_IN_A_MATRIX or count * layout.size > _MOST_SUMS:
        return None
    work = max(_LEAST_WORK, 4 * rows) / max(1, (len(large) - 1) * count)
    return Schur(large, min(_MOST_CELLS, work), first_only)


def is_wide_by_its_indices(request: Request, layout: Layout) -> bool:
    """Whether the numbers are few, and the levels and entries too many for a matrix and for Schur's method."""
    objective = request.objective
    if layout.absorbed or layout.size * objective.loss.outputs <= most_coefficients(request, layout):
        return False
    few_numbers = LBFGS().span(objective, layout.width, layout.width) > 0
    return few_numbers and not schur_for(objective, layout, rows=0, first_only=False)


def absorbing_method(job: JobView) -> Schur:
    """Return Schur's method for absorbed factors. Other large ones are eliminated too if no matrix holds them."""
    layout, factors = job.layout, [*job.layout.absorbed]
    if len(layout.features_without(factors)) > MOST_IN_A_MATRIX:
        factors = sorted({*factors, *layout.large_factors})
    _check_design(layout.features_without(factors), job)
    return Schur(factors)


def _check_design(features: Array, job: JobView) -> None:
    count, layout = len(features), job.layout
    if count > MOST_IN_A_MATRIX or count * layout.size > _MOST_ABSORBED_SUMS:
        largest = max((group for n, group in enumerate(layout.groups) if n not in layout.absorbed), key=len)
        names = join_names([*map(repr, job.names(layout.width + largest if len(largest) else features[1:]))])
        raise UsageError(
            f"{count:,} coefficients are too many beside {layout.size + layout.width - count:,} absorbed levels. "
            f"Add {names} to --absorb or to --ignore, and give --start-over."
        )
