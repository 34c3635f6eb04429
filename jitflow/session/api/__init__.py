"""The classes that users call: `Session`, `GraphCallable` and `Stream`."""
