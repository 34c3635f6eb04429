"""Regenerate docs/ops.md from the op definitions and the native kernels, or write it to the path given."""

import sys
from collections import defaultdict
from pathlib import Path

from onnx import defs

from jitflow.formats.onnx.models import OLDEST_OPSET
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.kernels.choice import all_selectors
from jitflow.ops.composite import CompositeDef
from jitflow.ops.definition import OpDef
from jitflow.ops.onnx.table import NEWEST_OPSET, all_mappings
from jitflow.ops.registry import all_ops
from jitflow.sched.compiled import layout
from jitflow.sched.tables import kind_of

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"

ONNX = """
## ONNX operators

These are the operators that [ONNX models](onnx.md) may use, in every opset from {oldest} to {newest}.

| how | operators |
| --- | --- |
{rows}
"""

INTRODUCTION = """\
# Ops

jitflow defines {count} ops, with TensorFlow's names, inputs, attrs and defaults. {native} of them are native.

| column | meaning |
| --- | --- |
| native | Runs as machine code, in a kernel, as simpler ops or in the executor itself. A dtype, layout or rank that \
the kernel does not cover falls to the op's NumPy kernel, with the same result. |
| Python | Runs in Python, mostly on NumPy. Each call holds the GIL and costs tens of microseconds. |

`session.explain` says which way each node of a plan runs. An op that is not listed fails only the runs that need it,
and `Session(..., ops=[...])` can supply it.

`python tools/document_ops.py` writes this page.
"""


def is_native(definition: OpDef) -> bool:
    node = Node(DataflowGraph(), 0, "probe", definition.name, definition.defaults, definition, None)
    return isinstance(definition, CompositeDef) or kind_of(node) != layout.KERNEL or definition.name in all_selectors()


def families() -> dict[str, dict[str, list[OpDef]]]:
    """The ops that graphs may hold, by package and module. Those whose names start with `_` are made by passes."""
    found: dict[str, dict[str, list[OpDef]]] = defaultdict(lambda: defaultdict(list))
    for name, definition in sorted(all_ops().items()):
        module = definition.kernel.__module__
        if module.startswith("jitflow.ops.") and not name.startswith("_"):
            package, _, topic = module.removeprefix("jitflow.ops.").rpartition(".")
            found[package or "general"][topic.replace("_", " ")].append(definition)
    return found


def onnx_section() -> str:
    mappings, schemas = all_mappings(), {schema.name: schema for schema in defs.get_all_schemas() if not schema.domain}
    standard = {name: each for name, each in schemas.items() if name not in {*mappings, "Constant"}}
    bodies = [name for name, each in standard.items() if each.has_function or each.has_context_dependent_function]
    groups = {"mapped to the ops above": ["Constant", *(name for name in mappings if "." not in name)]}
    groups["expanded by ONNX's own function bodies"] = bodies
    for name in mappings:
        domain, _, operator = name.rpartition(".")
        if domain:
            groups.setdefault(f"mapped, of the domain `{domain}`", []).append(operator)
    groups["lacking, of the default domain"] = [name for name in standard if name not in bodies]
    rows = "\n".join(f"| {how} | {', '.join(sorted(names))} |" for how, names in groups.items())
    return ONNX.format(oldest=OLDEST_OPSET, newest=NEWEST_OPSET, rows=rows)


def page() -> str:
    lines, native_count, count = [], 0, 0
    for package, topics in sorted(families().items()):
        lines += ["", f"## {package.capitalize()}", "", "| family | native | Python |", "| --- | --- | --- |"]
        for topic, definitions in sorted(topics.items()):
            native = [each.name for each in definitions if is_native(each)]
            others = [each.name for each in definitions if each.name not in native]
            lines.append(f"| {topic} | {', '.join(native)} | {', '.join(others)} |")
            native_count, count = native_count + len(native), count + len(definitions)
    return INTRODUCTION.format(count=count, native=native_count) + "\n".join(lines) + "\n" + onnx_section()


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else PAGE).write_text(page())
