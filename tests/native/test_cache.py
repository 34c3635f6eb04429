import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jitflow.cli import main
from jitflow.native import cache, sources
from jitflow.native.loader import LOADER
from jitflow.native.sources import Code
from jitflow.native.unit import Unit

UNIT = Unit("tests.native.sample_kernels:add_constant", 1)
CODE = Code(b"machine code", {"errors.py": sources.digest("errors.py")})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JITFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_found_by_its_key_alone(folder):
    cache.write(UNIT, CODE)
    assert cache.read(Unit(UNIT.maker, 1)) == b"machine code"
    assert cache.read(Unit(UNIT.maker, 2)) is None


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-1] + b"X", lambda b: b"", lambda b: b"\0" + b[1:]])
def test_a_damaged_entry_is_not_used(folder, damage):
    cache.write(UNIT, CODE)
    (entry,) = cache.entries()
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert cache.read(UNIT) is None


def test_an_entry_under_anothers_name_is_not_used(folder):
    cache.write(UNIT, CODE)
    (entry,) = cache.entries()
    cache.write(other := Unit(UNIT.maker, 2), CODE)
    next(each.path for each in cache.entries() if each.path != entry.path).write_bytes(entry.path.read_bytes())
    assert cache.read(other) is None


def test_an_entry_is_stale_once_a_file_behind_it_changes(folder):
    cache.write(UNIT, Code(b"old", {"errors.py": "an older digest"}))
    assert cache.read(UNIT) is None
    digests = sources.digests_behind("jitflow.sched.compiled.fast_path")
    assert {"native/values.py", "sched/compiled/frames.py"} <= digests.keys()


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("JITFLOW_CACHE_MB", "1")
    units = [Unit(UNIT.maker, number) for number in range(8)]
    for age, unit in enumerate(units):
        cache.write(unit, Code(bytes(300_000), {}))
        os.utime(cache.entries()[-1].path, (age, age))
        assert cache.read(units[0])
    assert sum(entry.size for entry in cache.entries()) <= 1 << 20
    assert [bool(cache.read(unit)) for unit in units] == [True, False, False, False, False, False, True, True]


def test_a_reader_never_sees_half_an_entry(folder):
    def churn(number):
        cache.write(UNIT, Code(bytes([number]) * 200_000, {}))
        return cache.read(UNIT)

    with ThreadPoolExecutor(4) as threads:
        assert all(len(set(image)) == 1 and len(image) == 200_000 for image in threads.map(churn, range(40)))
    assert len(cache.entries()) == 1


def test_the_command_clears_the_caches_own_files_only(folder, capsys):
    cache.write(UNIT, CODE)
    (folder / "notes.txt").write_text("mine")
    assert main(["cache"]) == 0
    assert "1 entries" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_another_process_loads_cached_code_without_numba_or_a_compiler():
    LOADER.request(UNIT).result()
    script = f"""
import subprocess, sys
subprocess.Popen.__init__ = None
from jitflow.native.loader import LOADER
from jitflow.native.primitives import call_address
from jitflow.native.unit import Unit
print(call_address(LOADER.request(Unit({UNIT.maker!r}, 1)).result(), 41), "numba" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["42", "False"]
