"""The CPU quota and the memory limits of the process's control groups, v1 or v2, which is how containers set them.

A group is also bound by the limits of each group above it, so all those that are visible are read.
"""

from __future__ import annotations

import math
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC = Path("/proc")

_UNLIMITED = 1 << 62  # v1 writes no limit as a number just below 2**63


class MemoryGroup(NamedTuple):
    """A group that has a memory limit. Its files are read again when memory is asked for."""

    limit: int
    limit_file: Path
    usage_file: Path
    reclaimable: list[tuple[Path, str]]  # the files and keys of the usage that the kernel drops before it kills
    swap: int  # how many bytes beyond the limit it may swap out


def usable_cpus() -> int:
    """Return how many CPUs the process may run on, or its CPU quota, rounded up, if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *filter(None, map(_cpu_quota, _folders("cpu")))])


def memory_groups() -> list[MemoryGroup]:
    """Return the groups that limit the process's memory, from its own outwards."""
    groups = []
    for folder in _folders("memory"):
        stat = folder / "memory.stat"
        if limit := _limit_in(file := folder / "memory.max"):
            cached = [(stat, key) for key in ("inactive_file", "active_file", "slab_reclaimable")]
            swap = _swap_up_to(_number_in(folder / "memory.swap.max"))
            groups.append(MemoryGroup(limit, file, folder / "memory.current", cached, swap))
        elif limit := _limit_in(file := folder / "memory.limit_in_bytes"):
            # Most kernel memory is cached directory entries, which v1 does not count apart.
            cached = [(stat, "total_inactive_file"), (stat, "total_active_file")]
            cached.append((folder / "memory.kmem.usage_in_bytes", ""))
            with_swap = _limit_in(folder / "memory.memsw.limit_in_bytes")
            swap = _swap_up_to(with_swap - limit if with_swap else None)
            groups.append(MemoryGroup(limit, file, folder / "memory.usage_in_bytes", cached, swap))
    return groups


def _cpu_quota(folder: Path) -> int | None:
    words = _text_of(folder / "cpu.max").split()
    words = words or [_text_of(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    if len(words) != 2 or not all(word.isdecimal() and int(word) for word in words):  # "max" and -1 mean no quota
        return None
    return math.ceil(int(words[0]) / int(words[1]))


def _swap_up_to(most: int | None) -> int:
    total = re.search(r"^SwapTotal: +(\d+) kB", _text_of(PROC / "meminfo"), re.MULTILINE)
    return min(int(total[1]) << 10 if total else 0, _UNLIMITED if most is None else most)


def _folders(controller: str) -> list[Path]:
    """Return the folder of the process's group for a controller, and then those of the groups above it."""
    entries = [line.split(":", 2) for line in _text_of(PROC / "self/cgroup").splitlines() if line.count(":") >= 2]
    paths = {name: PurePosixPath(path) for _, names, path in entries for name in names.split(",")}
    is_v1 = controller in paths  # where both versions are mounted, v2 has only the controllers that v1 lacks
    group = paths.get(controller if is_v1 else "")
    if group is None:
        return []
    folders: list[Path] = []
    for root, mount in _mounts("cgroup" if is_v1 else "cgroup2", controller if is_v1 else None):
        # A container often has only its own part of the tree mounted, and `root` says which part that is.
        if group.is_relative_to(root) and ".." not in (inner := group.relative_to(root)).parts:
            folders = max(folders, [mount / each for each in (inner, *inner.parents)], key=len)
    return folders


def _mounts(file_system: str, option: str | None) -> list[tuple[str, Path]]:
    """Return, for each mount of this kind, the path in the file system that it shows and where it shows it."""
    mounts = []
    for line in _text_of(PROC / "self/mountinfo").splitlines():
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if after[0] == file_system and (option is None or option in after[-1].split(",")):
            root, mount = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in before[3:5])
            mounts.append((root, Path(mount)))
    return mounts


def _limit_in(file: Path) -> int | None:
    limit = _number_in(file)
    return limit if limit and limit < _UNLIMITED else None


def _number_in(file: Path) -> int | None:
    text = _text_of(file).strip()
    return int(text) if text.isdecimal() else None


def _text_of(file: Path) -> str:
    """Return a file's text, or nothing if this system or this group has no such file."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
