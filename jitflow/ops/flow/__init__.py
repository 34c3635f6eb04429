"""Ops that steer a run rather than compute: constants, control flow, calls, and the passing of values between parts."""
