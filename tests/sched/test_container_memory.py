"""A request over the container's limit is an error. The limits are mocked, so the memory is really there."""

import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import jitflow as jf
from jitflow import cgroup
from jitflow.errors import ResourceExhaustedError
from jitflow.native import numpy_allocator
from jitflow.native.arrays import Held
from jitflow.native.loader import LOADER
from jitflow.native.memory import Heap, trim_heap
from jitflow.native.memory_limit import MemoryLimit
from jitflow.native.primitives import atomic_add, atomic_load
from jitflow.native.storage import ANY_THREAD, HEAP
from jitflow.native.values import new_buffer
from jitflow.sched.container_memory import checking_numpy_memory, limit_memory
from tests.support.cgroups import MB, mock_v1, mock_v2

get_handler_name = np._core.multiarray.get_handler_name


@pytest.fixture
def limit(monkeypatch, tmp_path):
    """A function that applies mocked groups. By default they are v2, and the parent leaves 100 MB."""

    def apply(mock=mock_v2, files=None):
        usual = {"pod/app/memory.max": 4000, "pod/app/memory.current": 1, "pod/memory.max": 1000}
        usual = {f"cg/{path}": size * MB for path, size in (usual | {"pod/memory.current": 900}).items()}
        mock(monkeypatch, tmp_path, files or usual)
        LOADER.call_service(trim_heap, HEAP)
        limit_memory(cgroup.memory_groups())

    monkeypatch.setattr(Heap(HEAP), "limit", 0)
    yield apply
    assert not Heap(HEAP).limit or not atomic_load(MemoryLimit(Heap(HEAP).limit).uncommitted)


def is_granted(megabytes):
    handle = LOADER.call_service(new_buffer, ANY_THREAD, megabytes * MB)
    return bool(handle and Held(handle))


def native_fill(n):
    return jf.fill([n, 1024, 256], 1.0)


def numpy_product(n):
    """Only NumPy multiplies 16-bit floats. The result has a MB for each of `n`, as `native_fill`'s has."""
    return jf.ones([n, 1024, 1], jf.float16) * jf.ones([512], jf.float16)


@pytest.mark.parametrize("jit", ["off", "unfused"])
@pytest.mark.parametrize("build", [native_fill, numpy_product])
def test_a_run_over_the_limit_fails_and_the_session_goes_on(build, jit, limit):
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])
        result = build(n)
    with jf.Session(graph, jit=jit) as session:
        limit()
        with pytest.raises(ResourceExhaustedError, match="Unable to allocate"):
            session.run_sync(result, {n: 200})
        assert session.run_sync(result, {n: 8}).min() == 1


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("make", [np.empty, np.zeros])
def test_numpy_is_limited_only_within_the_context(make, is_compiled, limit):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [])
    with jf.Session(graph, jit="unfused" if is_compiled else "off") as session:
        function = session.make_callable(x, [x])
        session.run_sync(x, {x: 1})
        allocator = function._plan.unfused.engine.numpy_allocator
    assert bool(allocator) == is_compiled
    limit()
    with checking_numpy_memory(allocator):
        small, large = make(10, np.uint8), make(40 * MB, np.uint8)
        with pytest.raises(MemoryError):
            make(200 * MB, np.uint8)
    assert get_handler_name(small) == get_handler_name(large) == "jitflow"
    assert make is np.empty or not large.any()
    assert get_handler_name(make(200 * MB, np.uint8)) == "default_allocator"


def test_ctrl_c_in_the_interpreted_allocator_reaches_the_caller(limit, monkeypatch):
    def interrupt(heap, size):
        raise KeyboardInterrupt

    limit()
    monkeypatch.setattr(numpy_allocator, "reserve_fresh", interrupt)
    with pytest.raises(KeyboardInterrupt), checking_numpy_memory(None):
        np.empty(MB)


@pytest.mark.parametrize("version", [1, 2])
def test_the_page_cache_counts_as_free_and_limits_may_change(version, limit, tmp_path):
    mock, most, usage, stat, prefix = [
        (mock_v1, "memory/pod/memory.limit_in_bytes", "memory/pod/memory.usage_in_bytes", "memory/pod", "total_"),
        (mock_v2, "cg/pod/memory.max", "cg/pod/memory.current", "cg/pod", ""),
    ][version - 1]
    counts = f"{prefix}inactive_anon {900 * MB}\n{prefix}inactive_file {60 * MB}\n{prefix}active_file {30 * MB}"
    limit(mock, {most: 1000 * MB, usage: 1000 * MB, f"{stat}/memory.stat": counts})
    assert [is_granted(60), is_granted(90)] == [True, False]
    (tmp_path / most).write_text("max\n" if version == 2 else "9223372036854771712\n")
    assert is_granted(90)


def test_small_requests_are_refused_once_the_memory_is_full(limit, tmp_path):
    limit()
    held = [Held(LOADER.call_service(new_buffer, ANY_THREAD, MB))]
    (tmp_path / "cg/pod/memory.current").write_text(f"{990 * MB}\n")
    while len(held) < 30 and (handle := LOADER.call_service(new_buffer, ANY_THREAD, MB)):
        held.append(Held(handle))
    assert 1 < len(held) <= 16


def test_a_block_that_another_thread_is_committing_counts_as_used(limit):
    limit()
    uncommitted = MemoryLimit(Heap(HEAP).limit).uncommitted
    atomic_add(uncommitted, 50 * MB)
    assert not is_granted(50)
    atomic_add(uncommitted, -50 * MB)
    assert is_granted(50)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_large_block_is_resident_at_once_so_that_the_next_request_sees_it(limit):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    limit()
    assert not is_granted(200)  # which returns free memory to the system
    before = resident()
    block = Held(LOADER.call_service(new_buffer, ANY_THREAD, 63 * MB))
    assert block.handle and resident() - before > 40 * MB
