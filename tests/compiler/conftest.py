import pytest

from tpugen.testbench.graphs.net import Net


@pytest.fixture
def new_net():
    return Net


@pytest.fixture
def net(seed):
    return Net(seed)
