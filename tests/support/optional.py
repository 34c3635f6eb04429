"""The packages that have no wheel for free-threaded Python. On any other Python, a test fails without them."""

import sysconfig
from importlib.util import find_spec

import pytest

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
MISSING = [name for name in ("re2", "simplejpeg", "graphlay", "grpc") if IS_FREE_THREADED and not find_spec(name)]

needs_graphlay = pytest.mark.skipif("graphlay" in MISSING, reason="graphlay is not installed")
