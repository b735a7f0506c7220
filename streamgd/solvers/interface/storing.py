"""How a solver goes into a checkpoint or a model file, and comes back. `training/` writes the file itself."""

from typing import Any, ClassVar, Self

from streamgd.batches.batch import Layout

State = dict[str, Any]
"""A stored solver: JSON values and arrays, in dicts and lists."""


class Storable:
    """A solver that can be saved between any two batches, and then goes on to the same bits."""

    name: ClassVar[str]
    """Its name in a model file."""

    def state(self) -> State:
        """Return all that `restore` needs, with `name` under the key "solver"."""
        raise NotImplementedError

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        """Return the solver that gave this state.

        It raises ValueError, TypeError or LookupError unless the parts fit together, since kernels check no index.
        """
        raise NotImplementedError

    def check_finite(self) -> None:
        """Raise DivergenceError if its numbers have overflowed, so that it must not be saved."""
