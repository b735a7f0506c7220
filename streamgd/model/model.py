"""A pickle of a model from 0.1.0 looks for its class here."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "Model":
        raise AttributeError(name)
    return import_module("streamgd").Model
