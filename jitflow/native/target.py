"""The CPU that code is compiled for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

_is_host_forbidden = False


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # in LLVM's spelling: "+avx2,-avx512f"
    vector_bytes: int
    vector_registers: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


class Level(NamedTuple):
    """A class of CPUs that prebuilt code is compiled for."""

    cpu: str
    features: tuple[str, ...] = ()


def levels() -> list[Level]:
    """Return this architecture's levels, best first. The last runs on any of its CPUs."""
    if os.uname().machine != "x86_64":
        return [Level("generic")]
    features = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
    return [Level("x86-64-v3", tuple(features.split())), Level("x86-64")]


def forbid_host() -> None:
    """Make `host` raise, in a process whose code is for other machines too."""
    global _is_host_forbidden
    _is_host_forbidden = True
    host.cache_clear()


@cache
def host() -> Target:
    """Return this machine, less the features whose names start with an entry of JITFLOW_DISABLE_CPU_FEATURES.

    JITFLOW_VECTOR_BYTES overrides the vector width, so that code for wider CPUs can be tested on a narrower one.
    This loads LLVM, so it is for emitters, which run in the compiling process. Routines must not depend on it.
    """
    if _is_host_forbidden:
        raise RuntimeError("a routine depends on the host's CPU, so it cannot be prebuilt")
    from llvmlite import binding

    disabled = tuple(os.environ.get("JITFLOW_DISABLE_CPU_FEATURES", "").replace(",", " ").split())
    try:
        found = binding.get_host_cpu_features()
    except RuntimeError:
        found = {}
    enabled = {name for name, present in found.items() if present and not name.startswith(disabled)}
    # Switching a feature off also switches off those that need it, so the minuses come last.
    features = [f"+{name}" for name in sorted(enabled)] + [f"-{name}" for name in sorted(found.keys() - enabled)]
    triple = binding.get_process_triple()
    widest = 16 if not {"avx", "avx2"} <= enabled else 64 if "avx512f" in enabled else 32
    width = int(os.environ.get("JITFLOW_VECTOR_BYTES", widest))
    registers = 32 if width == 64 or not triple.startswith("x86") else 16
    return Target(triple, binding.get_host_cpu_name(), ",".join(features), width, registers)
