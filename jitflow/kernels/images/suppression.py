"""Non-max suppression, V2 to V5, without the soft form."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.kernels.arrays.basics import INT32_LIMIT, abandon, integer_at
from jitflow.kernels.outputs import FLOAT32, INT32, data_of, give, has_all_outputs, new_small_rank, new_words
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of, is_stopping, param_of
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import typed, words
from jitflow.native.values import Value, new_scalar, release_any

_BOXES, _SCORES, _MOST, _THRESHOLD, _LEAST_SCORE, _SIGMA = range(6)
_ANY_SCORE = np.finfo(np.float32).min
_LOW_HALF = (1 << 32) - 1
_SIDES = 5  # a kept box's top, left, bottom, right and area each lie in a row of their own
_BLOCK = 64  # kept boxes are compared with a candidate this many at a time, in a loop that is vectorised


@inlined
def _setting(call: int, index: int, default: Any) -> Any:
    return (
        typed(data_of(input_of(call, index)), np.float32)[0] if index < Call(call).input_count else np.float32(default)
    )


@routine
def _sift_down(heap: int, count: int, place: int) -> None:
    keys = words(heap)
    key = keys[place]
    while 2 * place + 1 < count:
        child = 2 * place + 1
        child += child + 1 < count and keys[child + 1] > keys[child]
        if keys[child] < key:
            break
        keys[place], place = keys[child], child
    keys[place] = key


@routine
def _rank_candidates(call: int, heap: int) -> int:
    """Make a heap of words that order the boxes by score, and then by index. Returns their number."""
    scores, least, count = input_of(call, _SCORES), _setting(call, _LEAST_SCORE, _ANY_SCORE), 0
    for box in range(Value(scores).size):
        if typed(data_of(scores), np.float32)[box] > least:
            bits = np.int64(typed(data_of(scores), np.int32)[box])
            words(heap)[count] = (bits if bits >= 0 else -(bits & INT32_LIMIT - 1)) << 32 | _LOW_HALF - box  # type: ignore[assignment]
            count += 1
    for place in range(count // 2 - 1, -1, -1):
        _sift_down(heap, count, place)
    return count


@routine
def _keep_unless_covered(corners: Any, kept: int, room: int, count: int, threshold: Any) -> bool:
    top, left = min(corners[0], corners[2]), min(corners[1], corners[3])
    bottom, right = max(corners[0], corners[2]), max(corners[1], corners[3])
    area, sides, zero = (bottom - top) * (right - left), typed(kept, np.float32), np.float32(0)
    for end in range(count, 0, -_BLOCK):
        covers = np.int32(0)
        for other in range(max(end - _BLOCK, 0), end):
            height = max(min(bottom, sides[2 * room + other]) - max(top, sides[other]), zero)
            shared = height * max(min(right, sides[3 * room + other]) - max(left, sides[room + other]), zero)
            covers |= np.int32((shared > zero) & (shared / (area + sides[4 * room + other] - shared) > threshold))
        if covers:
            return False
    sides[count], sides[room + count], sides[2 * room + count], sides[3 * room + count] = top, left, bottom, right
    sides[4 * room + count] = area
    return True


@routine
def _are_valid(call: int) -> bool:
    boxes, scores = Value(input_of(call, _BOXES)), Value(input_of(call, _SCORES))
    faults = scores.rank != 1 or boxes.rank != 2 or boxes.dims[1] != 4 or boxes.size != 4 * scores.size
    for index in range(_MOST, Call(call).input_count):
        faults |= Value(input_of(call, index)).rank != 0
    if faults or scores.size >= INT32_LIMIT or integer_at(input_of(call, _MOST), 0) < 0:
        return False
    for place in range(boxes.size):
        faults |= np.isnan(typed(boxes.data, np.float32)[place])
    return not faults and 0 <= _setting(call, _THRESHOLD, 0) <= 1 and _setting(call, _SIGMA, 0) == 0


@routine
def _give_results(call: int, chosen: int, count: int) -> int:
    """The outputs are the indices; then, with three, the scores; and, with two or three, the count."""
    context, outputs = Call(call).context, Call(call).output_count
    length = integer_at(input_of(call, _MOST), 0) if param_of(call, 0) else count
    indices, scores = give(call, 0, new_small_rank(context, INT32, 4, 1, length, 0, 0)), 0
    if outputs == 3:
        scores = give(call, 1, new_small_rank(context, FLOAT32, 4, 1, length, 0, 0))
    total = give(call, outputs - 1, new_scalar(context, INT32, 4)) if outputs > 1 else 0
    if total:
        typed(data_of(total), np.int32)[0] = count
    if not has_all_outputs(call):
        return abandon(call, outputs)
    all_scores = typed(data_of(input_of(call, _SCORES)), np.float32)
    for place in range(length):
        typed(data_of(indices), np.int32)[place] = words(chosen)[place] if place < count else 0
        if scores:
            typed(data_of(scores), np.float32)[place] = all_scores[words(chosen)[place]] if place < count else 0
    return DONE


@routine
def suppress(call: int) -> int:
    """The param is whether the results are padded to `max_output_size`."""
    if not _are_valid(call):
        return DECLINED
    context, size = Call(call).context, Value(input_of(call, _SCORES)).size
    most = min(integer_at(input_of(call, _MOST), 0), size)
    if not claim_work(context, size * (20 + most // 8)):
        return SUSPENDED
    room = new_words(context, size + (1 + _SIDES) * most)
    if not room:
        return DECLINED
    heap, chosen, kept = data_of(room), data_of(room) + size * WORD, data_of(room) + (size + most) * WORD
    left, count, threshold = _rank_candidates(call, heap), 0, _setting(call, _THRESHOLD, 0)
    while left and count < most and not is_stopping(context):
        box, left = _LOW_HALF - (words(heap)[0] & _LOW_HALF), left - 1
        words(heap)[0] = words(heap)[left]
        _sift_down(heap, left, 0)
        if _keep_unless_covered(
            typed(data_of(input_of(call, _BOXES)) + 16 * box, np.float32), kept, most, count, threshold
        ):
            words(chosen)[count] = box
            count += 1
    status = SUSPENDED if left and count < most else _give_results(call, chosen, count)
    release_any(context, room)
    return status
