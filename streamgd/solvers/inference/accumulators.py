"""What the passes for standard errors have in common: sums that merge and resume, and several sums in one read."""

from typing import Any, Self

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array, require


class NamedSums(Accumulator):
    """A pass that sums into named arrays, which add up across workers and go into checkpoints."""

    activity = "Standard errors"

    def __init__(self, parameters: Any) -> None:
        self.parameters = parameters
        self.arrays: dict[str, Array] = {}

    def blank(self) -> Self:
        return type(self)(self.parameters)

    def close(self) -> None:
        """Drop the parameters before a worker sends its sums back, since the driver has them already."""
        self.parameters = None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        for name, array in self.arrays.items():
            array += other.arrays[name]

    def state(self) -> dict[str, Any]:
        return dict(self.arrays)

    def restore(self, state: Any) -> None:
        for name, array in self.arrays.items():
            require(state[name].shape == array.shape)
            array[...] = state[name]


class CombinedPass(Accumulator):
    """Several accumulators in one pass. Any of them may stop it."""

    activity = NamedSums.activity

    def __init__(self, parts: dict[str, Accumulator]) -> None:
        self.parts = parts

    def measure(self, batch: Batch) -> dict[str, Any]:
        return {name: part.measure(batch) for name, part in self.parts.items()}

    def update(self, batch: Batch, measured: dict[str, Any], extent: Extent) -> Verdict | None:
        verdicts = [part.update(batch, measured[name], extent) for name, part in self.parts.items()]
        return next(filter(None, verdicts), None)

    def blank(self) -> Self:
        return type(self)({name: part.blank() for name, part in self.parts.items()})

    def close(self) -> None:
        for part in self.parts.values():
            part.close()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        for name, part in self.parts.items():
            part.merge(other.parts[name], renumbering, extent)

    def state(self) -> dict[str, Any]:
        return {name: part.state() for name, part in self.parts.items()}

    def restore(self, state: Any) -> None:
        for name, part in self.parts.items():
            part.restore(state[name])
