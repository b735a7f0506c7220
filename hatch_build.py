"""Compiles the usual kernels into the wheel, since a batch job in a new container is always a first run."""

import os
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # its code changes, and compiles as it is used
            return
        shipped = f"{self.scratch.name}/shipped"
        environment = os.environ | {"NUMBA_CACHE_DIR": self.scratch.name, "PYTHONDONTWRITEBYTECODE": "1"}
        environment["PYTHONPATH"] = os.pathsep.join([self.root, *sys.path])
        script = [sys.executable, "scripts/precompile.py", shipped]
        subprocess.run(script, cwd=self.root, env=environment, stdout=subprocess.DEVNULL, check=True)
        build_data["force_include"][shipped] = "streamgd/jit/shipped"
        build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
