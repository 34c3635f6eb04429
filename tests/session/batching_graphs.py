"""Random graphs for comparing batched calls with single ones. All sizes are small, so that many equal a batch's."""

import operator

import numpy as np

import jitflow as jf
from jitflow import raw_ops as ops

STEPS = []


def step(function):
    STEPS.append(function)
    return function


class Program:
    """Ops applied at random, with no regard for rows. Each is tried on a sample call, which gives the real shapes."""

    def __init__(self, rng, sample):
        self.rng, self.sample = rng, sample
        self.graph = jf.Graph()
        with self.graph:
            declared = [[None, *sample.shape[1:]], [None] * sample.ndim, None][rng.integers(3)]
            self.feed = jf.placeholder(jf.float32, declared)
        self.tensors = [(self.feed, sample.shape)]

    async def grow(self, count):
        for _ in range(4 * count):
            x, self.shape = self.tensors[-1]
            self.rank = len(self.shape)
            try:
                with self.graph:
                    y = self.pick(STEPS)(self, x)
                async with jf.Session(self.graph, jit="off") as session:
                    value = await session.run(y, {self.feed: self.sample})
            except (jf.errors.OpError, IndexError, ValueError):
                continue
            if 0 < value.size < 500 and value.ndim < 5:
                self.tensors.append((y, value.shape))
            if len(self.tensors) > count:
                break

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def coin(self):
        return bool(self.rng.integers(2))

    def axis(self, extra=0):
        """Return an axis, more often a later one, since most ops along the first mix the rows."""
        axis = int(self.rng.integers(self.rank + extra, size=2).max())
        return axis - (self.rank + extra) * self.coin()

    def constant(self, *shape):
        return jf.constant(self.rng.integers(-3, 4, shape).astype(np.float32))

    def size(self, x, axis):
        """Return a size of `x`: read in the run, or fixed at what the sample has or a batch may have."""
        fixed = self.pick([self.shape[axis], self.shape[axis], 4])
        return jf.shape(x)[axis] if self.rng.random() < 0.85 else jf.constant(fixed)

    def sizes(self, x):
        return [self.size(x, axis) for axis in range(self.rank)]

    def partner(self, x):
        """Return an earlier tensor, or a constant that may or may not broadcast along the rows."""
        if self.coin():
            return self.pick([y for y, shape in self.tensors if shape == self.shape or self.rng.random() < 0.2])
        shape = [self.pick([1, 1, size, size, 4]) for size in self.shape]
        return self.constant(*shape[self.rng.integers(self.rank + 1) :])

    def indices(self, x, limit):
        return jf.cast(jf.abs(x), jf.int32) % limit


@step
def elementwise(p, x):
    return p.pick([jf.add, jf.subtract, jf.maximum])(x, p.partner(x))


@step
def select(p, x):
    condition = p.pick([x, p.partner(x), jf.reduce_sum(x, list(range(1, p.rank)))]) > 0
    return ops.Select(condition=condition, t=x, e=-x)


@step
def bias(p, x):
    layout = p.pick(["NHWC", "NCHW"])
    return ops.BiasAdd(value=x, bias=p.constant(p.shape[-1 if layout == "NHWC" else 1]), data_format=layout)


@step
def reduce(p, x):
    reduced = p.pick([jf.reduce_sum, jf.reduce_max])(x, p.axis(), keepdims=p.coin())
    return p.pick([reduced, reduced, x - reduced])


@step
def along_an_axis(p, x):
    axis = p.axis()
    return p.pick(
        [
            lambda: jf.cumsum(x, axis),
            lambda: jf.reverse(x, [axis]),
            lambda: ops.Roll(input=x, shift=1, axis=axis),
            lambda: jf.cast(jf.argmax(x, axis), jf.float32),
            lambda: ops.TopKV2(input=x, k=1)[0],
            lambda: jf.one_hot(p.indices(x, 2), 2, axis=p.pick([-1, 0, 1])),
        ]
    )()


@step
def transpose(p, x):
    return jf.transpose(x, p.rng.permutation(p.rank).tolist())


@step
@step
def merge_axes(p, x):
    sizes, first = p.sizes(x), p.rng.integers(p.rank - 1)
    sizes[first : first + 2] = [sizes[first] * sizes[first + 1]]
    if p.coin():
        sizes[p.rng.integers(len(sizes))] = -1
    return jf.reshape(x, jf.stack(sizes))


@step
@step
def split_an_axis(p, x):
    sizes, axis = p.sizes(x), p.rng.integers(p.rank)
    factor = p.pick([2, 3, jf.shape(p.feed)[0]])
    sizes[axis : axis + 1] = [factor, p.pick([-1, sizes[axis] // factor])][:: p.pick([1, -1])]
    return jf.reshape(x, jf.stack(sizes))


@step
def reshape_freely(p, x):
    sizes = p.sizes(x)
    return jf.reshape(x, jf.stack([sizes[axis] for axis in p.rng.permutation(p.rank)]))


@step
def expand_or_squeeze(p, x):
    y = jf.expand_dims(x, p.axis(1))
    return p.pick([y, y, jf.squeeze(y)])


@step
def slice_strided(p, x):
    whole = slice(None)
    entries = [whole, whole, whole, 0, None, ..., slice(1, None), slice(None, None, -1), slice(0, p.shape[0])]
    entries.append(slice(0, p.size(x, p.axis())))
    return x[tuple(p.pick(entries) for _ in range(p.rng.integers(1, p.rank + 2)))]


@step
def slice_box(p, x):
    lengths = [p.pick([-1, -1, size, 1, p.size(x, 0)]) for size in p.sizes(x)]
    return jf.slice(x, [p.pick([0, 0, 0, 1]) for _ in lengths], jf.stack(lengths))


@step
def join(p, x):
    parts = [x, p.pick([x * 2, p.partner(x)])]
    return jf.concat(parts, p.axis()) if p.coin() else jf.stack(parts, p.axis(1))


@step
def part(p, x):
    axis = p.axis()
    return p.pick(jf.split(x, 2, axis) if p.coin() else jf.unstack(x, p.shape[axis], axis))


@step
def pad_or_tile(p, x):
    if p.coin():
        return jf.pad(x, [[p.pick([0, 0, 1]), 0] for _ in p.shape])
    return jf.tile(x, jf.stack([p.pick([1, 1, 2, 2, p.size(x, p.axis())]) for _ in p.shape]))


@step
def fill(p, x):
    sizes, small = p.sizes(x), p.constant(*[p.pick([1, size]) for size in p.shape])
    if p.coin():
        sizes[p.axis()] = p.size(x, p.axis())
    makers = [
        lambda: jf.fill(sizes, 2.0),
        lambda: jf.broadcast_to(small, jf.stack(sizes)),
        lambda: jf.tile(small, sizes),
    ]
    made = p.pick(makers)()
    return made if p.coin() else made + x


@step
def compute_with_sizes(p, x):
    a, b = p.pick([jf.size(x), *p.sizes(x)]), p.pick([0, 1, 2, 3, *p.sizes(x)])
    a = p.pick([a, a, -a])
    n = p.pick([jf.add, jf.subtract, jf.multiply, jf.maximum, jf.minimum, operator.floordiv, operator.mod])(a, b)
    n = p.pick([n, n, jf.cast(p.pick([jf.equal, jf.greater, jf.less])(a, b), jf.int32)])
    return x + jf.cast(n, jf.float32) if p.coin() else jf.fill([n], 1.0)


@step
def product(p, x):
    flip, other_flip = p.coin(), p.coin()
    weights = p.constant(*[p.shape[-1 - flip], 4][:: -1 if other_flip else 1])
    operands = [(x, flip), (p.pick([weights, weights, x]), other_flip)]
    if p.coin():
        operands = [(y, not flipped) for y, flipped in reversed(operands)]
    (a, transpose_a), (b, transpose_b) = operands
    return (
        ops.BatchMatMulV2(x=a, y=b, adj_x=transpose_a, adj_y=transpose_b)
        if p.coin()
        else ops.MatMul(a=a, b=b, transpose_a=transpose_a, transpose_b=transpose_b)
    )


@step
def einsum(p, x):
    ours = "abcd"[: p.rank]
    theirs = "".join(label for label in p.rng.permutation(list(ours + "z")) if p.coin())
    other = p.constant(*[dict(zip(ours, p.shape, strict=True)).get(label, 4) for label in theirs])
    if p.coin():
        other, theirs = x, "".join(p.pick([label, label, label.upper()]) for label in ours)
    result = "".join(label for label in p.rng.permutation(sorted(set(ours + theirs))) if p.rng.random() < 0.75)
    equation = f"{ours},{theirs}->{result}"
    return ops.Einsum(inputs=[x, other], equation=equation.replace("a", "...") if p.coin() else equation)


@step
def gather(p, x):
    axis = p.axis() % p.rank
    return p.pick(
        [
            lambda: jf.gather(x, p.pick([0, [0, 0], [[0], [p.shape[axis] - 1]]]), axis=axis),
            lambda: jf.gather(p.constant(4, 3), p.indices(x, 3), axis=p.pick([0, 1])),
            lambda: jf.gather(x, p.indices(x, p.shape[axis]), axis=axis, batch_dims=p.pick([axis, axis, 0])),
            lambda: jf.gather_nd(p.pick([x, p.constant(2, 2, 2, 2)]), p.indices(p.pick([x, p.constant(1)]), 2)),
        ]
    )()


@step
def pick_by_row_number(p, x):
    numbers = jf.range(p.size(x, p.axis()))
    data = p.indices(jf.reduce_sum(x, list(range(1, p.rank))), 2)
    columns = [numbers, p.pick([data, data, numbers])][:: p.pick([1, -1])]
    points = jf.stack(columns, 1) if p.coin() else jf.concat([jf.expand_dims(each, 1) for each in columns], -1)
    return jf.gather_nd(p.pick([x, x, jf.transpose(x), p.constant(4, 4)]), points)


@step
def update_a_slice(p, x):
    ends = [p.pick([size, size, 1]) for size in p.sizes(x)]
    value = p.pick([-x[tuple(slice(0, end) for end in ends)], p.constant(), p.partner(x)])
    bounds = {"begin": [0] * p.rank, "end": jf.stack(ends), "strides": [1] * p.rank}
    return ops.TensorStridedSliceUpdate(input=x, value=value, **bounds)


@step
def image(p, x):
    x = jf.reshape(x, jf.stack([*p.sizes(x), 1, 1, 1][:4]))
    channels, ones = (*p.shape, 1, 1, 1)[3], [1, 1, 1, 1]
    layout = p.pick(["NHWC", "NCHW"])
    scale = jf.ones([jf.shape(x)[layout.index("C")]])
    norm = {"scale": scale, "offset": scale, "mean": scale, "variance": scale, "epsilon": 0.5}
    return p.pick(
        [
            lambda: ops.Conv2D(input=x, filter=p.constant(2, 1, channels, 2), strides=ones, padding="SAME"),
            lambda: ops.MaxPool(input=x, ksize=[1, 2, 2, 1], strides=ones, padding="SAME"),
            lambda: ops.SpaceToBatchND(input=x, block_shape=[2], paddings=[[0, p.shape[1] % 2]]),
            lambda: ops.BatchToSpaceND(input=x, block_shape=[2], crops=[[0, 0]]),
            lambda: jf.round(
                8 * ops.FusedBatchNormV3(x=x, data_format=layout, is_training=p.coin(), **norm)[0] + 0.123
            ),
        ]
    )()


@step
def branch(p, x):
    predicate = p.pick([p.constant() > 0, jf.reduce_sum(x) > 0, p.size(x, p.axis()) > p.pick([0, 2])])
    return jf.cond(predicate, lambda: x + 1, lambda: p.pick([-x, jf.cumsum(x, p.axis()), jf.transpose(x)]))


@step
def loop(p, x):
    body = p.pick([lambda y: y + x, jf.transpose, lambda y: jf.cumsum(y, p.axis()), lambda y: jf.concat([y, x], -1)])
    count, shapes = p.pick([2, 3, p.size(x, p.axis())]), [[], None]
    return jf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, body(y)), (0, x), shape_invariants=shapes)[1]


@step
def scan(p, x):
    steps = jf.transpose(x, p.rng.permutation(p.rank).tolist())
    return jf.scan(lambda total, each: total + each, steps) if p.coin() else jf.map_fn(lambda each: -each, steps)


@step
def tensor_list(p, x):
    declared = p.pick([-1, [-1] * p.rank, jf.shape(x), list(p.shape), [4, *p.shape[1:]]])
    tensors = ops.TensorListReserve(element_shape=declared, num_elements=2, element_dtype=jf.float32)
    for index in range(p.rng.integers(3)):
        tensors = ops.TensorListSetItem(input_handle=tensors, index=index, item=p.pick([x, x, p.partner(x)]))
    return ops.TensorListStack(input_handle=tensors, element_shape=-1, element_dtype=jf.float32)


@step
def check(p, x):
    holds = p.pick(
        [
            jf.reduce_all(x < 5),
            jf.reduce_all(x < 5) & jf.reduce_all(x > -5),
            jf.reduce_any(x > 0),
            p.size(x, 0) > 1,
            p.size(x, 0) > 0,
        ]
    )
    with jf.control_dependencies([ops.Assert(condition=holds, data=[x])]):
        return jf.identity(x)
