"""Code on disk is used only where it is right."""

import os
import re
import subprocess
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest

from streamgd.jit import cache, compiler, flags, helper, kernel, processors, spans, total

SCRIPT = """
import sys
import numpy as np
from streamgd.batches.buffers import aligned
from streamgd.jit import helper, kernel, spans, total, within

@helper
def element(values, index):
    return values[index]

@kernel
def read(values, how, stop):
    summed = 0.0
    for j in spans(1, stop):
        summed += within(values, j, stop) if how == 1 else values[j]
    return total(summed) if how else element(values, stop)

padded = aligned(np.ones(30))
for arguments in [(padded[:4], 0, 4), (padded[:4], 1, 5), (padded[:4], 2, 10), (padded[1:5], 2, 4), (padded[:4], 1, 4)]:
    try:
        print(read(*arguments))
    except IndexError as error:
        print(error)
print("numba" in sys.modules)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(flags, "INTERPRETED", False)
    return tmp_path / "streamgd"


@pytest.fixture
def compilations(folder, monkeypatch):
    made, compile_kernel = [], compiler.compile_kernel
    monkeypatch.setattr(compiler, "compile_kernel", lambda *arguments: made.append(1) or compile_kernel(*arguments))
    return made


def process(script, **variables):
    clean = {
        name: value for name, value in os.environ.items() if name not in ("NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT")
    }
    return subprocess.check_output([sys.executable, "-c", script], env=clean | variables, text=True).splitlines()


def test_checked_and_unchecked_code_are_kept_apart_and_load_without_numba(folder):
    refusal = "In the kernel read: index is out of bounds. NUMBA_DISABLE_JIT=1 shows the line."
    for compiles in ("True", "False"):
        assert process(SCRIPT, NUMBA_BOUNDSCHECK="1") == [*[refusal] * 4, "3.0", compiles]
        assert process(SCRIPT) == ["1.0", "4.0", "16.0", "8.0", "3.0", compiles]


def test_python_alone_runs_a_kernel(folder):
    refusal = "index 4 is out of bounds for axis 0 with size 4"
    assert process(SCRIPT, NUMBA_DISABLE_JIT="1") == [*[refusal] * 3, "3.0", "3.0", "False"]
    assert not folder.exists()


def test_code_that_calls_into_numba_is_not_kept(folder):
    script = "import math, streamgd.jit as jit; print(jit.kernel(lambda x: math.frexp(x)[1])(8.0))"
    assert process(script) == process(script) == ["4.0"]


def seven():
    return 7


def test_flags_that_shape_the_code_are_in_the_key(compilations, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    changes = [
        (lambda: None, 1),
        (lambda: monkeypatch.setenv("NUMBA_THREADING_LAYER", "default"), 1),
        (lambda: monkeypatch.setenv("NUMBA_OPT", "2"), 2),
        (lambda: (tmp_path / ".numba_config.yaml").write_text("loop_vectorize: 1"), 3),
    ]
    for change, count in changes:
        change()
        assert (kernel(seven)(), len(compilations)) == (7, count)


def test_numbas_version_is_in_the_key(monkeypatch, tmp_path):
    (tmp_path / "_version.py").write_text("another")
    installed = cache._toolchain()
    monkeypatch.setattr(cache, "find_spec", lambda _: types.SimpleNamespace(origin=tmp_path / "__init__.py"))
    assert cache._toolchain.__wrapped__() != installed


def module_with(value):
    module = types.ModuleType("constants")
    module.value = value
    return module


@pytest.mark.parametrize(
    ("expression", "make"),
    [
        ("other", float),
        ("other", np.uint64),
        ("other[0]", lambda value: np.array([value])),
        ("other.value", module_with),
        ("other()", lambda value: helper(lambda: value)),
        ("other()", lambda value: helper(lambda given=value: given)),
        ("other(1, 2).b", lambda value: NamedTuple("Pair", [(name, int) for name in ("ba" if value == 1 else "ab")])),
    ],
)
def test_a_change_in_what_a_kernel_names_compiles_it_again(folder, expression, make):
    assert [kernel(eval(f"lambda: {expression}", {"other": make(value)}))() for value in (1, 2)] == [1, 2]


@helper
def size(values):
    return values.size


def test_a_helper_may_share_its_name_with_an_attribute(folder):
    assert kernel(lambda values: size(values))(np.zeros(3)) == 3


def test_a_damaged_file_is_replaced(folder, compilations):
    kernel(seven)()
    [path] = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert (kernel(seven)(), kernel(seven)(), len(compilations)) == (7, 7, 2)


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.write_text("in the way")
    assert kernel(seven)() == 7


def test_the_oldest_files_go(folder):
    folder.mkdir()
    for age in range(600):
        (folder / f"old.{age}.kernel").touch()
        os.utime(folder / f"old.{age}.kernel", (1000 - age, 1000 - age))
    (folder / "module.pyc").touch()
    kernel(seven)()
    assert {path.stem for path in folder.glob("old.*")} == {f"old.{age}" for age in range(499)}
    assert len(list(folder.iterdir())) == 501


@pytest.fixture
def shipped(folder, monkeypatch, tmp_path):
    """A wheel's folder of code, which has that of `squares`."""
    monkeypatch.delenv("NUMBA_BOUNDSCHECK", raising=False)
    monkeypatch.setattr(flags, "CHECKED", False)
    monkeypatch.setattr(cache, "_shipped", tmp_path / "shipped")
    with monkeypatch.context() as building:
        building.setattr(cache, "_is_shipping", True)
        kernel(squares)(np.arange(16.0))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "new container"))
    return tmp_path / "shipped"


def squares(values):
    summed = 0.0
    for j in spans(0, len(values)):
        summed += values[j] * values[j]
    return total(summed)


def test_shipped_code_is_used_where_the_processor_can_run_it(shipped, compilations, monkeypatch):
    runnable = [baseline for baseline in processors.baselines() if baseline.features <= processors.host_features()]
    for baseline in runnable:
        monkeypatch.setattr(processors, "host_features", lambda baseline=baseline: baseline.features)
        assert (processors.host_baseline(), kernel(squares)(np.arange(16.0)), compilations) == (baseline, 1240, [])
    needy = processors.baselines()[0]._replace(features={"a-feature-to-come"})
    monkeypatch.setattr(processors, "baselines", lambda: [needy])
    assert (kernel(squares)(np.arange(16.0)), compilations) == (1240, [1])


@pytest.mark.skipif(len(processors.baselines()) < 2, reason="only x86-64 has several baselines")
def test_the_code_of_a_baseline_is_not_that_of_the_builder(shipped):
    [v3], [v4] = (list((shipped / name).iterdir()) for name in ("x86-64-v3", "x86-64-v4"))
    avx512_multiply_add = re.compile(rb"\x62[\xf2\xd2].\x48[\x98\xa8\xb8]", re.DOTALL)  # an EVEX prefix for 512 bits
    assert [bool(avx512_multiply_add.search(path.read_bytes())) for path in (v3, v4)] == [False, True]
