"""A soak: rounds of loading, warming up, serving and closing a model must leave the process as large as it was.

    python benchmarks/reloading.py [--rounds 1000]

It runs with the garbage collector off, on a frozen graph and on a SavedModel with variables and a loop, each with 16 MB
of weights. Every round also has a failed call and a cancelled one. The first tenth of the rounds is left out, since
they fill the process's caches. The exit status is 1 if anything has grown. It needs Linux and glibc.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jitflow as jf

WIDTH = 2048
ROWS = np.ones((1, WIDTH), np.float32)


class Usage(NamedTuple):
    resident_mb: float
    allocated_mb: float  # by malloc
    python_objects: float  # that the collector tracks
    mappings: float
    threads: float
    descriptors: float


# Each thread's arena in glibc keeps a varying number of free pages, so the resident size moves by a model or two.
ALLOWED_GROWTH = Usage(resident_mb=32, allocated_mb=1, python_objects=100, mappings=8, threads=0, descriptors=0)


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before_hblkhd", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),  # in blocks that have their own mappings
        ("before_uordblks", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),  # in all other blocks
        ("rest", ctypes.c_size_t * 2),
    )


malloc_info = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))


def usage() -> Usage:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    threads, descriptors = (len(os.listdir(f"/proc/self/{folder}")) for folder in ("task", "fd"))
    allocated = ((heap := malloc_info()).uordblks + heap.hblkhd) / 2**20
    return Usage(resident, allocated, len(gc.get_objects()), mappings, threads, descriptors)


async def write_models(folder: Path) -> dict[str, Path]:
    weights = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32) / WIDTH**0.5
    with jf.Graph() as frozen:
        x, steps = jf.placeholder(jf.float32, [None, WIDTH], name="x"), jf.placeholder(jf.int32, [], name="steps")
        jf.tanh(x @ weights * jf.cast(steps, jf.float32), name="y")
    jf.write_graph_def(frozen.to_graph_def(), folder / "frozen.pb")
    with jf.Graph() as graph:
        x, steps = jf.placeholder(jf.float32, [None, WIDTH]), jf.placeholder(jf.int32, [])
        matrix, bias = jf.Variable(weights), jf.Variable(np.zeros(WIDTH, np.float32))
        _, y = jf.while_loop(lambda i, _: i < steps, lambda i, h: (i + 1, jf.tanh(h @ matrix + bias)), (0, x))
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, folder / "saved", {"x": x, "steps": steps}, {"y": y})
    return {"frozen graph": folder / "frozen.pb", "SavedModel": folder / "saved"}


async def serve_once(path: Path) -> None:
    async with await jf.load_model(path) as model:
        serve = model.session.make_callable(model.outputs["y"], [model.inputs["x"], model.inputs["steps"]])
        await serve.warm_up(ROWS, 2)
        results = await asyncio.gather(*(serve(ROWS, 2) for _ in range(4)))
        assert all(np.array_equal(result, results[0]) and np.isfinite(result).all() for result in results)
        with contextlib.suppress(jf.errors.InvalidArgumentError):
            await serve(ROWS[0], 2)
        with contextlib.suppress(TimeoutError):
            await serve.with_options(timeout=0.002)(ROWS, 2**30)


async def soak(name: str, path: Path, rounds: int) -> bool:
    """Print the usage after the second tenth of the rounds and after the last, and return whether it is flat."""
    samples = np.ones((rounds, len(Usage._fields)))  # a list would itself grow
    for index in range(rounds):
        await serve_once(path)
        samples[index] = usage()
    tenth = rounds // 10
    early, late = np.median(samples[tenth : 2 * tenth], axis=0), np.median(samples[-tenth:], axis=0)
    is_flat = all(after - before <= most for before, after, most in zip(early, late, ALLOWED_GROWTH, strict=True))
    changes = (
        f"{what} {before:.1f} -> {after:.1f}" for what, before, after in zip(Usage._fields, early, late, strict=True)
    )
    print(f"{'flat' if is_flat else 'GREW'}  {name}, {rounds} rounds: {', '.join(changes)}", flush=True)
    return is_flat


async def main(rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        models = await write_models(Path(folder))
        gc.collect()
        gc.disable()
        return all([await soak(name, path, rounds) for name, path in models.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=1000, help="for each model; at least 10")
    sys.exit(not asyncio.run(main(max(parser.parse_args().rounds, 10))))
