"""Operations whose result's type depends on values, as Python functions. The translator inlines them like a user's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any


def _maximum(best: Any, *others: Any) -> Any:
    return _greatest(best, others) if len(others) else _greatest(best[0], best[1:])


def _greatest(best: Any, others: Any) -> Any:
    if not len(others):
        return best
    return _greatest(others[0] if others[0] > best else best, others[1:])


def _minimum(best: Any, *others: Any) -> Any:
    return _least(best, others) if len(others) else _least(best[0], best[1:])


def _least(best: Any, others: Any) -> Any:
    if not len(others):
        return best
    return _least(others[0] if others[0] < best else best, others[1:])


def _divmod(x: Any, y: Any) -> Any:
    return x // y, x % y


def _pow(base: Any, exponent: Any) -> Any:
    return base**exponent


def _gcd(x: Any, y: Any) -> Any:
    x, y = int(x | 0), int(y | 0)  # a float raises
    while y:
        x, y = y, x % y
    return abs(x)


def int_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        return float(base) ** exponent
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def contains(items: Any, x: Any) -> Any:
    for item in items:  # noqa: SIM110 - a generator has no translation
        if item == x:
            return True
    return False


def pick(items: Any, index: Any) -> Any:
    """Return `items[index]`, for an index that is in range and not negative."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return pick(items[:half], index) if index < half else pick(items[half:], index - half)


IN_PYTHON: dict[Any, Callable[..., Any]] = {max: _maximum, min: _minimum, divmod: _divmod, pow: _pow, math.gcd: _gcd}
