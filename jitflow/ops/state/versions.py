"""Ops whose versions differ only in the type of the handle that they take first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.ops.definition import Kernel, op
from jitflow.ops.traits import Effect


def handle_versions(
    family: str, handle_types: dict[str, str], usual_effect: Effect, handle_name: str = "handle"
) -> Callable[..., Callable[[Kernel], Kernel]]:
    """Return a decorator like `op` that defines a stateful op once for each suffix in `handle_types`."""

    def versions(name: str, args: str, shape: Any = None, **traits: Any) -> Callable[[Kernel], Kernel]:
        traits.setdefault("effect", usual_effect)

        def define(kernel: Kernel) -> Kernel:
            for suffix, handle_type in handle_types.items():
                op(f"{family}{name}{suffix}", f"{handle_name}: {handle_type}, {args}", shape=shape, **traits)(kernel)
            return kernel

        return define

    return versions
