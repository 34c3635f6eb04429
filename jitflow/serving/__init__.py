"""Serves models and functions with TensorFlow Serving's protocols. It needs the `serve` extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitflow.formats.files import PathLike
    from jitflow.serving.rest import RestApp

__all__ = ["app"]


def app(
    model: Any = None,
    *,
    model_name: str | None = None,
    model_config_file: PathLike | None = None,
    model_config_file_poll_wait_seconds: float = 0,
    file_system_poll_wait_seconds: float = 1,
    enable_batching: bool = True,
    batching_parameters_file: PathLike | None = None,
    rest_api_timeout_in_ms: float = 30_000,
    max_request_mb: float = 32,
    max_requests: int = 1024,
    **load_options: Any,
) -> RestApp:
    """Return the REST API of `jitflow serve` as an ASGI application. The options are that command's flags.

    `model` is a path, a `@jf.function`, or the text "module:function". Other options go to `load_model`. The models
    load when the application's lifespan begins or at its first request; `async with` it to load and to free them.
    """
    from jitflow.serving.config import Settings, model_configs, read_batching, require_extra

    require_extra("jiter", "orjson", "prometheus_client")
    from jitflow.serving.repository import Repository
    from jitflow.serving.rest import RestApp

    settings = Settings(
        read_batching(batching_parameters_file) if enable_batching else None,
        file_system_poll_wait_seconds,
        model_config_file_poll_wait_seconds,
        rest_api_timeout_in_ms / 1000,
        int(max_request_mb * 2**20),
        max_requests,
        load_options,
    )
    return RestApp(Repository(model_configs(model, model_name, model_config_file), model_config_file, settings))


def __dir__() -> list[str]:
    return __all__
