"""Writers that are killed, run out of room, are cancelled, or have rivals and readers."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jitflow as jf
from jitflow import errors
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.formats.model_files import read_model_files
from jitflow.storage import drafts
from tests.support import writers
from tests.support.writers import KINDS, before_file_operations, session_of


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() or path.name[0] == "."}


def writer(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", writers.__name__, *map(str, arguments)], **options)


@pytest.mark.parametrize(
    ("name", "old", "how"),
    [
        *((name, 1, "kill") for name in KINDS),
        ("Model", None, "kill"),
        *((name, 1, "full disk") for name in ("Checkpoint", "Model", "Results")),
    ],
)
async def test_a_writer_stopped_at_any_file_operation_leaves_the_old_or_the_new(tmp_path, request, name, old, how):
    kind, start, cases = KINDS[name], tmp_path / "start", tmp_path / "cases"
    start.mkdir()
    if old:
        await kind.write(start, old)
    notes = "export/notes.txt" if name == "Model" and old else "notes.txt"
    (start / notes).write_text("mine")
    assert writer("stop", name, how, start, cases, cwd=request.config.rootpath).wait() == 0
    found = []
    for folder in sorted(cases.iterdir()):
        found.append(await kind.read(folder))
        if how == "full disk":
            assert not any(".jitflow-lock" in file or ".jitflow-draft" in file for file in files_in(folder))
        await kind.write(folder, 3)
        newer = {"model-2.index", "model-2.data-00000-of-00001"} if (name, found[-1]) == ("Steps", 2) else set()
        assert files_in(folder) == {*kind.files, *newer, notes}, folder
    assert await kind.read(folder) == 3
    assert [version for version, _ in itertools.groupby(found)] == [old, 2] and len(found) > 5


@pytest.mark.parametrize("name", ["Checkpoint", "Model", "GraphDef"])
async def test_a_reader_beside_two_writing_processes_finds_whole_versions(tmp_path, request, name):
    kind, pipes = KINDS[name], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": request.config.rootpath}
    with writer("repeat", name, tmp_path, 0, **pipes) as even, writer("repeat", name, tmp_path, 1, **pipes) as odd:
        try:
            for _ in range(12):
                assert even.stdout.readline() and odd.stdout.readline()
                assert await kind.read(tmp_path) >= 0  # it raises for a mixture
        finally:
            outputs = [each.communicate(b"stop")[0] for each in (even, odd)]
    assert (even.returncode, odd.returncode) == (0, 0), outputs
    assert files_in(tmp_path) == set(kind.files)


def read_checkpoint(folder):
    checkpoint = open_checkpoint(folder / "model")
    return checkpoint.read("v1")[0], checkpoint.read("v3000")[0]


def read_model(folder):
    files, graph_def = read_model_files(folder / "export")
    offsets = [node.attr["value"].tensor for node in graph_def.node if node.op == "Const" and "add" in node.name]
    return files.checkpoint.read("v1")[0], str(offsets)


@pytest.mark.parametrize(("name", "read"), [("Checkpoint", read_checkpoint), ("Model", read_model)])
def test_a_whole_save_at_any_file_operation_of_a_reader_is_not_mixed_in(tmp_path, name, read):
    whole, thread = [], ThreadPoolExecutor(1)

    def write(version):
        thread.submit(asyncio.run, KINDS[name].write(tmp_path, version)).result()

    with thread:
        for version in (2, 1):
            write(version)
            whole.append(read(tmp_path))
        for point in itertools.count():
            old = read(tmp_path)
            new = 2 if old == whole[1] else 1
            sys.setprofile(before_file_operations(lambda n, point=point, new=new: n == point and write(new)))
            try:
                found = read(tmp_path)
            finally:
                sys.setprofile(None)
            assert found in whole
            if read(tmp_path) == old:
                break
    assert point > 3


class Stall:
    """Holds the first writer that comes to a function."""

    def __init__(self, monkeypatch, owner, name):
        self.reached, self.released, real = threading.Event(), threading.Event(), getattr(owner, name)

        def stalling(*arguments):
            if not self.reached.is_set():
                self.reached.set()
                self.released.wait()
            return real(*arguments)

        monkeypatch.setattr(owner, name, stalling)


def saving(name, session, folder, **options):
    if name == "Model":
        return jf.save_model(session, folder / "export", {}, {"y": "y:0"})
    return session.save(folder / "model", **options)


@pytest.mark.parametrize("name", ["Checkpoint", "Model"])
@pytest.mark.parametrize("has_old", [False, True])
async def test_of_two_saves_the_later_stands_though_it_ends_first(tmp_path, monkeypatch, name, has_old):
    if has_old:
        await KINDS[name].write(tmp_path, 0)
    stall = Stall(monkeypatch, drafts, "try_lock")
    async with session_of(1) as first, session_of(2) as second:
        earlier = asyncio.create_task(saving(name, first, tmp_path))
        await asyncio.to_thread(stall.reached.wait)
        await saving(name, second, tmp_path)
        stall.released.set()
        await earlier
    assert await KINDS[name].read(tmp_path) == 2 and files_in(tmp_path) == set(KINDS[name].files)


@pytest.mark.parametrize("name", ["Checkpoint", "Model"])
async def test_a_cancelled_save_publishes_nothing_and_removes_its_drafts(tmp_path, monkeypatch, name):
    await KINDS[name].write(tmp_path, 1)
    stall, cancel = Stall(monkeypatch, os, "fsync"), drafts.WriteRequest.cancel
    monkeypatch.setattr(drafts.WriteRequest, "cancel", lambda self: (cancel(self), stall.released.set()))
    monkeypatch.setattr("jitflow.session.checkpoints.saver._CLEAN_UP_SECONDS", 60)
    async with session_of(2) as session:
        save = asyncio.create_task(saving(name, session, tmp_path))
        await asyncio.to_thread(stall.reached.wait)
        save.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await save
        assert save.cancelled() and files_in(tmp_path) == set(KINDS[name].files)
    assert await KINDS[name].read(tmp_path) == 1


async def test_a_save_that_waits_for_a_rival_times_out(tmp_path):
    async with session_of(2) as session:
        index = tmp_path / "model.index"
        with drafts.drafting(index, drafts.WriteRequest(index)), pytest.raises(errors.DeadlineExceededError):
            await session.save(tmp_path / "model", timeout=0.1)
    assert not files_in(tmp_path)
