"""Tables from keys to values."""

from jitflow.build.domains.lookup import KeyValueTensorInitializer, StaticHashTable

__all__ = ["KeyValueTensorInitializer", "StaticHashTable"]
