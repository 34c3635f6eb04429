"""Run TensorFlow dataflow graphs on a compiled executor under asyncio."""
