"""Puts the stand-ins in place of NVIDIA's driver and libraries, in the process that `test_cuda.py` starts for them."""

import gc
import importlib.metadata
import os
import subprocess
import threading
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session", autouse=True)
def _stand_ins(tmp_path_factory):
    if os.environ.get("TEST_GPU") != "stand-in":
        yield None
        return
    from tests.cuda.stand_in.driver import Driver
    from tests.cuda.stand_in.libraries import CublasLt, Cudnn

    folder = tmp_path_factory.mktemp("driver")
    driver = Driver(folder)
    found = SimpleNamespace(driver=driver, cublasLt=CublasLt(driver), cudnn=Cudnn(driver), ptx=set(), missing=set())

    from jitflow.cuda.driver import Driver as Caller
    from jitflow.cuda.libraries import cublas, cudnn, loading
    from jitflow.native.loader import LOADER

    def load(caller, kernel, original=Caller._load):
        compiled = LOADER.request(kernel.unit(caller.capability))
        driver.ptx_of[threading.get_ident()] = text = compiled.result().partition(b"\0")[0].decode()
        found.ptx.add(text)
        return original(caller, kernel)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Caller, "_load", load)
        for module in (loading, cublas, cudnn):
            patch.setattr(module, "find", lambda name: name not in found.missing and getattr(found, name).exports)
        yield found
    (ptxas,) = (file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas")
    for text in found.ptx:  # they were made for Ampere, and must also assemble for a later GPU
        (folder / "kernel.ptx").write_text(text)
        subprocess.run([ptxas, "-arch=sm_90", "-o", os.devnull, folder / "kernel.ptx"], check=True)


@pytest.fixture(autouse=True)
def _no_rule_is_broken(_stand_ins):
    yield
    if _stand_ins:
        gc.collect()
        violations, _stand_ins.driver.violations[:] = list(_stand_ins.driver.violations), []
        assert not violations, violations[0]


@pytest.fixture
def stand_in(_stand_ins):
    if not _stand_ins:
        pytest.skip("it looks into the stand-in for the driver")
    yield _stand_ins
    _stand_ins.missing.clear()
    _stand_ins.cublasLt.takes_work = _stand_ins.cudnn.takes_work = True
    _stand_ins.driver.memory.limit = len(_stand_ins.driver.memory.bytes)


@pytest.fixture
def calls(monkeypatch):
    """The copies, launches and allocations that are made. What is captured in a graph does not count."""
    from jitflow.cuda.gpu import Gpu, open_driver

    made = []

    def count(owner, name, label):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: made.append(label) or original(*args))

    count(Gpu, "to_host", "download")
    count(Gpu, "keep_while_queued", "upload")
    count(Gpu, "launch", "launch")
    count(type(open_driver(0)), "allocate", "allocation")
    count(type(open_driver(0)), "launch_graph", "graph")
    count(type(open_driver(0)), "end_capture", "capture")
    return made
