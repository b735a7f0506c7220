"""From settings to a solver."""

from streamgd.batch import Batch, Layout
from streamgd.model import recipe
from streamgd.objective.objective import Objective
from streamgd.settings import Settings
from streamgd.solvers import start
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.pilot import constant_point, huber_threshold, numbers_only, pilot
from streamgd.solvers.start import MOST_COEFFICIENTS as MOST_WEIGHTS
from streamgd.solvers.start import Request, without_matrix

__all__ = ["MOST_WEIGHTS", "constant_point", "huber_threshold", "numbers_only", "pilot", "without_matrix"]


def request(settings: Settings, objective: Objective) -> Request:
    return Request(settings.solver, objective, recipe.limits(settings), settings.learning_rate, settings.initial_theta)


def choose(settings: Settings, weights: int, rows: int | None) -> str:
    if recipe.needs_sgd(settings):
        return "sgd"
    if settings.solver not in MOST_WEIGHTS:
        return settings.solver
    return "newton" if weights <= MOST_WEIGHTS[settings.solver] else "lbfgs"


def full_pass(name: str, settings: Settings, objective: Objective, *arguments, **more) -> FullPass:  # type: ignore[no-untyped-def]
    return request(settings, objective).build(name, *arguments, **more)


def after_survey(
    solver: FullPass, settings: Settings, objective: Objective, layout: Layout, sample: Batch | None
) -> FullPass:
    return start.after_scan(request(settings, objective), solver, layout, sample, warm=bool(settings.warm_start))
