"""Timing whole processes. This one imports little, since a child's peak memory starts from its parent's."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "benchmarks"
MODEL = FOLDER / "model.sgd"
Command = Sequence[object]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def script(name: str, *arguments: object) -> Command:
    return [sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]


def streamgd(*arguments: object) -> Command:
    return [sys.executable, "-m", "streamgd", *arguments]


def training(data: Path, *options: object) -> Command:
    return streamgd("train", data, "--target", "y", "--model", MODEL, "--quiet", *options)


def cost(command: Command) -> Cost:
    words, began = [str(word) for word in command], time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(words[0], words, os.environ), 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), words)
    return Cost(time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def in_turn(commands: list[Command], rounds: int = 3) -> list[Cost]:
    """The median cost of each command. They take turns, after a round that warms every cache."""
    _, *timed = ([cost(command) for command in commands] for _ in range(rounds + 1))
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*timed, strict=True)]


def workload(kind: str, rows: int, suffix: str = "parquet", columns: int = 32) -> Path:
    path = FOLDER / f"{kind}-{rows}x{columns}.{suffix}"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        cost(script("workloads", kind, rows, columns, draft := path.with_stem("draft")))
        draft.rename(path)
    return path


def linked(path: Path, copies: int) -> Path:
    """A folder that holds the file many times over, and takes no more disk."""
    (folder := FOLDER / f"{copies} of {path.stem}").mkdir(exist_ok=True)
    for n in range(len(list(folder.iterdir())), copies):
        (folder / f"{n:03}{path.suffix}").hardlink_to(path)
    return folder


def print_table(headings: list[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
