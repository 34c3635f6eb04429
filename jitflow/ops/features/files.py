"""The one way in which ops read files. No op writes any."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from jitflow.ops.arguments import with_rank
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.static import scalar_shape


def file_contents(filename: Array, env: Environment) -> bytes:
    with_rank(filename, 0, "filename")
    name = os.fsdecode(filename.item())
    if not name or "\0" in name:
        raise InvalidArgumentError(f"{name!r} is not a file name")
    path, folder = Path(os.path.realpath(name)), env.resources.readable_folder
    if folder is not None and not path.is_relative_to(os.path.realpath(folder)):
        raise PermissionDeniedError(
            f"a loaded model may read only the files in its own folder, and {name!r} is not one"
        )
    try:
        if path.is_file():  # a pipe or a device might never end
            return path.read_bytes()
    except OSError as error:
        raise PermissionDeniedError(f"{name!r} cannot be read: {error.strerror}") from None
    raise NotFoundError(f"there is no file {name!r}")


@op("ReadFile", "filename: string -> contents: string", shape=scalar_shape, stateful=True)
def read_file(filename: Array, *, env: Environment) -> Array:
    return np.array(file_contents(filename, env), object)
