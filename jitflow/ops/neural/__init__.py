"""The layers of neural networks that slide windows, normalise or quantise."""
