"""What is fixed while SGD learns a batch. What changes is in `state`."""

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
    batch_size: int = 1
    memory: int | None = None
    finds_memory: bool = False
    """Beliefs forget as fast as their blocks have learned to, and `memory` is for the other weights."""

    @property
    def traits(self) -> Traits:
        return traits_of(self.rule)

    @property
    def ages_beliefs(self) -> bool:
        """Whether beliefs forget by the rows that pass."""
        return bool(self.memory) and not self.finds_memory

    @property
    def fields(self) -> int:
        """How many numbers a sparse weight takes."""
        if self.traits.second_order:
            return 8 if self.ages_beliefs else 4
        return 8 if self.traits.extra or self.batch_size > 1 else 4


@dataclass(frozen=True)
class EpochPlan:
    """What a job has said of the rows to come. Online, nothing is known."""

    shuffled: bool = False
    last_step: int | None = None
    measured: bool = False
    """The moments already describe them."""
    one_pass: float = 0.0
    """If they have been learned before, the rows seen at the end of the first epoch."""


class Settings(NamedTuple):
    """The objective, the method and the course, as an argument of kernels."""

    # The objective
    l1: float
    l2: float
    penalises: bool
    shrinks: bool
    intercept: bool
    standardize: bool
    # The loss
    quadratic: bool
    robust: bool
    likelihood: bool
    classifies: bool
    identity_link: bool
    log_link: bool
    # The method
    rule: Traits
    schedule: int
    rate: float
    t0: float
    t1: float
    batch_size: int
    memory: float
    forgets: bool
    ages_beliefs: bool
    # The course
    last_step: int
    measured: bool
    one_pass: float
    reverts: bool
    """Rows come once and in their own order, so a belief that fades goes back towards its prior's mean."""
    pools: bool
    """Averages count earlier jobs' rows as much as this one's."""
    recency: float
    """Running estimates cover about the latest 1 / recency of the rows."""
    newton_steps: float
    """A dense weight takes at most this multiple of Newton's step."""

    @classmethod
    def of(cls, objective: Objective, method: Method, plan: EpochPlan, pools: bool) -> "Settings":
        loss = objective.loss
        # Rows in their own order may drift, so the model keeps closer to the present.
        in_order = 64.0 if loss.link is LOG or method.memory else math.inf
        return cls(
            l1=float(objective.l1),
            l2=objective.ridge,
            penalises=objective.is_penalised,
            shrinks=objective.estimates_prior,
            intercept=objective.intercept,
            standardize=objective.standardize,
            quadratic=loss.quadratic,
            robust=loss.robust,
            likelihood=loss.likelihood,
            classifies=loss.classifies,
            identity_link=loss.link is IDENTITY,
            log_link=loss.link is LOG,
            rule=method.traits,
            schedule=list(SCHEDULES).index(method.schedule),
            rate=float(method.rate),
            t0=float(method.t0),
            t1=float(method.t1),
            batch_size=method.batch_size,
            memory=float(method.memory or math.inf),
            forgets=bool(method.memory),
            ages_beliefs=method.ages_beliefs,
            last_step=min(plan.last_step or sys.maxsize, sys.maxsize),
            measured=plan.measured,
            one_pass=float(plan.one_pass),
            reverts=not (plan.shuffled or plan.one_pass or objective.l1 or not objective.estimates_prior),
            pools=pools,
            recency=3.0 if plan.shuffled else 16.0,
            newton_steps=6.0 if plan.shuffled else in_order,
        )
