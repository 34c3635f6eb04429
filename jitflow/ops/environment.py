"""What a stateful kernel may reach: its session's state and its own node."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from jitflow.errors import UnavailableError
from jitflow.ops.attrs import Attrs

T = TypeVar("T")

FOLDERS_ATTR = "_jitflow_folders"  # the real paths of folders; the node reads only files that lie inside all of them


class Resources:
    """A session's variables, queues, tables and random streams, by key. Runs on several threads share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_key: dict[Hashable, Any] = {}
        self._is_closed = False
        self.shape_changes = 0  # how often a variable has gained, lost or changed its shape
        self.readable_folder: Path | None = None  # a loaded model's ops read no file outside it
        self.call_function: Any = None  # an async function of a FunctionAttr and its inputs, set by the session
        self.shape_watchers: list[Callable[[], object]] = []

    def count_shape_change(self) -> None:
        with self._lock:
            self.shape_changes += 1
            for watcher in self.shape_watchers:
                watcher()

    def get_or_create(self, key: Hashable, create: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._by_key:
                if self._is_closed:
                    raise UnavailableError("the session is closed")
                self._by_key[key] = create()
            return self._by_key[key]

    def get(self, key: Hashable) -> Any:
        return self._by_key.get(key)

    def remove(self, key: Hashable) -> Any:
        with self._lock:
            return self._by_key.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._by_key.clear()

    def close(self) -> None:
        """Drop everything, and refuse whatever a thread that is still at work would add."""
        self._is_closed = True
        self.clear()


@dataclass(frozen=True, slots=True)
class Environment:
    """Given to a kernel that has a keyword parameter named `env`."""

    resources: Resources
    node_name: str
    device: str
    readable_folders: tuple[str, ...] = ()


def readable_folders(attrs: Attrs) -> tuple[str, ...]:
    """Return the folders to which a node with these attrs is confined."""
    folders = attrs.get(FOLDERS_ATTR, ())
    return tuple(map(str, folders if isinstance(folders, tuple) else [folders]))
