"""The code that is compiled when the package is built. `.ci/check_packages.py` tries a real wheel."""

import pickle
import re
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from jitflow._prebuild import fixed_units
from jitflow.kernels.choice import all_selectors, select_kernel
from jitflow.native import cache, prebuilt, sources, target
from jitflow.native.loader import RUNTIME
from jitflow.native.sources import Code
from jitflow.native.unit import Unit
from jitflow.sched.engine import EXECUTOR, RELAY
from tests.hardening.seeds import SEEDS, Draw
from tests.hardening.trials import call, node_knowing

SCALE = Unit("tests.native.sample_kernels:scale", np.float32)
on_x86 = pytest.mark.skipif(len(target.levels()) < 2, reason="this architecture has one level")


@pytest.fixture(scope="module")
def catalogue():
    return set(fixed_units())


def test_the_catalogue_has_the_executor_and_the_kernels_of_fused_graphs(catalogue):
    assert {RUNTIME, EXECUTOR, RELAY} <= catalogue
    assert {"run_loop", "program_kernel", "copier"} <= {unit.maker.partition(":")[2] for unit in catalogue}
    assert not any(unit.is_generated for unit in catalogue)


def test_the_catalogue_has_every_routine_that_a_selector_chooses(catalogue):
    chosen = set()
    for key in sorted(all_selectors().keys() & SEEDS.keys()):
        for number in range(8):
            op = key.partition(":")[0]
            inputs, attrs = SEEDS[key](Draw([0, zlib.crc32(key.encode()), number], False), op)
            made = call(op, *inputs, **attrs)
            choice = (node := node_knowing(made, made)) and select_kernel(node)
            chosen.update(unit for unit in (choice.units if choice else ()) if not unit.is_generated)
    assert len(chosen) > 100
    assert not [pickle.loads(unit.cache_key) for unit in chosen - catalogue]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(prebuilt, "FOLDER", tmp_path)
    yield tmp_path
    target.host.cache_clear()


@on_x86
def test_a_cpu_gets_no_code_that_needs_a_feature_it_lacks(folder, monkeypatch):
    for level in target.levels():
        cache.write_entry(prebuilt.path_of(SCALE, level), Code(level.cpu.encode(), {}))
    assert prebuilt.read(SCALE) == (b"x86-64-v3" if target.host().has("avx2") else b"x86-64")
    for feature in ("avx2", "bmi2", "sse4"):
        monkeypatch.setenv("JITFLOW_DISABLE_CPU_FEATURES", feature)
        target.host.cache_clear()
        assert prebuilt.read(SCALE) == b"x86-64"


def test_prebuilt_code_is_not_used_once_a_source_has_changed(folder):
    for digest, expected in ((sources.digest("errors.py"), b"code"), ("an older digest", None)):
        for level in target.levels():
            cache.write_entry(prebuilt.path_of(SCALE, level), Code(b"code", {"errors.py": digest}))
        assert prebuilt.read(SCALE) == expected


BUILD = """
import sys, pathlib, numpy as np
from jitflow import _prebuild
from jitflow.native import prebuilt, target
from jitflow.native.unit import Unit
prebuilt.FOLDER = pathlib.Path(sys.argv[1])
target.forbid_host()
samples = "tests.native.sample_kernels"
print(*_prebuild.prebuild([Unit(f"{samples}:scale", np.float32), Unit(f"{samples}:vector_width")]))
"""

USE = """
import os, pathlib, subprocess, sys
from jitflow.native import loader, prebuilt
from tests.native.test_loader import test_a_routine_runs_on_the_pool
loader.LOADER.request(loader.RUNTIME).result()
subprocess.Popen.__init__ = None
prebuilt.FOLDER = pathlib.Path(sys.argv[1])
os.environ |= {"JITFLOW_CACHE_DIR": sys.argv[1] + "/empty", "JITFLOW_DISABLE_CPU_FEATURES": sys.argv[2]}
prebuilt.target.host.cache_clear()
test_a_routine_runs_on_the_pool(300_001)
"""


def python(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_prebuilt_kernel_runs_at_each_level_with_no_compiler(tmp_path):
    (tmp_path / "of an older version.jitflow").touch()
    failures = python(BUILD, tmp_path)
    assert re.findall(r"(\w+) was not prebuilt", failures) == ["vector_width"]
    assert "depends on the host's CPU" in failures
    assert len(list(tmp_path.iterdir())) == len(target.levels())
    for disabled in ("", "avx"):
        python(USE, tmp_path, disabled)
