import functools
import gc
import importlib

import pytest
from databases import dialect, postgresql  # noqa: F401
from samples import houses

from streamgd.cli import run
from streamgd.data import ReadOptions

# The limits that a test may lower, so that a few rows take the path of a large job.
LIMITS = {
    "text_probes": "streamgd.data.formats.text.reader._PROBES",
    "csv_cached_bytes": "streamgd.data.formats.csv.parse._CACHED_BYTES",
    "record_margin": "streamgd.data.formats.text.cutting.MARGIN",
    "json_head_bytes": "streamgd.data.formats.jsonl.reader._HEAD_BYTES",
    "json_probe_bytes": "streamgd.data.formats.jsonl.reader._PROBE_BYTES",
    "whole_sample_bytes": "streamgd.data.probing.WHOLE_BYTES",
    "sample_head_rows": "streamgd.data.probing.HEAD_ROWS",
    "whole_sample_files": "streamgd.data.probing.WHOLE_FILES",
    "measured_cells": "streamgd.engine.reading.MOST_CELLS",
    "predicted_cells": "streamgd.model.scoring.MOST_CELLS",
    "written_cells": "streamgd.model.output.MOST_CELLS",
    "shards_in_a_task": "streamgd.engine.cluster._SHARDS_IN_A_TASK",
    "cluster_checkpoints": "streamgd.engine.cluster._CHECKPOINTS",
    "shard_bytes": "streamgd.engine.workers._SHARD_BYTES",
    "tasks_for_a_thread": "streamgd.engine.workers._TASKS_FOR_A_THREAD",
    "connect_seconds": "streamgd.engine.workers._CONNECT_SECONDS",
    "shared_text_weights": "streamgd.features.budget._SHARED_WEIGHTS",
    "text_features": "streamgd.features.terms.words.Words.most_features",
    "fewest_text_features": "streamgd.features.budget._FEWEST_FEATURES",
    "weights": "streamgd.features.encoder.MOST_WEIGHTS",
    "pairs": "streamgd.data.sampling._MAX_PAIRS",
    "vocabulary": "streamgd.features.vocabulary.vocabulary.BUDGET",
    "scoring_cells": "streamgd.model.scoring._CELLS_IN_A_SLICE",
    "dense_cells": "streamgd.sklearn._DENSE_CELLS",
    "cluster_pairs": "streamgd.solvers.inference.clusters._MOST_PAIRS",
    "schur_cells": "streamgd.solvers.full_pass.method_choice._MOST_CELLS",
    "matrix_coefficients": "streamgd.solvers.full_pass.method_choice.MOST_FOR_AUTO",
    "conjugate_gradient_steps": "streamgd.solvers.sums.effects._MOST_STEPS",
    "newton_coefficients": "streamgd.solvers.full_pass.method_choice.MOST_FOR_NEWTON",
    "weights_for_passes": "streamgd.solvers.choice._MOST_FOR_PASSES",
    "pipe_look_seconds": "streamgd.data.files.pipe._FIRST_LOOK_SECONDS",
    "quick_save": "streamgd.training.online.saving._QUICK",
    "shuffle_bytes": "streamgd.engine.shuffle.WINDOW_BYTES",
}


def pytest_addoption(parser):
    parser.addoption("--refresh-docs", action="store_true", help="rewrite the outputs that the manual shows")


def pytest_collection_finish():
    gc.freeze()  # the libraries' many objects then stay out of every garbage collection


@pytest.fixture
def limits(monkeypatch):
    """Sets limits by their names in LIMITS, for the rest of the test."""

    def lower(**values):
        for name, value in values.items():
            monkeypatch.setattr(LIMITS[name], value)

    return lower


@pytest.fixture
def frame():
    return houses()


@pytest.fixture
def small_blocks(monkeypatch, limits):
    """A few hundred rows then span many blocks and shuffle windows."""
    small = functools.partial(ReadOptions, block_bytes=2048)
    monkeypatch.setattr(importlib.import_module("streamgd.configure.reading"), "ReadOptions", small)
    limits(shuffle_bytes=4096)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in a temporary folder, and returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        return run(line.split()), *capsys.readouterr()

    return call
