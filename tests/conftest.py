import functools
import importlib

import pytest
from databases import dialect, postgresql  # noqa: F401
from samples import houses

from streamgd.cli import run
from streamgd.data import ReadOptions
from streamgd.engine import shuffle


@pytest.fixture
def frame():
    return houses()


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows then span many blocks and shuffle windows."""
    small = functools.partial(ReadOptions, block_bytes=2048)
    monkeypatch.setattr(importlib.import_module("streamgd.model.recipe"), "ReadOptions", small)
    monkeypatch.setattr(shuffle, "WINDOW_BYTES", 4096)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in a temporary folder, and returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        return run(line.split()), *capsys.readouterr()

    return call
