"""Images and sound."""

import numpy as np

from tests.hardening.seeds.drawing import int32, seeds
from tests.ops.arrays.calls import call, run

_PIXELS = ("float32", "uint8", "int32")


def _images(draw):
    return draw.data([draw.int(1, 2), draw.int(1, 9), draw.int(1, 9), draw.choice(1, 3, 4, 20)], _PIXELS)


def _size(draw):
    return int32([draw.int(1, 20), draw.int(1, 20)])


@seeds("ResizeBilinear ResizeNearestNeighbor")
def _(draw, op):
    return [_images(draw), _size(draw)], draw.choice({}, {"align_corners": True}, {"half_pixel_centers": True})


@seeds("CropAndResize")
def _(draw, op):
    images, count = _images(draw), draw.int(0, 5)
    inputs = [images, draw.fractions(count, 4), int32(draw.below(len(images), count)), _size(draw)]
    return inputs, {"extrapolation_value": 7.0}


@seeds("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _(draw, op):
    count, version = draw.int(0, 40), int(op[-1])
    thresholds = [draw.choice(0.0, 0.4, 1.0), 0.2, 0.0][: {2: 1, 5: 3}.get(version, 2)]
    inputs = [draw.fractions(count, 4), draw.fractions(count), draw.int(0, 20), *thresholds]
    return inputs, {"pad_to_max_output_size": draw.flag()} if version > 3 else {}


@seeds("CombinedNonMaxSuppression")
def _(draw, op):
    batch, count, classes = draw.int(1, 2), draw.int(1, 20), draw.int(1, 3)
    boxes, scores = draw.fractions(batch, count, draw.choice(1, classes), 4), draw.fractions(batch, count, classes)
    inputs = [boxes, scores, draw.int(1, 5), draw.int(1, 9), 0.3, 0.2]
    return inputs, {"pad_per_class": draw.flag(), "clip_boxes": draw.flag()}


@seeds("DecodeWav")
def _(draw, op):
    wanted = {"desired_channels": draw.choice(-1, 1, 3), "desired_samples": draw.choice(-1, 2, 70)}
    return run(call("EncodeWav", draw.fractions(draw.int(1, 9), draw.int(1, 2)), 16000)), wanted


@seeds("AudioSpectrogram")
def _(draw, op):
    size = draw.int(2, 70) if draw.all_types else draw.int(33, 64)
    attrs = {"window_size": size, "stride": draw.int(1, 40), "magnitude_squared": draw.all_types and draw.flag()}
    return [draw.fractions(draw.int(20, 400), draw.int(1, 2))], attrs


@seeds("RFFT")
def _(draw, op):
    length = 2 ** draw.int(1, 8) if draw.all_types else 256
    return [draw.fractions(*draw.shape(0, 2), length + draw.choice(0, 0, 5, -1)), int32([length])], {}


@seeds("Mfcc")
def _(draw, op):
    bands = draw.int(1, 40)
    spectra = np.abs(draw.fractions(draw.int(1, 2), draw.int(1, 20), draw.choice(2, 33, 257)))
    attrs = {"filterbank_channel_count": bands, "dct_coefficient_count": draw.int(1, bands)}
    return [spectra, draw.choice(8000, 44100)], attrs
