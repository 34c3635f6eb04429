"""Checkpoints: both of TensorFlow's formats are read, and `writing` writes the current one."""

from jitflow.formats.checkpoint.base import Checkpoint
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.checkpoint.reading import checkpoint_exists, open_checkpoint

__all__ = ["Checkpoint", "Prefix", "checkpoint_exists", "open_checkpoint"]
