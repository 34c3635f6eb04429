"""Choosing among the boxes that a detector proposes."""

from __future__ import annotations

from jitflow.build.core import TensorLike, apply_op, call
from jitflow.build.tensor import Tensor


def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = float("-inf"),
    name: str | None = None,
) -> Tensor:
    """Return the numbers of the best boxes, without those that overlap a better one too much."""
    return call("NonMaxSuppressionV3", boxes, scores, max_output_size, iou_threshold, score_threshold, name=name)


def non_max_suppression_with_scores(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = float("-inf"),
    soft_nms_sigma: TensorLike = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Work like `non_max_suppression`, with the scores. With `soft_nms_sigma`, an overlap lowers a box's score."""
    inputs = [boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma]
    indices, kept_scores, _ = apply_op("NonMaxSuppressionV5", inputs, name=name).outputs
    return indices, kept_scores


def combined_non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size_per_class: TensorLike,
    max_total_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = float("-inf"),
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Apply non-max suppression within each class of each image.

    Return boxes, scores, classes and how many are valid.
    """
    inputs = [boxes, scores, max_output_size_per_class, max_total_size, iou_threshold, score_threshold]
    attrs = {"pad_per_class": pad_per_class, "clip_boxes": clip_boxes}
    return tuple(apply_op("CombinedNonMaxSuppression", inputs, attrs, name).outputs)
