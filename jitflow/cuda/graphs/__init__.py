"""Runs the pure parts of a plan, loops included, as CUDA graphs that are captured once and then replayed."""
