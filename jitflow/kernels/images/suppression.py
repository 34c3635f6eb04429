"""Non-max suppression, V2 to V5, without the soft form, and its combined form for batches and classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.kernels.arguments import INT32_LIMIT, integer_at, is_vector
from jitflow.kernels.outputs import FLOAT32, INT32, abandon, give, has_all_outputs, new_small_rank, new_words
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of, is_stopping
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import on_stack, typed, words, zero_bytes
from jitflow.native.values import Value, new_scalar, release_any

_BOXES, _SCORES, _MOST, _THRESHOLD, _LEAST_SCORE, _SIGMA = range(6)
_ANY_SCORE = np.finfo(np.float32).min
_LOW_HALF = (1 << 32) - 1
_SIDES = 5  # a kept box's top, left, bottom, right and area each lie in a row of their own
_BLOCK = 64  # kept boxes are compared with a candidate this many at a time, in a loop that is vectorised


class CombinedParams(Struct):
    pad_per_class: int
    clip_boxes: int


class SuppressionParams(Struct):
    pads: int  # to `max_output_size`


class Search(Struct):
    context: int
    boxes: int
    box_stride: int  # in bytes
    scores: int
    score_stride: int  # in elements
    size: int
    most: int
    threshold: float
    least_score: float
    room: int  # `_room_words` of them; the chosen boxes are left at the start


@inlined
def _room_words(search: Search) -> int:
    return search.size + (1 + _SIDES) * search.most


@inlined
def _setting(call: int, index: int, default: Any) -> Any:
    is_given = index < Call(call).input_count
    return typed(Value(input_of(call, index)).data, np.float32)[0] if is_given else np.float32(default)


@inlined
def _ranked(score: int, number: int) -> int:
    """Return a word that is greater for a higher float32 at the address `score`, and then for a lower number."""
    bits = typed(score, np.int32)[0]
    return (bits if bits >= 0 else -(bits & INT32_LIMIT - 1)) << 32 | _LOW_HALF - number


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
def _make_heap(heap: int, count: int) -> None:
    for place in range(count // 2 - 1, -1, -1):
        _sift_down(heap, count, place)


@routine
def _take_best(heap: int, count: int) -> int:
    """Return the number in the greatest of `count` ranked words, which leaves the heap."""
    number = _LOW_HALF - (words(heap)[0] & _LOW_HALF)
    words(heap)[0] = words(heap)[count - 1]
    _sift_down(heap, count - 1, 0)
    return number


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
def _choose(search: Search) -> int:
    """Choose the boxes, and return how many. That is too few if the run is stopping."""
    kept, heap = search.room + search.most * WORD, search.room + (1 + _SIDES) * search.most * WORD
    scores, left, count = typed(search.scores, np.float32), 0, 0
    for box in range(search.size):
        if scores[box * search.score_stride] > search.least_score:
            words(heap)[left] = _ranked(search.scores + 4 * box * search.score_stride, box)
            left += 1
    _make_heap(heap, left)
    while left and count < search.most and not is_stopping(search.context):
        box = _take_best(heap, left)
        left -= 1
        corners = typed(search.boxes + box * search.box_stride, np.float32)
        if _keep_unless_covered(corners, kept, search.most, count, np.float32(search.threshold)):
            words(search.room)[count] = box
            count += 1
    return count


@routine
def _are_plain(call: int) -> bool:
    """Return whether the settings are scalars, and the boxes have four numbers each and are not too many."""
    boxes = Value(input_of(call, _BOXES))
    faults = boxes.rank < 2 or boxes.dims[boxes.rank - 1] != 4 or boxes.size >= INT32_LIMIT
    for index in range(_MOST, Call(call).input_count):
        faults |= Value(input_of(call, index)).rank != 0
    for place in range(boxes.size):
        faults |= np.isnan(typed(boxes.data, np.float32)[place])
    return not faults


@routine
def _give_results(call: int, chosen: int, count: int) -> int:
    """Give the chosen boxes as outputs.

    The outputs are the indices; then, with three, the scores; and, with two or three, the count.
    """
    context, outputs = Call(call).context, Call(call).output_count
    length = integer_at(input_of(call, _MOST), 0) if SuppressionParams(Call(call).params).pads else count
    indices, scores = give(call, 0, new_small_rank(context, INT32, 4, 1, length, 0, 0)), 0
    if outputs == 3:
        scores = give(call, 1, new_small_rank(context, FLOAT32, 4, 1, length, 0, 0))
    total = give(call, outputs - 1, new_scalar(context, INT32, 4)) if outputs > 1 else 0
    if total:
        typed(Value(total).data, np.int32)[0] = count
    if not has_all_outputs(call):
        return abandon(call, outputs)
    all_scores = typed(Value(input_of(call, _SCORES)).data, np.float32)
    for place in range(length):
        typed(Value(indices).data, np.int32)[place] = words(chosen)[place] if place < count else 0
        if scores:
            typed(Value(scores).data, np.float32)[place] = all_scores[words(chosen)[place]] if place < count else 0
    return DONE


@routine
def suppress(call: int) -> int:
    context, boxes, scores = Call(call).context, Value(input_of(call, _BOXES)), Value(input_of(call, _SCORES))
    if not _are_plain(call) or boxes.rank != 2 or not is_vector(input_of(call, _SCORES), boxes.dims[0]):
        return DECLINED
    search = Search(on_stack(Search))
    search.context = context
    search.boxes = boxes.data
    search.box_stride = 16
    search.scores = scores.data
    search.score_stride = 1
    search.size, search.most = scores.size, min(integer_at(input_of(call, _MOST), 0), scores.size)
    search.threshold, search.least_score = _setting(call, _THRESHOLD, 0), _setting(call, _LEAST_SCORE, _ANY_SCORE)
    if search.most < 0 or not 0 <= search.threshold <= 1 or _setting(call, _SIGMA, 0) != 0:
        return DECLINED
    if not claim_work(context, search.size * (20 + search.most // 8)):
        return SUSPENDED
    room = new_words(context, _room_words(search))
    if not room:
        return DECLINED
    search.room = Value(room).data
    count = _choose(search)
    status = SUSPENDED if is_stopping(context) else _give_results(call, search.room, count)
    release_any(context, room)
    return status


@routine
def _detect_in_image(call: int, search: Search, image: int) -> None:
    """Fill one image's rows of the outputs. A detection's number is the place of its score, class by class."""
    boxes, scores, outputs = Value(input_of(call, _BOXES)), Value(input_of(call, _SCORES)), words(Call(call).outputs)
    size, box_sets, classes = search.size, boxes.dims[2], scores.dims[2]
    its_boxes, its_scores = boxes.data + image * size * search.box_stride, scores.data + 4 * image * size * classes
    heap, found, width = search.room + _room_words(search) * WORD, 0, Value(outputs[1]).dims[1]
    for kind in range(classes):
        search.boxes, search.scores = its_boxes + 16 * (kind % box_sets), its_scores + 4 * kind
        for place in range(_choose(search)):
            box = words(search.room)[place]
            words(heap)[found] = _ranked(search.scores + 4 * box * classes, kind * size + box)
            found += 1
    _make_heap(heap, found)
    typed(Value(outputs[3]).data, np.int32)[image] = min(found, width)
    for place in range(min(found, width)):
        kind, box = divmod(_take_best(heap, found - place), size)
        row = image * width + place
        corners = typed(its_boxes + box * search.box_stride + 16 * (kind % box_sets), np.float32)
        for side in range(4):
            corner = min(max(corners[side], 0), 1) if CombinedParams(Call(call).params).clip_boxes else corners[side]
            typed(Value(outputs[0]).data, np.float32)[4 * row + side] = corner
        typed(Value(outputs[1]).data, np.float32)[row] = typed(its_scores, np.float32)[box * classes + kind]
        typed(Value(outputs[2]).data, np.float32)[row] = kind


@routine
def suppress_in_each_class(call: int) -> int:
    context, boxes, scores = Call(call).context, Value(input_of(call, _BOXES)), Value(input_of(call, _SCORES))
    if not _are_plain(call) or boxes.rank != 4 or scores.rank != 3 or not 0 < scores.size < INT32_LIMIT:
        return DECLINED
    batch, size, classes = scores.dims[0], scores.dims[1], scores.dims[2]
    per_class, in_all = integer_at(input_of(call, _MOST), 0), integer_at(input_of(call, _MOST + 1), 0)
    search = Search(on_stack(Search))
    search.context, search.box_stride, search.score_stride = context, 16 * boxes.dims[2], classes
    search.size, search.most = size, min(per_class, size)
    search.threshold, search.least_score = _setting(call, _THRESHOLD + 1, 0), _setting(call, _LEAST_SCORE + 1, 0)
    fits = boxes.dims[0] == batch and boxes.dims[1] == size and boxes.dims[2] in (1, classes)
    if not fits or min(per_class, in_all) < 1 or not 0 <= search.threshold <= 1:
        return DECLINED
    if not claim_work(context, scores.size * (20 + search.most // 8)):
        return SUSPENDED
    width = min(in_all, per_class * classes) if CombinedParams(Call(call).params).pad_per_class else in_all
    for index in range(3):
        result = give(call, index, new_small_rank(context, FLOAT32, 4, 2 if index else 3, batch, width, 4))
        if result:
            zero_bytes(Value(result).data, 4 * Value(result).size)
    give(call, 3, new_small_rank(context, INT32, 4, 1, batch, 0, 0))
    room = new_words(context, _room_words(search) + classes * search.most) if has_all_outputs(call) else 0
    if not room:
        return abandon(call, 4)
    search.room = Value(room).data
    for image in range(batch):
        _detect_in_image(call, search, image)
    release_any(context, room)
    if is_stopping(context):
        abandon(call, 4)
        return SUSPENDED
    return DONE
