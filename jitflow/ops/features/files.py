"""The one way in which ops read files. No op writes any."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from jitflow.ops.arguments import with_rank
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.static import scalar_shape


def confined_path(name: str, folders: Iterable[str | Path]) -> Path:
    """Return the path that `name` leads to through any links, which must lie inside each of `folders`."""
    if not name or "\0" in name:
        raise InvalidArgumentError(f"{name!r} is not a file name")
    path = Path(os.path.realpath(name))
    if not all(map(path.is_relative_to, folders)):
        raise PermissionDeniedError(
            f"a loaded model may read only the files in its own folder, and {name!r} is not one"
        )
    return path


def file_contents(filename: Array, env: Environment) -> bytes:
    """Return a file's bytes. An op that calls this must be listed in `FILE_NAME_INPUTS`, or models are not confined."""
    with_rank(filename, 0, "filename")
    name, session_folder = os.fsdecode(filename.item()), env.resources.readable_folder
    return read_confined(name, [*env.readable_folders, *([session_folder] if session_folder else [])])


def read_confined(name: str, folders: Iterable[str | Path]) -> bytes:
    """Return the bytes of a file, which must lie inside each of `folders`."""
    path = confined_path(name, folders)
    try:
        if path.is_file():  # a pipe or a device might never end
            return path.read_bytes()
    except OSError as error:
        raise PermissionDeniedError(f"{name!r} cannot be read: {error.strerror}") from None
    raise NotFoundError(f"there is no file {name!r}")


@op("ReadFile", "filename: string -> contents: string", shape=scalar_shape, stateful=True, file_name_input=0)
def read_file(filename: Array, *, env: Environment) -> Array:
    return np.array(file_contents(filename, env), object)
