"""The attrs of convolution and pooling, from the many ways in which users give sizes, strides and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow.build.arrays import integers
from jitflow.errors import InvalidArgumentError

Sizes = int | Sequence[int] | None
Padding = str | Sequence[Sequence[int]]  # "SAME", "VALID", or for each axis a size before and after

_LAYOUTS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def window_attrs(spatial: int, data_format: str | None, padding: Padding, **sizes: Sizes) -> dict[str, Any]:
    layouts = _LAYOUTS.get(spatial, ())
    layout = data_format or "".join(layouts[:1])
    if layout not in layouts:
        raise InvalidArgumentError(f"data_format {data_format!r} does not suit an input with {spatial} spatial axes")
    attrs: dict[str, Any] = {
        "data_format": layout,
        "padding": padding.upper() if isinstance(padding, str) else "EXPLICIT",
    }
    if not isinstance(padding, str):
        attrs["explicit_paddings"] = integers(padding)
    for key, given in sizes.items():
        values = integers(1 if given is None else given)
        if len(values) in (1, spatial):
            values *= spatial // len(values)
            values = (1, *values, 1) if layout.endswith("C") else (1, 1, *values)
        if len(values) != spatial + 2:
            raise InvalidArgumentError(f"{key} must have 1, {spatial} or {spatial + 2} entries, not {len(values)}")
        attrs[key] = values
    return attrs


def flat_window_attrs(data_format: str | None, padding: Padding, **sizes: Sizes) -> tuple[dict[str, Any], int]:
    """Return the attrs of a two-dimensional op on images of height 1, and the axis of that height."""
    attrs = window_attrs(1, data_format, padding, **sizes)
    height = attrs["data_format"].index("W")
    attrs |= {key: (*attrs[key][:height], 1, *attrs[key][height:]) for key in sizes}
    attrs["data_format"] = attrs["data_format"].replace("W", "HW")
    if pads := attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = (*pads[: 2 * height], 0, 0, *pads[2 * height :])
    return attrs, height
