"""What the compiler makes of a wide chip, whose results are those of a plain one."""

import numpy as np
import pytest

from tpugen import Device, load_chip
from tpugen.compiler.ir.operations import Op
from tpugen.compiler.pipeline import schedule_model
from tpugen.runtime.compare import compare

pytestmark = pytest.mark.parametrize("config", ["wide"])


def run(chip, net, *outputs, backend="fast"):
    """Gives the statistics."""
    model = net.model(*outputs)
    with Device(chip, backend=backend) as device:
        results = device.run(model, net.inputs)
    compare(results, Device(chip, backend="model").run(model, net.inputs))
    for name, want in net.expected(model).items():
        assert np.abs(results[name] - want).max() <= 0.02 * np.abs(want).max()
    return device.stats


@pytest.mark.parametrize("columns", [3, 8, 20])
def test_mxus_with_no_columns_take_rows(chip, random, columns):
    a, b = random.standard_normal((251, 128)), random.standard_normal((128, columns))
    wide, plain = Device(chip), Device("v5e", 4)
    compare({"c": wide.matmul(a, b)}, {"c": plain.matmul(a, b)})
    assert wide.stats.cycles < 0.75 * plain.stats.cycles


@pytest.mark.parametrize(("count", "m", "n", "teams"), [(8, 3, 4, 4), (6, 1, 7, 2), (4, 2, 1, 4)])
def test_small_products_run_side_by_side(chip, net, count, m, n, teams):
    a, b = net.input(net.normal(2, count, m, 30)), net.input(net.normal(count, 30, n))
    y = net.Add(net.MatMul(a, b), net.normal(count, 1, n))
    assert run(chip, net, y).macs == 2 * count * m * 30 * n
    program = Device(chip, backend="model").compile(net.model(y), net.inputs)._compiled.program
    assert 2 << max(program.options) == teams


def attention(net, heads, tokens, depth, mask=None):
    def by_head(order):
        x = net.MatMul(net.input(net.normal(1, tokens, 8)), net.normal(8, heads * depth, scale=0.3))
        return net.Transpose(net.Reshape(x, [0, 0, heads, -1]), perm=order)

    scores = net.MatMul(by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]))
    weights = net.Softmax(scores if mask is None else net.Add(scores, mask))
    y = net.Transpose(net.MatMul(weights, by_head([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return net.Reshape(y, [0, 0, -1])


@pytest.mark.parametrize("mask", ["none", "causal", "keys", "heads"])
@pytest.mark.parametrize(("heads", "depth"), [(4, 2), (6, 2), (3, 2), (2, 8), (4, 3)])
def test_heads_share_a_step(chip, net, heads, depth, mask):
    masks = {
        "causal": np.where(np.tri(12, dtype=bool), np.float32(0), -np.inf),
        "keys": net.normal(12),
        "heads": net.normal(heads, 1, 12),
    }
    run(chip, net, attention(net, heads, 12, depth, masks.get(mask)))


@pytest.mark.parametrize(("heads", "depth"), [(8, 4), (2, 4), (6, 8), (5, 8)])
def test_many_narrow_heads_share_a_vector(config, net, heads, depth):
    run(load_chip("v5e", 16), net, attention(net, heads, 32, depth), backend="model")


@pytest.mark.parametrize("depth", [2, 4, 6, 16, 32])
def test_rotary_halves_change_places(chip, net, depth):
    x = net.Transpose(net.Relu(net.input(net.normal(1, 40, 3, depth))), perm=[0, 2, 1, 3])
    low, high = (net.Slice(x, [n * depth // 2], [(n + 1) * depth // 2], [3]) for n in range(2))
    turned = net.Mul(net.Concat(net.Neg(high), low, axis=3), net.normal(40, depth))
    y = net.Add(net.Mul(x, net.normal(40, depth)), turned)
    run(chip, net, y)
    run(load_chip("v5e", 16), net, y, backend="model")


def test_a_residual_needs_no_kernel_to_round_it(chip, net):
    x = net.input(net.normal(50, 24))
    for _ in range(3):
        x = net.Relu(net.Add(net.MatMul(x, net.normal(24, 24, scale=0.2)), x))
    run(chip, net, x)
    assert len(schedule_model(chip, net.model(x), net.inputs).kernels) == 4


def test_a_pool_that_feeds_a_product_reads_bf16(chip, net):
    x = net.Conv(net.input(net.normal(1, 3, 9, 9)), net.normal(8, 3, 3, 3))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.GlobalAveragePool(net.Conv(x, net.normal(12, 8, 1, 1)))
    run(chip, net, y)
    kernels = schedule_model(chip, net.model(y), net.inputs).kernels
    pools = [x for x in kernels if x.root.op is Op.MAX]
    assert [{leaf.dtype for leaf in x.leaves} for x in pools] == [{"bf16"}] * 2
