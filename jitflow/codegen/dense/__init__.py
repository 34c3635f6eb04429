"""The inner loops of matrix products, convolution and pooling, written out for the host's vector registers."""
