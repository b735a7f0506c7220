"""The rule newton's one pass over files."""

from collections.abc import Callable

from streamgd.batches.accumulator import Accumulator, Epoch, Extent, Verdict
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.solvers.interface.solver import JobView


class InOrder(Epoch):
    """A pass that gives the rows to `learn` in the order of the files.

    That returns how many it has learned and, if the model has outgrown the rule, the pass that takes the others.
    """

    activity = "Learning"
    number = 0
    shuffled = False

    def __init__(self, learn: Callable[[Batch, int, JobView], tuple[int, Accumulator | None]], job: JobView) -> None:
        self._learn = learn
        self._job = job
        self._successor: Accumulator | None = None

    def update(self, batch: Batch, order: Array, extent: Extent) -> Verdict | None:
        if not self._successor and len(order):
            done, self._successor = self._learn(batch.take(order), extent.size, self._job)
            order = order[done:]
        if self._successor:
            return self._successor.update(batch, order, extent)
        return Verdict.STOP if len(order) else None
