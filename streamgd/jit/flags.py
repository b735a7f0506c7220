"""Reads Numba's settings from the environment and from its file, without importing Numba."""

import os
from pathlib import Path

INTERPRETED = os.environ.get("NUMBA_DISABLE_JIT", "") not in ("", "0")
CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "") not in ("", "0")

_HARMLESS = ("NUMBA_CACHE", "NUMBA_CUDA", "NUMBA_NUM_THREADS", "NUMBA_THREADING")  # these do not shape the code
_FILE = Path(".numba_config.yaml")


def given() -> tuple[object, ...]:
    """Return the settings that may change the compiled code: all that are set, but for those known to be harmless."""
    names = sorted(name for name in os.environ if name.startswith("NUMBA_") and not name.startswith(_HARMLESS))
    return CHECKED, {name: os.environ[name] for name in names}, _FILE.read_bytes() if _FILE.is_file() else None
