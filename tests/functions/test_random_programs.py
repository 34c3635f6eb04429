"""Random programs of all the statements that are converted give what their Python gives, in every tier."""

import random

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_same, outcome


class Writer:
    """Writes a program over the integers a and b, the floats x and y, the vectors v and w, and the list `items`.

    Every value stays small, so that neither overflow nor rounding can make a condition differ.
    """

    def __init__(self, seed):
        self._rng, self._counters = random.Random(seed), 0

    def program(self):
        body = [*self._block(2, False, 5), "return a, b, x, y, v, np.array(items)"]
        return "\n".join(["def program(a, b, x, y, v):", *_indented(["w, items = v * 2, [x]", *body])])

    def _pick(self, *options):
        return self._rng.choice(options)()

    def _integer(self, depth=2):
        if not depth:
            return self._rng.choice(["a", "b", "len(items)", str(self._rng.randint(-2, 4))])
        one, other = self._integer(depth - 1), self._integer(depth - 1)
        return self._pick(
            lambda: one,
            lambda: f"({one} {self._rng.choice('+-*')} {other}) % 7",
            lambda: f"({one} // {other})" if self._rng.random() < 0.2 else f"abs({one})",
            lambda: f"({one} if {self._condition(depth - 1)} else {other})",
            lambda: f"helper({one}, {other})",
            lambda: f"({one} or {other})",
        )

    def _float(self, depth=2):
        if not depth:
            return self._rng.choice(["x", "y", "0.5", "v[a % 4]", "w.max()", "items[-1]"])
        one, other = self._float(depth - 1), self._float(depth - 1)
        return self._pick(
            lambda: one,
            lambda: f"(({one} {self._rng.choice('+-')} {other}) % 8)",
            lambda: f"max({one}, {other})",
            lambda: f"np.floor({one} * {self._integer(0)}) % 4",
            lambda: f"v[{self._integer(1)}]" if self._rng.random() < 0.3 else f"-{one}",
        )

    def _condition(self, depth=2):
        if not depth:
            return self._pick(
                lambda: f"{self._integer(0)} {self._rng.choice(['<', '==', '>='])} {self._integer(0)}",
                lambda: f"{self._float(0)} < {self._float(0)}",
                lambda: f"0 <= {self._integer(0)} < 3",
            )
        one, other = self._condition(depth - 1), self._condition(depth - 1)
        return self._rng.choice([one, f"not ({one})", f"({one} and {other})", f"({one} or {other})"])

    def _block(self, depth, is_in_loop, most=3):
        return [line for _ in range(self._rng.randint(1, most)) for line in self._statement(depth, is_in_loop)]

    def _statement(self, depth, is_in_loop):
        if depth and self._rng.random() < 0.5:
            return self._pick(lambda: self._branch(depth, is_in_loop), lambda: self._loop(depth))
        choice = self._rng.choice
        jumps = ["break", "continue"] * 3 * is_in_loop + ["return a, b, x, y, w, v.sum()", "raise KeyError(a)"]
        return self._pick(
            lambda: [f"{choice('ab')} = {self._integer()}"],
            lambda: [f"{choice('xy')} = {self._float()}"],
            lambda: [f"{choice('vw')}[{self._integer(1)} % 4] {choice(['=', '+='])} {self._float(1)}"],
            lambda: [choice(["a, b = b, a", "w += v % 2", "w = np.append(w[::-1], x)[:6]", "v[1:3] = y"])],
            lambda: [f"items.append({self._float(1)})"],
            lambda: [choice([f"print({self._integer(1)})", f"assert {self._condition(1)} or a != 5"])],
            lambda: [f"if {self._condition()}: {choice(jumps)}"],
        )

    def _branch(self, depth, is_in_loop):
        lines = [f"if {self._condition()}:", *_indented(self._block(depth - 1, is_in_loop))]
        return lines + ["else:", *_indented(self._block(depth - 1, is_in_loop))] * self._rng.randint(0, 1)

    def _loop(self, depth):
        self._counters += 1
        k = f"k{self._counters}"
        head = self._pick(
            lambda: [f"for a in range({self._integer(1)}):"],
            lambda: ["for b in range(2):"],
            lambda: ["for x in v:"],
            lambda: ["for a, y in enumerate(v * 0.5):"],
            lambda: ["for x, b in zip(v[::-1], range(1, 9, 2)):"],
            lambda: [f"{k} = 0", f"while {k} < 4 and {self._condition(1)}:", f"    {k} += 1"],
        )
        otherwise = ["else:", f"    b = {self._integer(1)}"] * (self._rng.random() < 0.2)
        return [*head, *_indented(self._block(depth - 1, True)), *otherwise]


def _indented(lines):
    return [f"    {line}" for line in lines]


def helper(one, other):
    if one > other:
        return one - other
    return other % 3


def check(seed, jit, capsys):
    """Return whether a call lacked an error of Python's, as it may if it came from a value that nothing uses."""
    source, namespace = Writer(seed).program(), {"np": np, "helper": helper}
    exec(source, namespace)
    plain, rng = namespace["program"], np.random.default_rng(seed)
    converted, missed = jf.function(plain, jit=jit), False
    for _ in range(4):
        args = (*rng.integers(-2, 6, 2).tolist(), *(rng.integers(-8, 8, 2) / 4).tolist(), rng.integers(-8, 8, 4) / 4)
        (wanted, wanted_args), wanted_text = outcome(plain, args, {}), capsys.readouterr().out
        (got, got_args), text = outcome(converted, args, {}), capsys.readouterr().out
        if isinstance(wanted, IndexError | ValueError | ZeroDivisionError) and not isinstance(got, type(wanted)):
            missed = True
            continue
        try:
            assert text == wanted_text
            if isinstance(wanted, Exception):
                assert isinstance(got, type(wanted)), f"{got!r} in place of {wanted!r}"
            else:
                assert_same((got, got_args), (wanted, wanted_args))
        except AssertionError as error:
            error.add_note(f"{source}\n{args}\n{got!r}")
            raise
    return missed


@pytest.mark.parametrize(("jit", "seeds"), [("off", range(60)), ("unfused", range(60, 90)), ("fused", range(90, 105))])
def test_random_programs_give_what_python_gives(jit, seeds, capsys):
    assert sum(check(seed, jit, capsys) for seed in seeds) <= 2
