"""Checkpoints: both of TensorFlow's formats are read, and the current one is written."""

from jitflow.formats.checkpoint.base import Checkpoint
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.checkpoint.reading import checkpoint_exists, open_checkpoint
from jitflow.formats.checkpoint.writing import write_checkpoint

__all__ = ["Checkpoint", "Prefix", "checkpoint_exists", "open_checkpoint", "write_checkpoint"]
