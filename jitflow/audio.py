"""WAV files of 16-bit samples."""

from jitflow.build.domains.audio import decode_wav, encode_wav

__all__ = ["decode_wav", "encode_wav"]
