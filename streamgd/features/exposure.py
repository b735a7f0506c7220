"""An exposure, such as the years that a policy was insured for, whose logarithm is the row's offset.

A row without exposure is predicted to be 0. It teaches nothing, and is a bad row if its target is above 0.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST

UNEXPOSED = -10_000.0
"""The offset for an exposure of 0. It is finite, as kernels need, yet the exponential of the margin is exactly 0."""
NOT_NEGATIVE = "but an exposure cannot be negative"
ABOVE_ZERO = "but a row whose target is above 0 needs some exposure"


def exposure_offsets(exposures: Array) -> Array:
    """Return the logarithms of the exposures, with NaN for one that is missing, negative or too large."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(exposures > LARGEST, np.nan, np.maximum(np.log(exposures), UNEXPOSED))
