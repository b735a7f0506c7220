"""A pickle of a model from 0.1.0 looks for its class here."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Return the class `Model`, which now lives in a higher layer, and so is imported only when a pickle asks."""
    if name != "Model":
        raise AttributeError(name)
    return import_module("streamgd").Model
