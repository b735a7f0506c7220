"""The processors that kernels are compiled for: this one, and the *baselines* whose code the wheel ships.

The baselines of x86-64 are levels of its psABI: v3 has AVX2, and v4 adds AVX-512. An older processor compiles its own.
"""

from typing import NamedTuple

from llvmlite import binding as llvm


class Baseline(NamedTuple):
    """A family of processors that run the same code."""

    name: str
    """LLVM's name for it."""
    features: frozenset[str]
    """What a processor must have to belong to it."""


_V3 = frozenset({"avx", "avx2", "bmi", "bmi2", "cx16", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.2"})
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_X86 = Baseline("x86-64-v4", _V4), Baseline("x86-64-v3", _V3)


def baselines() -> tuple[Baseline, ...]:
    """Return the baselines of this architecture, the fastest first."""
    return _X86 if llvm.get_process_triple().startswith("x86_64") else (Baseline("generic", frozenset()),)


def host_features() -> frozenset[str]:
    """Return the features of this processor, such as `avx2`."""
    try:
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM cannot tell on every system, as on Apple's Arm
        return frozenset()


def host_baseline() -> Baseline | None:
    """Return the fastest baseline whose code this processor can run, or None."""
    return next((baseline for baseline in baselines() if baseline.features <= host_features()), None)
