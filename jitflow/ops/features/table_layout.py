"""The items of a table's handle. The first refers to the Python object; the others let native kernels look keys up."""

from __future__ import annotations

from jitflow.native.language import Struct

KEYS, VALUES, TABLE_ITEMS = range(1, 4)  # two vectors, set once, when a static table is initialised
# In an `ArrayTable` those have spare room. A removed key keeps its place. `INDEX` is for native kernels.
IS_PRESENT, INDEX, COUNTS, MUTABLE_TABLE_ITEMS = range(TABLE_ITEMS, TABLE_ITEMS + 4)


class Counts(Struct):
    used: int  # places
    present: int
    indexed: int  # the places from here on are not yet in `INDEX`
