"""Lends a call the random generators that it is given, so that compiled code may draw from them.

NumPy guards a generator's state with a lock that only Python can take, so the call holds it from start to end. That is
safe only if the call blocks its thread and runs no code of the user's, which might draw as well.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitflow.functions.effects.calls import CallState


def address_of_state(generator: Any) -> int:
    """Return the address of a generator's `bitgen_t`, or 0 if it is not one of NumPy's own."""
    if type(generator) is not np.random.Generator:
        return 0
    bits = generator.bit_generator
    return bits.ctypes.bit_generator.value if type(bits).__module__.startswith("numpy.random") else 0


@contextmanager
def lending(state: CallState) -> Iterator[None]:
    """Lend the generators for the length of a call.

    The caller waits for the locks, since a draw that waited would hold up the runs that share its event loop.
    """
    generators = {number: item for number, item in state.objects.items() if type(item) is np.random.Generator}
    locks = {generator.bit_generator.lock for generator in generators.values()}
    legacy = [item for item in state.objects.values() if isinstance(item, np.random.RandomState)]
    with ExitStack() as held:
        if locks.isdisjoint(item._bit_generator.lock for item in legacy):
            for lock in sorted(locks, key=id):
                held.enter_context(lock)
            state.lent = {number: address_of_state(generator) for number, generator in generators.items()}
            state.objects |= {number: _with_own_lock(generator) for number, generator in generators.items()}
        yield


def _with_own_lock(generator: np.random.Generator) -> np.random.Generator:
    """Return a generator with the same state, for the draws that Python makes, on whichever thread."""
    bits = generator.bit_generator
    shared: Any = SimpleNamespace(capsule=bits.capsule, lock=threading.Lock(), owner=bits)
    return np.random.Generator(shared)
