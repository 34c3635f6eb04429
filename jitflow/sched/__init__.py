"""The executor: its core is in `compiled`, and the modules here build its tables and drive it from Python."""
