"""Matrix products, convolution and pooling: drivers that divide the work for the loops in `codegen.dense`."""
