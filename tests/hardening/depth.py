"""How hard to try. `JITFLOW_FUZZ=SEED` asks for a deep run: other calls, more of them, and every dtype."""

import os
from typing import NamedTuple


class Depth(NamedTuple):
    seed: int
    calls: int  # for each op or program
    all_types: bool


_SEED = os.environ.get("JITFLOW_FUZZ")
DEPTH = Depth(int(_SEED), 1000, True) if _SEED else Depth(0, 30, False)
