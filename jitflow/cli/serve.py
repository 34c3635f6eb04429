"""Serve a model or a function over TensorFlow Serving's REST and gRPC APIs.

A folder of numbered versions is watched, and a new version takes over once it is warm. The flags are TensorFlow
Serving's; any other of its flags is refused. It needs the `serve` extra.

examples:
  jitflow serve export/classifier
  jitflow serve --model_name=classifier --model_base_path=/models/classifier --host 0.0.0.0
  jitflow serve my_module:my_function
"""

from __future__ import annotations

import argparse
import json
import logging
import sys

from jitflow.display import printable
from jitflow.errors import InvalidArgumentError

_APP_FLAGS = {  # the options of `jitflow.serving.app`, which has their defaults
    "model_name": (str, "default: the path's stem, or the function's name"),
    "model_config_file": (str, "a ModelServerConfig in text form, for several models, version policies and labels"),
    "model_config_file_poll_wait_seconds": (float, "how often that file is read again (default: never)"),
    "file_system_poll_wait_seconds": (float, "how often to look for new versions (default: 1; 0 for never)"),
    "batching_parameters_file": (str, "BatchingParameters in text form"),
    "rest_api_timeout_in_ms": (float, "default: 30000"),
    "max_request_mb": (float, "the largest body or message (default: 32)"),
    "max_requests": (int, "how many may be under way at once (default: 1024)"),
    "threads": (int, "for each model (default: one for each core)"),
    "device": (str, "where the model runs, such as /device:GPU:0 (default: the CPU)"),
    "weights": (str, "float32, bfloat16 or int8: the form of large weight matrices (default: float32)"),
    "jit": (str, "auto, fused, unfused or off (default: auto)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.add_argument("path", nargs="?", help="anything that load_model takes, or MODULE:FUNCTION")
    parser.add_argument("--model_base_path", metavar="PATH", help="the same, as TensorFlow Serving's flag")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1; 0.0.0.0 lets other machines in")
    parser.add_argument("--rest_api_port", type=_port, default=8501, metavar="PORT", help="default: 8501; 0 for none")
    parser.add_argument("--port", type=_port, default=8500, help="gRPC's (default: 8500; 0 for none)")
    parser.add_argument("--enable_batching", type=_boolean, nargs="?", const=True, default=True, metavar="true|false")
    parser.add_argument("--saved_model_tags", "--tags", dest="tags", help="which of a SavedModel's graphs")
    for name, (kind, explanation) in _APP_FLAGS.items():
        parser.add_argument(f"--{name}", type=kind, metavar="TEXT" if kind is str else "N", help=explanation)


def main(arguments: argparse.Namespace) -> None:
    from jitflow.serving import app
    from jitflow.serving.config import require_extra

    require_extra("uvicorn", "uvloop", "httptools", *(["grpc", "grpc_health"] if arguments.port else []))
    if arguments.path and arguments.model_base_path:
        raise InvalidArgumentError("give the model either as PATH or as --model_base_path")
    if arguments.port == arguments.rest_api_port:
        raise InvalidArgumentError("--port and --rest_api_port must differ, and cannot both be 0")
    options = {name: value for name in [*_APP_FLAGS, "tags"] if (value := getattr(arguments, name)) is not None}
    model = arguments.path or arguments.model_base_path
    if arguments.model_config_file and not arguments.path:
        model = None  # TensorFlow Serving's container always passes --model_base_path, and the file overrides it
    if model and ":" in model:
        sys.path.insert(0, "")  # a module is looked for in the working folder, as under `python -m`
    application = app(model, enable_batching=arguments.enable_batching, **options)

    import uvloop

    from jitflow.serving.server import Addresses, describe_start, serve

    addresses = Addresses(arguments.host, arguments.rest_api_port, arguments.port)

    def announce() -> None:
        if arguments.json:
            print(json.dumps(addresses._asdict() | {"models": list(application._repository.models)}), flush=True)
        else:
            print("\n".join(map(printable, describe_start(application._repository, addresses))), flush=True)

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("jitflow.serving").setLevel(logging.INFO)
    uvloop.run(serve(application, addresses, announce))


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "1")
