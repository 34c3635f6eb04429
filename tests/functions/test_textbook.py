import pytest

from tests.functions.textbook import PROGRAMS
from tests.support.functions import assert_as_python


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_unchanged(name):
    function, args = PROGRAMS[name]
    assert not isinstance(assert_as_python(function, *args), Exception)


@pytest.mark.parametrize("name", ["collatz", "insertion_sort", "edit_distance", "newton"])
def test_a_program_runs_compiled(name):
    function, args = PROGRAMS[name]
    assert not isinstance(assert_as_python(function, *args, jit="fused"), Exception)
