"""Trained models: loading them, calling them, and building them into other graphs."""

from jitflow.model.model import Model, load_model

__all__ = ["Model", "load_model"]
