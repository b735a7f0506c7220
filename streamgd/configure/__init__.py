"""Turns the user's `Settings` into what each lower layer takes.

`checks.py` refuses options that do not go together. `reading.py` gives the readers' options, `losses.py` the target
and the loss, and `solver.py` the request that chooses and starts a solver. All are plain functions of the settings.
"""

from streamgd.configure.checks import check, option_help
from streamgd.configure.losses import lacks_threshold, loss, loss_name, target
from streamgd.configure.reading import read_options, scoring_options, value_options
from streamgd.configure.solver import changed_for_events, chooses_steps, for_events, request, warm_start_options

__all__ = [
    "changed_for_events",
    "check",
    "chooses_steps",
    "for_events",
    "lacks_threshold",
    "loss",
    "loss_name",
    "option_help",
    "read_options",
    "request",
    "scoring_options",
    "target",
    "value_options",
    "warm_start_options",
]
