"""The application's end of the compiling process."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import subprocess
import sys
from typing import Any

from jitflow.native import cache
from jitflow.native.sources import PACKAGE, Code
from jitflow.native.unit import Unit

# Compilers make many objects and few cycles.
_PROGRAM = "import gc, sys; gc.set_threshold(200_000); sys.path[:] = sys.argv[1:]; from jitflow.native import worker"
_LEFTOVER_NICENESS = 15
_BROKEN = (OSError, EOFError, ValueError, pickle.UnpicklingError)


class CompileError(Exception):
    """A unit could not be compiled or loaded."""


class Compiler:
    """Starts the process on demand; it ends by itself when idle. For one thread at a time, `stop` aside."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def warm_up(self) -> None:
        """Wait until the process is ready. If it does not start, `compile` says why."""
        try:
            self._ready_process()
        except _BROKEN:
            self._end_process()

    def compile(self, unit: Unit) -> Code:
        failure: object = "the interpreter is exiting"
        for _ in range(2):  # an idle process may be ending just as it is asked
            if self._stopped:
                break
            try:
                reply = self._ask(unit)
            except _BROKEN as error:
                failure = f"the compiling process ended or did not start ({error!r})"
                self._end_process()
                continue
            if isinstance(reply, str):
                raise CompileError(f"{unit.maker}: {reply}")
            return reply
        raise CompileError(f"{unit.maker}: {failure}")

    def stop(self) -> None:
        self._stopped = True
        self._end_process()

    def disown(self) -> None:
        """Let go of the parent's process, in a forked child."""
        if process := self._process:
            process.returncode = 0
            _close_pipes(process)
        self._process = None

    def _ready_process(self) -> subprocess.Popen[bytes]:
        process = self._process
        if process is None or process.poll() is not None:
            self._end_process()
            # Buffered pipes have locks, which a fork or the interpreter's exit may find held.
            process = self._process = _start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            if self._stopped:
                raise EOFError
            _receive(process)
        return process

    def _ask(self, unit: Unit) -> Code | str:
        process = self._ready_process()
        assert process.stdin
        request = memoryview(pickle.dumps(unit.cache_key))
        while request:
            request = request[process.stdin.write(request) :]
        return _receive(process)

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            _close_pipes(process)


def compile_after_exit(units: list[Unit]) -> None:
    """Start a process that outlives this one for a minute at most, and puts these units into the cache.

    A cache has one such process at a time, which holds a lock on its folder.
    """
    import tempfile

    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        folder = os.open(cache.folder(), os.O_RDONLY)
        stack.callback(os.close, folder)
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        requests = stack.enter_context(tempfile.TemporaryFile(dir=cache.folder()))
        pickle.dump([(cache.path_of(unit), unit.cache_key) for unit in units], requests)
        requests.seek(0)
        process = _start("finish_leftovers", stdin=requests, stdout=subprocess.DEVNULL, pass_fds=[folder])
        process.returncode = 0  # nobody will wait for it
        os.setpriority(os.PRIO_PROCESS, process.pid, _LEFTOVER_NICENESS)


def _start(function: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a function of the worker. It has none of the application's streams, so whoever reads those is not kept."""
    paths = [path for path in sys.path if isinstance(path, str)] + [str(PACKAGE.parent)]
    return subprocess.Popen(
        [sys.executable or "python3", "-c", f"{_PROGRAM}; worker.{function}()", *paths],
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C is for the application
        **options,
    )


def _receive(process: subprocess.Popen[bytes]) -> Any:
    assert process.stdout
    with open(process.stdout.fileno(), "rb", closefd=False) as replies:
        return pickle.load(replies)


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in (process.stdin, process.stdout):
        with contextlib.suppress(OSError):
            if pipe:
                pipe.close()
