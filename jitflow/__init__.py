"""Run TensorFlow dataflow graphs on a compiled executor under asyncio."""

from jitflow import errors
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.build.variables import Variable

__all__ = ["Graph", "Tensor", "Variable", "errors"]
