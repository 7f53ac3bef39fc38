"""What the compiler does over a whole program: residence, overlap, layouts and idioms."""

import math

import numpy as np
import pytest

from tpugen import Device, load_chip
from tpugen.arch.formats import BF16
from tpugen.compiler import pipeline
from tpugen.compiler.pipeline import compile_model, schedule_model
from tpugen.runtime.compare import compare

on_v5e = pytest.mark.parametrize("config", ["v5e-8"])


def run(chip, net, model, tolerance=0.02):
    """Gives the statistics of the RTL, which must agree with the model and ONNX Runtime."""
    with Device(chip) as device:
        outputs = device.run(model, net.inputs)
    compare(outputs, Device(chip, backend="model").run(model, net.inputs))
    for name, want in net.expected(model).items():
        assert np.abs(outputs[name] - want).max() <= tolerance * np.abs(want).max()
    return device.stats


def kernels(chip, net, model):
    return schedule_model(chip, model, net.inputs).kernels


def mlp(net, rows, width, layers=4):
    x = net.input(net.normal(rows, width))
    for _ in range(layers):
        x = net.Relu(net.MatMul(x, net.normal(width, width, scale=width**-0.5)))
    return net.model(x)


@on_v5e
@pytest.mark.parametrize(("width", "passes"), [(64, 1), (52, 2)])
def test_only_weights_inputs_and_outputs_cross_hbm(chip, net, width, passes):
    """Ragged rows are copied into blocks, so the tiling keeps those, and streams the weights."""
    counters = run(chip, net, mlp(net, 100, width)).counters
    assert counters["hbm_write_bytes"] == 4 * 100 * width
    weights, code = 4 * 2 * width**2, 6000
    assert counters["hbm_read_bytes"] < 4 * 100 * width + passes * weights + code


@on_v5e
def test_weights_arrive_under_the_kernel_before(chip, net):
    """With one row, the weights take as long to arrive as to enter the arrays."""
    stats = run(chip, net, mlp(net, 1, 128, layers=8))
    assert stats.cycles < 1.25 * stats.counters["hbm_read_bytes"] / chip.row_bytes


@on_v5e
def test_each_layer_has_its_own_macs(chip, net):
    x, widths = net.input(net.normal(40, 32)), (32, 96, 8, 64)
    model = net.model(*(net.MatMul(x, net.normal(32, width)) for width in widths))
    assert [layer.macs for layer in run(chip, net, model).layers] == [40 * 32 * n for n in widths]


@on_v5e
def test_a_layer_under_another_has_the_cycles_of_its_macs(chip, net):
    slow = net.Erf(net.Exp(net.input(net.normal(8, 64))))
    product = net.MatMul(net.input(net.normal(64, 32)), net.normal(32, 32))
    stats = run(chip, net, net.model(slow, product))
    assert sum(layer.cycles for layer in stats.layers) == stats.cycles
    assert all(x.cycles >= x.macs // chip.peak_macs(BF16) for x in stats.layers)


@on_v5e
def test_branches_take_turns(chip, net):
    x = net.input(net.normal(8, 8))
    ends = [net.MatMul(net.MatMul(x, net.normal(8, 8)), net.normal(8, 8)) for _ in range(2)]
    order = [kernel.layer for kernel in kernels(chip, net, net.model(*ends)) if kernel.product]
    assert order == ["matmul0", "matmul2", "matmul1", "matmul3"]


@pytest.mark.parametrize(("channels", "memory"), [(3, "hbm"), (32, "vmem")])
def test_thin_patches_come_from_hbm(net, channels, memory):
    x = net.input(net.normal(1, channels, 16, 16))
    model = net.model(net.Conv(x, net.normal(64, channels, 3, 3), pads=[1] * 4))
    _, made, plan, *_ = schedule_model(load_chip("v5e", 16), model, net.inputs)
    (image,) = (kernel.product.operands[0].node for kernel in made if kernel.product)
    assert plan.allotments[image].memory == memory


def test_tensors_leave_vmem_to_a_kernel_that_needs_it(net, monkeypatch):
    monkeypatch.setattr(pipeline, "spare_vmem", lambda chip, kernel: chip.vmem)
    chip, model = load_chip("v5e", 4, {"vmem": "4 KiB"}), mlp(net, 64, 32, layers=2)
    assert schedule_model(chip, model, net.inputs).plan.sizes["vmem"] == chip.vmem
    (got,), (want,) = (
        Device(chip, backend="model").run(model, net.inputs).values(),
        net.expected(model).values(),
    )
    assert np.abs(got - want).max() < 0.02 * np.abs(want).max()


@on_v5e
@pytest.mark.parametrize(("shape", "most"), [((1, 32, 12, 12), 1.9), ((2, 20, 9, 11), 3.1)])
def test_a_change_of_layout_moves_rows(chip, net, shape, most):
    """DMA alone would take three cycles for each element: in, out, and again for the residual."""
    x, channels, stages = net.input(net.normal(*shape)), shape[1], {}
    model = net.model(net.Add(net.Conv(x, net.normal(channels, channels, 1, 1, scale=0.2)), x))
    compile_model(chip, model, net.inputs, dump=stages.__setitem__)
    assert list(stages["commands"]).count('kernel "transpose":') == 2
    assert run(chip, net, model).cycles < most * math.prod(shape)


GELUS = [
    lambda net, x: net.Gelu(x),
    lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, math.sqrt(2))), 1.0)), 0.5),
    lambda net, x: net.Mul(x, net.Mul(0.5, net.Add(1.0, net.Erf(net.Mul(math.sqrt(0.5), x))))),
]


@on_v5e
@pytest.mark.parametrize("gelu", GELUS)
def test_a_gelu_before_a_product_is_as_close_as_bf16_shows(chip, net, gelu):
    values = np.float32([*np.linspace(-9, 9, 4088), 0, 1e-20, -1e-20, 20, -20, 1e30, -1e30, 3e38])
    y = net.MatMul(gelu(net, net.input(values.reshape(-1, 8))), np.eye(8, dtype=np.float32))
    assert "gelu_bf16" in str([x.op for k in kernels(chip, net, net.model(y)) for x in k.nodes])
    got = Device(chip, backend="model").run(net.model(y), net.inputs)[y].ravel()
    want = np.array([x * math.erfc(-x / math.sqrt(2)) / 2 for x in values.tolist()])
    assert (
        np.abs(got - want) <= (2**-8 + 2**-11) * np.abs(want) + 5e-8 * np.abs(values).clip(0, 9)
    ).all()


@on_v5e
def test_a_product_with_a_bias_and_a_gelu(chip, net):
    x = net.Add(net.MatMul(net.input(net.normal(128, 8)), net.normal(8, 256)), net.normal(256))
    stats = run(chip, net, net.model(net.MatMul(net.Gelu(x), net.normal(256, 8))))
    assert stats.layers[0].cycles < 10 * 128 * 256 / chip.size


@on_v5e
@pytest.mark.parametrize("constant", [True, False])
def test_rotary_positions_are_a_copy_and_one_formula(chip, net, constant):
    x = net.Transpose(net.input(net.normal(1, 10, 3, 16)), perm=[0, 2, 1, 3])
    cos, sin = (y if constant else net.input(y) for y in (net.normal(10, 16), net.normal(10, 16)))
    low, high = (net.Slice(x, [start], [start + 8], [3]) for start in (0, 8))
    turned = net.Concat(net.Neg(high), low, axis=3)
    model = net.model(net.Add(net.Mul(x, cos), net.Mul(turned, sin)))
    run(chip, net, model, tolerance=0)
    made = [k for k in kernels(chip, net, model) if k.root.size == 480]
    assert [len(k.nodes) > 1 for k in made[:2]] == [False, True]


def attention(net, queries, keys, mask):
    q, k, v = (net.input(net.normal(4, *x)) for x in ((queries, 8), (8, keys), (keys, 8)))
    return net.model(net.MatMul(net.Softmax(net.Add(net.MatMul(q, k), mask)), v))


@on_v5e
@pytest.mark.parametrize(("queries", "keys"), [(128, 128), (50, 61), (300, 300)])
def test_a_constant_causal_mask_skips_keys(chip, new_net, queries, keys):
    mask = np.where(np.tri(queries, keys, keys - queries), 0, -np.inf).astype(np.float32)
    nearly = mask.copy()
    nearly[-1, 0] = -1
    causal, other = (
        run(chip, net := new_net(), attention(net, queries, keys, x)) for x in (mask, nearly)
    )
    assert causal.hbm_bytes < other.hbm_bytes - 3 * mask.size
    assert causal.macs <= other.macs * (0.8 if queries > 100 else 1.5)


@on_v5e
def test_attention_reads_only_the_keys_in_use(chip, net):
    model = attention(net, 1, 1024, mask := net.input(np.zeros(1024, np.float32)))
    macs = {}
    for used in (1, 128, 129, 1024, 0):
        net.inputs[mask] = np.where(np.arange(1024) < used, 0, -3e38).astype(np.float32)
        macs[used] = run(chip, net, model).macs
    assert macs[1] == macs[128] == macs[129] / 2 == macs[1024] / 8 == macs[0] / 8


@pytest.mark.parametrize(("queries", "scaled"), [(1, False), (1, True), (5, False)])
def test_heads_that_repeat_their_keys_read_them_once(net, queries, scaled):
    def repeated(x):
        copies = net.Expand(net.Unsqueeze(x, np.array([2])), np.array([1, 1, 3, 1, 1]))
        return net.Reshape(copies, np.array([4, 12, 37, 8]))

    q, (k, v) = net.normal(4, 12, queries, 8), net.normal(2, 4, 4, 37, 8)
    keys = net.Transpose(repeated(net.input(k)), perm=[0, 1, 3, 2])
    scores = net.MatMul(net.input(q), net.Mul(keys, 0.5) if scaled else keys)
    scores = net.Add(scores, net.input(net.normal(4, 1, queries, 37)))
    model = net.model(y := net.MatMul(net.Softmax(scores), repeated(net.input(v))))
    device = Device("v5e", 16, "model")
    np.testing.assert_allclose(device.run(model, net.inputs)[y], net.expected(model)[y], atol=0.06)
    assert device.stats.counters["hbm_write_bytes"] < k.nbytes / 2
    assert queries > 1 or device.stats.hbm_bytes < 1.6 * (k.nbytes + v.nbytes)
