import fcntl
import os
import subprocess
import sys
import threading

import pytest

from jitflow.native import cache, compile_queue
from jitflow.native.loader import LOADER, NOT_YET, RUNTIME
from jitflow.native.primitives import call_address
from jitflow.native.unit import Unit

MAKER = "tests.native.sample_kernels:add_constant"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    LOADER.request(RUNTIME).result()
    monkeypatch.setenv("JITFLOW_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_units_are_compiled_in_order_of_rank_and_only_once(monkeypatch):
    may_start, finished, order = threading.Event(), threading.Semaphore(0), []
    monkeypatch.setattr(compile_queue, "compiler_count", lambda: 1)
    monkeypatch.setattr(compile_queue.Compiler, "warm_up", lambda _: may_start.wait())
    queue = compile_queue.CompileQueue(lambda unit, _: (order.append(unit.maker), finished.release()))
    for name, rank in [("late", 2), ("first", 1), ("second", 1), ("urged", 2), ("urged", 0), ("first", 3)]:
        queue.put(Unit(name), rank)
    assert [unit.maker for unit in queue.unfinished()] == ["urged", "first", "second", "late"]
    may_start.set()
    assert all(finished.acquire(timeout=60) for _ in range(4))
    assert order == ["urged", "first", "second", "late"]


def test_a_unit_that_is_not_yet_wanted_is_compiled_only_once_it_is(folder):
    future = LOADER.request(Unit(MAKER, 101), NOT_YET)
    LOADER.request(Unit(MAKER, 102)).result()
    assert not future.done()
    assert LOADER.request(Unit(MAKER, 101)) is future
    assert call_address(future.result(), 1) == 102


SHORT_SCRIPT = f"""
import os, sys
from jitflow.native.loader import LOADER, RUNTIME
from jitflow.native.unit import Unit
LOADER.request(RUNTIME).result()
os.environ["JITFLOW_CACHE_DIR"] = sys.argv.pop()
LOADER.request(Unit("tests.native.sample_kernels:add_constant_once_there_is", sys.argv[1]))
LOADER.request(Unit({MAKER!r}, 103))
"""


def test_what_a_short_script_asked_for_reaches_the_cache_after_it_has_ended(tmp_path, monkeypatch):
    """The script ends, and its pipes close, while its compiler cannot finish."""
    signal, folder = tmp_path / "signal", tmp_path / "cache"
    done = subprocess.run([sys.executable, "-Werror", "-c", SHORT_SCRIPT, signal, folder], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    signal.touch()
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)  # the last process has ended
    os.close(descriptor)
    monkeypatch.setenv("JITFLOW_CACHE_DIR", str(folder))
    assert cache.read(Unit(f"{MAKER}_once_there_is", str(signal)))
    assert cache.read(Unit(MAKER, 103))
