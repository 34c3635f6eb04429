"""Reaching an event loop from any thread, when the loop may have been closed since."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> bool:
    """Schedule a callback on a loop from any thread, and return False if the loop is closed."""
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        return False
    return True


def wake(waiter: asyncio.Future[None]) -> bool:
    """Resolve a waiter, unless it is done or cancelled. Return False if its loop is closed."""
    if asyncio._get_running_loop() is not waiter.get_loop():
        return call_on(waiter.get_loop(), wake, waiter)
    if not waiter.done():
        waiter.set_result(None)
    return True
