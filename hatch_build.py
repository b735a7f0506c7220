"""Compiles the usual kernels into the wheel, since a batch job in a new container is always a first run.

Their code suits one version of Python, one operating system and one architecture, and the wheel's tag says which.
"""

import os
import platform
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags


def wheel_tag() -> str:
    """Return a tag that an index accepts, and that older systems than the builder's accept too.

    Kernels are linked to nothing: they look up a few functions of the C library by name, when they are loaded.
    """
    tags, machine = list(sys_tags()), platform.machine()
    portable = (f"manylinux_2_17_{machine}", f"musllinux_1_2_{machine}", f"macosx_11_0_{machine}")
    return str(next((tag for tag in tags if tag.platform in portable), tags[0]))


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # its code changes, and compiles as it is used
            return
        shipped = f"{self.scratch.name}/shipped"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment |= {"NUMBA_CACHE_DIR": self.scratch.name, "PYTHONDONTWRITEBYTECODE": "1"}
        environment["PYTHONPATH"] = os.pathsep.join([self.root, *sys.path])
        script = [sys.executable, "scripts/precompile.py", shipped]
        subprocess.run(script, cwd=self.root, env=environment, stdout=subprocess.DEVNULL, check=True)
        build_data["force_include"][shipped] = "streamgd/jit/shipped"
        build_data |= {"pure_python": False, "tag": wheel_tag()}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
