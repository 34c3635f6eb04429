"""The application's end of the compiling process."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys

from jitflow.native.cache import Code
from jitflow.native.sources import PACKAGE
from jitflow.native.unit import Unit

_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from jitflow.native.worker import serve; serve()"
_NICENESS = 10  # low priority, but not so low that a busy application starves its own compiler


class CompileError(Exception):
    """A unit could not be compiled or loaded."""


class Compiler:
    """Starts the process on demand; it ends by itself when idle. For one thread at a time, `stop` aside."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def compile(self, unit: Unit) -> Code:
        failure: object = "the interpreter is exiting"
        for _ in range(2):  # an idle process may be ending just as it is asked
            if self._stopped:
                break
            try:
                reply = self._ask(unit)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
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
        """In a forked child: let go of the parent's process."""
        if process := self._process:
            process.returncode = 0
            _close_pipes(process)
        self._process = None

    def _ask(self, unit: Unit) -> Code | str:
        if self._process is None or self._process.poll() is not None:
            self._end_process()
            self._process = _start()
        process = self._process
        assert process.stdin and process.stdout
        request = memoryview(pickle.dumps(unit.recipe))
        while request:
            request = request[process.stdin.write(request) :]
        with open(process.stdout.fileno(), "rb", closefd=False) as replies:
            return pickle.load(replies)

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            _close_pipes(process)


def _start() -> subprocess.Popen[bytes]:
    paths = [path for path in sys.path if isinstance(path, str)] + [str(PACKAGE.parent)]
    process = subprocess.Popen(
        [sys.executable or "python3", "-c", _SERVE, *paths],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,  # buffered pipes have locks, which a fork or the interpreter's exit may find held
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C is for the application
    )
    with contextlib.suppress(OSError):  # from here, since even its start would compete with the application
        os.setpriority(os.PRIO_PROCESS, process.pid, _NICENESS)
    return process


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in (process.stdin, process.stdout):
        with contextlib.suppress(OSError):
            if pipe:
                pipe.close()
