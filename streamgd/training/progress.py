"""Where a job stands. A checkpoint is the training state plus this."""

from dataclasses import dataclass, field
from typing import Any

from streamgd.engine.place import Place


@dataclass
class JobProgress:
    options: dict[str, Any]
    """As they were given, which a resumed job must repeat."""
    fingerprint: Any
    on_cluster: bool = False
    stage: str = "solving"
    place: Place = field(default_factory=Place)
    partial: Any = None
    """The state of the accumulator under way, if the solver does not hold it."""
    files: list[Any] = field(default_factory=list)
    """The records of the files that the model will have learned when the job ends."""
    information: Any = None
    """The curvature for standard errors, if one pass has found it for another."""
