"""Built-in functions written in Python, which the interpreter runs in their place as it does a user's.

So they work on traced values and lists of any length, and stop early where the originals do. The functions whose body
is `...` are intrinsics, which have rules in the other modules.
"""

from __future__ import annotations

from typing import Any

NOTHING: Any = type("Nothing", (), {})


def is_generator(value: Any) -> Any: ...
def drive(generator: Any, consume: Any) -> Any: ...
def allocate(kind: type) -> Any: ...
def order_by(items: Any, keys: Any, is_reversed: Any) -> Any: ...
def tokens() -> Any: ...
def restart(start: Any) -> Any: ...
def wait_for_all(ends: Any) -> Any: ...
def needs_errors() -> Any: ...
def fixed(items: Any) -> Any: ...
def watch(options: Any, args: Any) -> Any: ...
def differentiate(options: Any, result: Any, watched: Any, handed_out: Any) -> Any: ...
def plan_mapping(options: Any, arguments: Any) -> Any: ...
def any_row(mapping: Any, arguments: Any) -> Any: ...
def vectorised(mapping: Any, trial: Any, result: Any) -> Any: ...
def row_count(mapping: Any) -> Any: ...
def row_of(mapping: Any, arguments: Any, row: Any) -> Any: ...
def row_leaves(mapping: Any, result: Any) -> Any: ...
def stack_rows(mapping: Any, results: Any) -> Any: ...
def finished(result: Any) -> Any: ...


def start(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


async def start_async(function: Any, args: Any, kwargs: Any) -> Any:
    return await function(*args, **kwargs)


def start_generator(function: Any, args: Any, kwargs: Any, consume: Any) -> None:
    drive(function(*args, **kwargs), consume)


def each(iterable: Any, consume: Any) -> None:
    """Call `consume` with each item, until it returns true."""
    if is_generator(iterable):
        drive(iterable, consume)
        return
    for item in iterable:
        if consume(item):
            break


def extend(items: list[Any], iterable: Any) -> None:
    each(list_(iterable) if iterable is items else iterable, items.append)


def list_(iterable: Any) -> list[Any]:
    items: list[Any] = []
    each(iterable, items.append)
    return items


def concatenate(one: Any, other: Any) -> list[Any]:
    items = one.copy()
    each(other, items.append)
    return items


def collect(kind: type, iterable: Any, **more: Any) -> Any:
    return kind(fixed(list_(iterable)), **more)


def reduce(function: Any, iterable: Any, initial: Any = NOTHING) -> Any:
    result = initial

    def consume(item: Any) -> None:
        nonlocal result
        result = item if result is NOTHING else function(result, item)

    each(iterable, consume)
    if result is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def sum_(iterable: Any, /, start: Any = 0) -> Any:
    return reduce(lambda total, item: total + item, iterable, start)


def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return reduce(lambda total, item: total * item, iterable, start)


def any_(iterable: Any, wanted: bool = True) -> Any:
    found = False

    def consume(item: Any) -> Any:
        nonlocal found
        found = bool(item) if wanted else not item
        return found

    each(iterable, consume)
    return found


def all_(iterable: Any) -> Any:
    return not any_(iterable, False)


def extreme(is_better: Any, iterable: Any, key: Any, default: Any) -> Any:
    best = NOTHING

    def consume(item: Any) -> None:
        nonlocal best
        pair = item, item if key is None else key(item)
        if best is NOTHING or is_better(pair[1], best[1]):
            best = pair

    each(iterable, consume)
    if best is not NOTHING:
        return best[0]
    if default is NOTHING:
        raise ValueError("min() or max() of an empty sequence")
    return default


def first(generator: Any, default: Any = NOTHING) -> Any:
    found = default

    def consume(item: Any) -> bool:
        nonlocal found
        found = item
        return True

    drive(generator, consume)
    if found is NOTHING:
        raise StopIteration
    return found


def next_(iterator: Any, default: Any = NOTHING) -> Any:
    for item in iterator:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def map_(function: Any, *iterables: Any) -> Any:
    for items in zip(*iterables):  # noqa: B905
        yield function(*items)


def filter_(function: Any, iterable: Any) -> Any:
    for item in iterable:
        if item if function is None else function(item):
            yield item


def sorted_(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = list_(iterable)
    return order_by(items, items if key is None else [key(item) for item in items], reverse)


def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    items[:] = sorted_(items, key=key, reverse=reverse)


def contains(container: Any, wanted: Any) -> Any:
    return any_(item == wanted for item in container)


def count(items: Any, wanted: Any) -> Any:
    return sum_(1 for item in items if item == wanted)


def index(items: Any, wanted: Any) -> Any:
    for position, item in enumerate(items):
        if item == wanted:
            return position
    raise ValueError("the value is not in the sequence")


def compare(function: Any, one: Any, other: Any, if_different: Any) -> Any:
    """Compare two sequences by their first items that differ. For `==` and `!=`, `if_different` is then the answer."""
    for a, b in zip(one, other):  # noqa: B905
        if not a == b:  # noqa: SIM201
            return function(a, b) if if_different is None else if_different
    return function(len(one), len(other))


def instantiate(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = allocate(kind)
    instance.__init__(*args, **kwargs)
    return instance


class Failed:
    def __init__(self, error: Exception) -> None:
        self.error = error


async def gather(*calls: Any, return_exceptions: bool = False) -> list[Any]:
    start, ends, results = tokens(), [], []
    is_catching = return_exceptions or needs_errors()
    for call in calls:
        restart(start)
        results.append(await (_caught(call) if is_catching else call))
        ends.append(tokens())
    wait_for_all(ends)
    return [_unwrapped(result, return_exceptions) for result in results] if is_catching else results


async def _caught(call: Any) -> Any:
    try:
        return await call
    except Exception as error:
        return Failed(error)


def _unwrapped(result: Any, return_exceptions: bool) -> Any:
    if not isinstance(result, Failed):
        return result
    if return_exceptions:
        return result.error
    raise result.error


def transformed(transform: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, apply, options = transform
    return apply(function, options, args, kwargs)


async def transformed_async(transform: Any, /, *args: Any, **kwargs: Any) -> Any:
    return transformed(transform, *args, **kwargs)


def gradient(function: Any, options: Any, args: Any, kwargs: Any) -> Any:
    args, watched, handed_out = watch(options, args)
    return differentiate(options, finished(function(*args, **kwargs)), watched, handed_out)


def mapped(function: Any, options: Any, args: Any, kwargs: Any) -> Any:
    mapping, is_loop = plan_mapping(options, (args, kwargs))
    if not is_loop:
        trial, (own, named) = any_row(mapping, (args, kwargs))
        return vectorised(mapping, trial, finished(function(*own, **named)))
    results = []
    for row in range(row_count(mapping)):
        own, named = row_of(mapping, (args, kwargs), row)
        results.append(row_leaves(mapping, finished(function(*own, **named))))
    return stack_rows(mapping, results)
