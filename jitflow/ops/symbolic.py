"""Symbolic sizes: polynomials with integer coefficients, in symbols that each stand for one size of a run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_MOST_FACTORS = 16  # in all of a polynomial's terms; a chain of concatenations would otherwise take quadratic time
LARGEST_SIZE = 1 << 62


class SizeSymbol(NamedTuple):
    name: str
    least: int = 0
    most: int = LARGEST_SIZE
    is_fed: bool = False  # it is a size of a feed, and so has one value for a whole run
    caps: str = ""  # the size of which it is the lesser with a constant above 1


Terms = dict[tuple[SizeSymbol, ...], int]  # the coefficient of each product of symbols


class Undecided(Exception):
    """What was asked of a symbolic size depends on the values of its symbols."""

    def __init__(self, *sizes: Any) -> None:
        self.symbols = {symbol for size in sizes for symbol in symbols_of(size)}


class Polynomial:
    """A size that is not a constant. Two that compare equal are equal in every run; two that do not may yet be."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def _of(self, terms: Iterable[tuple[tuple[SizeSymbol, ...], int]]) -> Any:
        """Return the sum of these terms, which is an int if the symbols cancel."""
        total: Terms = {}
        for factors, coefficient in terms:
            total[factors] = total.get(factors, 0) + coefficient
        total = {factors: coefficient for factors, coefficient in total.items() if coefficient}
        return type(self)(total) if any(total) else total.get((), 0)

    def __add__(self, other: Extent) -> Any:
        return self._of([*self.terms.items(), *_terms_of(other).items()])

    def __mul__(self, other: Extent) -> Any:
        theirs = _terms_of(other).items()
        return self._of((tuple(sorted(a + b)), m * n) for a, m in self.terms.items() for b, n in theirs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Extent) -> Any:
        return self + -other

    def __rsub__(self, other: Extent) -> Any:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        terms = sorted(self.terms.items(), key=lambda term: (-len(term[0]), term[0]))
        parts = [[str(n)] * (n != 1 or not factors) + [each.name for each in factors] for factors, n in terms]
        return "+".join(map("*".join, parts)).replace("+-", "-")

    @property
    def least(self) -> int:
        """Return a lower bound."""
        return sum(n * math.prod(s.least if n > 0 else s.most for s in factors) for factors, n in self.terms.items())

    @property
    def most(self) -> int:
        """Return an upper bound."""
        return sum(n * math.prod(s.most if n > 0 else s.least for s in factors) for factors, n in self.terms.items())


class TracedSize(Polynomial):
    """A polynomial as a shape rule sees it. It answers only as every int that it may stand for would, or else raises.

    So a rule that is right for ints is right for symbols, with no cases of its own.
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def _of(self, terms: Iterable[tuple[tuple[SizeSymbol, ...], int]]) -> Any:
        result = super()._of(terms)
        found = _terms_of(result)
        if sum(map(len, found)) > _MOST_FACTORS or any(abs(n) >> 64 for n in found.values()):
            raise Undecided(result)
        return result

    def __lt__(self, other: Extent) -> bool:
        least, most = bounds(self - other)
        if least < 0 <= most:
            raise Undecided(self, other)
        return most < 0

    def __le__(self, other: Extent) -> bool:
        return self < other + 1

    def __gt__(self, other: Extent) -> bool:
        return not self <= other

    def __ge__(self, other: Extent) -> bool:
        return not self < other

    def __eq__(self, other: Any) -> bool:
        if other is None or differ(self, other):
            return False
        if self.terms != _terms_of(other):
            raise Undecided(self, other)
        return True

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        raise Undecided(self)

    def __floordiv__(self, divisor: Extent) -> Any:
        """Return the quotient, if the divisor is one term that is never 0 and that divides each of these."""
        if len(_terms_of(divisor)) != 1 or not differ(divisor, 0):
            raise Undecided(self, divisor)
        ((common, scale),) = _terms_of(divisor).items()
        quotient = self._of((_without(factors, common), n // scale) for factors, n in self.terms.items())
        if _terms_of(quotient * divisor) != self.terms:
            raise Undecided(self, divisor)
        return quotient

    def __mod__(self, divisor: Extent) -> Any:
        return self - self // divisor * divisor


Extent = int | Polynomial


def symbol(name: str, least: int = 0, most: int = LARGEST_SIZE, *, is_fed: bool = False) -> Polynomial:
    """Return the size that has this name. Its bounds must not be negative."""
    return Polynomial({(SizeSymbol(name, least, most, is_fed),): 1})


def capped(size: Polynomial, limit: int) -> Extent:
    """Return `min(size, limit)`, as when a table of positions is cut to a length. The limit must be above 1."""
    minimum = SizeSymbol(f"min({size},{limit})", min(size.least, limit), limit, is_fed(size), repr(size))
    return type(size)({(minimum,): 1})


def is_cap_of(a: Extent | None, b: Extent | None) -> bool:
    """Return whether `a` is `capped(b, limit)`. The two then broadcast to `b`, or not at all."""
    symbols = symbols_of(a)
    return (
        len(symbols) == 1
        and isinstance(a, Polynomial)
        and a.terms == {(*symbols,): 1}
        and symbols.pop().caps == repr(b)
    )


def symbols_of(size: Extent | None) -> set[SizeSymbol]:
    return {each for factors in size.terms for each in factors} if isinstance(size, Polynomial) else set()


def evaluated(size: Extent, values: Mapping[Any, int]) -> int:
    """Return a size's value, given that of each polynomial that is a single symbol."""
    terms = _terms_of(size).items()
    return sum(times * math.prod(values[Polynomial({(x,): 1})] for x in factors) for factors, times in terms)


def is_fed(size: Extent | None) -> bool:
    """Return whether a size follows from the shapes of the feeds alone."""
    return size is not None and all(each.is_fed for each in symbols_of(size))


def converted(sizes: Any, kind: type[Polynomial]) -> Any:
    """Return a shape whose polynomials are all of this class."""
    return sizes and tuple([kind(size.terms) if isinstance(size, Polynomial) else size for size in sizes])


def bounds(size: Extent) -> tuple[int, int]:
    return (size.least, size.most) if isinstance(size, Polynomial) else (size, size)


def is_below(a: Extent | None, b: Extent | None) -> bool:
    """Return whether `a < b` in every run."""
    return a is not None and b is not None and bounds(a - b)[1] < 0


def differ(a: Extent | None, b: Extent | None) -> bool:
    """Return whether `a != b` in every run."""
    if a is None or b is None:
        return False
    least, most = bounds(a - b)
    return least > 0 or most < 0


def is_same(a: Extent | None, b: Extent | None) -> bool:
    """Return whether `a == b` in every run."""
    if isinstance(a, Polynomial) or isinstance(b, Polynomial):
        return a is not None and b is not None and _terms_of(a) == _terms_of(b)
    return a is not None and a == b


def _terms_of(size: Extent) -> Terms:
    if isinstance(size, Polynomial):
        return size.terms
    return {(): size.__index__()} if size else {}


def _without(factors: tuple[SizeSymbol, ...], removed: tuple[SizeSymbol, ...]) -> tuple[SizeSymbol, ...]:
    left = list(factors)
    for each in removed:
        if each in left:
            left.remove(each)
    return tuple(left)
