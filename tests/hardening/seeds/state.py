"""Variables, lists of all kinds, and random numbers."""

import re

import numpy as np

from jitflow import dtypes
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.registry import all_ops
from jitflow.ops.state.optimisers import OptimiserDef
from tests.hardening.seeds.drawing import FLOATS, FLOW, int32, seeds
from tests.hardening.values import State
from tests.ops.arrays.calls import ANY, NUMBERS


def _variable(draw, op, value):
    return draw.variable(value, is_ref=all_ops()[op].signature.inputs[0].is_ref)


def _element(draw):
    """A list's element, and its dtype."""
    x = draw.data(draw.choice(draw.shape(0, 2), [70]), draw.choice(FLOATS, ANY))
    return x, dtypes.as_dtype(x.dtype)


def _version(op):
    return re.search(r"(V\d)?$", op)[0]


def _slots(draw):
    return int32(draw.choice(np.sort, np.sort, np.copy)(draw.rng.permutation(4)[: draw.int(0, 4)]))


@seeds("ReadVariableOp ResourceGather")
def _(draw, op):
    x = draw.data(draw.shape(1))
    attrs, batch = {"dtype": dtypes.as_dtype(x.dtype)}, draw.choice(0, draw.int(0, x.ndim - 1))
    if op == "ReadVariableOp":
        return [draw.variable(x)], attrs
    indices = draw.below(x.shape[batch], [*x.shape[:batch], *draw.shape(0, 2)])
    return [draw.variable(x), indices], attrs | {"batch_dims": batch}


@seeds("Assign AssignVariableOp AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp")
def _(draw, op):
    x = draw.data(types=NUMBERS if "Add" in op or "Sub" in op else ANY)
    return [_variable(draw, op, x), draw.like(x)], {}


@seeds(" ".join(op for op, rule in all_ops().items() if isinstance(rule, OptimiserDef) and not rule.is_sparse))
def _(draw, op):
    rule, x = all_ops()[op].rule, draw.data(types=FLOATS)
    inputs = [
        np.array(draw.choice(0.25, 0.5, 0.75) * (-1 if name == "lr_power" else 1), x.dtype) for name in rule.inputs
    ]
    inputs[rule.gradient] = draw.like(x)
    for place in range(rule.variables):
        positive = np.abs(draw.like(x)) + (1 if rule.inputs[place] != "ms" else 200)
        inputs[place] = _variable(draw, op, np.asarray(positive))
    return inputs, {name: draw.flag() for name in rule.options if draw.all_types}


@seeds(" ".join(f"{kind}Scatter{name}" for kind in ("", "Resource") for name in ("Update", "Add", "Sub", "Min", "Max")))
def _(draw, op):
    x = draw.data(draw.shape(1), ANY if "Update" in op else NUMBERS)
    indices = draw.below(len(x), draw.shape(0, 2))
    return [_variable(draw, op, x), indices, draw.data([*indices.shape, *x.shape[1:]], x)], {}


@seeds("TensorArrayV2 TensorArrayV3")
def _(draw, op):
    _, (size,), attrs = draw.tensor_array(_element(draw)[0]).steps[0]
    return [size], attrs


@seeds(
    " ".join(
        f"TensorArray{name}{v}" for name in ("Size", "Read", "Write", "Scatter", "Gather") for v in ("", "V2", "V3")
    )
    + " TensorArrayGradV2 TensorArrayGradV3"
)
def _(draw, op):
    (x, dtype), slots = _element(draw), _slots(draw)
    inputs, attrs = {
        "Size": ([], {}),
        "Grad": ([], {"source": draw.choice("a", "b")}),
        "Read": ([draw.int(0, 3)], {"dtype": dtype}),
        "Write": ([draw.int(0, 4), x], {}),
        "Scatter": ([slots[:2], draw.data([len(slots[:2]), *x.shape], x)], {}),
        "Gather": ([slots], {"dtype": dtype, "element_shape": ShapeAttr(draw.partly(x.shape))}),
    }[op.removeprefix("TensorArray").removesuffix(_version(op))]
    return [draw.tensor_array(x, _version(op)), *inputs, FLOW], attrs


@seeds("StackV2")
def _(draw, op):
    return [draw.int(-1, 3)], {"elem_type": _element(draw)[1]}


@seeds("StackPush StackPushV2 StackPop StackPopV2")
def _(draw, op):
    x, dtype = _element(draw)
    stack = draw.stack(x, _version(op))
    return ([stack, x], {}) if "Push" in op else ([stack], {"elem_type": dtype})


@seeds(
    "EmptyTensorList TensorListReserve TensorListFromTensor TensorListGetItem TensorListSetItem TensorListPushBack"
    " TensorListPopBack TensorListStack TensorListGather TensorListLength TensorListElementShape"
)
def _(draw, op):
    x, dtype = _element(draw)
    items, shape = draw.tensor_list(x), draw.element_shape(x.shape)
    inputs, attrs = {
        "Empty": ([draw.index(shape), draw.int(-1, 3)], {}),
        "Reserve": ([draw.index(shape), draw.int(0, 20)], {}),
        "FromTensor": ([draw.data([draw.int(0, 12), *x.shape], x), draw.index(shape)], {}),
        "GetItem": ([items, draw.int(0, 3), shape], {}),
        "SetItem": ([items, draw.int(0, 4), x], {"resize_if_index_out_of_bounds": draw.flag()}),
        "PushBack": ([items, x], {}),
        "PopBack": ([items, shape], {}),
        "Stack": ([items, shape], {"num_elements": draw.choice(-1, 4)}),
        "Gather": ([items, _slots(draw), shape], {}),
        "Length": ([items], {}),
        "ElementShape": ([items], {"shape_type": dtypes.as_dtype(draw.index_type)}),
    }[op.replace("TensorList", "")]
    return inputs, attrs | {"element_dtype": dtype}


@seeds("OptionalNone OptionalFromValue OptionalGetValue")
def _(draw, op):
    parts = [draw.data() for _ in range(draw.int(1, 3))]
    if op != "OptionalGetValue":
        return parts * (op == "OptionalFromValue"), {}
    types, shapes = zip(*((dtypes.as_dtype(x.dtype), ShapeAttr(draw.partly(x.shape))) for x in parts), strict=True)
    return [State(dtypes.variant, [("OptionalFromValue", parts, {})])], {"output_types": types, "output_shapes": shapes}


@seeds("AddN:variant ZerosLike:variant")
def _(draw, op):
    x, _ = _element(draw)
    first, *others = (draw.tensor_list(x) for _ in range(draw.int(1, 3) if op == "AddN" else 1))
    return [first, *(State(first.dtype, first.steps[:1] + other.steps[1:]) for other in others)], {}


def _random_seeds(draw):
    return {"seed": draw.int(1, 99), "seed2": draw.int(1, 2**40)}


def _with_origin(draw, op, first, parameters, attrs):
    """Return a call with the inputs or attrs that say where in a stream to draw."""
    if not op.startswith("Stateless"):
        return [first, *parameters], attrs | _random_seeds(draw)
    if op.endswith(("V2", "V3", "Shuffle")) and op != "StatelessRandomGammaV2":
        key, counter = np.split(draw.rng.integers(0, 2**64, 3, np.uint64), [1])
        counter[0] |= np.uint64(draw.choice(0, 2**64 - 2))  # so that it carries
        return [first, key, counter, draw.choice(1, 3), *parameters], attrs
    return [first, draw.index(draw.below(2**31, 2) - 2**30), *parameters], attrs


@seeds(
    "RandomUniform RandomStandardNormal TruncatedNormal StatelessRandomUniform StatelessRandomUniformV2 "
    "StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormal StatelessTruncatedNormalV2"
)
def _(draw, op):
    return _with_origin(draw, op, draw.index(draw.shape()), [], {"dtype": draw.choice(dtypes.float32, dtypes.float64)})


@seeds("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2")
def _(draw, op):
    dtype = draw.choice(np.int32, np.int64)
    ends = draw.choice((-3, 4), (0, 1), (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return _with_origin(draw, op, draw.index(draw.shape()), [np.array(end, dtype) for end in ends], {})


@seeds("StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2")
def _(draw, op):
    dtype = draw.choice(dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64)
    return _with_origin(draw, op, draw.index(draw.shape()), [], {"dtype": dtype})


@seeds("RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3")
def _(draw, op):
    alphas = np.array(draw.rng.choice([0.3, 1, 1.5, 40], draw.shape(0, 2)), draw.choice(np.float32, np.float64))
    shape = [*draw.shape(0, 2), *(alphas.shape if op != "RandomGamma" else ())]
    return _with_origin(draw, op, draw.index(shape), [alphas], {})


@seeds("RandomShuffle StatelessShuffle")
def _(draw, op):
    return _with_origin(draw, op, draw.data(draw.shape(1, 3)), [], {})


@seeds("StatelessRandomGetKeyCounter")
def _(draw, op):
    return [draw.index(draw.below(2**31, 2) - 2**30)], {}


@seeds("Multinomial StatelessMultinomial")
def _(draw, op):
    inputs = [draw.data(draw.shape(2, 2), ("float32", "float64")), draw.int(0, 9)]
    return (inputs, _random_seeds(draw)) if op == "Multinomial" else ([*inputs, draw.below(2**31, 2)], {})
