"""The sums of a pass, beside the same sums over a dense design."""

import numpy as np
import pytest
from scipy.special import softmax

from streamgd.batches.batch import Batch, Sparse
from streamgd.objective.classification import Logistic, Softmax
from streamgd.solvers.basis import Basis
from streamgd.solvers.sums.measuring import PassParameters
from streamgd.solvers.sums.quadratic import Quadratic


@pytest.mark.parametrize("outputs", [1, 2, 3, 5, 7])
def test_the_matrix_with_levels_and_entries_in_any_order(outputs):
    rng, rows, width, size = np.random.default_rng(outputs), 300, 4, 12
    weight, x = rng.uniform(0, 2, rows), rng.normal(size=(rows, width - 1))
    levels, entries = rng.integers(-1, size, (2, rows, 2), np.int32)
    amounts = np.c_[np.ones((rows, 2)), rng.normal(size=(rows, 2))]
    values = np.c_[weight, np.zeros(rows), rng.integers(max(2, outputs), size=rows), x]
    sparse = Sparse(np.arange(0, 2 * rows + 1, 2), entries.ravel(), amounts[:, 2:].ravel())
    batch = Batch(values, levels, np.full(width, -1, np.int32), sparse)
    coefficients, basis = rng.normal(0, 0.5, (width + size, outputs)), Basis.shifted(np.zeros(width), True)
    parameters = PassParameters(
        Softmax(0.0, outputs) if outputs > 1 else Logistic(1.0), basis, coefficients, matrix=True
    )
    quadratic = Quadratic.empty(coefficients, len(coefficients))
    quadratic.add_batch(batch, parameters.measure(batch), basis)

    indexed = (amounts[:, :, None] * (np.c_[levels, entries][:, :, None] == np.arange(size))).sum(axis=1)
    design = np.c_[np.ones(rows), x, indexed]
    p = softmax(np.pad(design @ coefficients, ((0, 0), (0, int(outputs == 1)))), axis=1)[:, :outputs]
    curvature = p[:, :, None] * (np.eye(outputs) - p[:, None])
    expected = np.einsum("i,ia,ib,ikm->akbm", weight, design, design, curvature).reshape(coefficients.size, -1)
    np.testing.assert_allclose(quadratic.hessian(), expected, atol=1e-11)
    np.testing.assert_allclose(quadratic.diagonal.ravel(), expected.diagonal())
