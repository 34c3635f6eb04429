"""ONNX files, read with the `onnx` package and converted to graphs. Operators are mapped in `ops/onnx`."""
