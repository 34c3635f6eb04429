"""The operators of object detectors, written in NumPy."""

from __future__ import annotations

import math

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import choose
from jitflow.ops.onnx.values import Value, constant, op


@mapping("NonMaxSuppression")
def suppress(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    corners, by_class = boxes.array, scores.array
    if center_point_box:
        centres, halves = corners[..., :2], corners[..., 2:] / 2
        corners = np.concatenate([centres - halves, centres + halves], -1)
    limit = 0 if most is None else int(np.clip(most.array.item(), 0, corners.shape[1]))
    overlap = np.float32(0 if iou_threshold is None else iou_threshold.array.item())
    least = np.float32(-np.inf if score_threshold is None else score_threshold.array.item())
    chosen = [
        (image, kind, box)
        for image, kind in np.argwhere((by_class > least).any(-1)).tolist()
        for box in op("NonMaxSuppressionV3", corners[image], by_class[image, kind], limit, overlap, least).array
    ]
    return constant(np.reshape(chosen, (-1, 3)), dtypes.int64)


def _image(images: Array, index: float) -> Array:
    if not 0 <= index < len(images):
        raise InvalidArgumentError(f"a region is in image {index}, but there are {len(images)} images")
    return np.asarray(images[int(index)])


def _bilinear_taps(start: float, length: float, bins: int, samples: int, size: int) -> list[tuple[Array, Array]]:
    """Return the indices and weights of the two neighbours of each sample, with shape [bins, samples]."""
    places = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * (length / bins)
    is_inside, places = (places >= -1) & (places <= size), np.clip(places, 0, size - 1)
    low = places.astype(np.int64)
    return [(low, (1 - (places - low)) * is_inside), (np.minimum(low + 1, size - 1), (places - low) * is_inside)]


@mapping("RoiAlign")
def align_regions(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    images, bins = x.array, (output_height, output_width)
    is_centred = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    takes_mean = choose("mode", mode, {"avg": True, "max": False})
    result = np.zeros((len(rois.array), images.shape[1], *bins), images.dtype)
    for region, roi, index in zip(result, rois.array * spatial_scale, batch_indices.array, strict=True):
        starts, lengths = roi[1::-1] - 0.5 * is_centred, roi[:1:-1] - roi[1::-1]
        lengths = lengths if is_centred else np.maximum(lengths, 1)
        samples = [sampling_ratio or math.ceil(length / count) for length, count in zip(lengths, bins, strict=True)]
        if min(samples) < 1:
            continue
        rows, columns = map(_bilinear_taps, starts, lengths, bins, samples, images.shape[2:])
        terms = np.array(
            [
                _image(images, index)[:, row[..., None, None], column] * (down[..., None, None] * across)
                for row, down in rows
                for column, across in columns
            ]
        )
        region[...] = terms.sum(0).mean((2, 4)) if takes_mean else terms.max((0, 3, 5))
    return constant(result)


@mapping("MaxRoiPool")
def pool_regions(x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Value:
    images = x.array
    result = np.zeros((len(rois.array), images.shape[1], *pooled_shape), images.dtype)

    def bins(first: int, last: int, count: int) -> list[slice]:
        step = np.float32(max(last - first + 1, 1)) / np.float32(count)
        edges = np.arange(count + 1, dtype=np.float32) * step
        starts, stops = (np.maximum(each + first, 0).astype(int) for each in (np.floor(edges), np.ceil(edges)))
        return list(map(slice, starts[:-1], stops[1:]))

    for region, (index, *corners) in zip(result, rois.array, strict=True):
        scaled = np.array(corners) * np.float32(spatial_scale)
        left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int)
        for row, rows in enumerate(bins(top, bottom, pooled_shape[0])):
            for column, columns in enumerate(bins(left, right, pooled_shape[1])):
                if (part := _image(images, index)[:, rows, columns]).size:
                    region[:, row, column] = part.max((1, 2))
    return constant(result)
