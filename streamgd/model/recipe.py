"""From settings to the loss, objective and method that they describe."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from streamgd.core.errors import DataError, UsageError, check_choice
from streamgd.core.schema import LISTS, Column
from streamgd.data import ReadOptions
from streamgd.features.encoder import Encoder
from streamgd.features.target import MOST_CLASSES, Target
from streamgd.objective.links import LOGIT
from streamgd.objective.loss import Loss
from streamgd.objective.losses import LOSSES
from streamgd.objective.objective import UNCHOSEN, Limits, Objective
from streamgd.options.option import AUTO, Option
from streamgd.options.settings import OPTIONS, Reading, Settings, flag, options_of
from streamgd.solvers.choice import SOLVERS, STEP_OPTIONS
from streamgd.solvers.interface.request import NEWTON_RULE, Request
from streamgd.solvers.sgd.rules import RULES
from streamgd.solvers.sgd.schedules import SCHEDULES
from streamgd.solvers.sgd.settings import Method

_FIRST_ORDER = ("l1", "l2", "batch_size", "schedule", "learning_rate", "t0", "t1", "initial_theta")
_WIDE_MEMORY = 10_000  # what "auto" means for the dense weights of SGD, which takes over a wide model
CHOICES: dict[str, Collection[str]] = {
    "loss": LOSSES,
    "solver": SOLVERS,
    "rule": [NEWTON_RULE, *RULES],
    "schedule": SCHEDULES,
}


def described(name: str, option: Option[Any, Any]) -> str:
    """What the help says of an option, with its choices as their table has them."""
    *most, last = CHOICES.get(name, [""])
    return option.about.replace("{choices}", f"{', '.join(most)} or {last}")


def read_options(settings: Settings, encoder: Encoder | None = None) -> ReadOptions:
    """Return how to read data under these settings, for the model that has this encoder, if there is one."""
    given = {name: getattr(settings, name) for name in options_of(Reading)}
    if settings.on_cluster:
        given["threads"] = 1  # each task has one
    if encoder:
        given |= {"columns": (*encoder.columns, encoder.target.column), "has_level": encoder.has_level}
    return ReadOptions(**given, ignore=settings.ignore, crossed=bool(settings.interact))


def value_options(settings: Settings) -> ReadOptions:
    """Return the options that say what values mean, and so hold for all data that a model meets."""
    return ReadOptions(missing=settings.missing, latest_year=settings.latest_year)


def scoring_options(trained: Settings, encoder: Encoder, given: Settings) -> ReadOptions:
    missing = tuple(dict.fromkeys(trained.missing + given.missing))
    latest_year = given.latest_year or trained.latest_year
    options = replace(read_options(given, encoder), missing=missing, latest_year=latest_year)
    return replace(options, ignore=trained.ignore, crossed=bool(trained.interact))


def check(settings: Settings) -> None:
    """Refuse options that do not go together."""
    for name, choices in CHOICES.items():
        if (word := getattr(settings, name)) is not None:
            check_choice(flag(name), word, choices)
    for name, family in LOSSES.items():
        if family.option and getattr(settings, family.option) is not None and loss_name(settings) != name:
            raise UsageError(f"{flag(family.option)} goes with --loss {name}, not --loss {loss_name(settings)}.")
    loss, solver, offer = loss_name(settings), settings.solver, SOLVERS[settings.solver]
    if loss and not (LOSSES[loss].smooth or needs_sgd(settings)):
        raise UsageError(f"The {loss} loss has a kink, which --solver {solver} cannot fit. Use --solver sgd.")
    for name in STEP_OPTIONS:
        if getattr(settings, name) is not None and name not in offer.options:
            raise UsageError(f"{flag(name)} goes with --solver sgd, not --solver {solver}.")
    if settings.tuned and (needs_sgd(settings) or not offer.exact):
        raise UsageError(
            f"{flag(settings.tuned[0])} auto compares exact fits, so it needs a smooth loss and the newton or lbfgs "
            "solver. For SGD or bgd, give a number: --holdout tells how well it does."
        )
    if settings.positive is not None and loss and LOSSES[loss].link is not LOGIT:
        raise UsageError(f"--positive names one of two labels, so it does not go with --loss {loss}.")
    if settings.absorb:
        _check_absorbing(settings)
    if _asks_newton(settings) and (obstacle := _against_newton(settings)):
        asked = f"--rule {NEWTON_RULE}" if settings.rule == NEWTON_RULE else f"--memory {AUTO}"
        raise UsageError(f"{asked} takes Newton's steps, so it does not go with {obstacle}.")
    schedule = method(settings).schedule
    if schedule == "anneal" and settings.learning_rate is not None:
        raise UsageError("The anneal schedule is t0 / (t + t1). Give --t0 and --t1, or another --schedule.")
    if schedule != "anneal" and (settings.t0 or settings.t1):
        raise UsageError(f"--t0 and --t1 go with --schedule anneal, not --schedule {schedule}.")


def _check_absorbing(settings: Settings) -> None:
    if loss_name(settings) not in (None, "squared", "poisson"):
        raise UsageError(f"--absorb goes with --loss squared or poisson, not --loss {loss_name(settings)}.")
    if "auto" in settings.interact:
        raise UsageError("--absorb does not go with --interact auto. Name the crossings.")
    for name in ("l1", "l2", "curves", "text", "solver", "positive", "initial_theta", *STEP_OPTIONS):
        if getattr(settings, name) not in (None, 0, OPTIONS[name].default):
            raise UsageError(f"--absorb is solved exactly and without a penalty, so it does not go with {flag(name)}.")


def chooses_steps(settings: Settings) -> bool:
    """The user has chosen a solver that keeps no curvature, or said how it is to step."""
    given = any(getattr(settings, name) is not None for name in STEP_OPTIONS)
    return given or not SOLVERS[settings.solver].curvature or bool(settings.max_steps and needs_sgd(settings))


def _asks_newton(settings: Settings) -> bool:
    return settings.rule == NEWTON_RULE or settings.memory == AUTO


def _against_newton(settings: Settings) -> str | None:
    """The option that calls for another rule."""
    if (loss := loss_name(settings)) and not LOSSES[loss].smooth:
        return f"--loss {loss}"
    if settings.rule not in (None, NEWTON_RULE):
        return f"--rule {settings.rule}"
    return next((flag(name) for name in _FIRST_ORDER if getattr(settings, name)), None)


def loss_name(settings: Settings) -> str | None:
    """The loss that the settings name, or imply by its parameter."""
    implied = [name for name, family in LOSSES.items() if family.option and getattr(settings, family.option)]
    return settings.loss or (implied[0] if implied else None)


def needs_sgd(settings: Settings) -> bool:
    if (steps := SOLVERS[settings.solver].steps) is not None:
        return steps
    loss = loss_name(settings)
    return bool(loss and not LOSSES[loss].smooth) or any(getattr(settings, name) is not None for name in STEP_OPTIONS)


def given_after(earlier: Settings, settings: Settings) -> dict[str, Any]:
    """The options of a warm start. A model that has taken steps goes on as it did, unless these say otherwise."""
    given = settings.given()
    if not needs_sgd(earlier) or SOLVERS[settings.solver].steps is False:
        return given
    changed = given.keys() & {"rule", "schedule", "learning_rate", "t0", "t1"}
    kept = {} if changed else {name: getattr(earlier, name) for name in STEP_OPTIONS}
    return kept | given | ({"solver": earlier.solver} if SOLVERS[earlier.solver].steps else {})


def stepping(settings: Settings, **changes: Any) -> Settings:
    """For events, which no full-pass solver can take."""
    return settings.but(**changes, solver=settings.solver if SOLVERS[settings.solver].steps else None)


def target(settings: Settings, column: Column, has_labels: bool) -> Target:
    """How to read the target. `has_labels` says whether it looks like classes, should the loss be open."""
    if column.kind in LISTS:
        raise DataError(f"The target {column.name!r} holds lists, but must be one number or label a row.")
    name = loss_name(settings) or ("squared" if settings.absorb else None)
    if name is None and (has_labels or settings.positive is not None):
        many = column.kind == "text" and settings.positive is None
        guessed = column.kind == "number" and settings.positive is None
        return Target(column, MOST_CLASSES if many else 2, positive=settings.positive, guessed=guessed)
    family = LOSSES[name or "squared"]
    if family.link.classifies:
        two = family.link is LOGIT
        return Target(column, 2 if two else MOST_CLASSES, positive=settings.positive, proportions=two and family.smooth)
    if column.kind == "text":
        raise DataError(f"The {name} loss needs a number, but the target {column.name!r} is text.")
    least, needs = loss(settings, Target(column)).least_target()
    return Target(column, least=least, needs=needs)


def loss(settings: Settings, target: Target) -> Loss:
    """The loss for the labels seen so far."""
    labels = len(target.labels)
    name = loss_name(settings) or ("squared" if not target.most_labels else "logistic" if labels <= 2 else "softmax")
    family = LOSSES[name]
    if family.link is LOGIT:
        return family(float(target.positive_position()))
    if family.link.classifies:
        return family(outputs=max(2, labels))
    return family((getattr(settings, family.option) or family.default) if family.option else 0.0)


def lacks_threshold(settings: Settings) -> bool:
    """The loss has a parameter with no default, which a sample must give."""
    loss = LOSSES.get(loss_name(settings) or "")
    return bool(loss and loss.option and not (loss.default or getattr(settings, loss.option)))


def for_events(settings: Settings) -> Settings:
    """The rate of bgd means nothing to SGD."""
    return settings if needs_sgd(settings) else settings.but(learning_rate=None)


def request(settings: Settings, loss: Loss) -> Request:
    l1, l2 = (UNCHOSEN if name in settings.tuned else getattr(settings, name) for name in ("l1", "l2"))
    inference = settings.asks_for_errors or bool(settings.absorb)
    return Request(
        solver=settings.solver,
        objective=Objective(loss, l1, l2, settings.intercept, settings.standardize, settings.weight_kind, inference),
        limits=Limits(settings.epochs, settings.max_steps, settings.tol, settings.stop_loss),
        method=method(settings),
        steps=needs_sgd(settings),
        shuffled=settings.shuffle and not settings.memory,
        holdout=bool(settings.holdout),
        warm=bool(settings.warm_start),
        rate=settings.learning_rate,
        initial=settings.initial_theta,
        tuned=settings.tuned,
        seed=settings.seed,
        on_cluster=settings.on_cluster,
        allows_newton=not _against_newton(settings),
        asks_newton=_asks_newton(settings),
        finds_memory=settings.memory == AUTO,
    )


def method(settings: Settings) -> Method:
    name = settings.rule if settings.rule in RULES else "ftrl" if settings.l1 else "adaptive"
    rule, usual = RULES[name], Method()
    schedule = "anneal" if settings.t0 or settings.t1 else rule.schedule
    if schedule == rule.schedule == "anneal" and settings.learning_rate and not (settings.t0 or settings.t1):
        schedule = "constant"
    rates = (settings.learning_rate or rule.rate, settings.t0 or usual.t0, settings.t1 or usual.t1)
    memory = _WIDE_MEMORY if isinstance(settings.memory, str) else settings.memory
    finds_memory = isinstance(settings.memory, str)
    return Method(name, settings.schedule or schedule, *rates, settings.batch_size or 1, memory, finds_memory)
