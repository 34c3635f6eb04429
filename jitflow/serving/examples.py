"""The Classify and Regress methods, which give a signature serialised `tf.train.Example`s."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.serving.signatures import Outputs, ServedSignature


async def classify(signature: ServedSignature, examples: Sequence[bytes]) -> tuple[Array, Array]:
    """Return the labels and the scores, each with a row for each example. Either may be blank."""
    outputs = await _run(signature, examples, "classify", ("classes", "scores"))
    given = [outputs[key] for key in ("classes", "scores") if key in outputs]
    shape = given[0].shape
    if len(shape) != 2 or shape[0] != len(examples) or given[-1].shape != shape:
        shapes = " and ".join(str(list(each.shape)) for each in given)
        raise InvalidArgumentError(f"classes and scores must be of one shape [{len(examples)}, classes], not {shapes}")
    labels, scores = outputs.get("classes", np.full(shape, b"", object)), outputs.get("scores", np.zeros(shape))
    if labels.dtype != object or scores.dtype == object:
        raise InvalidArgumentError("classes must be strings, and scores must be numbers")
    return labels, scores.astype(np.float32)


async def regress(signature: ServedSignature, examples: Sequence[bytes]) -> Array:
    values = (await _run(signature, examples, "regress", ("outputs",)))["outputs"]
    if values.shape not in ((len(examples),), (len(examples), 1)) or values.dtype == object:
        raise InvalidArgumentError(f"a regression must give one number for each example, not {list(values.shape)}")
    return values.astype(np.float32).ravel()


async def _run(signature: ServedSignature, examples: Sequence[bytes], verb: str, results: Sequence[str]) -> Outputs:
    spec = signature.inputs.get("inputs")
    if not spec or spec.dtype is not dtypes.string or signature.outputs.keys().isdisjoint(results):
        wanted = f"a string input 'inputs' and an output {' or '.join(map(repr, results))}"
        raise InvalidArgumentError(f"to {verb}, a signature needs {wanted}; choose another signature_name, or predict")
    if not examples:
        raise InvalidArgumentError("there are no examples")
    signature.check_keys(["inputs"])
    return await signature.call({"inputs": np.array(examples, object)})


def with_context(context: bytes, examples: Sequence[bytes], most_bytes: int) -> list[bytes]:
    """Add the context's features to each example. Joining two serialised messages merges them."""
    if len(context) * len(examples) > most_bytes:
        raise InvalidArgumentError(f"with their context, the examples exceed the limit of {most_bytes:,} bytes")
    return [context + example for example in examples]
