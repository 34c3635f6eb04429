"""The traits that an op's definition declares. Passes ask for these, and keep no lists of op names."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any


class Effect(Enum):
    """What a stateful op does besides computing its outputs."""

    WRITE = auto()  # changes a variable, a table or the outside world; assumed of a stateful op that does not say
    READ = auto()  # only reads state
    RANDOM = auto()  # draws random numbers, which are not missed if nothing reads them
    TENSOR_ARRAY = auto()  # uses a TensorArray, whose flow already orders its uses
    CONTAINER = auto()  # changes a queue, a stack or a static table, which no atomic step covers
    RUN_LOCAL = auto()  # must run, but nothing outside its own run can tell that it did


class Gradient(Enum):
    """The gradients that need no rule."""

    COPY = auto()  # each output's gradient is that of the input which it passes on
    NONE = auto()  # the outputs are flat almost everywhere, depend only on shapes, or are state


class Traits:
    """The keywords that `op`, `elementwise` and `composite` all take.

    It is no dataclass, since generating methods over these fields for each kind of definition would slow start-up.
    """

    effect: Effect | None = None  # giving one makes the op stateful
    gradient: Gradient | Callable[..., Any] | None = None  # see `ops/gradients/elementwise.py` for the function
    decomposition: Callable[..., Any] | None = None  # into ops that have native kernels; see `ops/composite.py`
    cost: int = 1  # of one element in fused code, where an addition costs 1
    checks_integers: bool = False  # it raises on some integers, as a division does on 0
    checks_values: bool = False  # it may raise on values of any dtype
    identity: bool = False  # each output is the matching input, and nothing is checked
    alias: bool = False  # each output is its first input's own buffer, so it shows later updates of a variable
    in_place: bool = False  # TensorFlow overwrites the first input with the result
    overwrites: bool = False  # its kernel changes only a part of the first input, if nothing else holds that
    view_of: int | None = None  # the input over which each output can be given as an offset and strides
    reshapes: bool = False  # that view holds all of the input's elements, in their order
    concatenates: slice | None = None  # the inputs that are concatenated into the result
    axis_inputs: tuple[int, int] | None = None  # its tensor and its axis, if it treats every axis alike
    adds: bool = False  # its result is the sum of its two inputs, once the second is broadcast
    bound_input: int | None = None  # of a comparison: the input that the other is below, when the result is true
    literal_input: int | None = None  # an integer input, such as a divisor, whose known value makes the code faster
    reducer: str | None = None  # it reduces over the axes in its second input, by "Sum", "Prod", "Max" or "Min"
    softmax: bool = False  # it takes the softmax of each row, or the logarithm of that
    transpose_attrs: tuple[str, str] | None = None  # of a matrix product: those that transpose each operand
    reads_shapes: bool = False  # it reads only the shapes of its inputs
    shape_arithmetic: bool = False  # it cannot fail if each item of its result is known, as a number or a symbol
    compute_bound: bool = False  # its work grows faster than its inputs do
    widens: bool = False  # it computes on 16-bit floats in float32 and rounds its results, as compute-bound ops all do
    reads_packed: bool = False  # its second input may be weights that are stored packed; see `sched/weights.py`
    bounded: bool = False  # no rule can tell the size of its results, but that of its inputs bounds it
    ends_loops: bool = False  # the value of its input decides whether a loop goes on
    compiled_loop: bool = False  # it stands for a whole loop, whose program is its attr `loop`
    channels_last: bool = False  # it has a `data_format`, and its native kernel needs the channels of input 0 last
    variable: bool = False  # it is a variable, by reference or by handle
    assigns: bool = False  # it replaces the whole value of the variable that is its first input
    reads_variable: bool = False  # it gives the value of the variable that is its first input, or some rows of it
    table: bool = False  # it makes a lookup table
    immutable: bool = False  # that table is filled once, and then only read
    fills_table: bool = False  # it gives the table that is its first input all of its contents
    file_name_input: int | None = None  # the input that names a file which it reads; see `model/confinement.py`
    pushes: bool = False  # it pushes its second input onto the stack or list that is its first
    popped_output: int | None = None  # the output that is the element which it pops from there
    ignores_elements: bool = False  # it takes a stack or a list, and neither reads nor adds an element
    placeholder: bool = False  # it has no value unless it is fed
    dequeues: bool = False  # it takes elements out of a queue
    enqueues: Callable[..., Any] | None = None  # takes the kernel's arguments; gives a channel and the elements for it

    @property
    def forwards(self) -> bool:
        """Return whether the op only hands its input's buffer on, within one iteration, as Identity does."""
        return self.identity and self.alias


NO_TRAITS = Traits()
