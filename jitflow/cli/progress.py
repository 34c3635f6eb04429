"""A line on standard error that says what a slow command is doing."""

from __future__ import annotations

import argparse
import sys
import threading
import time
from typing import Self

from jitflow.native import cache
from jitflow.session.tiers.progress import LINE

_TERMINAL_SECONDS, _LOG_SECONDS = 1.0, 5.0  # between reports
_ERASE_LINE = "\r\x1b[K"


def add_progress_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="report on standard error while it takes long (default: if that is a terminal)",
    )


class Progress:
    """Reports `stage` from a thread, since the command's own may be busy. A terminal is left as it was found."""

    def __init__(self, wanted: bool | None) -> None:
        self.stage = "loading"
        self._on_terminal = sys.stderr.isatty()
        self._wanted = self._on_terminal if wanted is None else wanted
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._report, name="jitflow-progress", daemon=True)

    def __enter__(self) -> Self:
        LINE.is_muted = True
        if self._wanted:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        LINE.is_muted = False
        self._finished.set()
        if self._wanted:
            self._thread.join()

    def _report(self) -> None:
        start, cached = time.monotonic(), len(cache.entries())
        prefix, end = (_ERASE_LINE, "") if self._on_terminal else ("", "\n")
        pause = _TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS
        while not self._finished.wait(pause):
            added = len(cache.entries()) - cached
            line = f"{self.stage}: {time.monotonic() - start:.0f} s" + f", {added} new in the cache" * (added > 0)
            print(prefix + line, end=end, file=sys.stderr, flush=True)
        print(prefix, end="", file=sys.stderr, flush=True)
