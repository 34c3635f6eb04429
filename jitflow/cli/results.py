"""A run's results as JSON, or in .npy, .npz and JSON files."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

import numpy as np

from jitflow import dtypes
from jitflow.cli.inputs import FILE_SUFFIXES
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.storage.atomic import replacing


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
    with replacing(path) as file:
        if path.suffix == ".json":
            file.write(f"{results_as_json(results)}\n".encode())
        elif path.suffix == ".npy":
            # Given a real file, NumPy writes through C's stdio, which needs to seek and can miss a full disk.
            np.save(cast(BinaryIO, SimpleNamespace(write=file.write)), _storable(*results.values()))
        else:
            # np.savez takes names as keywords, so it could not store one named "file".
            with zipfile.ZipFile(file, "w") as archive:
                for key, value in results.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, _storable(value))


def check_output_path(path: Path, names: Collection[str]) -> None:
    if path.suffix not in FILE_SUFFIXES:
        raise InvalidArgumentError(f"the output file must end in .npz, .npy or .json; {path} does not")
    if path.suffix == ".npy" and len(names) != 1:
        raise InvalidArgumentError(f"a .npy file holds one array: use .npz, or --fetch one of {', '.join(names)}")


def _storable(value: Any) -> Array:
    """Return an array in a form that can be saved.

    NumPy's files hold neither objects, without pickles, nor bfloat16.
    """
    array = np.asarray(value)
    return array.astype({"O": "S", "V": "float32"}.get(array.dtype.kind, array.dtype), copy=False)
