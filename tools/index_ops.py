"""Regenerate jitflow/ops/index.txt, which says what module defines each op, or write it to the path given."""

import inspect
import sys
from collections import defaultdict
from pathlib import Path


def index() -> str:
    """Needs a process that has not imported jitflow, so that it sees every op being registered."""
    homes: dict[str, list[str]] = defaultdict(list)

    def watch(frame, event, _):
        if (
            event == "call"
            and frame.f_code.co_name == "register"
            and frame.f_globals["__name__"].endswith("definition")
        ):
            importing = next(each.frame for each in inspect.stack(0) if each.function == "<module>")
            homes[importing.f_globals["__name__"].removeprefix("jitflow.ops.")].append(
                frame.f_locals["definition"].name
            )

    sys.setprofile(watch)
    from jitflow.ops.registry import all_ops

    all_ops()
    sys.setprofile(None)
    return "".join(f"{module} {' '.join(sorted(names))}\n" for module, names in sorted(homes.items()))


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[1] / "jitflow" / "ops" / "index.txt"
    Path(sys.argv[1] if len(sys.argv) > 1 else default).write_text(index())
