import pytest

import jitflow as jf


@pytest.fixture
def graph():
    with jf.Graph() as current:
        yield current
