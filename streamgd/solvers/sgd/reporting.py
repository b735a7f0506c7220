"""The weights that SGD predicts with. Reading them changes nothing."""

from typing import Any

from streamgd.arrays import Array
from streamgd.batch import OFFSET, Batch
from streamgd.jit import helper, kernel
from streamgd.solvers.sgd.control import AVERAGE, COUNT, VALUE
from streamgd.solvers.sgd.rules import PLAIN
from streamgd.solvers.weights import Row, expand


@helper
def reported(rule: int, c: Any, value: float, average: float) -> float:
    """Predictions use averaged weights, but a weight that L1 holds at 0 stays 0."""
    return value if rule == PLAIN or (value == 0 and c.l1 > 0) else average


@kernel
def report(rule: int, control: Array, dense: Array, sparse: Array, out_dense: Array, out_sparse: Array) -> None:
    c = control[0]
    for k in range(len(dense)):
        for j in range(dense.shape[2]):
            out_dense[k, j] = reported(rule, c, dense[k, VALUE, j], dense[k, AVERAGE, j])
        for s in range(len(sparse)):
            out_sparse[s, k] = reported(rule, c, sparse[s, k, VALUE] * c.decay, sparse[s, k, AVERAGE])


@kernel
def first_margins(
    batch: Batch,
    rule: int, control: Array, scaling: Array, dense: Array, sparse: Array, unseen: Array, out: Array,
    row: Row,
) -> float:  # fmt: skip
    """The margins of one row, straight from the state: a report would cost the model's whole width."""
    z, active, amounts = row
    c, width, z[0] = control[0], len(z), 1
    count = expand(batch, 0, scaling, row)
    for k in range(len(dense)):
        out[k] = batch.values[0, OFFSET]
        for j in range(width):
            out[k] += reported(rule, c, dense[k, VALUE, j], dense[k, AVERAGE, j]) * z[j]
        for a in range(count):
            if 0 <= active[a] < len(sparse) and sparse[active[a], k, COUNT] > 0:
                w = sparse[active[a], k]
                out[k] += reported(rule, c, w[VALUE] * c.decay, w[AVERAGE]) * amounts[a]
            elif a < len(unseen):
                out[k] += unseen[a, k] * amounts[a]
    return float(out[0])
