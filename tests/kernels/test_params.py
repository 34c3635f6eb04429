"""Kernels and their selectors agree on the names of their parameters. Nothing here compiles."""

from __future__ import annotations

import inspect
import pickle
import pkgutil
import re
from functools import cache

import pytest

from jitflow.errors import InternalError
from jitflow.kernels.choice import all_selectors, select_kernel
from jitflow.kernels.handles import WrapperParams
from jitflow.kernels.params import fields
from jitflow.native.language import ROUTINES, Struct, Words, inline_words
from tests.hardening.seeds import SEEDS, Draw
from tests.hardening.trials import node_knowing
from tests.ops.arrays.calls import call

_READ = re.compile(r"(\w+)\((?:Call\([\w.]+\)|call)\.params\)")


class Inner(Struct):
    low: float
    high: float


class Outer(Struct):
    count: int
    limits: Words = inline_words(2)
    rest: Words = inline_words()


def test_fields_are_laid_out_in_the_order_of_their_struct():
    limits = fields(Inner, high=2, low=1)
    words = fields(Outer, rest=[5, limits], limits=limits, count=3).words
    assert list(map(repr, words)) == ["3", "1.0", "2.0", "5", "1.0", "2.0"]


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"count": 1, "limits": (0, 0)}, "has the fields"),
        ({"count": 1, "limits": (0, 0), "rest": (), "other": 1}, "has the fields"),
        ({"count": 1, "limits": (0,), "rest": ()}, "limits takes 2 words, not 1"),
        ({"count": 1.0, "limits": (0, 0), "rest": ()}, "count takes an int"),
    ],
)
def test_values_that_do_not_fit_the_struct_are_refused(values, problem):
    with pytest.raises(InternalError, match=problem):
        fields(Outer, **values)


@cache
def _reads_and_callees(routine):
    cells = zip(routine.__code__.co_freevars, routine.__closure__ or (), strict=True)
    scope = routine.__globals__ | {name: cell.cell_contents for name, cell in cells}
    named = [scope.get(name) for name in routine.__code__.co_names + routine.__code__.co_freevars]
    names = (name for name in _READ.findall(inspect.getsource(routine)) if inspect.isclass(scope[name]))
    return [scope[name] for name in names], [each for each in named if inspect.isfunction(each) and each in ROUTINES]


@cache
def _structs_read_by(unit):
    if not unit.maker.startswith("jitflow.kernels."):
        return set()  # emitted code
    maker = pkgutil.resolve_name(unit.maker)
    reached, structs = [maker if maker in ROUTINES else maker(*pickle.loads(unit.cache_key)[1])], set()
    for routine in reached:
        reads, callees = _reads_and_callees(routine)
        structs.update(reads)
        reached += [callee for callee in callees if callee not in reached]
    return structs


@pytest.mark.parametrize("key", sorted(all_selectors().keys() & SEEDS.keys()))
def test_a_kernel_reads_only_the_fields_that_its_selector_gives(key):
    op, checked = key.partition(":")[0], 0
    for seed in range(100):
        inputs, attrs = SEEDS[key](Draw(seed, True), op)
        made = call(op, *inputs, **attrs)
        choice = (node := node_knowing(made, made)) and select_kernel(node)
        if choice and choice.params.struct is not WrapperParams:
            given = getattr(choice.params.struct, "LAYOUT", {})
            for struct in _structs_read_by(choice.unit):
                assert struct.LAYOUT.items() <= given.items(), f"{choice.unit} reads {struct.__name__}"
        if (checked := checked + bool(choice)) == 3:
            break
    assert checked
