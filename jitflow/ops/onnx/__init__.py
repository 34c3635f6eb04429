"""ONNX's operators, each mapped to jitflow's own ops. Nothing here needs the `onnx` package."""
