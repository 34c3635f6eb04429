"""The executor's structs: a plan's tables, which all runs share, and the state that one run owns."""

from __future__ import annotations

from jitflow.kernels.table import NodeInfo as NodeInfo
from jitflow.native.language import Atomic, Struct, Words, inline_words

# What the executor does with a node.
KERNEL, FORWARD, NOTHING, SWITCH, MERGE, ENTER, INVARIANT, EXIT, NEXT_ITERATION, VALUE, ARGUMENT, RESULT = range(12)

# An edge's flags.
LAST_USE = 1  # the value moves along the edge, with no change to its count
TO_MERGE = 2
TO_TRIGGER = 4
UNUSED = 8  # no edge at all: the output has no user, and is released
CONTROL = -1  # in place of an output's number

# An activation counts the inputs that it waits for in its low half, and the dead ones in its high half.
ONE_DEAD = 1 << 32
PENDING_MASK = ONE_DEAD - 1
# A Merge counts 2 for each control input, plus 1 until it has a live input.
MERGE_CONTROL = 2

# A frame's slots hold a handle or one of these.
EMPTY, DEAD = 0, 1

# Why the drain returned.
FINISHED = 1
BLOCKED = 2  # nothing is ready: the driver has requests to answer, or else the run is stuck
PAUSED = 3  # its time is up, or the driver is wanted

MOST_IDLE_RUNS = 4


class EdgeInfo(Struct):
    output: int
    flags: int
    target: int  # the offset of an activation in an iteration
    input: int


class FrameInfo(Struct):
    template: int  # what each iteration starts as
    iteration_bytes: int
    parallel_iterations: int
    enter_count: int
    link: int  # the offset, in an iteration of the parent, of the word that holds this frame
    # The frame's slots are for its invariants, then its NextIterations, then its Exits.
    invariants_end: int
    nexts_end: int
    exits_end: int
    slot_nodes: int  # the address of each slot's NodeInfo
    first_node: int  # the NodeInfos of the nodes that run in the frame are contiguous
    node_count: int
    child_count: int
    index: int


class FeedInfo(Struct):
    dtype: int
    itemsize: int
    descriptor: int  # NumPy's dtype object; 0 if only Python can convert the value
    scalar_type: int  # NumPy's class for scalars of that dtype
    rank: int  # -1 if any will do, as for each of `dims`
    dims: int


class PlanInfo(Struct):
    root: int
    first_ready: int  # the address of the offsets of the activations that have no inputs to wait for
    ready_count: int
    feeds: int
    feed_count: int
    result_descriptors: int
    result_count: int
    most_outputs: int
    heap: int
    pool: int
    threads: int
    idle_runs: Words = inline_words(MOST_IDLE_RUNS)  # finished runs that are kept for their memory, or zeros; atomic
    step_lock: int
    array_type: int
    new_array: int  # NumPy's PyArray_NewFromDescr


class Activation(Struct):
    """One node in one iteration."""

    count: int
    node: int
    next: int  # in the list that it is on: ready, heavy or requests
    state: int  # what its suspended kernel left; for a request, a container for the outputs
    request: int  # 0, ANSWERED_BY_DRIVER, or the inner call that its kernel waits for. For a Merge, the live input.
    slots: Words = inline_words()


ANSWERED_BY_DRIVER = 1


class Iteration(Struct):
    """One iteration of a frame. It is followed by a word for each child frame, and then by the activations."""

    frame: int
    number: int
    outstanding: int  # activations that are ready or under way, and child frames
    executed: int
    next: int
    children: Words = inline_words()


class Frame(Struct):
    """One execution of a loop. Its live iterations are a list from the oldest to the newest."""

    info: int
    parent: int  # an iteration, or 0 for the root
    oldest: int
    newest: int
    live_iterations: int
    pending_enters: int
    has_deferred: int
    started: int  # how many iterations have begun
    is_held: int  # no more may begin, as the loop is to be replaced; it then stays even with no iterations
    next: int  # only while a run is being discarded
    slots: Words = inline_words()


class RunState(Struct):
    plan: int
    context: int
    call: int  # the Call that the drain fills in for each kernel
    outputs: int
    no_outputs: int  # zeros, for a dead node
    arguments: int
    results: int
    root: int  # the root frame, until it is done
    first_ready: int
    last_ready: int
    heavy: int  # kernels that are put off, in case there are others to run beside them
    first_request: int
    last_request: int
    helpers: int  # a buffer with a Call and a Context for each kernel that runs beside others
    slice: int  # nanoseconds after which the drain pauses; 0 for never, and -1 for when its fuel is spent
    deadline: int
    shuffle: int  # the state of the generator that picks among ready nodes, or 0
    status: int  # as the fast path left it
    stop: Atomic
    attention: Atomic  # set by another thread to have the drain pause
