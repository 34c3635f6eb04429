"""Describe a model: its signatures or likely inputs and outputs, its variables, and what a run of it lacks.

With --fetch or --feed, also list all the ops and feeds which that run would lack.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence

from jitflow.cli.selection import add_model_arguments, select
from jitflow.errors import OpError
from jitflow.formats.kinds import Kind
from jitflow.formats.model_files import Signature
from jitflow.graph.inference import infer_statics, static_of
from jitflow.model.restoring import VARIABLE_OPS, read_state
from jitflow.model.stored import StoredModel
from jitflow.ops.static import element_count, shape_text
from jitflow.passes.lacks import find_lacks
from jitflow.passes.prune import Request

_KIND_NAMES = {Kind.GRAPH_DEF: "GraphDef", Kind.META_GRAPH: "checkpoint", Kind.SAVED_MODEL: "SavedModel"}
_MOST_VARIABLES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--feed", metavar="NAME", action="append", default=[], help="a tensor that the run is given")
    parser.add_argument(
        "--all", action="store_true", help=f"list every variable, not the first {_MOST_VARIABLES_SHOWN}"
    )


def main(arguments: argparse.Namespace) -> None:
    model = StoredModel(arguments.model, arguments.tags)
    sections = [list(_overview(model))]
    if arguments.fetch or arguments.feed:
        sections.append(["This run", *_interface(model, select(model, arguments, arguments.feed))])
    elif model.signatures or arguments.signature:
        for name in [arguments.signature] if arguments.signature else model.signatures:
            sections.append([f"Signature {name}", *_interface(model, model.signature(name))])
    else:
        sections.append(["No signature; likely inputs and outputs", *_interface(model, model.guessed)])
    sections.append(list(_variables(model, None if arguments.all else _MOST_VARIABLES_SHOWN)))
    print("\n\n".join("\n".join(map(_printable, lines)) for lines in sections if lines))


def _overview(model: StoredModel) -> Iterator[str]:
    files, graph = model.files, model.graph
    yield f"{files.graph_file}: {_KIND_NAMES[files.kind]}"
    yield f"  {graph.node_count:,} nodes, {len(graph.library.loaders):,} functions"
    if any(files.all_tags):
        others = [",".join(tags) for tags in files.all_tags if tags != files.tags]
        yield f"  tags: {','.join(files.tags)}" + (f" (--tags can also be: {'; '.join(others)})" if others else "")
    if files.assets:
        yield f"  assets: {', '.join(dict.fromkeys(path.name for path in files.assets.values()))}"
    if files.init_ops:
        flat = model.flattened(Request(tuple(files.assets), targets=files.init_ops))
        yield from (f"  loading lacks {line}" for line in find_lacks(flat).lines())


def _interface(model: StoredModel, signature: Signature) -> list[str]:
    try:
        flat = model.flattened(Request(tuple(signature.inputs.values()), tuple(signature.outputs.values())))
    except OpError as error:
        return [f"  cannot run: {error}"]
    infer_statics(flat, {node.name: node.attrs["shape"].dims for node in flat.nodes if node.op in VARIABLE_OPS})
    ends = {(node.op, node.attrs["index"]): node for node in flat.nodes if node.op in ("_Arg", "_Retval")}
    rows = []
    for role, op, names in [("input", "_Arg", signature.inputs), ("output", "_Retval", signature.outputs)]:
        for index, (key, name) in enumerate(names.items()):
            node = ends[op, index]
            port = node.inputs[0] if node.inputs else flat.port(node.name)
            rows.append([role, key, str(port.dtype or "?"), shape_text(static_of(port).shape), name])
    return _table(rows) + [f"  lacks {line}" for line in find_lacks(flat).lines()]


def _variables(model: StoredModel, most: int | None) -> Iterator[str]:
    nodes = [node for node in model.graph.nodes if node.op in VARIABLE_OPS]
    if not nodes:
        return
    shapes = {node.name: node.attrs["shape"].dims for node in nodes}
    try:
        loaded = {node.name: value.shape for node, value in read_state(model).variables.items()}
        problem = None
    except OpError as error:
        loaded, problem = {}, error
    shapes |= loaded
    yield f"{len(nodes):,} variables, {sum(element_count(shape) or 0 for shape in shapes.values()):,} elements"
    if problem:
        yield f"  cannot be restored: {problem}"
    notes = {node: "" if problem or node.name in loaded else "(no saved value)" for node in nodes}
    yield from _table([[n.name, str(n.attrs["dtype"]), shape_text(shapes[n.name]), notes[n]] for n in nodes[:most]])
    if most and len(nodes) > most:
        yield f"  and {len(nodes) - most:,} more, which --all lists"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _printable(line: str) -> str:
    """A file's text must not send control codes to the terminal."""
    return line if line.isprintable() else repr(line)[1:-1]
