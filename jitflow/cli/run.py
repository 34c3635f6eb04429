"""Run a model once, and print its results as JSON.

An INPUT is NAME=VALUE, where NAME is a key of the signature or any tensor's name, and VALUE is one of:

  x.npy, x.npz, x.json   a file with the array
  [[1, 2]]               JSON, in which an object stands for a tf.train.Example
  @photo.jpg             a file's bytes, as one string
  some words             that text, if the input takes strings
  -                      JSON from standard input

NAME= may be left out if the model needs one input. A .npz file or a JSON object alone gives several inputs by name.
One string, for an input that takes a vector of them, is a batch of one. An input that has a default may be left out.

examples:
  jitflow run export/classifier images=batch.npy -o scores.npz
  jitflow run frozen.pb 'x=[[1, 2]]' keep_prob=1 --fetch logits:0
  jitflow run export/classifier batch.npy --jit fused --trace run.json
"""

from __future__ import annotations

import argparse
import asyncio
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jitflow.cli.progress import Progress, add_progress_argument
from jitflow.cli.results import check_output_path, results_as_json, write_results
from jitflow.cli.selection import (
    add_input_arguments,
    add_loading_arguments,
    add_model_arguments,
    chosen_signature,
    given_inputs,
    select,
)
from jitflow.display import PICTURE_SUFFIXES
from jitflow.errors import DeadlineExceededError, InvalidArgumentError, NotFoundError
from jitflow.model.initialising import check_signature
from jitflow.model.loading import start_model
from jitflow.model.stored import StoredModel
from jitflow.session.diagnostics.trace import Trace
from jitflow.session.tiers.plan import JIT_MODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, "see above")
    parser.add_argument("--target", metavar="NODE", action="append", default=[], help="also run this node")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write a .npz, .npy or .json file instead")
    parser.add_argument(
        "--jit",
        choices=JIT_MODES,
        default="auto",
        help="fused or unfused compile first, and auto does not wait (default: auto)",
    )
    add_loading_arguments(parser)
    parser.add_argument("--timeout", metavar="SECONDS", type=float, help="give up after this long")
    parser.add_argument(
        "--trace", metavar="FILE", type=Path, help="write where the time went: .json for Perfetto, or a .svg or .html"
    )
    add_progress_argument(parser)


def main(arguments: argparse.Namespace) -> None:
    for path in filter(None, [arguments.output, arguments.trace]):
        if not path.parent.is_dir():
            raise NotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    with Progress(arguments.progress) as progress:
        results = asyncio.run(_run(arguments, progress))
    if arguments.output:
        write_results(results, arguments.output)
    if arguments.json or not arguments.output:
        print(results_as_json(results))


async def _run(arguments: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    stored = StoredModel(arguments.model, arguments.tags)
    values = given_inputs(stored, arguments)
    tensors = select(stored, arguments, values)
    if not tensors.outputs and not arguments.target:
        raise InvalidArgumentError("the model has no evident outputs; name one with --fetch")
    if arguments.output:
        check_output_path(arguments.output, tensors.outputs)
    feeds = {tensors.inputs[name]: value for name, value in values.items()}
    async with await start_model(
        stored, weights=arguments.weights, device=arguments.device, jit=arguments.jit
    ) as model:
        progress.stage = "running"
        check_signature(stored, tensors, model._unset)
        trace = Trace() if arguments.trace else None
        try:
            return await model.session.run(
                dict(tensors.outputs), feeds, targets=arguments.target, timeout=arguments.timeout, trace=trace
            )
        except DeadlineExceededError as error:  # the lines after its first describe the whole state of the run
            summary = str(error).partition("\n")[0].rstrip(":")
            raise DeadlineExceededError(f"{summary}; --trace FILE shows where the time went") from None
        except InvalidArgumentError as error:
            raise InvalidArgumentError(_with_keys(str(error), chosen_signature(stored, arguments).inputs)) from None
        finally:
            if trace is not None:  # also of a run that failed or was too slow, when it is needed most
                (trace.picture() if arguments.trace.suffix in PICTURE_SUFFIXES else trace).save(arguments.trace)


def _with_keys(message: str, inputs: Mapping[str, str]) -> str:
    """Return a message with keys in place of tensor names.

    A session's errors name tensors, but the user knows the inputs by their keys.
    """
    keys = {f"'{name}'": f"'{key}'" for key, tensor in inputs.items() for name in (tensor, tensor.removesuffix(":0"))}
    return re.sub(r"'[^' ]+'", lambda quoted: keys.get(quoted[0], quoted[0]), message)
