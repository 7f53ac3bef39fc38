"""Small networks on the RTL: bit for bit against the model, and close to ONNX Runtime."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from tpugen import Device, InputError, load_chip
from tpugen.compiler.pipeline import compile_model
from tpugen.runtime.compare import compare


def cnn(net):
    def conv(x, features, channels, side, **settings):
        w = net.normal(features, channels, side, side, scale=(channels * side**2) ** -0.5)
        return net.Conv(x, w, net.normal(features, scale=0.3), pads=[side // 2] * 4, **settings)

    x = net.Relu(conv(net.input(net.normal(2, 3, 14, 13)), 8, 3, 5, strides=[2, 2]))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[1, 1], pads=[1] * 4)
    x = net.Relu(net.Add(x, conv(net.Relu(conv(x, 8, 1, 3, group=8)), 8, 8, 3)))
    x = net.Concat(net.Sigmoid(conv(x, 6, 4, 1, group=2)), x, axis=1)
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Gemm(x, net.normal(10, 14, scale=0.3), net.normal(10), transB=1))


def transformer(net, layers=1, tokens=20, width=16, heads=2):
    """Its mask hides the future and, as minus infinity, the first keys of one sequence."""

    def dense(x, rows=width, columns=width):
        return net.Add(
            net.MatMul(x, net.normal(rows, columns, scale=rows**-0.5)), net.normal(columns)
        )

    def norm(x):
        return net.LayerNormalization(x, 1 + net.normal(width, scale=0.1), net.normal(width))

    mask = np.zeros((2, 1, 1, tokens), np.float32)
    mask[1, ..., 1:4] = -np.inf
    x, mask = net.input(net.random.integers(-50, 50, (2, tokens))), net.input(mask)
    x = net.Add(net.Gather(net.normal(50, width), x), net.normal(tokens, width))
    causal = net.Identity(np.tri(tokens, dtype=bool))
    for _ in range(layers):
        q, k, v = (
            net.Transpose(net.Reshape(dense(x), [2, tokens, heads, -1]), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = net.Where(causal, net.Div(net.MatMul(q, k), 8.0), -3e38)
        y = net.Transpose(net.MatMul(net.Softmax(net.Add(scores, mask)), v), perm=[0, 2, 1, 3])
        x = norm(net.Add(x, dense(net.Reshape(y, [2, tokens, width]))))
        x = norm(net.Add(x, dense(net.Gelu(dense(x, width, 2 * width)), 2 * width, width)))
    return net.model(x)


def error(got, want):
    return max(np.abs(got[name] - x).max() / np.abs(x).max() for name, x in want.items())


def run(chip, hbm, model, inputs, **options):
    with Device(chip, hbm=hbm) as device:
        outputs = device.run(model, inputs, **options)
    compare(outputs, Device(chip, backend="model").run(model, inputs, **options))
    return outputs, device.stats


def stages(chip, model, inputs):
    seen = {}
    compile_model(chip, model, inputs, dump=lambda name, lines: seen.update({name: list(lines)}))
    return seen


@pytest.mark.parametrize("config", ["v5e-8", "v4-4", "narrow", "two-ports"])
@pytest.mark.parametrize("build", [cnn, transformer])
def test_in_bf16(chip, rough_hbm, net, build):
    outputs, stats = run(chip, rough_hbm, model := build(net), net.inputs)
    assert 1e-5 < error(outputs, net.expected(model)) < 0.02
    for name in ("cycles", "macs", "hbm_bytes"):
        assert sum(getattr(layer, name) for layer in stats.layers) == getattr(stats, name)
    assert all(core["macs_bf16"] for core in stats.core_counters)
    assert all(layer.name[:4] in ("conv", "gemm", "matm") for layer in stats.layers if layer.macs)
    if chip.sparsecores and build is transformer:
        assert sum(tile["lookups"] for tile in stats.tile_counters) == 40


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("build", [cnn, transformer])
def test_at_the_highest_precision(chip, net, build):
    outputs, _ = run(chip, None, model := build(net), net.inputs, precision="highest")
    assert error(outputs, net.expected(model)) < 1e-5


@pytest.mark.parametrize("config", ["v7-4"])
def test_fp8_is_scaled(chip, net):
    x = net.MatMul(
        net.input(net.normal(9, 40, scale=1e6)),
        net.normal(40, 7) * np.logspace(-9, -3, 7, dtype="f"),
    )
    outputs, stats = run(chip, None, model := net.model(x), net.inputs, dtype="fp8_e4m3")
    want = net.expected(model)[x]
    assert (np.abs(outputs[x] - want).max(0) < 0.15 * np.abs(want).max(0)).all()
    assert (stats.counters["macs_fp8"], stats.counters["macs_bf16"]) == (9 * 40 * 7, 0)


@pytest.mark.parametrize("config", ["v1-4", "v5e-4", "lean"])
@pytest.mark.parametrize(
    ("style", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    ],
)
def test_a_quantised_network_runs_in_int8(chip, net, style, activations, weights, tmp_path):
    onnx.save(cnn(net), path := tmp_path / "net.onnx")
    samples = iter([net.inputs])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    types = {"activation_type": activations, "weight_type": weights}
    quantize_static(path, path, reader, style, per_channel=style is QuantFormat.QDQ, **types)
    outputs, stats = run(chip, None, path, net.inputs)
    assert error(outputs, net.expected(onnx.load(path))) < 0.01
    assert stats.counters["macs_int8"] == stats.macs > 0


@pytest.mark.parametrize("config", ["v5e-4"])
def test_dynamic_quantisation(chip, net, tmp_path):
    onnx.save(transformer(net), path := tmp_path / "net.onnx")
    quantize_dynamic(path, path)
    outputs, stats = run(chip, None, path, net.inputs)
    assert error(outputs, net.expected(onnx.load(path))) < 0.03
    assert stats.counters["macs_int8"] > stats.counters["macs_bf16"]


@pytest.mark.parametrize("config", ["v1-4"])
def test_a_chip_without_floats_names_the_layer_that_needs_them(chip, net):
    steps = np.float32(0.1), np.int8(0)
    x = net.DequantizeLinear(net.QuantizeLinear(net.input(net.normal(3, 5)), *steps), *steps)
    with pytest.raises(InputError, match="no floats, and exp2 needs them"):
        Device(chip).run(net.model(net.Exp(x)), net.inputs)


@pytest.mark.parametrize("config", ["two-ports"])
def test_a_long_model_runs_in_overlays_and_reuses_memory(chip, rough_hbm, new_net):
    net, short = new_net(), new_net()
    model = transformer(net, layers=8, tokens=8, width=8)
    outputs, _ = run(chip, rough_hbm, model, net.inputs)
    assert error(outputs, net.expected(model)) < 0.05
    assert compile_model(chip, model, net.inputs).program.entry
    few = transformer(short, layers=2, tokens=8, width=8)
    plans = [stages(chip, *x)["memory"] for x in ((model, net.inputs), (few, short.inputs))]
    arenas = [[line.split()[1] for line in plan if line.endswith("bytes")] for plan in plans]
    sizes = [sum(int(size.replace(",", "")) for size in x) for x in arenas]
    assert sizes[0] < 1.5 * sizes[1]


@pytest.mark.parametrize("config", ["v5e-8"])
def test_a_transformer_layer_is_seven_kernels(chip, new_net):
    """Three projections, attention, and three products with all else in their epilogues."""
    nets = [new_net(), new_net()]
    models = [transformer(net, layers, 32) for net, layers in zip(nets, (1, 2), strict=True)]
    listed = (stages(chip, m, net.inputs)["kernels"] for m, net in zip(models, nets, strict=True))
    one, two = (sum(line.startswith("kernel") for line in lines) for lines in listed)
    assert two - one == 7


@pytest.mark.parametrize("config", ["v5e-8"])
def test_a_mask_hides_whole_blocks_of_keys_and_whole_rows(chip, net):
    q, k, v = (net.input(net.normal(*x)) for x in ((1, 16, 8), (1, 8, 300), (1, 300, 8)))
    mask = np.where(np.arange(300) < 20 * np.arange(16)[:, None], -np.inf, 0).astype(np.float32)
    weights = net.Softmax(net.Add(net.MatMul(q, k), net.input(mask)))
    model = net.model(net.MatMul(net.Where(net.IsNaN(weights), 0.0, weights), v))
    assert any("= attention" in line for line in stages(chip, model, net.inputs)["kernels"])
    assert error(run(chip, None, model, net.inputs)[0], net.expected(model)) < 0.05


def qdq(net, x, scale):
    steps = np.float32(scale), np.int8(3)
    return net.DequantizeLinear(net.QuantizeLinear(x, *steps), *steps)


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.Clip(x, 0.0, 1e20),
        lambda net, x: net.Mul(x, qdq(net, net.Sigmoid(x), 1 / 120)),
        lambda net, x: net.Mul(x, qdq(net, net.GlobalAveragePool(x), 0.01)),
        lambda net, x: net.Tanh(net.Slice(x, [1], [4], [3])),
        lambda net, x: net.MaxPool(x, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
        lambda net, x: net.MaxPool(net.Mul(x, -0.7), kernel_shape=[2, 2], pads=[1] * 4),
        lambda net, x: net.MaxPool(x, kernel_shape=[5, 3], pads=[2, 1, 0, 0]),
        lambda net, x: net.AveragePool(net.Add(x, 0.013), kernel_shape=[3, 3], pads=[1] * 4),
        lambda net, x: net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], 0.12),
        lambda net, x: net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], 0.1),
        lambda net, x: net.Sub(net.Add(x, qdq(net, net.Tanh(x), 0.011)), net.Mul(x, 0.37)),
        lambda net, x: net.Sub(0.31, net.Add(x, qdq(net, net.GlobalMaxPool(x), 0.017))),
        lambda net, x: net.Resize(x, "", np.float32([1, 1, 2, 2])),
        lambda net, x: net.MatMul(net.Flatten(x), qdq(net, net.normal(50, 3, scale=0.1), 0.01)),
    ],
)
def test_fixed_point_is_within_a_step(net, between):
    x = qdq(net, net.input(net.normal(1, 2, 5, 5)), 0.03)
    model = net.model(y := qdq(net, between(net, x), 0.02))
    difference = np.abs(Device("v1", 4, "model").run(model, net.inputs)[y] - net.expected(model)[y])
    assert difference.max() < 0.021 and np.median(difference) < 1e-6


def test_a_quantised_block_stores_only_bytes(net):
    def conv(x, side):
        weights = net.DequantizeLinear(
            net.normal(8, 8, side, side, scale=25).astype(np.int8), 0.0041
        )
        return qdq(net, net.Conv(x, weights, pads=[side // 2] * 4), 0.03)

    x = qdq(net, net.input(net.normal(1, 8, 12, 12)), 0.03)
    x = qdq(net, net.MaxPool(conv(x, 1), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.03)
    model = net.model(y := qdq(net, conv(qdq(net, net.Add(conv(x, 3), conv(x, 1)), 0.05), 1), 0.03))
    kernels = "\n".join(stages(load_chip("v1", 8), model, net.inputs)["kernels"]).split("\nkernel")
    stored = [kernel.splitlines()[-1].split()[1] for kernel in kernels if "contract" in kernel]
    assert [dtype.startswith("int8") for dtype in stored[:-1]] == [True] * 3
    got = Device("v1", 8, "model").run(model, net.inputs)[y]
    assert np.mean(np.abs(got - net.expected(model)[y]) < 1e-6) > 0.95


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Add(qdq(net, x, 0.5), qdq(net, x, 0.02)),
        lambda net, x: net.Add(qdq(net, x, 0.5), x),
        lambda net, x: net.Pad(qdq(net, x, 0.5), [1, 1], -np.inf),
        lambda net, x: qdq(net, net.Pad(qdq(net, x, 0.05), [1, 1], -1e9), 0.05),
    ],
)
def test_what_fixed_point_would_get_wrong_is_refused(net, build):
    model = net.model(build(net, net.input(net.normal(9))))
    with pytest.raises(InputError, match="has no floats"):
        Device("v1", 4, "model").run(model, net.inputs)


def test_a_quotient_that_is_rounded_later_is_exact(net):
    x = net.input(np.arange(1, 65, dtype=np.float32))
    y = net.Floor(net.Reshape(net.Div(net.Mul(x, 41.0), x), [8, 8]))
    assert (Device("v5e", 4, "model").run(net.model(y), net.inputs)[y] == 41).all()


def test_fp8_is_scaled_by_what_the_product_reads(net):
    x = net.input(np.float32([[1, 2, np.inf]]))
    y = net.MatMul(net.Slice(x, [0], [2], [1]), np.float32([[1], [1]]))
    assert Device("v7", 4, "model").run(net.model(y), net.inputs, dtype="fp8_e4m3")[
        y
    ] == pytest.approx(3)
