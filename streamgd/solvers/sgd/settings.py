"""What stays fixed while SGD learns a batch: how to step, and what is known of the rows. `state.py` has what changes.

`Method` and `EpochPlan` are stored with a model. Kernels take no dataclasses, so they get `StepSettings` made of them.
"""

import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

from streamgd.objective.links import IDENTITY, LOG
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd.rules import Adaptive, Traits, traits_of
from streamgd.solvers.sgd.schedules import SCHEDULES


@dataclass(frozen=True)
class Method:
    """How the user has asked SGD to step."""

    rule: str = Adaptive.name
    schedule: str = Adaptive.schedule
    rate: float = Adaptive.rate
    t0: float = 5.0
    t1: float = 50.0
    """The schedule `anneal` has the rate t0 / (t + t1) at step t."""
    batch_size: int = 1
    memory: int | None = None
    """How many rows' worth of history to keep, or None to keep all."""
    finds_memory: bool = False
    """Whether beliefs forget as fast as their blocks have learned to, and `memory` is for the other weights."""

    @property
    def traits(self) -> Traits:
        return traits_of(self.rule)

    @property
    def ages_beliefs(self) -> bool:
        """Whether beliefs lose certainty with each row that passes, as a `memory` of so many rows demands."""
        return bool(self.memory) and not self.finds_memory

    @property
    def fields(self) -> int:
        """How many floats the state keeps for a sparse weight."""
        if self.traits.second_order:
            return 8 if self.ages_beliefs else 4
        return 8 if self.traits.extra or self.batch_size > 1 else 4


@dataclass(frozen=True)
class EpochPlan:
    """What a job has said of the rows to come. The defaults are for events, of which nothing is known."""

    shuffled: bool = False
    last_step: int | None = None
    """The value of the step counter at which to stop."""
    measured: bool = False
    """Whether the columns' moments already include these rows."""
    one_pass: float = 0.0
    """How many rows the first epoch had, by relative weight. It is 0 until that epoch has ended."""


class ObjectiveSettings(NamedTuple):
    """The penalties, and what kernels may assume of the loss. `Objective` and `Loss` explain the fields."""

    l1: float
    l2: float
    is_penalised: bool
    estimates_prior: bool
    intercept: bool
    standardize: bool
    quadratic: bool
    robust: bool
    likelihood: bool
    classifies: bool
    identity_link: bool
    log_link: bool


class MethodSettings(NamedTuple):
    """A `Method` as numbers. The schedule is given by its place in `SCHEDULES`, and no memory is an infinite one."""

    schedule: int
    rate: float
    t0: float
    t1: float
    batch_size: int
    memory: float
    forgets: bool
    ages_beliefs: bool


class EpochSettings(NamedTuple):
    """An `EpochPlan` as numbers, and what follows from it."""

    shuffled: bool
    last_step: int
    measured: bool
    one_pass: float
    reverts: bool
    """Whether rows come once and in their own order, so a belief that fades goes back towards its prior's mean."""
    warm: bool
    """Whether the job is a warm start, whose averages count earlier jobs' rows as much as this one's."""
    recency: float
    """Running estimates cover about the latest 1 / recency of the rows."""
    newton_steps: float
    """A dense weight takes at most this multiple of Newton's step."""


class StepSettings(NamedTuple):
    """All the settings of a kernel."""

    rule: Traits
    objective: ObjectiveSettings
    method: MethodSettings
    epoch: EpochSettings

    @classmethod
    def of(cls, objective: Objective, method: Method, plan: EpochPlan, warm: bool) -> "StepSettings":
        """Return the settings under which to learn these rows."""
        epoch = _epoch_settings(objective, method, plan, warm)
        return cls(method.traits, _objective_settings(objective), _method_settings(method), epoch)


def _objective_settings(objective: Objective) -> ObjectiveSettings:
    """Return the loss and the penalties in the form that the kernel takes."""
    loss = objective.loss
    return ObjectiveSettings(
        l1=float(objective.l1),
        l2=objective.ridge,
        is_penalised=objective.is_penalised,
        estimates_prior=objective.estimates_prior,
        intercept=objective.intercept,
        standardize=objective.standardize,
        quadratic=loss.quadratic,
        robust=loss.robust,
        likelihood=loss.likelihood,
        classifies=loss.classifies,
        identity_link=loss.link is IDENTITY,
        log_link=loss.link is LOG,
    )


def _method_settings(method: Method) -> MethodSettings:
    """Return the rule and its schedule in the form that the kernel takes."""
    return MethodSettings(
        schedule=list(SCHEDULES).index(method.schedule),
        rate=float(method.rate),
        t0=float(method.t0),
        t1=float(method.t1),
        batch_size=method.batch_size,
        memory=float(method.memory or math.inf),
        forgets=bool(method.memory),
        ages_beliefs=method.ages_beliefs,
    )


def _epoch_settings(objective: Objective, method: Method, plan: EpochPlan, warm: bool) -> EpochSettings:
    """Return what the kernel needs to know of the rows to come."""
    if plan.shuffled:
        recency, newton_steps = 3.0, 6.0
    else:  # rows in their own order may drift, so the model keeps closer to the present
        recency = 16.0
        newton_steps = 64.0 if objective.loss.link is LOG or method.memory else math.inf
    return EpochSettings(
        shuffled=plan.shuffled,
        last_step=min(plan.last_step or sys.maxsize, sys.maxsize),
        measured=plan.measured,
        one_pass=float(plan.one_pass),
        reverts=objective.estimates_prior and not (plan.shuffled or plan.one_pass or objective.l1),
        warm=warm,
        recency=recency,
        newton_steps=newton_steps,
    )
