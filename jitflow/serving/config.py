"""What to serve and how: the settings, and TensorFlow Serving's configuration files."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format

from jitflow import protos
from jitflow.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from jitflow.formats.files import PathLike, as_text, read_bytes
from jitflow.protos import Message

_FUNCTION = re.compile(r"([\w.]+):(\w+)")
_NAME = re.compile(r"[^/:\x00-\x1f]+")


class Batching(NamedTuple):
    most_rows: int = 64
    delay: float = 0  # how long a call waits for others when nothing is running
    most_calls: int = sys.maxsize


@dataclass(frozen=True)
class Settings:
    batching: Batching | None
    poll_seconds: float
    config_poll_seconds: float
    timeout: float
    most_request_bytes: int
    most_requests: int
    load_options: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not (self.timeout > 0 and self.most_request_bytes > 0 and self.most_requests > 0):
            raise InvalidArgumentError("rest_api_timeout_in_ms, max_request_mb and max_requests must be above zero")


@dataclass(frozen=True)
class ModelConfig:
    name: str
    source: Any  # an absolute Path, or a function
    latest: int = 1  # how many of the newest versions to serve
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InvalidArgumentError(f"{self.name!r} cannot name a model in a URL; give a name with no / or : in it")


def require_extra(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UnimplementedError(
            f"serving needs {', '.join(missing)}; install jitflow with its extra: 'jitflow[serve]'"
        )


def model_configs(model: Any, name: str | None, config_file: PathLike | None) -> list[ModelConfig]:
    if (model is None) == (config_file is None):
        raise InvalidArgumentError("give either one model to serve, or a model_config_file")
    if config_file is not None:
        return read_model_configs(config_file)
    if isinstance(model, str) and not Path(model).exists() and (match := _FUNCTION.fullmatch(model)):
        model = _import_function(*match.groups())
    if callable(model):
        return [ModelConfig(name or model.__name__, model)]
    path = _existing(model)
    return [ModelConfig(name or (path.name if path.is_dir() else path.stem), path)]


def read_model_configs(file: PathLike) -> list[ModelConfig]:
    listed = _parse(file, protos.ModelServerConfig).model_config_list.config
    names = [each.name for each in listed]
    if not names:
        raise InvalidArgumentError(f"{file} lists no models in a model_config_list")
    if len(set(names)) < len(names):
        raise InvalidArgumentError(f"{file} gives two models one name")
    return list(map(_model_config, listed))


def read_batching(file: PathLike | None) -> Batching:
    if file is None:
        return Batching()
    given = _parse(file, protos.BatchingParameters)
    if given.pad_variable_length_inputs:
        raise UnimplementedError(f"{file}: pad_variable_length_inputs can change answers, so jitflow does not take it")
    rows = given.max_batch_size.value if given.HasField("max_batch_size") else Batching().most_rows
    batches = given.max_enqueued_batches.value if given.HasField("max_enqueued_batches") else sys.maxsize
    if min(rows, batches) < 1 or given.batch_timeout_micros.value < 0:
        raise InvalidArgumentError(f"{file}: sizes must be at least 1, and the timeout cannot be negative")
    return Batching(rows, given.batch_timeout_micros.value / 1e6, rows * batches)


def _model_config(given: Message) -> ModelConfig:
    if not given.base_path:
        raise InvalidArgumentError(f"the model {given.name!r} has no base_path")
    policy = given.model_version_policy
    specific = frozenset(policy.specific.versions) if policy.HasField("specific") else None
    latest = max(policy.latest.num_versions, 1) if specific is None and not policy.HasField("all") else sys.maxsize
    return ModelConfig(given.name, _existing(given.base_path), latest, specific, dict(given.version_labels))


def _existing(text: PathLike) -> Path:
    if "://" in str(text):
        raise UnimplementedError(f"{text} is not a local path; copy the model here, or mount its store")
    if not (path := Path(text).expanduser().absolute()).exists():
        raise NotFoundError(f"{text} does not exist")
    return path.resolve() if path.name in ("", "..") else path


def _parse(file: PathLike, message_class: Any) -> Message:
    """Parse a text protocol buffer. An unknown field is an error, since it may be a misspelt one."""
    if (text := as_text(read_bytes(Path(file).expanduser()))) is None:
        raise InvalidArgumentError(f"{file} is not text")
    try:
        return text_format.Parse(text, message_class())
    except text_format.ParseError as error:
        raise InvalidArgumentError(f"{file}: {error}") from None


def _import_function(module: str, name: str) -> Any:
    try:
        function = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise NotFoundError(f"{module}:{name} is neither a path nor a function: {error}") from None
    if not callable(function):
        raise NotFoundError(f"the module {module} has no function {name}")
    return function
