from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

import pytest

import jitflow as jf
from jitflow.native import python_objects
from jitflow.native.language import Struct, Words, inline_words
from jitflow.ops.strings import editing
from tests.support.optional import IS_FREE_THREADED

ROOT = Path(__file__).parents[1]


def run(program):
    return subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("disguise", "reason"),
    [
        ("sys.platform = 'win32'; del os.uname, os.register_at_fork", "win32: .* Use WSL"),
        ("sys.implementation.name = 'pypy'", "pypy: .* Use CPython"),
        ("sys.maxsize = 2**31 - 1", "a 32-bit Python: "),
        ("os.uname = lambda: os.uname_result(['Linux', '', '', '', 's390x'])", "s390x: .* x86-64 and aarch64"),
    ],
)
def test_importing_on_another_platform_says_why_not(disguise, reason):
    last_line = run(f"import os, sys; {disguise}; import jitflow").stderr.splitlines()[-1]
    assert re.match(f"ImportError: jitflow cannot run on {reason}", last_line)


def test_an_unknown_layout_of_arrays_is_refused(monkeypatch):
    known = python_objects.ArrayObject.LAYOUT

    class Reordered(Struct):
        counts: Words = inline_words(known["type"].offset // 8)
        type: int
        rank: int
        data: int
        dims: int
        strides: int
        base: int
        descriptor: int
        flags: int

    python_objects.check_layout()
    monkeypatch.setattr(python_objects, "ArrayObject", Reordered)
    with pytest.raises(ImportError, match=r"cannot run with NumPy .* laid out"):
        python_objects.check_layout()


@pytest.mark.skipif(not IS_FREE_THREADED, reason="it is about free-threaded Python")
def test_no_dependency_turns_the_gil_on(tmp_path):
    program = f"""
import sys, jitflow as jf
with jf.Graph() as graph:
    total = jf.Variable(1.0).assign_add(2.0)
async def main():
    async with jf.Session(graph, jit="fused") as session:
        print(await session.run(total))
        await session.save({str(tmp_path / "saved")!r})
import asyncio, cramjam, siphash24
asyncio.run(main())
print(sys._is_gil_enabled())
"""
    assert run(program).stdout.split() == ["3.0", "False"]


def test_regular_expressions_name_their_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(jf.errors.UnimplementedError, match="pip install google-re2"):
        editing._compiled(b"a pattern that no other test has cached")
