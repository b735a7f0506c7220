"""Installs streamgd into the clone's own `.venv`, for the other scripts. It needs only the standard library.

From a shell, `python scripts/environment.py EXTRA` installs that extra.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTEST = ("-m", "pytest", "--numprocesses", "auto", "--maxprocesses", "4")


def programs(venv: Path) -> Path:
    """Return the folder that holds the programs of a virtual environment."""
    return venv / ("Scripts" if sys.platform == "win32" else "bin")


def run(program: str | Path, *arguments: str | Path, folder: Path = ROOT) -> None:
    """Run a program in a folder, and exit with its status if it fails."""
    # Left to itself, Windows would look beside this Python before it looks on the path.
    found = shutil.which(Path(program).name, path=Path(program).parent if isinstance(program, Path) else None)
    if not found:
        sys.exit(f"This needs {program}, which is not installed.")
    if status := subprocess.call([found, *arguments], cwd=folder):
        sys.exit(status)


def uv(*arguments: str | Path) -> None:
    """Run the installer uv, after putting it into `.venv` if it is not there."""
    if not shutil.which("uv", path=programs(VENV)):
        if sys.version_info < (3, 11):  # noqa: UP036
            sys.exit(f"streamgd needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
        run(Path(sys.executable), "-m", "venv", VENV)
        run(programs(VENV) / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    run(programs(VENV) / "uv", "--quiet", *arguments)


def activate(venv: Path) -> None:
    """Make the programs of a virtual environment the first that `run` and its children find."""
    os.environ["PATH"] = os.pathsep.join([str(programs(venv)), os.environ["PATH"]])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many processes would compile all that it imports


def use(extra: str) -> None:
    """Install streamgd with an extra into `.venv`, unless that is done, and activate it."""
    project, installed = (ROOT / "pyproject.toml").read_bytes(), VENV / f"{extra}.installed"
    if not installed.exists() or installed.read_bytes() != project:
        print("Installing into .venv", file=sys.stderr)
        uv("pip", "install", "--python", VENV, "--editable", f".[{extra}]")
        installed.write_bytes(project)
    activate(VENV)


if __name__ == "__main__":
    use(sys.argv[1])
