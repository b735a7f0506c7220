"""Refuses options that do not go together, before any data is read.

`options/` checks each value alone. The checks here need the tables of losses, solvers and rules, from which the help
also takes its choices.
"""

from collections.abc import Collection
from typing import Any

from streamgd.configure.losses import loss_name
from streamgd.configure.solver import asks_for_newton, has_kink, needs_sgd, option_against_newton, sgd_method
from streamgd.core.errors import UsageError, check_choice
from streamgd.objective.links import LOG, LOGIT, MULTINOMIAL
from streamgd.objective.losses import LOSSES
from streamgd.options.option import AUTO, Option
from streamgd.options.settings import OPTIONS, Settings, flag
from streamgd.solvers.choice import SOLVERS, STEP_OPTIONS
from streamgd.solvers.interface.request import NEWTON_RULE
from streamgd.solvers.sgd.rules import RULES
from streamgd.solvers.sgd.schedules import SCHEDULES

CHOICES: dict[str, Collection[str]] = {
    "loss": LOSSES,
    "solver": SOLVERS,
    "rule": [NEWTON_RULE, *RULES],
    "schedule": SCHEDULES,
}


def option_help(name: str, option: Option[Any, Any]) -> str:
    """Return what the help says of an option, with its choices in the place of `{choices}`."""
    if name not in CHOICES:
        return option.about
    *others, last = CHOICES[name]
    return option.about.replace("{choices}", f"{', '.join(others)} or {last}")


def check(settings: Settings) -> None:
    """Raise a UsageError for an unknown choice, or for options that do not go together."""
    for name, choices in CHOICES.items():
        if (word := getattr(settings, name)) is not None:
            check_choice(flag(name), word, choices)
    _check_loss_parameters(settings)
    if settings.increasing or settings.decreasing:
        _check_monotone(settings)
    _check_solver(settings)
    _check_positive(settings)
    if settings.exposure:
        _check_exposure(settings)
    if settings.absorb:
        _check_absorb(settings)
    _check_steps(settings)


def _check_loss_parameters(settings: Settings) -> None:
    """Refuse a parameter that belongs to another loss."""
    loss = loss_name(settings)
    for name, family in LOSSES.items():
        if family.option and getattr(settings, family.option) is not None and loss != name:
            instead = f", not `--loss {loss}`." if loss else ". For a penalty, give --l1 or --l2."
            raise UsageError(f"{flag(family.option)} goes with `--loss {name}`{instead}")


def _check_positive(settings: Settings) -> None:
    """Refuse a positive label under a loss that is not for two labels."""
    loss = loss_name(settings)
    if settings.positive is not None and loss and LOSSES[loss].link is not LOGIT:
        raise UsageError(f"--positive names one of two labels, so it does not go with `--loss {loss}`.")


def _check_exposure(settings: Settings) -> None:
    """Refuse an exposure beside an offset, or under a loss whose margin is not the logarithm of the mean."""
    if settings.offset:
        raise UsageError("Give --exposure or --offset, not both: the logarithm of the exposure is the offset.")
    loss = loss_name(settings)
    if loss and LOSSES[loss].link is not LOG:
        raise UsageError(
            f"--exposure multiplies the mean, so it needs a loss with a log link, such as poisson, not --loss {loss}."
        )


def _check_solver(settings: Settings) -> None:
    """Refuse a loss or an option that the chosen solver cannot serve."""
    solver, capabilities = settings.solver, SOLVERS[settings.solver]
    if has_kink(settings) and not needs_sgd(settings):
        raise UsageError(
            f"The {loss_name(settings)} loss has a kink, which `--solver {solver}` cannot fit. Use `--solver sgd`."
        )
    for name in STEP_OPTIONS:
        if getattr(settings, name) is not None and name not in capabilities.options:
            raise UsageError(f"{flag(name)} goes with `--solver sgd`, not `--solver {solver}`.")
    if settings.tuned and (needs_sgd(settings) or not capabilities.exact):
        raise UsageError(
            f"`{flag(settings.tuned[0])} auto` compares exact fits, so it needs a smooth loss and the newton or lbfgs "
            "solver. For SGD or bgd, give a number: --holdout tells how well it does."
        )


def _check_absorb(settings: Settings) -> None:
    """Refuse what an exact, unpenalised fit with fixed effects has no place for."""
    loss = loss_name(settings)
    if loss and (LOSSES[loss].link is MULTINOMIAL or not LOSSES[loss].smooth):
        raise UsageError(f"--absorb needs a smooth loss of one output, such as squared or logistic, not --loss {loss}.")
    if "auto" in settings.interact:
        raise UsageError("--absorb does not go with `--interact auto`. Name the crossings.")
    for name in ("l1", "l2", "curves", "text", "solver", "initial_theta", *STEP_OPTIONS):
        if getattr(settings, name) not in (None, 0, OPTIONS[name].default):
            raise UsageError(f"--absorb is solved exactly and without a penalty, so it does not go with {flag(name)}.")


def _check_monotone(settings: Settings) -> None:
    """Refuse all that leads to another step than Cholesky's, since only that one is constrained."""
    obstacles = [flag(name) for name in ("l1", "absorb") if getattr(settings, name)]
    obstacles += [flag(name) for name in STEP_OPTIONS if getattr(settings, name) is not None]
    obstacles += [f"`{flag(name)} {AUTO}`" for name in settings.tuned]
    if settings.solver not in (AUTO, "newton"):
        obstacles.append(f"`--solver {settings.solver}`")
    if has_kink(settings):
        obstacles.append(f"`--loss {loss_name(settings)}`")
    if obstacles:
        raise UsageError(
            f"{flag('increasing' if settings.increasing else 'decreasing')} does not go with {obstacles[0]}, which is "
            "fitted by steps that cannot keep a prediction monotone. Leave one of them out."
        )


def _check_steps(settings: Settings) -> None:
    """Refuse an option that the rule or the schedule would ignore."""
    if asks_for_newton(settings) and (obstacle := option_against_newton(settings)):
        asked = f"`--rule {NEWTON_RULE}`" if settings.rule == NEWTON_RULE else f"`--memory {AUTO}`"
        raise UsageError(f"{asked} takes Newton's steps, so it does not go with {obstacle}.")
    schedule = sgd_method(settings).schedule
    if schedule == "anneal" and settings.learning_rate is not None:
        raise UsageError("The anneal schedule is t0 / (t + t1). Give --t0 and --t1, or another --schedule.")
    if schedule != "anneal" and (settings.t0 or settings.t1):
        raise UsageError(f"--t0 and --t1 go with `--schedule anneal`, not `--schedule {schedule}`.")
