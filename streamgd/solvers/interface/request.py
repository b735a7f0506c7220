"""What the user asks of a solver."""

from typing import NamedTuple

from streamgd.core.errors import UsageError
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.sgd.settings import Method

NEWTON_RULE = "newton"
"""The rule that is a solver of its own."""


class Request(NamedTuple):
    """What the user asks for."""

    solver: str
    """Its name, or auto."""
    objective: Objective
    limits: Limits
    method: Method = Method()
    steps: bool = False
    """An option or the loss calls for steps row by row."""
    shuffled: bool = True
    holdout: bool = False
    warm: bool = False
    rate: float | None = None
    initial: float | None = None
    """The value at which every coefficient starts."""
    allows_newton: bool = False
    """No option calls for another rule."""
    asks_newton: bool = False
    finds_memory: bool = False
    tuned: tuple[str, ...] = ()
    """The penalties that cross-validation is to choose."""
    seed: int = 0
    on_cluster: bool = False

    def with_penalties_of(self, earlier: Objective) -> "Request":
        """A model's rows cannot be put into folds once they are learned, so it stays with the penalty that it has."""
        kept = earlier.penalties(self.tuned)
        if lacking := [name for name in self.tuned if name not in kept]:
            raise UsageError(
                f"--{lacking[0]} auto needs all the rows, and this model has been trained without that penalty. "
                "Give a number, or train without --warm-start."
            )
        return self._replace(objective=self.objective.with_penalties(kept), tuned=())
