"""Optimisers, which update variables in place."""

from jitflow.autodiff.optimizers import SGD, Adam, Optimizer

__all__ = ["SGD", "Adam", "Optimizer"]
