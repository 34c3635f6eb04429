"""What all of a session's plans share, and the changes that reach them all."""

from __future__ import annotations

import re
import threading
import warnings
import weakref
from dataclasses import dataclass, field
from typing import Any

from jitflow.errors import FallbackWarning
from jitflow.native.loader import LOADER
from jitflow.ops.environment import Resources
from jitflow.sched.runner import Runner
from jitflow.sched.workers import weakly
from jitflow.session.tiers.weights import FrozenWeights

_OUTER_FRAMES = re.compile(r"^(  .*\n)+(?=  File )", re.MULTILINE)  # of a traceback: they would bury its message


@dataclass(eq=False)
class Tiering:
    """What all of a session's plans share."""

    jit: str
    runner: Runner
    resources: Resources
    cluster: Any = None  # a `Cluster`, whose module needs Dask
    plans: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # each `Plan`, whose module imports this one
    lock: threading.RLock = field(default_factory=threading.RLock)
    weights: FrozenWeights = field(default_factory=FrozenWeights)
    changes: int = 0  # how often variables have been assigned, or a plan that updates them has been made
    _has_warned: bool = False

    def __post_init__(self) -> None:
        self.resources.shape_watchers.append(weakly(self.close_fast_paths))

    def close_fast_paths(self) -> None:
        with self.lock:
            for plan in self.plans:
                plan.close_fast_path()

    def close(self) -> None:
        """Empty every plan, once the runner has ended."""
        with self.lock:
            plans = list(self.plans)
            self.plans.clear()
            self.weights.give_up()
        for plan in plans:
            plan.close()

    def hurry(self) -> None:
        """End every head start, since one thread prepares all plans' tiers in turn."""
        with self.lock:
            for plan in self.plans:
                plan.hurry()

    def deoptimise(self) -> None:
        """Drop the code that has variables' values built in, and make no more of it."""
        with self.lock:
            self.changes += 1
            self.weights.give_up()
            for plan in self.plans:
                plan.drop_frozen_tiers()

    def note_assignment(self) -> None:
        """Deoptimise if a run has relied on frozen values. Values set earlier, as a loaded model's are, stay usable."""
        with self.lock:
            self.changes += 1
            if self.weights.are_in_use:
                self.deoptimise()

    def warn_once(self, failure: BaseException) -> None:
        if not self._has_warned and not LOADER.is_exiting:
            self._has_warned = True
            reason = _OUTER_FRAMES.sub("", str(failure))
            message = f"compiling failed, so runs are slower than they could be: {type(failure).__name__}: {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
