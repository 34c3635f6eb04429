"""One of a plan's executables, while it is being built, loaded and compiled in the background."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import Counter
from concurrent.futures import Future, InvalidStateError

from jitflow.sched.driver import Run
from jitflow.sched.executable import Executable
from jitflow.session.tiers import progress

# Ranks in the compilers' queue: a run waits for the code, or later runs will gain from it.
URGENT, SOON = 0, 1


class Tier:
    """`loaded` is set when the code that was on disk is in place, and `done` when compiling has ended, well or not."""

    def __init__(self, rank: float) -> None:
        self.rank = rank
        self.executable: Executable | None = None
        self.failure: BaseException | None = None
        self.is_wanted = threading.Event()  # ends its head start
        self.loaded: Future[None] = Future()
        self.done: Future[None] = Future()

    @property
    def ready(self) -> Executable | None:
        return self.executable if self.done.done() and not self.failure else None

    def stop_loading(self) -> None:
        _resolve(self.loaded)

    def finish(self, failure: BaseException | None) -> None:
        self.failure = failure
        _resolve(self.done)
        _resolve(self.loaded)

    def compile_missing(self) -> None:
        """Put its units that are not there yet into the queue, at its present rank."""
        if executable := self.executable:
            executable.compile_missing(self.rank)

    def status(self) -> str | None:
        """Return in words what is left to do, or None once it is done."""
        if self.done.done():
            return None
        missing, total = executable.missing_units() if (executable := self.executable) else ([], 0)
        if not missing:
            return "loading" if executable else "optimising the graph"
        names = Counter(unit.maker.partition(":")[2] for unit in missing)
        listed = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
        return f"compiling {len(missing)} of {total} units ({listed})"


class Wait:
    """A run's wait for a tier. It does not keep the tier alive, since the traceback of a failed run holds it."""

    def __init__(self, tier: Tier) -> None:
        self._tier, self._loaded, self._done = weakref.ref(tier), tier.loaded, tier.done

    def status(self) -> str | None:
        return tier.status() if (tier := self._tier()) else None

    def is_for(self, tier: Tier) -> bool:
        return self._tier() is tier

    @property
    def is_over(self) -> bool:
        return self._done.done()

    async def until_loaded(self, run: Run, seconds: float) -> None:
        """Wait for a short time at most. A run that went ahead would contend for the GIL, and so delay the loading."""
        patience = seconds if run._timeout is None else min(seconds, run._timeout / 8)
        timer = run.loop.call_later(patience, _resolve, self._loaded)
        try:
            await run.wait_for(self._loaded, "its code to be loaded")
        finally:
            timer.cancel()

    async def until_done(self, run: Run) -> None:
        with progress.showing(self.status):
            await run.wait_for(self._done, "its code to be compiled")


def _resolve(future: Future[None]) -> None:
    with contextlib.suppress(InvalidStateError):  # a run has lost patience, or the tier was dropped while under way
        future.set_result(None)
