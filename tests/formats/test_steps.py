import numpy as np
import pytest

import jitflow as jf
from jitflow import protos
from jitflow.errors import DataLossError, NotFoundError
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.files import parse_text
from jitflow.formats.locate import checkpoint_prefix
from tests.support.models import write_training_checkpoint


def save(folder, *names):
    for name in names:
        write_checkpoint(folder / name, {"w": np.arange(4)})


def latest(folder):
    return checkpoint_prefix(folder).name


def state_in(folder):
    return parse_text((folder / "checkpoint").read_text(), protos.CheckpointState)


def write_state(folder, *paths, more=""):
    listed = "".join(f'all_model_checkpoint_paths: "{path}"\n' for path in paths)
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{paths[-1]}"\n{listed}{more}')


@pytest.mark.parametrize("named", [None, "m-9", "m-100", "m-500"])
def test_a_folder_stands_for_its_latest_whole_step(tmp_path, named):
    save(tmp_path, "m-9", "m-10", "m-100", "m-200")
    (tmp_path / "m-100.data-00000-of-00001").write_bytes(b"cut")
    (tmp_path / "m-200.data-00000-of-00001").unlink()
    (tmp_path / "m-300.meta").touch()
    if named:
        write_state(tmp_path, f"/moved/{named}")
    assert latest(tmp_path) == "m-10"


def test_a_folder_with_no_whole_step_reports_the_damage(tmp_path):
    save(tmp_path, "m-1")
    (tmp_path / "m-1.data-00000-of-00001").write_bytes(b"cut")
    with pytest.raises(DataLossError, match=r"m-1\.data"):
        open_checkpoint(checkpoint_prefix(tmp_path))


def test_the_checkpoint_file_picks_among_runs_and_records_a_rollback(tmp_path):
    save(tmp_path, "a-1", "a-2", "a-9", "b-5")
    with pytest.raises(NotFoundError, match=r"several training runs \(a, b\)"):
        latest(tmp_path)
    write_state(tmp_path, "a-9", "a-1")
    assert latest(tmp_path) == "a-2"
    save(tmp_path, "a-3")
    assert latest(tmp_path) == state_in(tmp_path).model_checkpoint_path == "a-3"
    save(tmp_path, "b-6")
    assert latest(tmp_path) == state_in(tmp_path).model_checkpoint_path == "b-6"


def test_a_save_keeps_the_checkpoint_file_current(tmp_path):
    save(tmp_path, "m-1")
    times = "all_model_checkpoint_timestamps: 5\n" * 2
    write_state(tmp_path, "m-0", str(tmp_path / "m-1"), more=f"{times}last_preserved_timestamp: 4\n")
    save(tmp_path, "m-3", "m-2", "m-3", "m-2")
    state = state_in(tmp_path)
    assert state.model_checkpoint_path == latest(tmp_path) == "m-3" and state.last_preserved_timestamp == 4
    assert state.all_model_checkpoint_paths == [str(tmp_path / "m-1"), "m-2", "m-3"]
    assert [time > 5 for time in state.all_model_checkpoint_timestamps] == [False, True, True]


@pytest.mark.parametrize("contents", [b"my own notes", b"\0\1\2"])
def test_another_file_named_checkpoint_is_left_alone(tmp_path, contents):
    (tmp_path / "checkpoint").write_bytes(contents)
    save(tmp_path, "m-1")
    assert latest(tmp_path) == "m-1" and (tmp_path / "checkpoint").read_bytes() == contents


async def answer(path):
    async with await jf.load_model(path, jit="off") as model:
        return (await model(x=[10]))["y"].item()


async def test_a_step_saved_beside_tensorflows_loads_with_their_latest_graph(tmp_path):
    for step in (1, 2):
        write_training_checkpoint(tmp_path / f"m-{step}")
    write_state(tmp_path, "m-1", "m-2")
    write_checkpoint(tmp_path / "m-3", {"a": np.float32(7), "b": np.float32(1)})
    assert await answer(tmp_path) == 71


@pytest.mark.parametrize("has_state", [False, True])
async def test_a_prefix_may_be_a_folder(tmp_path, has_state):
    write_training_checkpoint(tmp_path / "m", scale=7)
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / path.name[1:])
    if has_state:
        write_state(tmp_path, "./")
    for tail in ("", "/", "/.meta", "/.index", "/.data-00000-of-00001"):
        assert await answer(f"{tmp_path}{tail}") == 71
    assert open_checkpoint(checkpoint_prefix(tmp_path)).read("a") == 7
