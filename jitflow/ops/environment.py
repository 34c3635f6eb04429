"""What a stateful kernel may reach: its session's state and its own node."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from jitflow.errors import InvalidArgumentError, UnavailableError
from jitflow.ops.attrs import Attrs

T = TypeVar("T")

FOLDERS_ATTR = "_jitflow_folders"  # the real paths of folders; the node reads only files that lie inside all of them
# Where an export's random streams go on from. Each item is "BLOCKS:SUFFIX", for the node whose name is this one's with
# that suffix: none for the node itself, and one such as "/dropout/RandomUniform" for a node inlined in place of a call.
STREAM_STARTS_ATTR = "_jitflow_stream_starts"


class Resources:
    """A session's variables, queues, tables and random streams, by key. Runs on several threads share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_key: dict[Hashable, Any] = {}
        self._is_closed = False
        self._on_creation: dict[Hashable, Callable[[Any], None]] = {}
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
                created = create()
                if key in self._on_creation:
                    self._on_creation[key](created)
                    del self._on_creation[key]
                self._by_key[key] = created
            return self._by_key[key]

    def when_created(self, key: Hashable, callback: Callable[[Any], None] | None) -> None:
        """Have `callback` called with a resource before any run gets it, or now if it exists. None withdraws that."""
        with self._lock:
            if callback is None:
                self._on_creation.pop(key, None)
            elif key in self._by_key:
                callback(self._by_key[key])
            else:
                self._on_creation[key] = callback

    def contents(self) -> tuple[dict[Hashable, Any], dict[Hashable, Any]]:
        """Return the resources, and the callbacks that wait for others, by key."""
        with self._lock:
            return self._by_key.copy(), self._on_creation.copy()

    def get(self, key: Hashable) -> Any:
        return self._by_key.get(key)

    def remove(self, key: Hashable) -> Any:
        with self._lock:
            return self._by_key.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._by_key.clear()
            self._on_creation.clear()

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
    stream_start: int = 0


def readable_folders(attrs: Attrs) -> tuple[str, ...]:
    """Return the folders to which a node with these attrs is confined."""
    folders = attrs.get(FOLDERS_ATTR, ())
    return tuple(map(str, folders if isinstance(folders, tuple) else [folders]))


def stream_starts(attrs: Attrs) -> dict[str, int]:
    """Return the block at which each random stream of a node with these attrs starts, by its suffix."""
    if STREAM_STARTS_ATTR not in attrs:
        return {}
    items = attrs[STREAM_STARTS_ATTR]
    matches = [
        re.fullmatch(r"([0-9]{1,18}):(.*)", str(item)) for item in (items if isinstance(items, tuple) else [items])
    ]
    if not all(matches):
        raise InvalidArgumentError(f"the attr '{STREAM_STARTS_ATTR}' is malformed: {items!r:.80}")
    return {match[2]: int(match[1]) for match in matches if match}


def with_stream_starts(attrs: Attrs, starts: Mapping[str, int]) -> dict[str, Any]:
    """Return a copy of `attrs` in which these streams start at these blocks."""
    merged = sorted({**stream_starts(attrs), **starts}.items())
    return {**attrs, STREAM_STARTS_ATTR: tuple(f"{blocks}:{suffix}" for suffix, blocks in merged)}
