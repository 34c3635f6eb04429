"""Non-max suppression: keeping the best of the boxes that overlap."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, exact, scalar, shaped, valid_shape, valued, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, unify

Overlaps = Callable[[int, Array], Array]  # of one box with several others

_BOXES = "boxes: T, scores: T, max_output_size: int32"
_THRESHOLDS = f"{_BOXES}, iou_threshold: T_threshold, score_threshold: T_threshold"
_TYPE = "T: float16|float32 = float32"
_TYPES = f"{_TYPE}, T_threshold: float16|float32 = float32"
_ANY_SCORE = np.array(np.finfo(np.float32).min)
_HARD = np.zeros((), np.float32)


def _intersection_over_union(boxes: Array) -> Overlaps:
    corners = boxes.astype(np.float32).T
    (top, left), (bottom, right) = np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])
    areas = (bottom - top) * (right - left)

    def overlaps(box: int, others: Array) -> Array:
        heights = np.maximum(np.minimum(bottom[box], bottom[others]) - np.maximum(top[box], top[others]), 0)
        widths = np.maximum(np.minimum(right[box], right[others]) - np.maximum(left[box], left[others]), 0)
        shared = heights * widths
        return np.where(shared > 0, shared / (areas[box] + areas[others] - shared), 0)

    return overlaps


def _select(
    overlaps: Overlaps, scores: Array, most: int, threshold: Array, least_score: Array, sigma: Array = _HARD
) -> tuple[Array, Array]:
    """Return the chosen boxes and their scores. A positive `sigma` lowers neighbours' scores, and keeps them."""
    left = np.flatnonzero(scores > least_score)
    scores = scores[left]
    chosen: list[int] = []
    chosen_scores = []
    while len(left) and len(chosen) < most:
        best = scores.argmax()
        chosen.append(left[best])
        chosen_scores.append(scores[best])
        shared = overlaps(left[best], left).astype(scores.dtype)
        if sigma > 0:
            scores = scores * np.exp(-0.5 / sigma * shared * shared)
        kept = scores > least_score if sigma > 0 else ~(shared > threshold)
        kept[best] = False
        left, scores = left[kept], scores[kept]
    return np.array(chosen, np.int32), np.array(chosen_scores, scores.dtype)


def _check_scalars(*settings: Static) -> None:
    for setting in settings:
        with_rank(setting, 0, "each limit and threshold")


def _check_overlap_threshold(threshold: Array) -> None:
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"iou_threshold must be in [0, 1], not {threshold}")


def _selected_shape(boxes: Static, scores: Static, *settings: Static) -> Shape:
    unify(with_rank(boxes, 2, "boxes"), (*with_rank(scores, 1, "scores"), 4))
    _check_scalars(*settings)
    return (None,)


def _suppress(
    boxes: Array, scores: Array, most: Array, threshold: Array, least_score: Array, sigma: Array = _HARD
) -> tuple[Array, Array]:
    _selected_shape(*map(shaped, (boxes, scores, most, threshold, least_score, sigma)))
    _check_overlap_threshold(threshold)
    if most < 0 or sigma < 0:
        raise InvalidArgumentError(f"max_output_size and soft_nms_sigma must not be negative, but are {most}, {sigma}")
    return _select(_intersection_over_union(boxes), scores, int(most), threshold, least_score, sigma)


@op(
    "NonMaxSuppressionV2",
    f"{_BOXES}, iou_threshold: T_threshold -> selected_indices: int32",
    _TYPES,
    shape=_selected_shape,
)
@op("NonMaxSuppressionV3", f"{_THRESHOLDS} -> selected_indices: int32", _TYPES, shape=_selected_shape)
def suppress(boxes: Array, scores: Array, most: Array, threshold: Array, least_score: Array = _ANY_SCORE) -> Array:
    return _suppress(boxes, scores, most, threshold, least_score)[0]


@op(
    "NonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size: int32 -> selected_indices: int32",
    shape=_selected_shape,
)
def suppress_by_attr(boxes: Array, scores: Array, most: Array, *, iou_threshold: float = 0.5) -> Array:
    return suppress(boxes, scores, most, np.array(iou_threshold, np.float32))


def _padded_shapes(
    boxes: Static, scores: Static, *settings: Static, pad_to_max_output_size: bool
) -> tuple[Shape, Shape]:
    shape = _selected_shape(boxes, scores, *settings)
    return valid_shape([scalar(settings[0], "max_output_size")]) if pad_to_max_output_size else shape, ()


def _soft_shapes(*inputs: Static, pad_to_max_output_size: bool) -> tuple[Shape, Shape, Shape]:
    shape, _ = _padded_shapes(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return shape, shape, ()


@op(
    "NonMaxSuppressionV5",
    f"{_BOXES}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T"
    " -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    _TYPE,
    shape=_soft_shapes,
)
def suppress_softly(
    boxes: Array, scores: Array, most: Array, *limits: Array, pad_to_max_output_size: bool = False
) -> tuple[Array, Array, int]:
    chosen, chosen_scores = _suppress(boxes, scores, most, *limits)
    padding = (0, int(most) - len(chosen) if pad_to_max_output_size else 0)
    return np.pad(chosen, padding), np.pad(chosen_scores, padding), len(chosen)


@op(
    "NonMaxSuppressionV4",
    f"{_THRESHOLDS} -> selected_indices: int32, valid_outputs: int32",
    _TYPES,
    shape=_padded_shapes,
)
def suppress_and_pad(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Array, int]:
    chosen, _, count = suppress_softly(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return chosen, count


def _by_overlaps_shape(overlaps: Static, scores: Static, *settings: Static) -> Shape:
    unify(with_rank(overlaps, 2, "overlaps"), with_rank(scores, 1, "scores") * 2)
    _check_scalars(*settings)
    return (None,)


@op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32, score_threshold: float32"
    " -> selected_indices: int32",
    check=_by_overlaps_shape,
)
def suppress_by_overlaps(overlaps: Array, scores: Array, most: Array, threshold: Array, least_score: Array) -> Array:
    if most < 0:
        raise InvalidArgumentError(f"max_output_size must not be negative, but is {most}")
    return _select(lambda box, others: overlaps[others, box], scores, int(most), threshold, least_score)[0]


def _combined_shapes(
    boxes: Static, scores: Static, per_class: Static, in_all: Static, *thresholds: Static, pad_per_class: bool
) -> tuple[Shape, Shape, Shape, Shape]:
    batch, count, classes = with_rank(scores, 3, "scores")
    batch, _, box_sets, _ = exact(unify(with_rank(boxes, 4, "boxes"), (batch, count, None, 4)))
    if classes is not None and box_sets not in (None, 1, classes):
        raise InvalidArgumentError(
            f"the third size of boxes must be 1 or {classes}, as many as classes, not {box_sets}"
        )
    _check_scalars(*thresholds)
    each, kept = scalar(per_class, "max_output_size_per_class"), scalar(in_all, "max_total_size")
    if any(limit is not None and limit < 1 for limit in (each, kept)):
        raise InvalidArgumentError(f"the most boxes for a class and in all must be positive, not {each} and {kept}")
    size: Size = kept
    if pad_per_class:
        size = None if None in (each, kept, classes) else min(kept, each * classes)
    return (batch, size, 4), (batch, size), (batch, size), (batch,)


@op(
    "CombinedNonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32, iou_threshold: float32,"
    "score_threshold: float32"
    " -> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    shape=_combined_shapes,
)
def suppress_in_each_class(
    boxes: Array,
    scores: Array,
    per_class: Array,
    in_all: Array,
    threshold: Array,
    least_score: Array,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Array, Array, Array, Array]:
    inputs = map(valued, (boxes, scores, per_class, in_all, threshold, least_score))
    shapes = _combined_shapes(*inputs, pad_per_class=pad_per_class)
    _check_overlap_threshold(threshold)
    best_boxes, best_scores, best_classes, counts = (np.zeros(exact(shape), np.float32) for shape in shapes)
    for image, (its_boxes, its_scores) in enumerate(zip(boxes, scores, strict=True)):
        box_sets = its_boxes.swapaxes(0, 1)
        overlaps = list(map(_intersection_over_union, box_sets))
        found = []
        for kind, kind_scores in enumerate(its_scores.T):
            chosen, _ = _select(overlaps[kind % len(box_sets)], kind_scores, int(per_class), threshold, least_score)
            found += [(kind_scores[box], kind, box_sets[kind % len(box_sets), box]) for box in chosen]
        found = sorted(found, key=lambda detection: -detection[0])[: best_scores.shape[1]]
        counts[image] = len(found)
        for place, detection in enumerate(found):
            best_scores[image, place], best_classes[image, place], best_boxes[image, place] = detection
    return best_boxes.clip(0, 1) if clip_boxes else best_boxes, best_scores, best_classes, counts
