"""Keeps the versions of one model loaded, as its folder and its version policy change."""

from __future__ import annotations

import asyncio
import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jitflow.errors import NotFoundError, UnavailableError
from jitflow.serving.config import ModelConfig, Settings
from jitflow.serving.servable import Servable
from jitflow.serving.status import Status, log, status_of
from jitflow.serving.warmup import warm_up

_MOST_ENDED = 16  # versions that the status still lists after they were unloaded
_MOST_DIGITS = 18

Stamp = frozenset[tuple[str, int, int]]  # the path, size and time of change of each of a version's files


class _Found(NamedTuple):
    source: Any
    stamp: Stamp = frozenset()


@dataclass
class Version:
    state: str = "LOADING"
    status: Status = Status()  # noqa: RUF009
    tried: _Found | None = None  # the files that were last loaded, or that failed to


class ServedModel:
    """A new version is loaded and warmed up beside the old, which then finishes its requests and is freed."""

    def __init__(self, config: ModelConfig, settings: Settings) -> None:
        self.config, self._settings = config, settings
        self.versions: dict[int, Version] = {}
        self.available: dict[int, Servable] = {}
        self._seen: dict[int, _Found] | None = None
        self._unloading: dict[asyncio.Task[None], Servable] = {}

    def servable(self, version: int | None = None, label: str | None = None) -> Servable:
        name = self.config.name
        if label is not None and (version := self.config.labels.get(label)) is None:
            raise NotFoundError(f"the model {name!r} has no version with the label {label!r}")
        if version is None and not self.available:
            raise UnavailableError(f"no version of the model {name!r} is loaded; its status says why")
        if servable := self.available.get(max(self.available) if version is None else version):
            return servable
        raise NotFoundError(f"version {version} of the model {name!r} is not loaded")

    async def update(self, new: ModelConfig | None = None) -> None:
        """Load the versions that the policy asks for, passing over broken ones, and then unload the others.

        A new configuration's labels take effect once its versions are loaded.
        """
        config = new or self.config
        try:
            sources = await asyncio.to_thread(_list_versions, config.source)
        except OSError as error:
            log.warning("%s cannot be listed, so its versions stay as they are: %s", config.source, error)
            return
        is_versioned = sources.get(1) is not config.source
        earlier, self._seen, wanted = None if new else self._seen, {}, set[int]()
        for number in sorted(sources if config.specific is None else sources.keys() & config.specific, reverse=True):
            if len(wanted) >= config.latest:
                break
            found = await asyncio.to_thread(_look_at, sources[number]) if is_versioned else _Found(sources[number])
            self._seen[number] = found
            is_new = number not in self.versions or self.versions[number].tried != found
            if is_new and (earlier is None or earlier.get(number) == found):  # or it may still be being copied
                await self._load(number, found, is_versioned)
            if number in self.available:
                wanted.add(number)
        self.config = config
        for number in self.available.keys() - wanted if wanted else ():
            self.versions[number] = Version("UNLOADING")
            self._unload(self.available.pop(number))
        ended = [number for number, each in self.versions.items() if each.state == "END" and number not in self._seen]
        for number in ended[:-_MOST_ENDED]:
            del self.versions[number]

    def retire(self) -> None:
        """Take no more requests, and free each version once its own have finished."""
        while self.available:
            self._unload(self.available.popitem()[1])

    @property
    def is_retired(self) -> bool:
        return not self.available and not self._unloading

    async def close(self) -> None:
        """Free all versions now."""
        self.retire()
        for task, servable in list(self._unloading.items()):
            task.cancel()
            await servable.close()

    async def _load(self, number: int, found: _Found, is_versioned: bool) -> None:
        name, old = self.config.name, self.available.get(number)
        version = self.versions[number] = Version("AVAILABLE" if old else "LOADING", tried=found)
        servable = Servable(name, number, found.source)
        try:
            await servable.load(self._settings)
            await warm_up(servable)
            if is_versioned and await asyncio.to_thread(_look_at, found.source) != found:
                raise UnavailableError("its files changed while it was loading")
        except BaseException as error:
            await servable.close()
            if not isinstance(error, Exception):
                version.tried = None
                raise
            version.state, version.status = "AVAILABLE" if old else "END", status_of(error, found.source)
            if not is_versioned:
                raise
            log.warning("version %d of %s is passed over until its files change: %s", number, name, error)
            return
        self.available[number], version.state = servable, "AVAILABLE"
        log.info("version %d of %s is available", number, name)
        if old:
            self._unload(old)

    def _unload(self, servable: Servable) -> None:
        async def unload() -> None:
            await servable.drain()
            await servable.close()
            if (version := self.versions.get(servable.version)) and version.state == "UNLOADING":
                version.state = "END"

        task = asyncio.create_task(unload())
        self._unloading[task] = servable
        task.add_done_callback(self._unloading.pop)


def _list_versions(source: Any) -> dict[int, Any]:
    """Return a folder's numbered versions. Anything else is its own version 1, but for a folder with no files."""
    if not isinstance(source, Path) or source.is_file():
        return {1: source}
    children = [child for child in source.iterdir() if not child.name.startswith(".")]
    numbered = [child for child in children if child.name.isdecimal() and len(child.name) <= _MOST_DIGITS]
    versions = {int(child.name): child for child in numbered if child.is_dir()}
    return versions or ({1: source} if any(child.is_file() for child in children) else {})


def _look_at(folder: Path) -> _Found:
    stamp = set()
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.stat(path := os.path.join(parent, name))
                stamp.add((path, status.st_size, status.st_mtime_ns))
    return _Found(folder, frozenset(stamp))
