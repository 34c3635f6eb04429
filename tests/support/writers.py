"""Each way in which jitflow writes files, with a reader that tells which version of the contents a folder holds.

Run as a script, it is a writer for the tests to stop:

    stop KIND HOW START CASES   write version 2 over copies of START, stopped at each file operation in turn
    repeat KIND FOLDER FIRST    write versions FIRST, FIRST + 2 and so on, until standard input closes
"""

import asyncio
import errno
import io
import itertools
import os
import select
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np

import jitflow as jf
from jitflow.cli.results import write_results

OPERATIONS = {"open", "write", "fsync", "replace", "link", "unlink", "mkdir", "rmdir", "flock"}
NEED_ROOM = {"write", "fsync", "replace", "mkdir"}


def before_file_operations(action, names=OPERATIONS):
    """Return a profile function that calls `action` with the number of each file operation."""
    numbers = itertools.count()

    def profile(frame, event, function):
        # Pure-Python protobuf writes to a BytesIO thousands of times.
        if event == "c_call" and function.__name__ in names and not isinstance(function.__self__, io.BytesIO | str):
            action(next(numbers))

    return profile


def session_of(version):
    """Odd and even versions differ in their graphs too, so that neither gives its number with the other's values."""
    with jf.Graph() as graph:
        a, b = (jf.Variable(np.full(size, version - version % 2 * 100), name=f"v{size}") for size in (1, 3000))
        jf.stack([a[0] + version % 2 * 100, b[-1] + version % 2 * 100], name="y")
    return jf.Session(graph, jit="off", threads=1)


def only(values):
    (version,) = set(np.ravel(values).tolist())
    return version


class Checkpoint:
    files = ("model.data-00000-of-00001", "model.index")

    def prefix(self, folder, version):
        return folder / "model"

    async def write(self, folder, version):
        async with session_of(version) as session:
            await session.save(self.prefix(folder, version))

    async def read(self, folder):
        async with session_of(0) as session:
            await session.restore(folder)
            value = only(await session.run("y:0"))
        return value + value % 2 * 100


class Steps(Checkpoint):
    """Numbered checkpoints beside TensorFlow's list of them."""

    files = ("checkpoint", *(f"model-{n}.{part}" for n in (1, 3) for part in ("data-00000-of-00001", "index")))

    def prefix(self, folder, version):
        if version == 1:
            (folder / "checkpoint").touch()
        return folder / f"model-{version}"


class Model:
    files = tuple(f"export/{name}" for name in ("saved_model.pb", "variables/variables.data-00000-of-00001"))
    files += ("export/variables/variables.index",)

    async def write(self, folder, version):
        async with session_of(version) as session:
            await jf.save_model(session, folder / "export", {}, {"y": "y:0"})

    async def read(self, folder):
        if not (folder / "export").exists():
            return None
        async with await jf.load_model(folder / "export", jit="off", threads=1) as model:
            return only((await model())["y"])


class GraphDef:
    files = ("graph.pb",)

    async def write(self, folder, version):
        with jf.Graph() as graph:
            jf.constant(np.full(3000, version), name="y")
        jf.write_graph_def(graph.to_graph_def(), folder / "graph.pb")

    async def read(self, folder):
        with jf.Session(jf.read_graph_def(folder / "graph.pb"), jit="off", threads=1) as session:
            return only(await session.run("y:0"))


class Results:
    files = ("out.npz",)

    async def write(self, folder, version):
        write_results({"a": np.full(3000, version), "b": np.full(3000, version)}, folder / "out.npz")

    async def read(self, folder):
        with np.load(folder / "out.npz") as arrays:
            return only([arrays["a"], arrays["b"]])


KINDS = {kind.__name__: kind() for kind in (Checkpoint, Steps, Model, GraphDef, Results)}


def write_until_stopped(kind, folder, how, point):
    """Return the exit status: 0 if there are fewer operations than `point`."""
    was_stopped = False

    def stop(number):
        nonlocal was_stopped
        if number == point and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif number == point:
            was_stopped = True
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    profile = before_file_operations(stop, OPERATIONS if how == "kill" else NEED_ROOM)
    # A session writes on a thread of its own.
    (threading if isinstance(kind, Checkpoint | Model) else sys).setprofile(profile)
    try:
        asyncio.run(kind.write(folder, 2))
    except jf.errors.ResourceExhaustedError:
        return 1
    return int(was_stopped)


def stop_at_each_operation(kind, how, start, cases):
    asyncio.run(kind.write(shutil.copytree(start, cases.with_name("imports")), 2))
    for point in itertools.count():
        folder = shutil.copytree(start, cases / f"{point:03}")
        if not (child := os.fork()):
            status = 2
            try:
                status = write_until_stopped(kind, folder, how, point)
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != (-signal.SIGKILL if how == "kill" else 1):
            sys.exit(status)


def repeat(kind, folder, first):
    for version in itertools.count(first, 2):
        asyncio.run(kind.write(folder, version))
        print(version, flush=True)
        if select.select([sys.stdin], [], [], 0)[0]:
            return


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["stop", kind, how, start, cases]:
            stop_at_each_operation(KINDS[kind], how, Path(start), Path(cases))
        case ["repeat", kind, folder, first]:
            repeat(KINDS[kind], Path(folder), int(first))
