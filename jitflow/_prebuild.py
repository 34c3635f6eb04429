"""Compile the runtime, the executor and the kernels into `native/objects`. Building the package runs this module.

Entries that are still fresh are kept. A unit that fails is left out, so the user's Numba compiles it when it is needed.
"""

from __future__ import annotations

import gc
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from jitflow.kernels.catalogue import kernel_units
from jitflow.native import backend, cache, prebuilt, target
from jitflow.native.compile_queue import compiler_count
from jitflow.native.loader import RUNTIME
from jitflow.native.unit import Unit
from jitflow.sched import engine

_MOST_PROCESSES = 8


def fixed_units() -> list[Unit]:
    """Return the units that are the same for every graph."""
    executor = [value for value in vars(engine).values() if isinstance(value, Unit)]
    return list(dict.fromkeys([RUNTIME, *executor, *kernel_units()]))


def prebuild(units: list[Unit]) -> list[str]:
    """Leave the folder with fresh code for these units and nothing else, and return a message for each that failed."""
    paths = {unit: [prebuilt.path_of(unit, level) for level in target.levels()] for unit in units}
    stale = [unit for unit in units if not all(map(cache.read_entry, paths[unit]))]
    prebuilt.FOLDER.mkdir(exist_ok=True)
    for path in set(prebuilt.FOLDER.iterdir()).difference(*(paths[unit] for unit in set(units) - set(stale))):
        path.unlink()
    # A module's units share routines, which a process lowers only once.
    by_module: dict[str, list[Unit]] = {}
    for unit in stale:
        by_module.setdefault(unit.maker.partition(":")[0], []).append(unit)
    if stale:
        backend.through_numba({})  # the processes inherit Numba, ready for use
    with ProcessPoolExecutor(compiler_count(_MOST_PROCESSES), multiprocessing.get_context("fork")) as processes:
        return [failure for failures in processes.map(_build, by_module.values()) for failure in failures]


def _build(units: list[Unit]) -> list[str]:
    failures = []
    for unit in units:
        try:
            for level, code in backend.make_portable(unit.cache_key).items():
                cache.write_entry(prebuilt.path_of(unit, level), code)
        except Exception:
            failures.append(f"{unit.maker} was not prebuilt: {traceback.format_exc()}")
    return failures


if __name__ == "__main__":
    gc.set_threshold(200_000)  # compilers make many objects and few cycles
    target.forbid_host()
    sys.exit("\n".join(prebuild(fixed_units())) or None)
