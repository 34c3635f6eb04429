"""All the served models, the tasks that watch their files, and what the two protocols share."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Coroutine, Iterable
from typing import Any

from jitflow.errors import NotFoundError, OpError, UnavailableError
from jitflow.formats.files import PathLike
from jitflow.serving.config import ModelConfig, Settings, read_model_configs
from jitflow.serving.metrics import Metrics
from jitflow.serving.servable import Servable
from jitflow.serving.status import log
from jitflow.serving.versions import ServedModel, Version


class Repository:
    def __init__(self, configs: Iterable[ModelConfig], config_file: PathLike | None, settings: Settings) -> None:
        self.settings, self._config_file = settings, config_file
        self.models = {config.name: ServedModel(config, settings) for config in configs}
        self.metrics = Metrics()
        self.has_started = False
        self._requests = 0
        self._starting: asyncio.Task[None] | None = None
        self._watchers: dict[ServedModel | None, asyncio.Task[None]] = {}  # that of None watches the configuration
        self._retired: list[ServedModel] = []

    @property
    def is_ready(self) -> bool:
        return self.has_started and all(model.available for model in self.models.values())

    def start(self) -> asyncio.Task[None]:
        """Begin to load the models, if that has not begun. The task fails if one that has no versions is broken."""
        self._starting = self._starting or _detached(self._start())
        return self._starting

    async def started(self) -> None:
        """Wait for the first attempt to load the models."""
        await asyncio.wait([self.start()])

    async def close(self) -> None:
        tasks = [*self._watchers.values(), *filter(None, [self._starting])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for model in [*self.models.values(), *self._retired]:
            await model.close()

    def model(self, name: str) -> ServedModel:
        if model := self.models.get(name):
            return model
        raise NotFoundError(f"there is no model {name!r}")

    def servable(self, name: str, version: int | None, label: str | None) -> Servable:
        return self.model(name).servable(version, label)

    def statuses(self, name: str, version: int | None, label: str | None) -> list[tuple[int, Version]]:
        """Return the versions of a model that are or were known, newest first, or only the one asked for."""
        model = self.model(name)
        version = version if label is None else model.servable(label=label).version
        if version is not None and version not in model.versions:
            raise NotFoundError(f"the model {name!r} has no version {version}")
        return [
            (number, model.versions[number]) for number in sorted(model.versions)[::-1] if version in (None, number)
        ]

    def __enter__(self) -> None:
        """Admit a request for the length of a `with` block."""
        if self._requests >= self.settings.most_requests:
            raise UnavailableError(f"the server is at its limit of {self._requests} requests; try again")
        self._requests += 1

    def __exit__(self, *_: object) -> None:
        self._requests -= 1

    def metrics_text(self) -> bytes:
        versions = {name: len(model.available) for name, model in self.models.items()}
        return self.metrics.text(self._requests, versions)

    async def _start(self) -> None:
        try:
            for model in self.models.values():
                await model.update()
                self._watch(model)
            if self._config_file and self.settings.config_poll_seconds > 0:
                self._watchers[None] = _detached(self._poll_config(self._config_file))
        finally:
            self.has_started = True

    def _watch(self, model: ServedModel) -> None:
        async def poll() -> None:
            while True:
                await asyncio.sleep(self.settings.poll_seconds)
                await _update(model)

        if self.settings.poll_seconds > 0:
            self._watchers[model] = _detached(poll())

    async def _poll_config(self, file: PathLike) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(self.settings.config_poll_seconds)
            try:
                await self._reconfigure(await asyncio.to_thread(read_model_configs, file))
                complaint = ""
            except OpError as error:
                if error.message != complaint:
                    log.warning("the models stay as they are: %s", complaint := error.message)

    async def _reconfigure(self, configs: list[ModelConfig]) -> None:
        for config in configs:
            old = self.models.get(config.name)
            if old and old.config == config:
                continue
            model = old or ServedModel(config, self.settings)
            await self._stop_watching(model)
            self._retired.append(model)  # so that closing finds it while it loads
            await _update(model, config)
            self._retired.remove(model)
            self.models[config.name] = model
            self._watch(model)
        for name in self.models.keys() - {config.name for config in configs}:
            self._retired.append(model := self.models.pop(name))
            await self._stop_watching(model)
            model.retire()
        self._retired = [model for model in self._retired if not model.is_retired]

    async def _stop_watching(self, model: ServedModel) -> None:
        if watcher := self._watchers.pop(model, None):
            watcher.cancel()
            await asyncio.wait([watcher])


async def _update(model: ServedModel, config: ModelConfig | None = None) -> None:
    try:
        await model.update(config)
    except Exception as error:
        log.warning("%s cannot be loaded: %s", model.config.name, error)


def _detached(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a task that does not see the context variables of the request that happened to start it."""
    return asyncio.create_task(work, context=contextvars.Context())
