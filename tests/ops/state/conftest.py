import gc

import pytest

from jitflow.native.storage import blocks_in_use
from tests.support.state import Ops


@pytest.fixture(params=["numpy", "native"])
def ops(request):
    """Ops in each tier. The test must leave no value behind."""
    before = blocks_in_use()
    ops = Ops(native=request.param == "native")
    yield ops
    ops.resources.clear()
    if blocks_in_use() > before:
        gc.collect()
    assert blocks_in_use() <= before
