import os

import pytest

import jitflow as jf
from jitflow import cgroup
from jitflow.native import compile_queue
from tests.support.cgroups import MB, mock_cgroups, mock_v1, mock_v2

NO_V1_LIMIT = 9223372036854771712


@pytest.fixture(autouse=True)
def sixteen_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)


def limits():
    return [(group.limit // MB, group.swap // MB) for group in cgroup.memory_groups()]


@pytest.mark.parametrize(
    ("own", "parent", "cpus"),
    [
        ("max 100000", "max 100000", 16),
        ("300000 100000", "max 100000", 3),
        ("150000 100000", "800000 100000", 2),
        ("800000 100000", "100000 25000", 4),
        ("1000 100000", "max 100000", 1),
        ("6400000 100000", "max 100000", 16),
        ("nonsense", "5 0", 16),
    ],
)
def test_the_least_cpu_quota_counts_in_both_versions(own, parent, cpus, monkeypatch, tmp_path):
    mock_v2(monkeypatch, tmp_path / "2", {"cg/pod/app/cpu.max": own, "cg/pod/cpu.max": parent})
    assert cgroup.usable_cpus() == cpus
    files = {}
    for folder, setting in ("cpu/pod/app", own), ("cpu/pod", parent):
        quota, _, period = setting.replace("max", "-1").partition(" ")
        files |= {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}
    mock_v1(monkeypatch, tmp_path / "1", files)
    assert cgroup.usable_cpus() == cpus


def test_nested_memory_limits_and_swap(monkeypatch, tmp_path):
    v2 = {"cg/pod/app/memory.max": 900 * MB, "cg/pod/app/memory.swap.max": 0, "cg/pod/memory.max": 500 * MB}
    mock_v2(monkeypatch, tmp_path / "2", v2 | {"cg/memory.max": "max"}, swap_mb=64)
    assert limits() == [(900, 0), (500, 64)]
    v1 = {
        "memory/pod/app/memory.limit_in_bytes": NO_V1_LIMIT,
        "memory/pod/memory.limit_in_bytes": 500 * MB,
        "memory/pod/memory.memsw.limit_in_bytes": 510 * MB,
    }
    mock_v1(monkeypatch, tmp_path / "1", v1, swap_mb=64)
    assert limits() == [(500, 10)]


@pytest.mark.parametrize(
    ("membership", "root", "found"),
    [
        ("0::/", "/", True),  # a cgroup namespace
        ("0::/docker/a:b", "/docker/a:b", True),  # only the container's part is mounted
        ("0::/docker/a/inner", "/docker/a", True),
        ("0::/docker/ab", "/docker/a", False),
        ("0::/../elsewhere", "/", False),
        ("", "/", False),
    ],
)
def test_the_group_is_found_within_what_is_mounted(membership, root, found, monkeypatch, tmp_path):
    files = {"the tree/memory.max": 100 * MB, "the tree/cpu.max": "2 1"}
    mock_cgroups(monkeypatch, tmp_path, membership, [(root, "the tree", "cgroup2", "rw")], files)
    assert (limits(), cgroup.usable_cpus()) == (([(100, 0)], 2) if found else ([], 16))


def test_a_system_without_proc_has_no_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroup, "PROC", tmp_path)
    assert (limits(), cgroup.usable_cpus()) == ([], 16)


@pytest.mark.parametrize(("cpus", "megabytes", "compilers"), [(1, 8000, 1), (3, 8000, 2), (3, 512, 1)])
def test_the_limits_size_the_pools(cpus, megabytes, compilers, monkeypatch, tmp_path):
    mock_v2(monkeypatch, tmp_path, {"cg/pod/cpu.max": f"{cpus} 1", "cg/pod/memory.max": megabytes * MB})
    with jf.Session(jf.Graph()) as default, jf.Session(jf.Graph(), threads=5) as chosen:
        assert (default._runner.pool.threads, chosen._runner.pool.threads) == (cpus, 5)
    assert compile_queue.compiler_count() == compilers
