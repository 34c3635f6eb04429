"""Attention fusion: a product, a softmax and a product become one node, with the masks between and the views around."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from jitflow import dtypes
from jitflow.errors import OpError
from jitflow.graph.evaluation import is_evaluable
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ir.attention import MOST_AXES, MOST_OPERANDS, Attention, Operand, Steps
from jitflow.ir.expressions import Apply, Literal, Read, ScalarOp, may_fault
from jitflow.ops.maths.elementwise import ElementwiseDef, is_native
from jitflow.ops.maths.layout import Layout
from jitflow.ops.matrices.products import parse_equation
from jitflow.ops.neural.attention import ATTENTION_OP, Blame, View, Views
from jitflow.passes.edits import must_run
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet, only_user
from jitflow.passes.rules.head_views import Source, regroups_batch, trace_result, trace_source
from jitflow.passes.rules.reshapes import sizes_of
from jitflow.passes.rules.shape_arithmetic import drop_sizes

_MOST_STEPS = 12  # on each side of the softmax
_MOST_DEPTH = 512  # a deeper product is better left to GEMM, which works on a part of the depth at a time

_Labels = list[Hashable]  # one for each axis

remove_full_masks = RuleSet("remove_full_masks")
fuse_attention = RuleSet("fuse_attention")


@remove_full_masks.rule(Op("SelectV2", "condition", "x", "y"))
def remove_full_mask(b: Rewriter, node: Node, condition: Port, x: Port, y: Port) -> Port | None:
    """SelectV2(Fill(Shape(x), True) & mask, x, y) -> SelectV2(mask, x, y), as Keras masks its scores."""
    both, sizes = condition.node, sizes_of(x)
    for full, mask in (both.inputs, both.inputs[::-1]) if both.op == "LogicalAnd" and sizes else ():
        own, value = sizes_of(mask), static_of(full.node.inputs[1] if full.node.op == "Fill" else full).value
        fits = 0 < len(own) <= len(sizes) and all(m in (1, n) for m, n in zip(own[::-1], sizes[::-1], strict=False))
        if fits and sizes_of(full) == sizes and value is not None and value.all():
            b.absorb(both, *[full.node] * (full.node.op == "Fill"))
            if full.node.op == "Fill":
                drop_sizes(b, full.node.inputs[0], x.node)
            return b.like(node, mask, x, y)
    return None


@fuse_attention.rule(Op("Softmax", where=lambda node: node.attrs["T"] in (dtypes.float32, dtypes.float64)))
def fuse_softmax(b: Rewriter, softmax: Node) -> None:
    """Softmax(q @ k.T * scale + mask) @ v -> _Attention(q, k, v, mask), which also splits and joins the heads."""
    before, after = next(_paths_from_product(softmax, _MOST_STEPS), None), _path_to_product(softmax)
    if not before or not after or any(node._assigned_device != softmax._assigned_device for node in after):
        return
    match = _Match(before, softmax, after)
    if len({node._output_types[0] for node in (before[0], softmax, after[-1])}) == 1:
        match.rewrite(b)


def _is_product(node: Node) -> bool:
    return bool(traits_of(node).transpose_attrs) or node.op == "Einsum"


def _is_step(node: Node) -> bool:
    """Return whether a node can stand between a product and the softmax."""
    definition = node._definition
    if not isinstance(definition, ElementwiseDef) or not is_native(definition, node.attrs) or must_run(node):
        return regroups_batch(node) and not must_run(node)
    is_plain = node.attrs.get("incompatible_shape_error") is not False and not any(x.is_ref for x in node.inputs)
    broadcasts = definition.layout_for(node.attrs) is Layout.BROADCAST
    return is_plain and broadcasts and not may_fault([Apply.of(definition, node.attrs, ())])


def _paths_from_product(node: Node, most: int) -> Iterator[list[Node]]:
    """Yield each list of a product and of steps that leads to the node, and to nothing else."""
    for producer, _ in node.inputs[:1] if node.op == "Reshape" else node.inputs:
        if only_user(producer) is not node or any(port.is_ref for port in producer.inputs):
            continue
        if _is_product(producer):
            yield [producer]
        elif most and _is_step(producer):
            yield from ([*path, producer] for path in _paths_from_product(producer, most - 1))


def _path_to_product(softmax: Node) -> list[Node] | None:
    """Return the steps after a softmax, in order, and then the product in which they all end."""
    members, users = [softmax], dict.fromkeys(softmax.out_nodes)
    while len(members) <= _MOST_STEPS and not any(edge.is_control for edge in members[-1].out_edges):
        if len(users) == 1 and _is_product(last := next(iter(users))):
            reads = [port.node for port in last.inputs if port.node in members]
            return [*members[1:], last] if reads == members[-1:] and not must_run(last) else None
        ready = [user for user in users if _is_step(user) and users.keys().isdisjoint(user.in_nodes)]
        if not ready:
            return None
        members.append(ready[0])
        del users[ready[0]]
        users.update(dict.fromkeys(ready[0].out_nodes))
        if any(user in members for user in users):  # it was taken before one of its own operands
            return None
    return None


def _labels_of(product: Node) -> tuple[list[_Labels], _Labels] | None:
    """Return a product as an einsum, or None if it has checks that attention would not make."""
    shapes = [sizes_of(port) for port in product.inputs]
    if len(shapes) != 2 or min(map(len, shapes)) < 2 or any(port.is_ref for port in product.inputs):
        return None
    if product.op == "Einsum":
        try:
            operands, result = parse_equation(product.attrs["equation"], 2)
        except OpError:
            return None
    else:
        first, second = (product.attrs[name] for name in traits_of(product).transpose_attrs or ())
        operands, result = [".km" if first else ".mk", ".nk" if second else ".kn"], ".mn"

    def expanded(labels: str, rank: int) -> list[Hashable]:
        front, dot, back = labels.partition(".")
        return [*front, *range(len(front + back) - rank if dot else 0, 0), *back]

    labelled = [expanded(labels, len(shape)) for labels, shape in zip(operands, shapes, strict=True)]
    if any(not len(set(labels)) == len(labels) == len(shape) for labels, shape in zip(labelled, shapes, strict=True)):
        return None
    left, right = (dict(zip(labels, shape, strict=True)) for labels, shape in zip(labelled, shapes, strict=True))
    is_strict = product.op != "BatchMatMulV2"  # a label of an einsum does not broadcast
    is_sound = not is_strict or all(left[label] == right[label] for label in left.keys() & right.keys())
    is_even = (
        product.op in ("Einsum", "BatchMatMulV2") or len(left) == len(right) == (len(left), 2)[product.op == "MatMul"]
    )
    return (labelled, expanded(result, len(sizes_of(Port(product, 0))))) if is_sound and is_even else None


def _axes(labels: _Labels, wanted: _Labels) -> tuple[int, ...] | None:
    """Return the axis that has each wanted label. A tensor must have the last two, and none that is not wanted."""
    if not set(wanted[-2:]) <= set(labels) <= set(wanted) or len(set(wanted)) < len(wanted):
        return None
    return tuple(labels.index(label) if label in labels else -1 for label in wanted)


@dataclass
class _Match:
    before: list[Node]  # the first product, and its steps
    softmax: Node
    after: list[Node]  # steps, and the second product
    operands: dict[Port, Operand] = field(default_factory=dict)

    def rewrite(self, b: Rewriter) -> None:
        if not (sources := self._sources()):
            return
        # Where the graph has made one axis of the batch and the heads, attention keeps both.
        outer = [*(x.before_regrouping() for x in sources[:3]), sources[3].after_regrouping()]
        regrouped = [x for x in outer if x and outer[0] and x.batch == outer[0].batch]
        if len(regrouped) == len(sources) and self._replace(b, regrouped, regrouped[0].batch):
            return
        if all(node.op != "Reshape" for node in self.before + self.after):
            self._replace(b, sources, None)

    def _replace(self, b: Rewriter, sources: list[Source], batch: tuple[Any, ...] | None) -> bool:
        """Put attention in the place of the match, and return whether its kernel can take it."""
        q, k, v = (trace_source(x, scales=x is not sources[2], any_order=x is sources[1]) for x in sources[:3])
        result, rank, self.operands = trace_result(sources[3]), len(sources[3].axes), {}
        scores, weights = self._steps(self.before, batch), self._steps([self.softmax, *self.after[:-1]], batch)
        if not (q and k and v and result) or scores is None or weights is None:
            return False
        depth, value_depth = q.sizes[-1], v.sizes[-1]
        if not all(isinstance(size, int) and 0 < size <= _MOST_DEPTH for size in (depth, k.sizes[-1], value_depth)):
            return False
        ranks = [len(sizes_of(port)) for port in self.operands]
        if rank > MOST_AXES or len(ranks) > MOST_OPERANDS or max(ranks, default=0) > rank:
            return False
        operand_views = [View(own, tuple(max(axis, -1) for axis in range(own - rank, own))) for own in ranks]
        views = Views((q.view, k.view, v.view, *operand_views), result.axes, result.heads is not None)
        expressions = tuple(self.operands.values()), q.steps, k.steps, scores, weights
        attention = Attention(self.softmax.attrs["T"], depth, value_depth, not k.is_row_major, *expressions)
        applied = [*q.scalings, *k.scalings, *self.before, self.softmax, *self.after]
        blame = Blame(node._error for node in applied if node.op != "Reshape")
        inside = [*q.path, *k.path, *v.path, *self.before, self.softmax, *self.after, *result.path]
        inputs = q.port, k.port, v.port, *self.operands
        b.absorb(*inside)
        for node in inside:
            if node.op == "Reshape":
                drop_sizes(b, node.inputs[1], *(port.node for port in inputs))
        b.replace(result.port.node, b.op(ATTENTION_OP, *inputs, attention=attention, views=views, blame=blame))
        return True

    def _sources(self) -> list[Source] | None:
        """Return q, k, v and the result, each with the axes that attention sees."""
        first, second = self.before[0], self.after[-1]
        if not (scoring := _labels_of(first)) or not (weighing := _labels_of(second)):
            return None
        pair, scores = scoring
        side = int(second.inputs[1].node is [self.softmax, *self.after][-2])
        weights, values, result = weighing[0][side], weighing[0][1 - side], weighing[1]
        depths, value_depths = set(pair[0]) - set(scores), set(result) - set(weights)
        if not (len(depths) == len(value_depths) == 1 and len(scores) == len(weights) == len(result) >= 2):
            return None
        own = int(scores[-2] not in pair[0])
        parts: list[tuple[Port, _Labels, _Labels]] = [
            (first.inputs[own], pair[own], [*scores[:-1], *depths]),
            (first.inputs[1 - own], pair[1 - own], [*scores[:-2], scores[-1], *depths]),
            (second.inputs[1 - side], values, [*weights[:-2], weights[-1], *value_depths]),
            (Port(second, 0), result, [*weights[:-1], *value_depths]),
        ]
        sources = [Source(port, axes) for port, labels, wanted in parts if (axes := _axes(labels, wanted))]
        if len(sources) < len(parts):
            return None
        # A layer's weights are better left to GEMM, which packs them only once.
        matrices = [x.port for x in sources[1:3] if len(sizes_of(x.port)) == 2]
        are_weights = [
            static_of(x).value is not None or not is_evaluable(x.node) or traits_of(x.node).identity for x in matrices
        ]
        return None if any(are_weights) or (matrices and len(scores) > 2) else sources

    def _steps(self, nodes: list[Node], batch: tuple[Any, ...] | None) -> Steps | None:
        """Return the expression of the nodes after the first, and add the tensors that it reads to the operands."""
        steps: list[ScalarOp] = [Read(0)]
        numbers = {Port(nodes[0], 0): 0}
        for node in nodes[1:]:
            if node.op == "Reshape":
                numbers[Port(node, 0)] = numbers.get(node.inputs[0], -1)
                continue
            is_regrouped = batch is not None and sizes_of(Port(node, 0))[:-2] != batch
            for port in [port for port in dict.fromkeys(node.inputs) if port not in numbers]:
                value, sizes, numbers[port] = static_of(port).value, sizes_of(port), len(steps)
                if not port.dtype or len(sizes) != static_of(port).rank or (is_regrouped and {*sizes[:-2]} - {1}):
                    return None
                if value is not None and value.size == 1 and len(sizes) <= len(sizes_of(Port(nodes[0], 0))):
                    steps.append(Literal.of(value, port.dtype))
                else:
                    self.operands[port] = Operand(port.dtype, sizes[-1:] not in ((), (1,)))
                    steps.append(Read(1 + list(self.operands).index(port)))
            assert node._definition
            numbers[Port(node, 0)] = len(steps)
            steps.append(Apply.of(node._definition, node.attrs, [numbers[port] for port in node.inputs]))
        return None if -1 in numbers.values() else tuple(steps) if len(steps) > 1 else ()
