"""What writing does to links, permissions, devices and the other files in a folder."""

import io
import os
import resource
import stat
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.cli.results import write_results
from jitflow.display import Picture
from jitflow.storage.atomic import replace_file
from tests.support.writers import KINDS, session_of


def large_graph():
    with jf.Graph() as graph:
        jf.constant(np.arange(100.0))
    return graph.to_graph_def()


WRITES = {
    "graph.pb": lambda path: jf.write_graph_def(large_graph(), path),
    "graph.pbtxt": lambda path: jf.write_graph_def(large_graph(), path),
    "picture.svg": lambda path: Picture("<svg >" * 100).save(path),
    "trace.json": lambda path: jf.Trace().save(path),
    **dict.fromkeys(["out.npy", "out.npz", "out.json"], lambda path: write_results({"y": np.arange(9)}, path)),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_file_that_outgrows_its_room_leaves_the_old_one(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    WRITES[name](tmp_path / f"imports{path.suffix}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.raises(errors.ResourceExhaustedError, match=name):
            WRITES[name](path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["Checkpoint", "Model", "GraphDef"])
async def test_replaced_files_keep_their_permissions_and_new_ones_follow_the_umask(tmp_path, name):
    kind = KINDS[name]
    await kind.write(tmp_path, 1)
    (tmp_path / "plain").touch()
    for path in map(tmp_path.joinpath, kind.files):
        assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
        path.chmod(0o640)
    await kind.write(tmp_path, 2)
    assert {stat.S_IMODE((tmp_path / file).stat().st_mode) for file in kind.files} == {0o640}


@pytest.mark.parametrize(("name", "link"), [("GraphDef", "graph.pb"), ("Model", "export")])
async def test_a_symbolic_link_is_followed(tmp_path, name, link):
    (tmp_path / "store").mkdir()
    (tmp_path / link).symlink_to(f"store/{link}")
    for version in (1, 2):
        await KINDS[name].write(tmp_path, version)
        assert (tmp_path / link).is_symlink() and await KINDS[name].read(tmp_path / "store") == version


def test_a_pipe_is_written_directly(tmp_path):
    os.mkfifo(pipe := tmp_path / "out.npy")
    with ThreadPoolExecutor(1) as thread:
        received = thread.submit(pipe.read_bytes)
        write_results({"y": np.arange(3)}, pipe)
    assert pipe.is_fifo() and np.load(io.BytesIO(received.result())).tolist() == [0, 1, 2]


def test_a_descriptor_that_is_redirected_to_a_file_is_written_directly(tmp_path):
    with (tmp_path / "log").open("w+b") as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        replace_file(tmp_path / "stdout", b"text")
        log.seek(0)
        assert log.read() == b"text"


def test_the_longest_name_is_written(tmp_path):
    replace_file(tmp_path / ("n" * 255), b"text")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"text"]


async def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(errors.NotFoundError, match="absent"):
        replace_file(tmp_path / "absent" / "x", b"")
    for path in (tmp_path, tmp_path / "loop", tmp_path / "file" / "x"):
        with pytest.raises(errors.FailedPreconditionError, match=path.name):
            replace_file(path, b"")
    async with session_of(1) as session:
        with pytest.raises(errors.FailedPreconditionError, match="file"):
            await session.save(tmp_path / "file" / "model")
        with pytest.raises(errors.FailedPreconditionError, match="file"):
            await jf.save_model(session, tmp_path / "file", {}, {"y": "y:0"})
        for wrong in (None, "a\0b"):
            with pytest.raises(errors.InvalidArgumentError, match="not a path"):
                await session.save(wrong)


async def test_a_file_system_without_hard_links_will_do(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for version in (1, 2):
        await KINDS["Model"].write(tmp_path, version)
    assert await KINDS["Model"].read(tmp_path) == 2


async def test_an_export_with_no_state_removes_the_old_checkpoint(tmp_path):
    await KINDS["Model"].write(tmp_path, 1)
    with jf.Graph() as graph:
        jf.constant([7, 7], name="y")
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path / "export", {}, {"y": "y:0"})
    assert await KINDS["Model"].read(tmp_path) == 7 and not list((tmp_path / "export/variables").iterdir())


async def test_the_drafts_of_version_0_1_are_passed_over_and_then_removed(tmp_path):
    steps, draft = KINDS["Steps"], f"model-2.{uuid.UUID(int=1, version=4).hex}"
    await steps.write(tmp_path, 1)
    (tmp_path / "checkpoint").unlink()
    for part in ("data", "spare", "index", "interim"):
        (tmp_path / f"{draft}.{part}").write_bytes((tmp_path / "model-1.index").read_bytes())
    assert await steps.read(tmp_path) == 1
    own = f"model-2.{uuid.UUID(int=2, version=4).hex}"
    async with session_of(2) as session:
        await session.save(tmp_path / own)
    await steps.write(tmp_path, 3)
    assert {path.stem for path in tmp_path.iterdir()} == {"model-1", "model-3", own}
    assert len(list(tmp_path.iterdir())) == 6
