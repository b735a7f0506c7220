"""What the user asks of a solver. It is made from the options, so that no solver needs to know those."""

from typing import NamedTuple

from streamgd.core.errors import UsageError
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.sgd.settings import Method

NEWTON_RULE = "newton"
"""The rule that is a solver of its own."""


class Request(NamedTuple):
    """The objective, and the options that bear on how it is minimised."""

    solver: str
    """The value of `--solver`: a key of `choice.SOLVERS`."""
    objective: Objective
    limits: Limits
    method: Method = Method()
    """The rule, schedule and rate of stochastic steps."""
    steps: bool = False
    """Whether an option or the loss calls for steps row by row."""
    shuffled: bool = True
    """Whether the rows may be learned in a random order."""
    holdout: bool = False
    """Whether some rows are held out, and only scored."""
    warm: bool = False
    """Whether the job carries on from a trained model."""
    rate: float | None = None
    """The user's learning rate."""
    initial: float | None = None
    """The value at which every coefficient starts."""
    allows_newton: bool = False
    """Whether no option stands against the rule `newton`."""
    asks_newton: bool = False
    """Whether the options call for the rule `newton`."""
    finds_memory: bool = False
    """Whether the solver is to find out how fast to forget old rows."""
    tuned: tuple[str, ...] = ()
    """The penalties that cross-validation is to choose."""
    seed: int = 0
    on_cluster: bool = False

    def with_penalties_of(self, earlier: Objective) -> "Request":
        """Return the request with the earlier model's penalties in place of those that were to be chosen.

        Rows cannot be put into folds once they are learned, so a trained model stays with the penalty that it has.
        """
        kept = earlier.penalties(self.tuned)
        if lacking := [name for name in self.tuned if name not in kept]:
            raise UsageError(
                f"`--{lacking[0]} auto` needs all the rows, and this model has been trained without that penalty. "
                "Give a number, or train without --warm-start."
            )
        return self._replace(objective=self.objective.with_penalties(kept), tuned=())
