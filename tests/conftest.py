import os
from pathlib import Path

import pytest
from hypothesis import settings

from jitflow.errors import UnimplementedError
from tests.support.optional import MISSING

# The tests keep their compiled code to themselves, and find it again on the next run.
os.environ.setdefault("JITFLOW_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jitflow"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose op is refused for want of a package that has no wheel here."""
    try:
        return (yield)
    except UnimplementedError as error:
        if "pip install" in str(error) and any(name in str(error) for name in MISSING):
            pytest.skip(str(error))
        raise
