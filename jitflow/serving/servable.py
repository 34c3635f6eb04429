"""One loaded version of a model."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any, Self

from jitflow.errors import FailedPreconditionError, OpError
from jitflow.model import Model, load_model
from jitflow.serving.config import Settings
from jitflow.serving.signatures import DEFAULT_SIGNATURE, FunctionSignature, ModelSignature, ServedSignature

_POLL_SECONDS = 0.02


class Servable:
    """A request holds it with `with`, from the moment that it is found, and it is not closed under one."""

    def __init__(self, name: str, version: int, source: Any) -> None:
        self.name, self.version, self.source = name, version, source
        self.signatures: dict[str, ServedSignature] = {}
        self.default_name = DEFAULT_SIGNATURE
        self._obstacles: dict[str, tuple[type[OpError], str]] = {}  # of the signatures that cannot run
        self._model: Model | None = None
        self._requests = 0

    async def load(self, settings: Settings) -> None:
        if not isinstance(self.source, Path):
            self.signatures[DEFAULT_SIGNATURE] = FunctionSignature(self.source)
            return
        model = self._model = await load_model(self.source, **settings.load_options)
        self.default_name = model._stored.default_name or DEFAULT_SIGNATURE
        names: list[str | None] = [*model.signatures]
        for name in names or [None]:
            try:
                signature = await asyncio.to_thread(ModelSignature, model, name, settings.batching)
                self.signatures[name or DEFAULT_SIGNATURE] = signature
            except OpError as error:
                self._obstacles[name or DEFAULT_SIGNATURE] = type(error), error.message
        if self._obstacles and (self.default_name in self._obstacles or not self.signatures):
            self.signature(self.default_name if self.default_name in self._obstacles else min(self._obstacles))

    def signature(self, name: str) -> ServedSignature:
        name = name or self.default_name
        if signature := self.signatures.get(name):
            return signature
        unknown = FailedPreconditionError, f"there is no signature {name!r}; there are {', '.join(self.signatures)}"
        kind, message = self._obstacles.get(name, unknown)
        raise kind(message)

    def __enter__(self) -> Self:
        self._requests += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._requests -= 1

    async def drain(self) -> None:
        """Return when no request holds it."""
        while self._requests:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def close(self) -> None:
        model, self._model, self.signatures = self._model, None, {}
        if model:
            await model.close()
