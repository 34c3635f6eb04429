"""A model's inputs, from the command line and from .npy, .npz and JSON files."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.tensor import Tensor
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.formats.example import encode_example

FILE_SUFFIXES = (".npy", ".npz", ".json")
_JSON_OPENINGS = ("[", "{", '"')
_UNNAMED_ARRAY = "arr_0"  # what np.savez calls one


def read_inputs(texts: Sequence[str], keys: Collection[str], tensor_of: Callable[[str], Tensor]) -> dict[str, Any]:
    """Return the inputs by key.

    Each text is NAME=VALUE, a file of named values, or the value for the only one of `keys`.
    """
    inputs: dict[str, Any] = {}
    for text in texts:
        for name, value in _named_values(text, keys, tensor_of).items():
            if any(tensor_of(name) is tensor_of(earlier) for earlier in inputs):
                raise InvalidArgumentError(f"the input '{name}' is given twice")
            inputs[name] = _as_strings(value, tensor_of(name)) if _takes_strings(tensor_of(name)) else value
    return inputs


def _named_values(text: str, keys: Collection[str], tensor_of: Callable[[str], Tensor]) -> dict[str, Any]:
    name, equals, source = text.partition("=")
    if equals and name and not name.startswith((*_JSON_OPENINGS, "@")) and not os.path.isfile(text):
        return {name: _named_value(name, source, _takes_strings(tensor_of(name)))}
    only = next(iter(keys)) if len(keys) == 1 else None
    value = _value(text, only is not None and _takes_strings(tensor_of(only)))
    if isinstance(value, dict) and list(value) != [_UNNAMED_ARRAY]:
        return value
    if only is None:
        raise InvalidArgumentError(f"write NAME={text:.60}, where NAME is one of: {', '.join(keys) or 'its tensors'}")
    return {only: value[_UNNAMED_ARRAY] if isinstance(value, dict) else value}


def _named_value(name: str, source: str, takes_strings: bool) -> Any:
    value = _value(source, takes_strings)
    if not isinstance(value, dict) or (takes_strings and _suffix(source) != ".npz"):
        return value
    if name not in value and len(value) != 1:
        raise InvalidArgumentError(f"{source:.60} has no array '{name}'; it has {', '.join(value) or 'none'}")
    return value[name] if name in value else next(iter(value.values()))


def _value(source: str, takes_strings: bool) -> Any:
    if source == "-":
        return _json(sys.stdin.buffer.read() if sys.stdin else b"", "standard input")
    if source.startswith("@"):
        return Path(source[1:]).expanduser().read_bytes()
    if suffix := _suffix(source):
        path = Path(source).expanduser()
        return _json(path.read_bytes(), source) if suffix == ".json" else _arrays(path)
    if not takes_strings or source.startswith(_JSON_OPENINGS):
        forms = 'JSON such as [1, 2] or ["a"], quoted for the shell, or a .npy, .npz or .json file'
        return _json(source, f"'{source:.40}' (a value is {forms})")
    if os.path.isfile(source):
        raise InvalidArgumentError(f"{source} is a file: write @{source} for its bytes, or '\"{source}\"' for its name")
    return os.fsencode(source)


def _suffix(source: str) -> str:
    return next((suffix for suffix in FILE_SUFFIXES if source.lower().endswith(suffix)), "")


def _json(text: str | bytes, origin: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"cannot read {origin}: {error}") from None


def _arrays(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # NumPy passes on whatever zipfile, zlib or Python's parser make of a bad file
            raise InvalidArgumentError(f"cannot read {path} as NumPy arrays without pickles: {error}") from None


def _takes_strings(tensor: Tensor) -> bool:
    return tensor.dtype is dtypes.string


def _as_strings(value: Any, tensor: Tensor) -> Any:
    """Return a value for a string input.

    A JSON object stands for a tf.train.Example, and a lone string for a batch of one.
    """
    if isinstance(value, list):
        return [encode_example(item) if isinstance(item, dict) else item for item in value]
    value = encode_example(value) if isinstance(value, dict) else value
    return [value] if isinstance(value, str | bytes) and tensor.ndim == 1 else value
