"""Native kernels for sound and spectra."""
