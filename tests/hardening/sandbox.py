"""A process with the guarded heap, in which a test may crash or hang and still say what it was doing."""

import faulthandler
import multiprocessing
import resource
import signal
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.hardening.guards import HEAP

_SPAWN = multiprocessing.get_context("spawn")
_doing = None


class Sandbox:
    def __init__(self):
        self._doing, self._pool = _SPAWN.RawArray("c", 4000), None

    def run(self, function, *args):
        """`function(*args)`, there. After a crash the next call gets a new process."""
        self._pool = self._pool or ProcessPoolExecutor(1, _SPAWN, _prepare, (self._doing,))
        try:
            return self._pool.submit(function, *args).result()
        except BrokenProcessPool:
            self.close()
            raise AssertionError(f"a crash or a hang in {self._doing.value.decode()}") from None

    def close(self):
        if self._pool:
            self._pool.shutdown()
            self._pool = None


def _prepare(doing):
    global _doing
    _doing = doing
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    warnings.simplefilter("error")
    np.seterr(all="ignore")
    HEAP.install()


@contextmanager
def watched(description, *, may_keep_memory=False, patience=20):
    """The block must end within `patience` seconds, damage no guard bytes and leave no memory behind."""
    _doing.value = description.encode()[: len(_doing) - 1]
    blocks = len(HEAP.blocks)
    signal.alarm(patience)
    try:
        yield
        assert not HEAP.damage, HEAP.damage[0]
        assert may_keep_memory or len(HEAP.blocks) <= blocks, f"{len(HEAP.blocks) - blocks} blocks were leaked"
    except Exception as error:
        error.add_note(f"In {description}")
        raise
    finally:
        signal.alarm(0)
        HEAP.failing_after = -1
        HEAP.damage.clear()
        HEAP.take_back()


@contextmanager
def little_memory(spare=128 << 20):
    """NumPy's large allocations fail at once, as the guarded heap's do."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
