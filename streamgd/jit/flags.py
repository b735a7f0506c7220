"""Numba's settings, read without importing it."""

import os
from pathlib import Path

INTERPRETED = os.environ.get("NUMBA_DISABLE_JIT", "") not in ("", "0")
CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "") not in ("", "0")

_HARMLESS = ("NUMBA_CACHE", "NUMBA_CUDA", "NUMBA_NUM_THREADS", "NUMBA_THREADING")
_FILE = Path(".numba_config.yaml")


def given() -> tuple[object, ...]:
    """All that may change the compiled code. A setting that is not known here is taken to."""
    names = sorted(name for name in os.environ if name.startswith("NUMBA_") and not name.startswith(_HARMLESS))
    return CHECKED, {name: os.environ[name] for name in names}, _FILE.read_bytes() if _FILE.is_file() else None
