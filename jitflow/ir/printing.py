"""The IR as text, for people to read."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.ir.expressions import Apply, Formula, Literal, Read, Reduce, ScalarOp
from jitflow.ir.loops import Compute, Guard, LoopProgram, Phi, Statement
from jitflow.ir.nests import Nest, Program, Write


def code_lines(code: Formula | Program) -> list[str]:
    """Return a signature, and the code below it."""
    if isinstance(code, Formula):
        lines, names = _step_lines(code.steps, "")
        inputs = ", ".join(f"in{k}: {dtype}" for k, dtype in enumerate(code.input_types))
        return [f"formula({inputs})", *_indented([*lines, f"return {names[-1]}"])]
    inputs, outputs = (
        ", ".join(f"{kind}{k}: {x.dtype}{list(x.shape)}" for k, x in enumerate(buffers) if x.shape is not None)
        for kind, buffers in (("in", code.inputs), ("out", code.outputs))
    )
    return [
        f"program({inputs}) -> ({outputs})",
        *_indented([line for nest in code.nests for line in _nest_lines(nest)]),
    ]


def loop_lines(program: LoopProgram, member_ops: Sequence[str]) -> list[str]:
    """Return a loop's statements. `member_ops` has the op of each `Compute.member`."""

    def named(values: Sequence[int]) -> str:
        return ", ".join(f"v{value}" for value in values)

    def condition(guard: Guard) -> str:
        return " if " * bool(guard) + " and ".join(f"{'not ' * (not truth)}v{value}" for value, truth in guard)

    lines = [f"loop({named(program.inputs)})"]
    waiting: list[tuple[int, Statement | str]] = [(1, program.loop)]
    while waiting:
        depth, step = waiting.pop()
        if isinstance(step, str):
            text = step
        elif isinstance(step, Compute):
            call = f"{'inline' if step.program else 'call'} {member_ops[step.member]}({named(step.operands)})"
            text = f"{named(step.results)} = " * bool(step.results) + call + condition(step.guard)
        elif isinstance(step, Phi):
            text = f"v{step.result} = phi({named(step.operands)}){condition(step.guard)}"
        else:
            text = f"repeat with {named(step.variables)} = {named(step.operands)}{condition(step.guard)}:"
            leaving = f"unless v{step.predicate}, exit with {named(step.results)} = {named(step.exits)}"
            inside: list[Statement | str] = [*step.head, leaving, *step.body, f"continue with {named(step.nexts)}"]
            waiting += [(depth + 1, each) for each in reversed(inside)]
        lines.append("  " * depth + text)
    return lines


def _nest_lines(nest: Nest) -> list[str]:
    lines, names = _step_lines(nest.steps, ", ".join(f"i{axis}" for axis in nest.reduced))
    lines += [f"out{write.output}{_index(write)} = {names[write.step]}" for write in nest.writes]
    loops = ", ".join(f"i{axis} < {size}" for axis, size in enumerate(nest.dims))
    return [f"for {loops}:", *_indented(lines)] if loops else lines


def _step_lines(steps: Sequence[ScalarOp | Reduce], reduced: str) -> tuple[list[str], list[str]]:
    """Return a line for each step that computes something, and how each step is referred to."""
    lines: list[str] = []
    names: list[str] = []
    for step in steps:
        if isinstance(step, Read | Literal):
            names.append(f"in{step.input}{_index(step)}" if isinstance(step, Read) else str(step.number))
            continue
        if isinstance(step, Apply):
            text = f"{step.op}({', '.join(names[number] for number in step.operands)})"
        else:
            text = f"{step.reducer}({names[step.operand]} over {reduced})" + f" / {step.divisor}" * (step.divisor != 1)
        names.append(f"v{len(lines)}")
        lines.append(f"{names[-1]}: {step.dtype} = {text}")
    return lines, names


def _index(access: Read | Write) -> str:
    terms = [f"{stride}*" * (stride != 1) + f"i{axis}" for axis, stride in enumerate(access.strides) if stride]
    terms += [str(access.offset)] * bool(access.offset)
    return f"[{' + '.join(terms)}]" if terms else ""


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
