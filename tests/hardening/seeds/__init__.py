"""A generator of valid calls for each entry in the table of selectors. It takes a `Draw` and the op's name."""

from jitflow.ops.flow.loop_program import DYNAMIC_SLICE, DYNAMIC_UPDATE
from tests.hardening.seeds import arrays, layers, maths, media, state, text  # noqa: F401 - they fill the table
from tests.hardening.seeds.drawing import SEEDS, Draw

__all__ = ["SEEDS", "Draw", "is_possible"]


def is_possible(made):
    """Some ops are made only by fusion, which has proved something about their inputs."""
    if made.op in (DYNAMIC_SLICE, DYNAMIC_UPDATE):
        return all(x.dtype.kind in "biuf" for x in made.inputs) and made.attrs.get("span", 0) >= 0
    return made.op != "_Attention" or all(x.dtype == made.attrs["attention"].dtype for x in made.inputs)
