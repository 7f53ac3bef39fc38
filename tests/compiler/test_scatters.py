"""Updates at computed indices, which work in place whenever nothing else needs the old values."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tpugen import Device, load_chip
from tpugen.compiler.pipeline import compile_model
from tpugen.runtime.compare import compare

CHIP = load_chip("v5e", 4, {"vmem": "4 KiB"})


def check(net, *outputs, device=None):
    """Returns the names of the inputs that are updated in place."""
    model = net.model(*outputs)
    expected = dict(zip(outputs, ReferenceEvaluator(model).run(None, net.inputs), strict=True))
    compare((device or Device(CHIP, backend="model")).run(model, net.inputs), expected)
    buffers = compile_model(CHIP, model, net.inputs).program.buffers
    return [name for name, x in buffers.items() if x.role == "state"]


@pytest.fixture
def net(new_net, seed):
    return new_net(seed, opset=24)


def updated(net, cache):
    return net.TensorScatter(cache, net.input(net.normal(2, 3, 5)), net.input(np.array([4, 1])))


def test_a_chain_of_updates_works_in_the_input(net):
    cache = net.input(net.normal(2, 7, 5))
    last = updated(net, updated(net, cache))
    assert check(net, last, net.Relu(last)) == [cache]


def test_old_values_that_are_needed_survive(net):
    cache = net.input(net.normal(2, 7, 5))
    first = updated(net, cache)
    second = updated(net, first)
    assert not check(net, net.Sub(first, cache), net.Sub(second, first), second)


def test_an_input_is_left_alone_unless_its_update_is_an_output(net):
    assert not check(net, net.Neg(updated(net, net.input(net.normal(2, 7, 5)))))


@pytest.mark.parametrize("table", ["constant", "computed", "joined", "transposed"])
def test_any_table_is_updated_and_then_joined(net, table):
    x = net.input(net.normal(2, 5, 7) if table == "transposed" else net.normal(2, 7, 5))
    cache = {
        "constant": lambda: net.normal(2, 7, 5),
        "computed": lambda: net.Relu(x),
        "joined": lambda: net.Concat(x, net.Neg(x), axis=1),
        "transposed": lambda: net.Transpose(x, perm=[0, 2, 1]),
    }[table]()
    check(net, net.Concat(updated(net, cache), updated(net, cache), axis=2))


@pytest.mark.parametrize("shape", [(1, 3, 9, 5), (3, 2, 9, 1100), (2, 300, 9, 4)])
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_caches_of_any_shape(net, shape, mode):
    """Slices are longer than VMEM, or more than it holds."""
    starts = net.random.integers(0, 6 if mode == "linear" else 99, shape[0])
    operands = net.normal(*shape), net.normal(*shape[:2], 4, shape[3]), starts
    assert check(net, net.TensorScatter(*map(net.input, operands), mode=mode))


@pytest.mark.parametrize("config", ["v5e-4", "two-ports"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_the_last_of_equal_indices_wins(chip, backend, rough_hbm, net):
    ids = net.random.integers(-4, 4, (30, 2))
    operands = net.normal(4, 5, 3), ids, net.normal(30, 3)
    device = Device(chip, backend=backend, hbm=rough_hbm)
    assert check(net, net.ScatterND(*map(net.input, operands)), device=device)
