"""The runtime: the one unit that holds every service, and that all other units are linked against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.native import containers, derived, events, memory, pool, values
from jitflow.native.language import SERVICES, service
from jitflow.native.primitives import compare_swap

_MODULES = {module.__name__ for module in (containers, derived, events, memory, pool, values)} | {__name__}


@service
def swap_word(address: int, expected: int, new: int) -> bool:
    """Compare and swap a word atomically, for interpreted code."""
    return compare_swap(address, expected, new)


def services() -> dict[str, Callable[..., Any]]:
    return {symbol: function for symbol, function in SERVICES.items() if function.__module__ in _MODULES}
