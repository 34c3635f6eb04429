"""The items of a table's handle. The first refers to the Python object; the others let native kernels look keys up."""

KEYS, VALUES, TABLE_ITEMS = range(1, 4)  # two vectors, set once, when a static table is initialised
