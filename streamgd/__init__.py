"""Linear models on Parquet and CSV files bigger than RAM, with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamgd.core.errors import (
    CheckpointError,
    DataError,
    DivergenceError,
    Interrupted,
    ModelFileError,
    StreamgdError,
    UsageError,
)

if TYPE_CHECKING:
    from streamgd.api.model import Model, load
    from streamgd.api.readers import read_batches, read_rows
    from streamgd.api.train import train

__all__ = [
    "CheckpointError",
    "DataError",
    "DivergenceError",
    "Interrupted",
    "Model",
    "ModelFileError",
    "StreamgdError",
    "UsageError",
    "load",
    "read_batches",
    "read_rows",
    "train",
]

# Numba and Arrow take a second to import, so they wait until they are needed.
_HOMES = {
    "Model": "api.model",
    "load": "api.model",
    "read_batches": "api.readers",
    "read_rows": "api.readers",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    if name in ("river", "sklearn"):
        return import_module(f"streamgd.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'streamgd' has no attribute {name!r}")
    return getattr(import_module(f"streamgd.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
