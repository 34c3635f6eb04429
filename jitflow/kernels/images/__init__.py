"""Native kernels for resizing images and choosing among boxes."""
