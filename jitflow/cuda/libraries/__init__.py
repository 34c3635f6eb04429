"""NVIDIA's libraries for matrix products and convolutions."""
