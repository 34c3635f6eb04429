"""The table of generators, and what they draw with."""

import numpy as np

from jitflow import dtypes
from jitflow.ops.attrs import ShapeAttr
from tests.hardening.values import State
from tests.ops.arrays import calls
from tests.ops.arrays.calls import ANY, NUMBERS
from tests.support.calls import text

FLOATS = NUMBERS[:2]
SEEDS = dict(calls.MAKERS)
FLOW = np.zeros((), np.float32)


def seeds(names):
    def register(make):
        SEEDS.update(dict.fromkeys(names.split(), make))
        return make

    return register


def int32(value):
    return np.array(value, np.int32)


class Draw(calls.Draw):
    def __init__(self, seed, all_types):
        super().__init__(seed)
        self.all_types = all_types

    def data(self, shape=None, types=ANY):
        """Arithmetic is compiled for each dtype, so a quick run does it only in the first."""
        is_arithmetic = isinstance(types, tuple) and "string" not in types
        return super().data(shape, types[:1] if is_arithmetic and not self.all_types else types)

    def fractions(self, *shape):
        return self.rng.integers(-2, 19, shape).astype(np.float32) / 16

    def words(self, shape):
        pieces = [b"", b"a", b"Zz", b" ", b"  ", b",", b"<>", b"\t", b"\0", b"\xff", "Ö".encode(), b"0123456789" * 3]
        items = [
            b"".join(self.choice(*pieces) for _ in range(self.int(0, 5))) for _ in range(np.prod(shape, dtype=int))
        ]
        return np.array(items, object).reshape(shape)

    def splits(self, count):
        """Where the rows of a ragged tensor with `count` values start and end."""
        return np.sort([0, count, *self.rng.integers(0, count + 1, self.int(0, 3))]).astype(np.int64)

    def partly(self, shape):
        """A shape of which some or all is unknown."""
        return self.choice(None, tuple(shape), tuple(shape), tuple(self.choice(size, None) for size in shape))

    def element_shape(self, shape):
        dims = self.partly(shape)
        return int32(-1 if dims is None else [-1 if size is None else size for size in dims])

    def variable(self, value, *, is_ref=False):
        dtype = dtypes.as_dtype(value.dtype)
        steps = [("VariableV2" if is_ref else "VarHandleOp", [], {"dtype": dtype, "shape": ShapeAttr(None)})]
        steps += [("Assign" if is_ref else "AssignVariableOp", [value], {})] * (self.int(0, 19) > 0)
        return State(dtype if is_ref else dtypes.resource, steps)

    def tensor_array(self, element, version="V3"):
        """It has four slots, some of them written or read. It may be another's gradient."""
        dtype = dtypes.as_dtype(element.dtype)
        attrs = {"dtype": dtype, "element_shape": ShapeAttr(self.partly(element.shape))}
        attrs |= {name: self.flag() for name in ("dynamic_size", "clear_after_read", "identical_element_shapes")}

        def writes():
            places = self.rng.permutation(4)[: self.choice(0, 1, 2, 4)]
            return [(f"TensorArrayWrite{version}", [int32(i), self.like(element), FLOW], {}) for i in places]

        steps = [(f"TensorArray{version}", [int32(4)], attrs), *writes()]
        if self.int(0, 3) == 0:
            steps.append((f"TensorArrayRead{version}", [int32(self.int(0, 3)), FLOW], {"dtype": dtype}))
        if version and self.int(0, 2) == 0:
            steps += [(f"TensorArrayGrad{version}", [FLOW], {"source": "a"}), *writes()]
        return State(dtypes.resource if version == "V3" else dtypes.string, steps)

    def stack(self, element, version="V2"):
        limit = [int32(self.choice(-1, 2))] if version else []
        pushes = [(f"StackPush{version}", [self.like(element)], {}) for _ in range(self.int(0, 3))]
        create = f"Stack{version}", limit, {"elem_type": dtypes.as_dtype(element.dtype)}
        return State(dtypes.resource if version else dtypes.string, [create, *pushes])

    def tensor_list(self, element):
        """It has four slots, some of them set."""
        attrs = {"element_dtype": dtypes.as_dtype(element.dtype)}
        places = self.rng.permutation(4)[: self.int(0, 5)]
        sets = [("TensorListSetItem", [int32(place), self.like(element)], {}) for place in places]
        return State(
            dtypes.variant, [("TensorListReserve", [self.element_shape(element.shape), int32(4)], attrs), *sets]
        )

    def table(self, keys, values, version="V2", kind="HashTable"):
        attrs = {"key_dtype": dtypes.as_dtype(keys.dtype), "value_dtype": dtypes.as_dtype(values.dtype)}
        steps = [(f"{kind}{version}", [], attrs), (f"LookupTableImport{version}", [keys, values], {})]
        return State(dtypes.resource if version else dtypes.string, steps)

    def like(self, model):
        return self.data(model.shape, model)

    def states(self):
        """One of each kind."""
        x = self.data()
        return [
            *(self.variable(x, is_ref=is_ref) for is_ref in (False, True)),
            *(self.tensor_array(x, version) for version in ("", "V2", "V3")),
            *(self.stack(x, version) for version in ("", "V2")),
            *(self.table(text(["a"]), int32([1]), version) for version in ("", "V2")),
            self.tensor_list(x),
            State(dtypes.variant, [self.choice(("OptionalFromValue", [x], {}), ("OptionalNone", [], {}))]),
        ]
