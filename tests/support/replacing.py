"""Forces running loops to be handed over to their replacements, at iterations that a seed chooses."""

import contextlib
import random
from concurrent.futures import Future

import pytest

from jitflow.fusion import pipeline
from jitflow.sched import engine, loop_watcher, stepper
from jitflow.sched.compiled.layout import FrameInfo
from jitflow.sched.executable import Executable
from jitflow.sched.replacement import Replacement
from jitflow.session.runs import execution
from jitflow.session.tiers.plan import Plan
from jitflow.session.tiers.replacements import Replacements


class _Late(Future):
    """A future that says that it is done only after it has been asked a number of times."""

    def __init__(self, result, polls):
        super().__init__()
        self.set_result(result)
        self._polls = polls

    def done(self):
        self._polls -= 1
        return self._polls < 0


@contextlib.contextmanager
def forced_hand_overs(seed, *, compiled, most_polls=6, refusals=0.0, patience=10**12):
    """Give the list of the hand-overs in sessions that are opened inside, each as a frame's index and an iteration.

    Use it with `jit="unfused"`, or with `jit="off"` if the replacements are only to be rewritten and not `compiled`.
    A share of the loops, `refusals`, gets no replacement, which leaves the hand-overs to the loops inside them.
    """
    chance, made = random.Random(seed), []
    open_plan, take_over = Plan.__init__, Replacement.take_over

    def open_with_replacements(plan, graph, tiering):
        open_plan(plan, graph, tiering)
        replacements = Replacements(plan.unfused, tiering.runner, tiering.resources)

        def source(index, shapes):
            replacement = None if chance.random() < refusals else replacements(index, shapes).result(300)
            assert not replacements.failure, replacements.failure
            return _Late(replacement, chance.randrange(most_polls))

        source.failure = None
        plan.unfused.replacements = source

    def noting(replacement, run, frame):
        made.append((FrameInfo(frame.info).index, frame.started))
        take_over(replacement, run, frame)

    def install_pausing_executor(executable, address):
        compiled_engine = engine.compiled_engine(address)
        executable.engine = compiled_engine._replace(
            advance=lambda run, fuel, _, longest: compiled_engine.advance(run, fuel, -1, longest)
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plan, "__init__", open_with_replacements)
        patch.setattr(Replacement, "take_over", noting)
        patch.setattr(execution, "begin", lambda *_: None)  # the fast path would finish so short a run
        for name in ("FIRST_REVIEW", "LONG_INNER_LOOP", "SHORTEST_INTERVAL", "LONGEST_INTERVAL", "_REVIEWS_SHARE"):
            patch.setattr(loop_watcher, name, 0)
        patch.setattr(loop_watcher, "PATIENCE", patience)
        fuel = chance.randrange(100, 800)  # the drain then pauses after every 4 to 32 nodes
        patch.setattr(stepper, "FUEL", fuel)
        patch.setattr(engine, "_INTERPRETED_FUEL", fuel)
        patch.setattr(Executable, "install_executor", install_pausing_executor)
        if not compiled:
            patch.setattr(pipeline, "PASSES", [])
            patch.setattr(Executable, "compile", lambda _, on_done, *__: on_done(None))
        yield made
