"""A process finds its driver once, so the tests in `gpu_*.py` have a process for each."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jitflow as jf
from jitflow.cuda import detection

HERE = Path(__file__).parent


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="it needs the `cuda` extra")
@pytest.mark.parametrize("target", ["stand-in", "simulator", "hardware"])
def test_in_a_process_of_its_own(target):
    if target == "hardware" and (missing := detection.what_is_missing()):
        pytest.skip(missing)
    if target == "stand-in" and not (shutil.which("cc") and any(distributions(name="nvidia-cuda-nvcc"))):
        pytest.skip("the stand-in for the driver needs a C compiler and the `dev` extra")
    environment = os.environ | {"TEST_GPU": target, "NUMBA_ENABLE_CUDASIM": str(int(target == "simulator"))}
    files = [HERE / "gpu_ops.py", HERE / "gpu_sessions.py"] if target == "simulator" else sorted(HERE.glob("gpu_*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, files)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


@pytest.fixture
def graph_for_a_missing_gpu(monkeypatch):
    monkeypatch.setattr(detection, "_search", lambda: (0, "the driver is not installed"))
    with jf.Graph() as graph, jf.device("/gpu:0"):
        jf.add(jf.placeholder(jf.float32, [], name="x"), 1, name="y")
    return graph


def test_soft_placement_falls_back_to_the_cpu(graph_for_a_missing_gpu):
    with jf.Session(graph_for_a_missing_gpu, jit="off") as session:
        assert session.run_sync("y:0", {"x:0": 1}) == 2
    assert "jitflow.cuda.lowering" not in sys.modules


def test_whatever_needs_the_gpu_says_what_is_missing(graph_for_a_missing_gpu):
    refused = pytest.raises(jf.errors.InvalidArgumentError, match="the driver is not installed")
    with refused:
        jf.Session(graph_for_a_missing_gpu, allow_soft_placement=False)
    with refused:
        jf.Session(jf.Graph(), device="/gpu:0")
    with jf.Session(graph_for_a_missing_gpu, jit="off") as session:
        with refused:
            session.make_callable("y:0", ["x:0"], fetch_devices={"y:0": "/gpu:0"})
        with refused:
            session.run_sync("y:0", {"x:0": SimpleNamespace(__cuda_array_interface__=np.ones(1).__array_interface__)})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(detection, "find_spec", lambda name: None)
    assert detection._search.__wrapped__() == (0, "GPUs need the package numba-cuda: install jitflow's `cuda` extra")
