"""Batching rules for convolution, pooling, normalisation, quantisation, images and recurrent cells."""

from __future__ import annotations

from jitflow.ops.batching.rules import (
    OpCall,
    Outputs,
    OverLastAxes,
    all_but,
    batched,
    over_first_axis,
    rule,
    scaled_axis,
)
from jitflow.ops.batching.values import BatchAxis, Mixed, NotBatchable
from jitflow.ops.static import Static

rule(
    """Conv2D Conv3D DepthwiseConv2dNative Dilation2D MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D LRN
    BatchNormWithGlobalNormalization ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea
    ScaleAndTranslate ExtractImagePatches"""
)(over_first_axis(0))
rule("RGBToHSV HSVToRGB AdjustHue AdjustSaturation FakeQuantWithMinMaxVarsPerChannel")(OverLastAxes(1))
rule("AdjustContrastv2")(OverLastAxes(3))
rule("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars")(OverLastAxes(0))
rule("LSTMBlockCell")(over_first_axis(0, 1, 2))
rule("GRUBlockCell")(over_first_axis(0, 1))
rule("BlockLSTM BlockLSTMV2")(lambda call: call.follow({1: [None, 1], 2: [1], 3: [1]}))


@rule("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(call: OpCall) -> BatchAxis:
    batch, sizes = call.follow({2: [0]}), call.sizes(0)
    # Two sizes are the height and the width alone.
    if scaled_axis(sizes) != (None if len(sizes) == 2 else BatchAxis(0, 1, batch.size)):
        raise NotBatchable("the shape that it is given does not have the rows of its input")
    return batch


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(call: OpCall) -> Outputs:
    """Find the batch axis of a batch norm.

    Training pools all but the channels. That is still safe if they are the rows, as in Keras's layer norm.
    """
    rank, is_training = call.rank(0), call.attrs["is_training"]
    channels = 1 if call.attrs["data_format"].startswith("NC") else rank - 1
    vectors = (1, 2) if is_training and call.attrs["exponential_avg_factor"] == 1 else (1, 2, 3, 4)
    image = [axis if axis == channels or not is_training else None for axis in range(rank)]
    batch = call.follow({0: image} | dict.fromkeys(vectors, (channels,)))
    statistics = [Mixed(Static(), "it gives statistics of the whole batch")] * (len(call.statics) - 1)
    return [batched(call.statics[0].shape, batch), *statistics]


@rule("Dequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def quantisation(call: OpCall) -> BatchAxis:
    if not call.attrs.get("range_given", True):
        raise NotBatchable("it takes its range from the whole batch")
    axis = call.attrs["axis"]
    return call.follow({0: all_but(call.rank(0), [] if axis == -1 else [axis])})
