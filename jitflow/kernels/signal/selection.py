"""Kernel selection for a node that works on sound."""

from __future__ import annotations

import math

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.params import Fields, fields
from jitflow.kernels.signal import cepstra, fourier, wav
from jitflow.native.unit import Unit
from jitflow.ops.signal import spectra

_LONGEST_FRAME = 1 << 14  # the tables of longer ones would make plans slow to build


@register_kernel("DecodeWav")
def _decode_wav(node: Node) -> Choice:
    params = fields(wav.DecodeParams, samples=node.attrs["desired_samples"], channels=node.attrs["desired_channels"])
    return Choice(Unit(wav.decode), params)


def _transform_params(window: Array, stride: int, form: str) -> Fields:
    length = spectra.fft_length(len(window))
    turns = np.exp(-2j * np.pi * np.arange(length // 2 + 1) / length)
    emitted = Unit("jitflow.codegen.fourier:transform_frames", length, fourier.LANES, form)
    width = len(turns) * (2 if form == "complex" else 1)
    sizes = {"length": length, "window_size": len(window), "stride": stride, "width": width}
    return fields(fourier.Transform, emitted=emitted, tables=window.tolist() + turns.view(np.float64).tolist(), **sizes)


@register_kernel("AudioSpectrogram")
def _spectrogram(node: Node) -> Choice | None:
    size, stride = node.attrs["window_size"], node.attrs["stride"]
    if not 2 <= size <= _LONGEST_FRAME or stride < 1:
        return None
    form = "power" if node.attrs["magnitude_squared"] else "magnitude"
    return Choice(Unit(fourier.spectrogram), _transform_params(spectra.hann_window(size), stride, form))


@register_kernel("RFFT")
def _real_fft(node: Node) -> Choice | None:
    source = node.inputs[1]
    lengths = source.node._statics[source.slot].items if source.node._statics else None
    length = lengths[0] if lengths else None
    if (node.attrs["Treal"], node.attrs["Tcomplex"]) != (dtypes.float32, dtypes.complex64) or length is None:
        return None
    if not 2 <= length <= _LONGEST_FRAME or length != spectra.fft_length(length):
        return None
    return Choice(Unit(fourier.real_fft), _transform_params(np.ones(length), 0, "complex"))


@register_kernel("Mfcc")
def _mfcc(node: Node) -> Choice | None:
    lowest, highest = float(node.attrs["lower_frequency_limit"]), float(node.attrs["upper_frequency_limit"])
    bands, coefficients = node.attrs["filterbank_channel_count"], node.attrs["dct_coefficient_count"]
    if not (0 <= lowest < highest < math.inf and 0 < coefficients <= bands <= cepstra.MOST_BANDS):
        return None
    basis = spectra.cosine_basis(bands, coefficients).ravel().tolist()
    limits = {"lowest": lowest, "highest": highest, "least_energy": spectra.LEAST_BAND_ENERGY}
    params = fields(cepstra.Filters, **limits, bands=bands, coefficients=coefficients, basis=basis)
    return Choice(Unit(cepstra.mfcc), params)
