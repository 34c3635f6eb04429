"""Random ops. They draw from Philox as TensorFlow does on a CPU, so the same seeds give the same numbers."""
