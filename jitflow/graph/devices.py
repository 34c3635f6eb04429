"""Device names, whole or partial, such as `/job:worker/task:1/device:CPU:0` or `/cpu:1`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from jitflow.errors import InvalidArgumentError

_NUMBER = r"\d{1,9}|\*"
_PART = re.compile(
    rf"job:(?P<job>[A-Za-z]\w*|\*)|replica:(?P<replica>{_NUMBER})|task:(?P<task>{_NUMBER})"
    rf"|(?:device:|(?=(?i:cpu|gpu):))(?P<kind>[A-Za-z]\w*|\*)(?::(?P<number>{_NUMBER}))?",
    re.ASCII,
)


class DeviceSpec(NamedTuple):
    """Each part is None where any will do."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    kind: str | None = None
    number: int | None = None

    def merged(self, other: DeviceSpec) -> DeviceSpec | None:
        """Return the devices that both describe, or None if they contradict each other."""
        if any(a != b and None not in (a, b) for a, b in zip(self, other, strict=True)):
            return None
        return other._replace(**{label: value for label, value in self._asdict().items() if value is not None})

    def __str__(self) -> str:
        parts = [f"/{label}:{value}" for label, value in zip(self._fields[:3], self, strict=False) if value is not None]
        if self.kind is not None or self.number is not None:
            parts.append(f"/device:{self.kind or '*'}:{'*' if self.number is None else self.number}")
        return "".join(parts)


@lru_cache(maxsize=1024)
def parse_device(name: str) -> DeviceSpec:
    parts: dict[str, str | int] = {}
    for text in filter(None, name.split("/")):
        if not (match := _PART.fullmatch(text)):
            raise InvalidArgumentError(f"'{name}' is not a device name such as '/device:CPU:0' or '/job:worker/task:1'")
        for label, value in match.groupdict().items():
            if value not in (None, "*"):
                parts[label] = int(value) if value.isdigit() else value.upper() if label == "kind" else value
    return DeviceSpec(**parts)  # type: ignore[arg-type]


def is_remote(name: str) -> bool:
    """Return whether a device is in another process."""
    return parse_device(name).job not in (None, "localhost")


def local_cpus(count: int) -> list[DeviceSpec]:
    return [DeviceSpec("localhost", 0, 0, "CPU", number) for number in range(count)]


CALLERS_DEVICE = str(local_cpus(1)[0])
