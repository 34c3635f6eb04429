"""The arguments that say which model, and which of its tensors, a subcommand is about."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from jitflow.build.tensor import Tensor
from jitflow.cli.inputs import read_inputs
from jitflow.errors import InvalidArgumentError
from jitflow.formats.model_files import Signature
from jitflow.graph.graph import split_tensor_name
from jitflow.model.stored import StoredModel
from jitflow.ops.matrices.panels import FORMS


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a SavedModel folder, a checkpoint with its .meta file, or a GraphDef file")
    parser.add_argument("--tags", help="which of a SavedModel's graphs, such as serve or train,gpu")
    parser.add_argument("-s", "--signature", metavar="NAME", help="default: serving_default, or the only one")
    parser.add_argument(
        "--fetch",
        metavar="NAME",
        action="append",
        default=[],
        help="an output's key or any tensor's name; repeat for more (default: all the outputs)",
    )


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="where the model runs, such as /device:GPU:0 (default: the CPU)")
    explanation = "keep large weight matrices in fewer bits, which is quicker but changes the answers a little"
    parser.add_argument("--weights", choices=list(FORMS), default="float32", help=explanation)


def add_input_arguments(parser: argparse.ArgumentParser, explanation: str) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=explanation)
    parser.add_argument("--feed", metavar="INPUT", action="append", default=[], help="an INPUT, as an option")


def select(model: StoredModel, arguments: argparse.Namespace, input_names: Iterable[str]) -> Signature:
    """Return the tensors to feed and to fetch. A name is a key of the signature if it can be, and else a tensor's."""
    signature = chosen_signature(model, arguments)
    inputs = {name: _tensor(model, name, signature.inputs, "input") for name in input_names}
    outputs = {name: _tensor(model, name, signature.outputs, "output") for name in arguments.fetch}
    return Signature(inputs, outputs or signature.outputs)


def given_inputs(model: StoredModel, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the INPUTs, by the user's names for them, and the signature's defaults for the rest."""
    signature = chosen_signature(model, arguments)
    optional = model.optional_keys(signature)

    def tensor_of(name: str) -> Tensor:
        return model.graph[_tensor(model, name, signature.inputs, "input")]

    required = [key for key in signature.inputs if key not in optional]
    values = read_inputs(arguments.inputs + arguments.feed, required or signature.inputs, tensor_of)
    return values | signature.defaults_besides(tensor_of(name).name for name in values)


def chosen_signature(model: StoredModel, arguments: argparse.Namespace) -> Signature:
    by_tensor_names = arguments.fetch and arguments.signature is None and model.default_name is None
    return model.guessed if by_tensor_names else model.signature(arguments.signature)


def _tensor(model: StoredModel, name: str, keys: Mapping[str, str], role: str) -> str:
    if name in keys:
        return model.graph._port(keys[name]).name
    if split_tensor_name(name)[0] not in model.graph:
        known = ", ".join(keys) or "none"
        raise InvalidArgumentError(f"the model has no {role} or tensor named '{name}'; its {role}s are {known}")
    return model.graph._port(name).name
