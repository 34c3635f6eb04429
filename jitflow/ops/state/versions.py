"""Ops whose versions differ only in the type of the handle that they take first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.ops.definition import Kernel, op


def handle_versions(
    family: str, handle_types: dict[str, str], handle_name: str = "handle"
) -> Callable[..., Callable[[Kernel], Kernel]]:
    """A decorator like `op` that defines a stateful op once for each suffix in `handle_types`."""

    def versions(name: str, args: str, shape: Callable[..., Any] | None = None) -> Callable[[Kernel], Kernel]:
        def define(kernel: Kernel) -> Kernel:
            for suffix, handle_type in handle_types.items():
                op(f"{family}{name}{suffix}", f"{handle_name}: {handle_type}, {args}", shape=shape, stateful=True)(
                    kernel
                )
            return kernel

        return define

    return versions
