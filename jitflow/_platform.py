"""Refuses the platforms on which jitflow's use of raw memory and machine code would be wrong."""

from __future__ import annotations

import os
import sys

_SYSTEMS = ("linux", "darwin")
_MACHINES = ("x86_64", "aarch64", "arm64")


def check_platform() -> None:
    """Raise ImportError, with the reason, unless jitflow can run here."""
    if sys.implementation.name != "cpython":
        problem = f"{sys.implementation.name}: its machine code reads CPython's objects. Use CPython"
    elif sys.platform not in _SYSTEMS:
        way_out = "Use WSL or a Linux container" if sys.platform in ("win32", "cygwin") else "Use one of those"
        problem = f"{sys.platform}: it calls the C library of Linux or macOS. {way_out}"
    elif sys.maxsize < 1 << 32:
        problem = "a 32-bit Python: it keeps addresses in 64-bit words. Use a 64-bit Python"
    elif (machine := os.uname().machine) not in _MACHINES:
        problem = f"{machine}: it generates code only for x86-64 and aarch64"
    else:
        return
    raise ImportError(f"jitflow cannot run on {problem}.", name="jitflow")
