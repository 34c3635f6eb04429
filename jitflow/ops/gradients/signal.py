"""Gradients of Fourier transforms."""

from __future__ import annotations

from jitflow.ops.gradients.terms import Applied, Call, Gradients, Term, cast, joined, ops, rule, span, where

_RANKS = {"": 1, "2D": 2, "3D": 3}


def _names(stem: str) -> str:
    return " ".join(stem + suffix for suffix in _RANKS)


def _suffix(node: Applied) -> str:
    return node.op.partition("FFT")[2]


@rule(f"{_names('FFT')} {_names('IFFT')}")
def _complex_transform(node: Applied, dy: Term) -> Gradients:
    suffix = _suffix(node)
    count = cast(ops.Prod(node.x.shape[-_RANKS[suffix] :], 0), node.x.dtype)
    return [Call(f"FFT{suffix}", [dy]) / count if node.op[0] == "I" else Call(f"IFFT{suffix}", [dy]) * count]


def _fitted(x: Term, shape: Term) -> Term:
    """Cut, or padded with zeros, at the end of each axis."""
    missing = ops.Maximum(shape - ops.Shape(x), 0)
    return ops.Slice(ops.Pad(x, ops.Pack(0 * shape, missing, axis=1)), 0 * shape, shape)


@rule(_names("RFFT"))
def _real_transform(node: Applied, dy: Term) -> Gradients:
    (x, lengths), suffix = node.inputs, _suffix(node)
    spectrum = _fitted(dy, joined(x.shape[: -_RANKS[suffix]], lengths))
    dx = ops.Real(Call(f"IFFT{suffix}", [spectrum]), Tout=x.dtype) * cast(ops.Prod(lengths, 0), x.dtype)
    return [_fitted(dx, x.shape)]


@rule(_names("IRFFT"))
def _inverse_real_transform(node: Applied, dy: Term) -> Gradients:
    """Differentiate an inverse real FFT.

    Each frequency also stands for its negative, except zero and the highest of an even length.
    """
    x, lengths = node.inputs
    frequencies = span(0, lengths[-1] // 2 + 1)
    copies = where(ops.Equal(2 * frequencies % lengths[-1], 0), 1, 2)
    spectrum = Call(f"RFFT{_suffix(node)}", [dy, lengths], {"Tcomplex": x.dtype})
    return [_fitted(spectrum * cast(copies, x.dtype) / cast(ops.Prod(lengths, 0), x.dtype), x.shape)]
