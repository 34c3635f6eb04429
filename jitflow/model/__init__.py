"""Trained models: loading them, calling them, and building them into other graphs."""

from jitflow.model.loading import load_model, load_model_sync
from jitflow.model.model import Model

__all__ = ["Model", "load_model", "load_model_sync"]
