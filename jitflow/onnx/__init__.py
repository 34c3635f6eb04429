"""ONNX's own interfaces to jitflow. To run a file, use `jf.load_model`."""
