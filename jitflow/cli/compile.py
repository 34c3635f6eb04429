"""Fill the cache with a model's compiled code, without running it.

Give example INPUTs, as to `jitflow run`, or their shapes with --shape, to compile code that is specialised to them.
Without either, each signature is compiled for the shapes that it declares, and for any others. The code suits only
CPUs with this one's features, so compile on the kind of machine that will serve.

examples:
  jitflow compile export/classifier
  jitflow compile export/classifier --shape images=8,28,28
"""

from __future__ import annotations

import argparse
import asyncio
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jitflow.cli.cache import report
from jitflow.cli.progress import Progress, add_progress_argument
from jitflow.cli.selection import (
    add_input_arguments,
    add_loading_arguments,
    add_model_arguments,
    chosen_signature,
    given_inputs,
    select,
)
from jitflow.errors import FailedPreconditionError, FallbackWarning
from jitflow.formats.model_files import Signature
from jitflow.model.description import needed_graph
from jitflow.model.loading import start_model
from jitflow.model.stored import StoredModel
from jitflow.passes.unsupported import describe_unsupported

_MOST_ELEMENTS = 1 << 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, "example inputs; see `jitflow run --help`")
    parser.add_argument(
        "--shape", metavar="NAME=8,28,28", type=_named_shape, action="append", default=[], help="an input's shape"
    )
    add_loading_arguments(parser)
    add_progress_argument(parser)


def main(arguments: argparse.Namespace) -> None:
    with warnings.catch_warnings(action="error", category=FallbackWarning), Progress(arguments.progress) as progress:
        try:
            asyncio.run(_compile(arguments, progress))
        except FallbackWarning as warning:
            raise FailedPreconditionError(str(warning)) from None
    report(arguments.json)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace(",", " ").split()
    if not name or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected a name and sizes, such as x=8,28,28, not {text!r}")
    if math.prod(max(int(part), 1) for part in parts) > _MOST_ELEMENTS:
        raise argparse.ArgumentTypeError(f"no array can have the shape in {text!r}")
    return name, tuple(map(int, parts))


async def _compile(arguments: argparse.Namespace, progress: Progress) -> None:
    stored = StoredModel(arguments.model, arguments.tags)
    values: dict[str, Any] = {}
    if arguments.inputs or arguments.feed or arguments.shape:
        values = given_inputs(stored, arguments)
        signatures = [select(stored, arguments, [*values, *dict(arguments.shape)])]
    else:
        signatures = list(stored.signatures.values()) or [stored.guessed]
        if arguments.fetch or arguments.signature:
            chosen = chosen_signature(stored, arguments)
            signatures = [replace(chosen, outputs=select(stored, arguments, ()).outputs)]
        signatures = [each for signature in signatures for each in _with_and_without_optional(stored, signature)]
    async with await start_model(stored, weights=arguments.weights, device=arguments.device) as model:
        for number, signature in enumerate(signatures, 1):
            progress.stage = f"compiling signature {number} of {len(signatures)}"
            await _compile_signature(model.session, signature, values, dict(arguments.shape))


def _with_and_without_optional(stored: StoredModel, signature: Signature) -> list[Signature]:
    """Return the signatures to compile. A call that leaves out a `PlaceholderWithDefault` has a plan of its own."""
    unfed = stored.optional_keys(signature) - signature.defaults.keys()
    shorter = replace(signature, inputs={key: name for key, name in signature.inputs.items() if key not in unfed})
    if not unfed or describe_unsupported(needed_graph(stored, shorter)):
        return [signature]
    return [signature, shorter]


async def _compile_signature(
    session: Any, signature: Signature, values: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> None:
    function = session.make_callable(dict(signature.outputs), dict(signature.inputs))
    examples = dict(values)
    for key, spec in function.inputs.items():
        shape = shapes.get(key, spec.shape)
        if key not in examples and shape is not None and None not in shape:
            examples[key] = np.full(shape, 0 if spec.dtype.itemsize else b"", spec.dtype)
    await function._warm_up_for_any_shape()
    if len(examples) == len(signature.inputs):
        await function.warm_up(**examples)
