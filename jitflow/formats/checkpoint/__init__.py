"""Checkpoints: both of TensorFlow's formats are read, and the current one is written."""

from __future__ import annotations

from pathlib import Path

from jitflow.errors import NotFoundError
from jitflow.formats.checkpoint.base import Checkpoint
from jitflow.formats.checkpoint.bundle import Bundle, index_file, write_checkpoint
from jitflow.formats.checkpoint.legacy import LegacyCheckpoint, legacy_files
from jitflow.formats.files import PathLike

__all__ = ["Checkpoint", "checkpoint_exists", "open_checkpoint", "write_checkpoint"]


def checkpoint_exists(prefix: Path) -> bool:
    return index_file(prefix).exists() or bool(legacy_files(prefix))


def open_checkpoint(prefix: PathLike) -> Checkpoint:
    prefix = Path(prefix)
    if index_file(prefix).exists():
        return Bundle(prefix)
    if files := legacy_files(prefix):
        return LegacyCheckpoint(prefix, files)
    raise NotFoundError(f"there is no checkpoint {prefix}: {index_file(prefix).name} is missing")
