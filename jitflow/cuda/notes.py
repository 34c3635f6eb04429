"""Says which of a GPU's nodes fall back to the host or to a slow kernel, and why."""

from __future__ import annotations

import warnings

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.launchers.table import LAUNCHERS
from jitflow.cuda.libraries import loading
from jitflow.cuda.residence import Residence, note
from jitflow.errors import FallbackWarning
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.neural.epilogues import PREFIX

_PACKAGES = {"cublasLt": "cuBLAS (nvidia-cublas)", "cudnn": "cuDNN (nvidia-cudnn-cu13)"}
_ENDS = ("_Arg", "_Retval", "_Send", "_Recv", "VarHandleOp", "Assert")


def note_fallbacks(order: list[Node]) -> None:
    residence = Residence(order)
    launched, routing = set(residence.launched), set(residence.routing)
    for node in order:
        launcher = LAUNCHERS.get(node.op.removeprefix(PREFIX))
        if node in launched:
            if launcher and launcher.library and not IS_SIMULATED and not loading.find(launcher.library):
                text = f"{_PACKAGES[launcher.library]} is not installed, so a much slower kernel is used"
                note(node, text)
                warnings.warn(f"{text}: install jitflow's `cuda` extra", FallbackWarning, stacklevel=1)
        elif node not in routing and node.op not in _ENDS and not node._is_control_flow:
            ports = [*node.inputs, *(Port(node, slot) for slot in range(len(node._output_types)))]
            has_data = any(port in residence.on_gpu or (port.dtype and port.dtype.is_floating) for port in ports)
            if has_data and node._node_class not in (NodeClass.CONSTANT, NodeClass.IDENTITY):
                note(node, f"on the host, as {residence.obstacle(node) or 'its operands are there'}")
