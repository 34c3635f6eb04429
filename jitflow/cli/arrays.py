"""Arrays from the command line and from .npy, .npz and JSON files, and results back to those."""

from __future__ import annotations

import json
import os
import sys
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.formats.example import encode_example
from jitflow.formats.files import read_bytes, reading

_FILE_SUFFIXES = (".npy", ".npz", ".json")


def read_inputs(texts: Sequence[str], known_names: Collection[str]) -> dict[str, Any]:
    """Each text is NAME=VALUE, a file of named values, or the value of a model's one input."""
    inputs: dict[str, Any] = {}
    for text in texts:
        name, equals, source = text.partition("=")
        if equals and name and name[0] not in '[{"@' and not os.path.isfile(text):
            found = {name: _named_value(name, source)}
        elif not isinstance(found := _value(text), dict):
            if len(known_names) != 1:
                raise InvalidArgumentError(f"write NAME={text}, where NAME is one of: {', '.join(known_names)}")
            found = dict.fromkeys(known_names, found)
        if repeated := inputs.keys() & found.keys():
            raise InvalidArgumentError(f"the input '{repeated.pop()}' is given twice")
        inputs |= found
    return {name: _with_examples(value) for name, value in inputs.items()}


def _named_value(name: str, source: str) -> Any:
    value = _value(source)
    if not source.endswith(".npz"):
        return value
    if name not in value and len(value) != 1:
        raise InvalidArgumentError(f"{source} has no array '{name}'; it has {', '.join(value)}")
    return value[name] if name in value else next(iter(value.values()))


def _value(source: str) -> Any:
    if source == "-":
        return _json(sys.stdin.buffer.read(), "standard input")
    if source.startswith("@"):
        return read_bytes(Path(source[1:]))
    if not source.endswith(_FILE_SUFFIXES):
        return _json(
            source, f"'{source:.40}' (a value is JSON, with text in double quotes, or a .npy, .npz or .json file)"
        )
    path = Path(source)
    return _json(read_bytes(path), source) if path.suffix == ".json" else _arrays(path)


def _json(text: str | bytes, origin: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"cannot read {origin}: {error}") from None


def _arrays(path: Path) -> Array | dict[str, Array]:
    with reading(path), path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidArgumentError(f"cannot read {path} as NumPy arrays without pickles: {error}") from None


def _with_examples(value: Any) -> Any:
    """A JSON object among the values stands for a tf.train.Example."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return [encode_example(item) for item in value]
    return encode_example(value) if isinstance(value, dict) else value


def results_as_json(results: Mapping[str, Any]) -> str:
    lines = [f"  {json.dumps(key)}: {json.dumps(_plain(np.asarray(value)))}" for key, value in results.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


def _plain(array: Array) -> Any:
    dtype = dtypes.as_dtype(array.dtype)
    if dtype is dtypes.string:
        return np.vectorize(lambda text: text.decode("utf-8", "backslashreplace"), [object])(array).tolist()
    if dtype.is_complex:
        return _plain(np.stack([array.real, array.imag], -1))
    if dtype.is_floating and dtype is not dtypes.float64:
        # By way of text, so that 0.1 in float32 does not show as 0.10000000149011612.
        return array.astype(np.float32).astype(str).astype(np.float64).tolist()
    return array.tolist()


def write_results(results: Mapping[str, Any], path: Path) -> None:
    if path.suffix == ".json":
        path.write_text(results_as_json(results) + "\n", encoding="utf-8")
    elif path.suffix == ".npy":
        np.save(path, _storable(*results.values()))
    else:
        # np.savez takes names as keywords, so it could not store one named "file".
        with zipfile.ZipFile(path, "w") as archive:
            for key, value in results.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(value))


def check_output_path(path: Path, names: Collection[str]) -> None:
    if path.suffix not in _FILE_SUFFIXES:
        raise InvalidArgumentError(f"the output file must end in .npz, .npy or .json; {path} does not")
    if path.suffix == ".npy" and len(names) != 1:
        raise InvalidArgumentError(f"a .npy file holds one array: use .npz, or --fetch one of {', '.join(names)}")


def _storable(value: Any) -> Array:
    """NumPy's files hold neither objects, without pickles, nor bfloat16."""
    array = np.asarray(value)
    return array.astype({"O": "S", "V": "float32"}.get(array.dtype.kind, array.dtype), copy=False)
