"""What the settings ask of a solver: the `Request` that `solvers/choice.py` starts one from.

It also says how those options carry over, to a warm start and to a model that goes on with events.
"""

from typing import Any

from streamgd.configure.losses import loss_name
from streamgd.objective.loss import Loss
from streamgd.objective.losses import LOSSES
from streamgd.objective.objective import UNCHOSEN, Limits, Objective
from streamgd.options.option import AUTO
from streamgd.options.settings import Settings, flag
from streamgd.solvers.choice import SOLVERS, STEP_OPTIONS
from streamgd.solvers.interface.request import NEWTON_RULE, Request
from streamgd.solvers.sgd.rules import RULES
from streamgd.solvers.sgd.settings import Method

_FIRST_ORDER_OPTIONS = ("l1", "l2", "batch_size", "schedule", "learning_rate", "t0", "t1", "initial_theta")
"""The options that the rule newton has no use for."""
_WIDE_MEMORY = 10_000  # what "auto" means for the dense weights of SGD, which takes over a wide model


def request(settings: Settings, loss: Loss) -> Request:
    """Return all that a solver needs to know of the settings."""
    l1, l2 = (UNCHOSEN if name in settings.tuned else getattr(settings, name) for name in ("l1", "l2"))
    inference = settings.asks_for_errors or bool(settings.absorb)
    return Request(
        solver=settings.solver,
        objective=Objective(loss, l1, l2, settings.intercept, settings.standardize, settings.weight_kind, inference),
        limits=Limits(settings.epochs, settings.max_steps, settings.tol, settings.stop_loss),
        method=sgd_method(settings),
        steps=needs_sgd(settings),
        shuffled=settings.shuffle and not settings.memory,
        holdout=bool(settings.holdout),
        warm=bool(settings.warm_start),
        rate=settings.learning_rate,
        initial=settings.initial_theta,
        tuned=settings.tuned,
        seed=settings.seed,
        on_cluster=settings.on_cluster,
        allows_newton=option_against_newton(settings) is None,
        asks_newton=asks_for_newton(settings),
        finds_memory=settings.memory == AUTO,
    )


def sgd_method(settings: Settings) -> Method:
    """Return SGD's rule, schedule and rates. What the settings leave open is the rule's own default."""
    name = "ftrl" if settings.l1 else "adaptive"
    if settings.rule in RULES:
        name = settings.rule
    rule, usual = RULES[name], Method()
    if settings.schedule:
        schedule = settings.schedule
    elif settings.t0 or settings.t1:
        schedule = "anneal"
    elif rule.schedule == "anneal" and settings.learning_rate:  # annealing would ignore the rate
        schedule = "constant"
    else:
        schedule = rule.schedule
    return Method(
        rule=name,
        schedule=schedule,
        rate=settings.learning_rate or rule.rate,
        t0=settings.t0 or usual.t0,
        t1=settings.t1 or usual.t1,
        batch_size=settings.batch_size or 1,
        memory=_WIDE_MEMORY if isinstance(settings.memory, str) else settings.memory,
        finds_memory=settings.memory == AUTO,
    )


def has_kink(settings: Settings) -> bool:
    """Return whether the settings name a loss that is not smooth, which only SGD can fit."""
    name = loss_name(settings)
    return name is not None and not LOSSES[name].smooth


def _gives_step_option(settings: Settings) -> bool:
    """Return whether the user has set an option that only applies to steps row by row."""
    return any(getattr(settings, name) is not None for name in STEP_OPTIONS)


def needs_sgd(settings: Settings) -> bool:
    """Return whether the solver is SGD, by its name or, under auto, because the loss or an option calls for it."""
    steps = SOLVERS[settings.solver].steps
    if steps is not None:
        return steps
    return has_kink(settings) or _gives_step_option(settings)


def chooses_steps(settings: Settings) -> bool:
    """Return whether the user has chosen a solver that keeps no curvature, or has said how it is to step."""
    if _gives_step_option(settings) or not SOLVERS[settings.solver].curvature:
        return True
    return bool(settings.max_steps) and needs_sgd(settings)


def asks_for_newton(settings: Settings) -> bool:
    """Return whether the settings ask for the rule newton, by its name or by a memory that it is to find."""
    return settings.rule == NEWTON_RULE or settings.memory == AUTO


def option_against_newton(settings: Settings) -> str | None:
    """Return the option that rules out the rule newton, as a message names it, or None."""
    if has_kink(settings):
        return f"`--loss {loss_name(settings)}`"
    if settings.rule not in (None, NEWTON_RULE):
        return f"`--rule {settings.rule}`"
    return next((flag(name) for name in _FIRST_ORDER_OPTIONS if getattr(settings, name)), None)


def warm_start_options(earlier: Settings, settings: Settings) -> dict[str, Any]:
    """Return the options given to a warm start. A model of SGD goes on as it did, unless these say otherwise."""
    options = settings.given()
    if not needs_sgd(earlier) or SOLVERS[settings.solver].steps is False:
        return options
    if options.keys().isdisjoint({"rule", "schedule", "learning_rate", "t0", "t1"}):
        options = {name: getattr(earlier, name) for name in STEP_OPTIONS} | options
    if SOLVERS[earlier.solver].steps:
        options["solver"] = earlier.solver
    return options


def for_events(settings: Settings) -> Settings:
    """Return the settings with which a model learns events. They lack the rate of bgd, which means nothing to SGD."""
    return settings if needs_sgd(settings) else settings.but(learning_rate=None)


def changed_for_events(settings: Settings, **changes: Any) -> Settings:
    """Return the settings with these changes, and without a full-pass solver, which can take no events."""
    return settings.but(**changes, solver=settings.solver if SOLVERS[settings.solver].steps else None)
