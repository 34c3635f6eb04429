"""A small thread pool for kernels.

The caller works too, and tasks are claimed by compare-and-swap, so a busy pool or one whose threads were lost in a fork
only means running serially. Idle workers spin briefly and then park.
"""

from __future__ import annotations

from jitflow.native.calls import Context
from jitflow.native.language import WORD, Atomic, Struct, Words, inline_words, inlined, routine, service
from jitflow.native.primitives import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_store,
    c_function,
    call_address,
    clock,
    compare_swap,
    flush_denormals,
    pause,
    sched_yield,
)

LEAST_WORK_TO_SPLIT = 3_000  # nanoseconds
_LEAST_WORK_TO_WAKE = 40_000  # waking a parked thread costs its waker several microseconds
_SPIN_NANOSECONDS = 300_000
_SPINS_BETWEEN_YIELDS = 256
_HALF = 32
_LOW_HALF = (1 << _HALF) - 1

_create_thread = c_function("pthread_create", 4)
_join_thread = c_function("pthread_join", 2)
_init_mutex = c_function("pthread_mutex_init", 2)
_lock = c_function("pthread_mutex_lock", 1)
_unlock = c_function("pthread_mutex_unlock", 1)
_init_condition = c_function("pthread_cond_init", 2)
_wait = c_function("pthread_cond_wait", 2)
_wake_all = c_function("pthread_cond_broadcast", 1)


class Pool(Struct):
    """Starts as zeros, on a cache line's boundary, followed by a word for each thread."""

    unclaimed: Atomic  # the first task left, and in the high half one past the last
    task: int
    argument: int
    unfinished: Atomic
    closing: Atomic
    padding: Words = inline_words(11)  # what workers watch has its cache lines to itself
    busy: Atomic
    parked: Atomic
    numbered: Atomic
    wakings: int
    unhelped_work: int
    started: int
    worker_count: int
    mutex: Words = inline_words(16)
    condition: Words = inline_words(16)
    workers: Words = inline_words()


@service
def parallel_for(context: int, task: int, argument: int, count: int, nanoseconds: int) -> None:
    """Call `task(argument, index, worker)` for each index below `count`, and return when all are done.

    `nanoseconds` estimates the whole work on one thread. `worker` is below `Context.threads`, and no two tasks with the
    same one overlap. The caller takes tasks from the front and the others from the back, so that a repeated job finds
    its data in the same cores' caches. Tasks must not allocate, retain or release.
    """
    local = Context(context)
    pool = Pool(local.pool)
    worthwhile = local.threads > 1 and 1 < count <= _LOW_HALF >> 1 and nanoseconds >= LEAST_WORK_TO_SPLIT
    local.split_work += nanoseconds if worthwhile else 0
    if not worthwhile or not compare_swap(pool.busy, 0, 1):
        for index in range(count):
            call_address(task, argument, index, 0)
        return
    pool.task, pool.argument = task, argument
    atomic_store(pool.unfinished, count)
    atomic_store(pool.unclaimed, count << _HALF)
    if not pool.started or atomic_load(pool.parked):
        _call_workers(local.pool, local.threads, nanoseconds)
    _work(local.pool, 0)
    if atomic_load(pool.unfinished):
        _await_workers(local.pool)
    atomic_store(pool.busy, 0)


@routine
def _await_workers(address: int) -> None:
    """Wait until the workers have finished.

    On a busy machine a yield costs a whole time slice, so it comes only once a worker seems to be held up.
    """
    started = clock()
    while atomic_load(Pool(address).unfinished):
        pause()
        if clock() - started > _SPIN_NANOSECONDS:
            sched_yield()


@inlined
def _spin(spins: int) -> int:
    if spins < _SPINS_BETWEEN_YIELDS:
        pause()
        return spins + 1
    sched_yield()
    return 0


@routine
def _call_workers(address: int, threads: int, nanoseconds: int) -> None:
    pool = Pool(address)
    pool.unhelped_work += nanoseconds  # a train of small jobs is worth a waking too
    if pool.unhelped_work < _LEAST_WORK_TO_WAKE:
        return
    pool.unhelped_work = 0
    if pool.started:
        _wake(address)
        return
    pool.started = 1
    _init_mutex(address_of(pool.mutex), 0)
    _init_condition(address_of(pool.condition), 0)
    for _ in range(threads - 1):
        if _create_thread(address_of(pool.workers) + pool.worker_count * WORD, 0, address_of(_serve), address) == 0:
            pool.worker_count += 1


@routine
def _wake(address: int) -> None:
    pool = Pool(address)
    _lock(address_of(pool.mutex))
    pool.wakings += 1
    _wake_all(address_of(pool.condition))
    _unlock(address_of(pool.mutex))


@routine
def _work(address: int, worker: int) -> bool:
    """Run tasks until none is left to claim. Returns whether there were any."""
    pool = Pool(address)
    worked = False
    while True:
        unclaimed = atomic_load(pool.unclaimed)
        first, end = unclaimed & _LOW_HALF, unclaimed >> _HALF
        if first >= end:
            return worked
        if compare_swap(pool.unclaimed, unclaimed, unclaimed - (1 << _HALF) if worker else unclaimed + 1):
            # The job is read only now: it cannot end, and another begin, while this task is unfinished.
            call_address(pool.task, pool.argument, end - 1 if worker else first, worker)
            atomic_add(pool.unfinished, -1)
            worked = True


@routine
def _serve(address: int) -> int:
    pool = Pool(address)
    flush_denormals()
    worker = atomic_add(pool.numbered, 1)
    idle_since, spins = 0, 0
    while not atomic_load(pool.closing):
        if _work(address, worker):
            idle_since, spins = 0, 0
            continue
        spins = _spin(spins)
        if spins == 0 and idle_since == 0:
            idle_since = clock()
        elif spins == 0 and clock() - idle_since > _SPIN_NANOSECONDS:
            _park(address)
            idle_since = 0
    return 0


@routine
def _park(address: int) -> None:
    pool = Pool(address)
    _lock(address_of(pool.mutex))
    atomic_add(pool.parked, 1)
    wakings, unclaimed = pool.wakings, atomic_load(pool.unclaimed)
    if unclaimed & _LOW_HALF >= unclaimed >> _HALF:
        while pool.wakings == wakings and not atomic_load(pool.closing):
            _wait(address_of(pool.condition), address_of(pool.mutex))
    atomic_add(pool.parked, -1)
    _unlock(address_of(pool.mutex))


def close_pool(address: int) -> None:
    """End the workers. Later jobs run serially."""
    pool = Pool(address)
    atomic_store(pool.closing, 1)
    if pool.started:
        _wake(address)
    while pool.worker_count:
        pool.worker_count -= 1
        _join_thread(pool.workers[pool.worker_count], 0)
