"""Neural-network ops: activations, convolution, pooling, normalisation and losses."""

# ruff: noqa: I001
from jitflow.build.arrays import depth_to_space, space_to_depth
from jitflow.build.domains.convolution import (
    atrous_conv2d, conv1d, conv1d_transpose, conv2d, conv2d_transpose, conv3d, conv3d_transpose, convolution,
    depthwise_conv2d, separable_conv2d,
)  # fmt: skip
from jitflow.build.domains.losses import (
    ctc_beam_search_decoder, ctc_greedy_decoder, ctc_loss, l2_loss, sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits, sparse_softmax_cross_entropy_with_logits, weighted_cross_entropy_with_logits,
)  # fmt: skip
from jitflow.build.domains.nn import (
    batch_normalization, bias_add, dropout, elu, embedding_lookup, embedding_lookup_sparse, gelu, leaky_relu,
    local_response_normalization, log_softmax, moments, relu, relu6, selu, silu, softmax, softsign, swish,
)  # fmt: skip
from jitflow.build.domains.pooling import (
    avg_pool, avg_pool1d, avg_pool2d, avg_pool3d, max_pool, max_pool1d, max_pool2d, max_pool3d, max_pool_with_argmax,
)  # fmt: skip
from jitflow.build.grouping import in_top_k, top_k
from jitflow.build.reductions import l2_normalize, zero_fraction
from jitflow.build.transcendental import sigmoid, softplus, tanh

__all__ = [
    "atrous_conv2d", "avg_pool", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_normalization", "bias_add", "conv1d",
    "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "convolution",
    "ctc_beam_search_decoder", "ctc_greedy_decoder", "ctc_loss", "depth_to_space", "depthwise_conv2d", "dropout", "elu",
    "embedding_lookup", "embedding_lookup_sparse", "gelu", "in_top_k", "l2_loss", "l2_normalize", "leaky_relu",
    "local_response_normalization", "log_softmax", "max_pool", "max_pool1d", "max_pool2d", "max_pool3d",
    "max_pool_with_argmax", "moments", "relu", "relu6", "selu", "separable_conv2d", "sigmoid",
    "sigmoid_cross_entropy_with_logits", "silu", "softmax", "softmax_cross_entropy_with_logits", "softplus", "softsign",
    "space_to_depth", "sparse_softmax_cross_entropy_with_logits", "swish", "tanh", "top_k",
    "weighted_cross_entropy_with_logits", "zero_fraction",
]  # fmt: skip
