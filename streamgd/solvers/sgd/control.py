"""The state of SGD as its kernels see it: one record of settings and counters, and the fields of a weight."""

import numpy as np

VALUE, SQUARES, AVERAGE, COUNT, EXTRA, PENDING, PENDING_MASS, PENDING_COUNT = range(8)
"""A slot has the first four fields in half a cache line, and all eight if its rule or batch size needs them."""
GAIN = COUNT
"""Dense weights share one count, so they keep their gain here between refreshes."""

CONTROL = np.dtype(
    [
        # Settings
        ("robust", "i8"),
        ("log_link", "i8"),
        ("quadratic", "i8"),
        ("schedule", "i8"),
        ("rate", "f8"),
        ("t0", "f8"),
        ("t1", "f8"),
        ("batch_size", "i8"),
        ("max_steps", "i8"),
        ("memory", "f8"),
        ("l1", "f8"),
        ("l2", "f8"),
        ("shrinks", "i8"),
        ("intercept", "i8"),
        ("standardize", "i8"),
        ("identity", "i8"),  # margins are in the target's units
        ("lean", "f8"),  # averages cover about the latest 1 / lean of the rows
        ("frozen", "i8"),  # the moments already describe all the data
        # Counters
        ("step", "i8"),
        ("rows", "i8"),
        ("wild", "i8"),
        ("due", "i8"),  # the row at which scales and gains are next refreshed
        ("observed", "f8"),  # rows in the moments
        ("seen", "f8"),  # rows learned from and not forgotten, by relative weight
        ("mass", "f8"),  # the same after damping, which the penalties follow
        ("one_pass", "f8"),  # `seen` at the end of the first epoch, while a job repeats its rows
        ("loss", "f8"),  # summed over rows, each before it was learned
        ("weight", "f8"),
        # The mini-batch under way
        ("waiting", "i8"),
        ("waiting_mass", "f8"),
        ("touched", "i8"),
        # Running estimates
        ("squared_slope", "f8"),
        ("curvature", "f8"),
        ("unit", "f8"),  # the margin's natural scale
        ("squared_error", "f8"),  # only for robust losses
        ("dispersion", "f8"),
        ("shrinkage", "f8"),
        ("decay", "f8"),  # Bottou's common factor of all slots, so that plain L2 costs only the non-zeros
    ]
)
