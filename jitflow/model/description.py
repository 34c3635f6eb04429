"""What a stored model takes, gives, holds and lacks: as plain data that JSON can hold, and as tables of that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitflow.display import Picture
from jitflow.errors import OpError
from jitflow.formats.kinds import Kind
from jitflow.formats.model_files import Signature
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import NodeClass, is_variable
from jitflow.model.initialising import init_ops, plan_initialisation
from jitflow.model.restoring import read_state
from jitflow.model.stored import StoredModel
from jitflow.ops.static import element_count, shape_text
from jitflow.passes.prune import Request
from jitflow.passes.unsupported import describe_unsupported
from jitflow.pictures.outline import LABEL_ATTR
from jitflow.pictures.tables import Section, sections_html

Facts = dict[str, Any]

_MOST_CHARACTERS = 80  # of a default value
_KIND_NAMES = {kind: kind.value for kind in Kind} | {Kind.META_GRAPH: "checkpoint"}


def needed_graph(model: StoredModel, signature: Signature) -> DataflowGraph:
    """Return what a run of the signature needs, with its shapes, and with its ends labelled by their keys."""
    flat = model.flattened(Request(tuple(signature.inputs.values()), tuple(signature.outputs.values())))
    infer_statics(flat, {node.name: node.attrs["shape"].dims for node in flat.nodes if is_variable(node)})
    keys = {"_Arg": list(signature.inputs), "_Retval": list(signature.outputs)}
    for node in flat.nodes:
        if node.op in keys:
            node.attrs[LABEL_ATTR] = keys[node.op][node.attrs["index"]]
    return flat


def signature_picture(model: StoredModel, signature: Signature, scope: str) -> Picture:
    from jitflow.pictures.graphs import draw_graphs

    return draw_graphs([needed_graph(model, signature) if signature.outputs else model.graph], scope)


def file_facts(model: StoredModel) -> Facts:
    files, initialisation = model.files, plan_initialisation(model)
    lacks = describe_unsupported(model.flattened(Request(targets=init_ops(model)))) if initialisation.unset else []
    return {
        "file": str(files.graph_file),
        "kind": _KIND_NAMES[files.kind],
        "nodes": model.graph._node_count,
        "functions": len(model.graph._library.loaders),
        "tags": list(files.tags),
        "other_tags": [list(tags) for tags in files.all_tags if tags != files.tags],
        "assets": list(dict.fromkeys(path.name for path in files.assets.values())),
        "loading_lacks": lacks,
        "left_unset": {name: obstacle.reason for name, obstacle in initialisation.unset.items()},
    }


def signature_facts(model: StoredModel, name: str | None, signature: Signature) -> Facts:
    facts: Facts = {"name": name, "inputs": {}, "outputs": {}, "lacks": [], "error": None}
    try:
        flat = needed_graph(model, signature)
    except OpError as error:
        return facts | {"error": str(error)}
    ends = {(node.op, node.attrs["index"]): node for node in flat.nodes if node.op in ("_Arg", "_Retval")}
    for role, op, tensors in [("inputs", "_Arg", signature.inputs), ("outputs", "_Retval", signature.outputs)]:
        for index, (key, tensor) in enumerate(tensors.items()):
            node = ends[op, index]
            port = node.inputs[0] if node.inputs else flat._port(node.name)
            facts[role][key] = {"dtype": str(port.dtype or "?"), "shape": static_of(port).shape, "tensor": tensor}
    for key in model.optional_keys(signature):
        facts["inputs"][key]["default"] = _default_text(model, signature, key)
    return facts | {"lacks": describe_unsupported(flat)}


def _default_text(model: StoredModel, signature: Signature, key: str) -> str:
    value = signature.defaults.get(key)
    if value is None:
        source = model.graph._port(signature.inputs[key]).node.inputs[0]
        if source.node._node_class is not NodeClass.CONSTANT:
            return source.name
        value = source.node.attrs["value"]
    return " ".join(np.array2string(value, separator=", ", threshold=8, edgeitems=2).split())[:_MOST_CHARACTERS]


def variable_facts(model: StoredModel) -> Facts:
    nodes = [node for node in model.graph.nodes if is_variable(node)]
    try:
        saved = {node.name: value.shape for node, value in read_state(model).variables.items()} if nodes else {}
        problem = None
    except OpError as error:
        saved, problem = {}, str(error)
    variables = {
        node.name: {
            "dtype": str(node.attrs["dtype"]),
            "shape": saved.get(node.name, node.attrs["shape"].dims),
            "is_saved": node.name in saved,
        }
        for node in nodes
    }
    return {"variables": variables, "restore_error": problem}


def all_signatures(model: StoredModel) -> Mapping[str | None, Signature]:
    """Return the signatures by name. A model with none has the guessed one, with no name."""
    return dict(model.signatures.items()) or {None: model.guessed}


def signatures_html(model: StoredModel) -> str:
    return sections_html(signature_section(signature_facts(model, *named)) for named in all_signatures(model).items())


def file_section(facts: Facts) -> Section:
    notes = [f"{facts['nodes']:,} nodes, {facts['functions']:,} functions"]
    if facts["tags"] or facts["other_tags"]:
        others = "; ".join(map(",".join, facts["other_tags"]))
        notes.append(f"tags: {','.join(facts['tags'])}" + (f" (--tags can also be: {others})" if others else ""))
    if facts["assets"]:
        notes.append(f"assets: {', '.join(facts['assets'])}")
    notes += [f"loading lacks {line}" for line in facts["loading_lacks"]]
    notes += [f"loading leaves '{name}' unset, as {reason}" for name, reason in facts["left_unset"].items()]
    return Section(f"{facts['file']}: {facts['kind']}", notes=notes)


def signature_section(facts: Facts, untitled: str = "No signature; likely inputs and outputs") -> Section:
    has_defaults = any("default" in tensor for tensor in facts["inputs"].values())
    rows = [
        [role, key, tensor["dtype"], shape_text(tensor["shape"]), tensor["tensor"]]
        + [f"= {tensor['default']}" if "default" in tensor else ""] * has_defaults
        for role in ("input", "output")
        for key, tensor in facts[f"{role}s"].items()
    ]
    notes = [f"cannot run: {facts['error']}"] if facts["error"] else [f"lacks {line}" for line in facts["lacks"]]
    title = untitled if facts["name"] is None else f"Signature {facts['name']}"
    return Section(title, ["", "key", "dtype", "shape", "tensor", *["default"] * has_defaults], rows, notes)


def variable_section(facts: Facts, most: int | None) -> Section:
    variables, problem = facts["variables"], facts["restore_error"]
    rows = [
        [name, each["dtype"], shape_text(each["shape"]), "" if problem or each["is_saved"] else "(no saved value)"]
        for name, each in variables.items()
    ]
    notes = [f"and {len(rows) - most:,} more, which --all lists"] if most and len(rows) > most else []
    notes += [f"cannot be restored: {problem}"] if problem else []
    elements = sum(element_count(each["shape"]) or 0 for each in variables.values())
    return Section(
        f"{len(rows):,} variables, {elements:,} elements", ["name", "dtype", "shape", ""], rows[:most], notes
    )
