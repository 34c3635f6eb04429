"""Run a model once, and print its results as JSON.

An INPUT is NAME=VALUE, where NAME is a key of the signature or any tensor's name, and VALUE is one of:

  x.npy, x.npz, x.json   a file with the array
  [[1, 2]]               JSON, in which an object stands for a tf.train.Example
  @photo.jpg             a file's bytes, as one string
  -                      JSON from standard input

NAME= may be left out if the model has one input. A .npz file or a JSON object alone gives several inputs by name.

examples:
  jitflow run export/classifier images=batch.npy -o scores.npz
  jitflow run frozen.pb 'x=[[1, 2]]' keep_prob=1 --fetch logits:0
  jitflow run export/classifier batch.npy --jit fused --trace run.json
"""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path
from typing import Any

from jitflow.cli.arrays import check_output_path, read_inputs, results_as_json, write_results
from jitflow.cli.progress import Progress, add_progress_argument
from jitflow.cli.selection import add_model_arguments, chosen_signature, select
from jitflow.display import PICTURE_SUFFIXES
from jitflow.errors import InvalidArgumentError, NotFoundError
from jitflow.model.model import start_model
from jitflow.model.stored import StoredModel
from jitflow.session.plan import JIT_MODES
from jitflow.session.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="see above")
    parser.add_argument("--feed", metavar="INPUT", action="append", default=[], help="an INPUT, as an option")
    parser.add_argument("--target", metavar="NODE", action="append", default=[], help="also run this node")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write a .npz, .npy or .json file instead")
    parser.add_argument(
        "--jit",
        choices=JIT_MODES,
        default="auto",
        help="fused or unfused compile first, and auto does not wait (default: auto)",
    )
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
    values = read_inputs(arguments.inputs + arguments.feed, chosen_signature(stored, arguments).inputs)
    tensors = select(stored, arguments, values)
    if not tensors.outputs and not arguments.target:
        raise InvalidArgumentError("the model has no evident outputs; name one with --fetch")
    if arguments.output:
        check_output_path(arguments.output, tensors.outputs)
    feeds = {tensors.inputs[name]: value for name, value in values.items()}
    async with await start_model(stored, jit=arguments.jit) as model:
        progress.stage = "running"
        trace = Trace() if arguments.trace else None
        try:
            return await model.session.run(
                dict(tensors.outputs), feeds, targets=arguments.target, timeout=arguments.timeout, trace=trace
            )
        finally:
            if trace is not None:  # also of a run that failed or was too slow, when it is needed most
                (trace.picture() if arguments.trace.suffix in PICTURE_SUFFIXES else trace).save(arguments.trace)
