"""Opens a checkpoint of either format."""

from __future__ import annotations

from jitflow.errors import NotFoundError
from jitflow.formats.checkpoint.base import Checkpoint
from jitflow.formats.checkpoint.bundle import Bundle
from jitflow.formats.checkpoint.legacy import LegacyCheckpoint, legacy_files
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.files import PathLike
from jitflow.storage.atomic import read_consistently


def checkpoint_exists(prefix: Prefix) -> bool:
    return prefix.index.exists() or bool(legacy_files(prefix))


def open_checkpoint(prefix: Prefix | PathLike) -> Checkpoint:
    """Open a checkpoint, which then stays as it is even if its files are replaced."""
    prefix = Prefix.of(prefix)
    if prefix.index.exists():
        return read_consistently([prefix.index], lambda: Bundle(prefix))
    if files := legacy_files(prefix):
        return LegacyCheckpoint(prefix, files)
    raise NotFoundError(f"there is no checkpoint {prefix}: {prefix.index.name} is missing")
