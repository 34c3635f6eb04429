"""The control-flow graph of a code object, with one node for each instruction: its order, loops and liveness."""

from __future__ import annotations

from functools import lru_cache
from types import CodeType

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.functions.bytecode.instructions import EXCEPTION, Instruction, instructions_of

_ENDS = frozenset(["RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP", "UNSUPPORTED"])
_READS = frozenset(["LOAD_FAST", "LOAD_FAST_AND_CLEAR", "MAKE_CELL", "LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF"])
_WRITES = frozenset(["STORE_FAST", "DELETE_FAST"])


class Flow:
    """Sets of instructions are bit masks."""

    def __init__(self, code: CodeType) -> None:
        self.instructions = instructions_of(code)
        self._successors = [_successors(index, each) for index, each in enumerate(self.instructions)]
        postorder, back_edges = self._search()
        self.rank = {index: -position for position, index in enumerate(postorder)}  # rises along every forward edge
        self.reach: dict[int, int] = {}  # what each reaches by forward edges, itself included
        for index in postorder:
            self.reach[index] = 1 << index
            for successor in self._successors[index]:
                self.reach[index] |= 0 if (index, successor) in back_edges else self.reach[successor]
        self.loops = self._natural_loops(postorder, back_edges)  # the members, by header
        self.live = self._liveness(postorder)  # the locals that may yet be read, before each instruction

    def catches(self, index: int) -> bool:
        """Return whether an exception raised here would come to an `except`, `finally` or `with` of this code."""
        handler = self.instructions[index].handler
        while handler and self.instructions[handler.target].name != "PUSH_EXC_INFO":
            handler = self.instructions[handler.target].handler  # those that the compiler adds only pass it on
        return handler is not None

    def loop_has(self, header: int, names: frozenset[str]) -> bool:
        return any(
            each.name in names for index, each in enumerate(self.instructions) if self.loops[header] >> index & 1
        )

    def _search(self) -> tuple[list[int], set[tuple[int, int]]]:
        postorder, back_edges, seen, open_ = [], set(), {0}, {0}
        stack = [(0, iter(self._successors[0]))]
        while stack:
            index, remaining = stack[-1]
            successor = next(remaining, None)
            if successor is None:
                postorder.append(stack.pop()[0])
                open_.remove(index)
            elif successor in open_:
                back_edges.add((index, successor))
            elif successor not in seen:
                seen.add(successor)
                open_.add(successor)
                stack.append((successor, iter(self._successors[successor])))
        return postorder, back_edges

    def _natural_loops(self, reachable: list[int], back_edges: set[tuple[int, int]]) -> dict[int, int]:
        predecessors: dict[int, list[int]] = {index: [] for index in reachable}
        for index in reachable:
            for successor in self._successors[index]:
                predecessors[successor].append(index)
        loops: dict[int, int] = {}
        for source, header in back_edges:
            members, waiting = loops.get(header, 1 << header), [source]
            while waiting:
                if not members >> (index := waiting.pop()) & 1:
                    members |= 1 << index
                    waiting += predecessors[index]
            if header and members & 1:
                raise ConversionError("the function has a loop with more than one entry")
            loops[header] = members
        return loops

    def _liveness(self, postorder: list[int]) -> dict[int, frozenset[str]]:
        live: dict[int, frozenset[str]] = dict.fromkeys(postorder, frozenset())
        has_changed = True
        while has_changed:
            has_changed = False
            for index in postorder:
                names = _live_before(self.instructions[index], [live[each] for each in self._successors[index]])
                has_changed |= names != live[index]
                live[index] = names
        return live


def _successors(index: int, instruction: Instruction) -> list[int]:
    """Return the instructions that can come next.

    The search takes these in order, so the next instruction, which is last, comes first in its reverse.
    """
    handler = [instruction.handler.target] if instruction.handler else []
    target = [] if instruction.target is None else [instruction.target]
    return handler + target + ([] if instruction.name in _ENDS else [index + 1])


def _live_before(instruction: Instruction, after: list[frozenset[str]]) -> frozenset[str]:
    name, argument = instruction[:2]
    names = frozenset().union(*after)
    if name in _WRITES or name == "POP_EXCEPT":
        return names - {argument or EXCEPTION}
    if name == "PUSH_EXC_INFO" or (name == "RAISE_VARARGS" and not argument):
        return names | {EXCEPTION}
    return names | {argument} if name in _READS else names


flow_of = lru_cache(512)(Flow)
