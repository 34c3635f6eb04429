"""Device tensors as the executor sees them: values that refer to a Python object, and do not keep it alive."""

from __future__ import annotations

import threading

from jitflow import dtypes
from jitflow.cuda.memory import Tensor
from jitflow.native.arrays import Held
from jitflow.native.containers import share
from jitflow.native.values import Value, retain
from jitflow.ops.state.holding import hold

HANDLE = dtypes.resource

_CHECKS_PER_HANDLE = 4


class Handles:
    """Keeps each tensor with one reference to its value, and lets both go once that reference is the last.

    So a tensor's memory is reused within a loop, and after a run that failed or was cancelled.
    """

    def __init__(self) -> None:
        self._kept: list[tuple[Held, Tensor]] = []
        self._made_since_sweep = 0
        self._lock = threading.RLock()

    def make(self, tensor: Tensor) -> Held:
        ours = hold(tensor, HANDLE)
        share(ours.handle)
        theirs = Held(retain(ours.handle))
        with self._lock:
            self._kept.append((ours, tensor))
            self._made_since_sweep += 1
            if self._made_since_sweep * _CHECKS_PER_HANDLE >= len(self._kept):
                self.sweep()
        return theirs

    def sweep(self) -> None:
        with self._lock:
            self._kept = [entry for entry in self._kept if Value(entry[0].handle).refs > 1]
            self._made_since_sweep = 0
