"""NumPy's functions, methods, indexing and promotion rules, as builders of ops.

`Traced` stands for an array or a number. Importing the modules below registers their functions with `dispatch`.
"""

from jitflow.build.ndarray import (  # noqa: F401
    creation,
    indexing,
    linalg,
    methods,
    operators,
    python_math,
    reductions,
    shapes,
    sorting,
    ufuncs,
)
