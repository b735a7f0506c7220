"""Which step method a fit gets. It is chosen before the first read, and again once the scan has found all levels.

A model that has room for a matrix gets Cholesky's method. A wider one gets Schur's if its width is in a few large
factors, and otherwise L-BFGS.
"""

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.core.notes import join_names
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.cholesky import Cholesky
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.gradient_descent import GradientDescent
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.full_pass.schur import Schur
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.prior.defaults import MOST_IN_A_MATRIX

MOST_FOR_AUTO = MOST_IN_A_MATRIX
"""The most coefficients that get a matrix by default."""
MOST_FOR_NEWTON = 5000
"""The same with `--solver newton`. Such a matrix takes 200 MB."""
MOST_WITH_CURVES = 3000
"""Curves gain more from a matrix than levels do, so they may make the default one this large."""
_MOST_ELIMINATED = 3  # factors. With more, nearly every row has a cell of its own.
_MOST_CELLS = 5_000_000  # which take about 200 MB
_MOST_SUMS = 1 << 23  # levels times features of the design: 64 MB
_MOST_ABSORBED_SUMS = 1 << 28  # 2 GB, since absorbed factors have no other method
_LEAST_WORK = 3e7  # products in a step of conjugate gradients, which are allowed however few the rows are


def most_coefficients(request: Request, layout: Layout) -> int:
    """Return how many coefficients a model with this layout's curves may have, and still get a matrix."""
    most = MOST_FOR_AUTO if request.solver == "auto" and not layout.monotone else MOST_FOR_NEWTON
    in_curves = sum(grid.size for grid in layout.grids) * request.objective.loss.outputs
    return max(most, min(most + in_curves, MOST_WITH_CURVES))


def first_method(request: Request, layout: Layout) -> StepMethod:
    """Return the method for the first read of the data, when not all levels are known."""
    check_monotone(request, layout)
    if request.solver == GradientDescent.solver:
        if layout.grids:
            raise UsageError("Curves are too stiff for `--solver bgd`. Leave it out, or give `--solver lbfgs`.")
        return GradientDescent(request.rate)
    if request.solver == LBFGS.solver or layout.absorbed:
        return LBFGS()
    coefficients = (layout.width + layout.size) * request.objective.loss.outputs
    return Cholesky() if coefficients <= most_coefficients(request, layout) else LBFGS()


def check_monotone(request: Request, layout: Layout) -> None:
    """Raise UsageError if the model has monotone columns, and Cholesky's method cannot keep them so."""
    if not layout.monotone:
        return
    if request.objective.loss.outputs > 1:
        raise UsageError(
            "--increasing and --decreasing need one prediction: a number, or the probability of one of two labels. "
            "Under softmax, some labels' probabilities fall as others rise."
        )
    if layout.width + layout.size > most_coefficients(request, layout):
        raise UsageError(
            f"--increasing and --decreasing take at most {MOST_FOR_NEWTON:,} coefficients, and this model has more. "
            "Leave out the columns with the most levels or words."
        )


def method_after_scan(fit: Fit, job: JobView) -> StepMethod:
    """Return the method for the passes, now that all levels are known."""
    request, layout = job.request, job.layout
    if layout.absorbed:
        return _absorbing_method(job)
    method = first_method(request, layout) if fit.method.is_newton else fit.method
    if isinstance(method, LBFGS) and not (fit.earlier or request.tuned):
        first_only = request.solver == LBFGS.solver
        return schur_for(fit.objective, layout, fit.statistics.rows, first_only) or method
    return method


def schur_for(objective: Objective, layout: Layout, rows: int, first_only: bool) -> Schur | None:
    """Return Schur's method, if the model has large factors and eliminating them is affordable."""
    if objective.loss.outputs > 1 or objective.l1 or any(bag.favours_rare for bag in layout.bags):
        return None
    large = layout.large_factors
    in_design = len(layout.features_without(large))
    if not 0 < len(large) <= _MOST_ELIMINATED or in_design > MOST_IN_A_MATRIX or in_design * layout.size > _MOST_SUMS:
        return None
    # A step of conjugate gradients should cost no more than a few products for each row.
    affordable_cells = max(_LEAST_WORK, 4 * rows) / max(1, (len(large) - 1) * in_design)
    return Schur(large, min(_MOST_CELLS, affordable_cells), first_only)


def is_wide_by_its_indices(request: Request, layout: Layout) -> bool:
    """Return whether the numbers are few, and the levels and entries too many for a matrix and for Schur's method."""
    objective = request.objective
    if layout.absorbed or layout.size * objective.loss.outputs <= most_coefficients(request, layout):
        return False
    few_numbers = LBFGS().span(objective, layout.width, layout.width) > 0
    return few_numbers and not schur_for(objective, layout, rows=0, first_only=False)


def _absorbing_method(job: JobView) -> Schur:
    """Return Schur's method for absorbed factors. Other large ones are eliminated too if no matrix holds them."""
    layout, factors = job.layout, list(job.layout.absorbed)
    if len(layout.features_without(factors)) > MOST_IN_A_MATRIX:
        factors = sorted({*factors, *layout.large_factors})
    _check_design(layout.features_without(factors), job)
    return Schur(factors)


def _check_design(features: Array, job: JobView) -> None:
    """Raise UsageError if these features, which are not eliminated, are too many. It names the term to blame."""
    count, layout = len(features), job.layout
    if count > MOST_IN_A_MATRIX or count * layout.size > _MOST_ABSORBED_SUMS:
        largest = max((group for n, group in enumerate(layout.groups) if n not in layout.absorbed), key=len)
        to_blame = layout.width + largest if len(largest) else features[1:]
        names = join_names([repr(name) for name in job.names(to_blame)])
        raise UsageError(
            f"{count:,} coefficients are too many beside {layout.size + layout.width - count:,} absorbed levels. "
            f"Add {names} to --absorb or to --ignore, and give --start-over."
        )
