"""Old opsets, and what ONNX Runtime's optimisers and quantisers write, against ONNX Runtime."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from tpugen import Device, InputError
from tpugen.runtime.compare import compare

MODEL = Device("v5e", 4, "model")
F = np.float32


def normal(*shape):
    return F(np.random.default_rng(shape).standard_normal(shape))


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def agree(model, net, tolerance=1e-4):
    got = MODEL.run(model, net.inputs, precision="highest")
    for name, want in net.expected(model).items():
        assert got[name].shape == want.shape
        assert np.abs(got[name] * 1.0 - want).max() <= tolerance * np.abs(want).max(), name


def case(op, *operands, opset=20, outputs=1, tolerance=1e-4, **settings):
    return pytest.param(op, operands, opset, outputs, tolerance, settings, id=f"{op}-{opset}")


X, IMAGE, BYTES = normal(2, 5, 8), normal(1, 2, 5, 6), (F(0.05), np.uint8(120))
MASK, IDS = np.int32([[1, 1, 1, 0, 0], [1] * 5]), np.int32([[1, 4, 2, 0, 0], [3, 3, 1, 2, 4]])
HEADS, MS = {"num_heads": 2}, "com.microsoft."
CASES = [
    case("Slice", X, opset=9, starts=[1, -4], ends=[9, -1], axes=[1, 2]),
    case("Pad", X, opset=7, pads=[0, 1, 0, 0, 2, 1], value=1.5),
    case("Clip", X, opset=7, min=0.0, max=0.5),
    case("TopK", X, opset=9, outputs=2, k=3),
    case("Dropout", X, opset=7, ratio=0.3),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("Upsample", IMAGE, F([1, 1, 2, 3]), opset=9),
    case("Resize", IMAGE, F([1, 1, 0.6, 1.7]), opset=10),
    case("Resize", IMAGE, F([1, 1, 0.6, 1.7]), opset=10, mode="linear"),
    case("Resize", IMAGE, "", F([1, 1, 0.5, 0.7]), mode="cubic", antialias=1),
    case(
        "Resize",
        IMAGE,
        "",
        F([1, 1, 0.5, 0.7]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    case("Scatter", normal(3, 4), np.array([[1, 0, 2, 0]]), normal(1, 4), opset=9),
    case("BatchNormalization", IMAGE, *np.abs(normal(4, 2)), opset=7),
    case(
        "MaxPool", normal(2, 2, 5, 6), outputs=2, kernel_shape=[3, 2], pads=[1] * 4, storage_order=1
    ),
    *(
        case(
            "GridSample",
            IMAGE,
            normal(1, 3, 4, 2),
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
        for mode, padding, corners in (
            ("linear", "reflection", 0),
            ("nearest", "border", 1),
            ("cubic", "zeros", 1),
        )
    ),
    case("Einsum", X, normal(8, 3), normal(2, 3, 3), equation="b...i,ij,bjj->...b"),
    case("MatMul", np.int32(X * 9999), np.int32(normal(8, 3) * 99)),
    case("SimplifiedLayerNormalization", X, normal(8), axis=-1, epsilon=0.1),
    case(
        MS + "FusedConv",
        IMAGE,
        normal(3, 2, 3, 3),
        normal(3),
        activation="Clip",
        activation_params=[0.0, 1.0],
    ),
    case(
        MS + "FusedGemm", X[0], normal(3, 8), transB=1, activation="LeakyRelu", activation_alpha=0.2
    ),
    case(MS + "FusedMatMul", X, X, transA=1, alpha=0.5),
    *(case(MS + op, X, normal(8)) for op in ("BiasGelu", "FastGelu")),
    case(MS + "QuickGelu", X),
    case(MS + "SkipLayerNormalization", X, -X[::-1], *normal(3, 8)),
    case(MS + "SkipSimplifiedLayerNormalization", X, -X[::-1], normal(8)),
    case(
        MS + "EmbedLayerNormalization",
        IDS,
        MASK,
        normal(6, 8),
        normal(7, 8),
        *normal(1, 2, 8),
        *normal(2, 8),
        MASK,
        outputs=2,
    ),
    case(MS + "Attention", X, normal(8, 24), normal(24), np.int32([3, 5]), **HEADS),
    case(
        MS + "Attention",
        X,
        normal(8, 24),
        normal(24),
        "",
        normal(2, 2, 2, 3, 4),
        outputs=2,
        unidirectional=1,
        **HEADS,
    ),
    case(MS + "MultiHeadAttention", X, -X, X * X, normal(24), MASK, **HEADS),
    case(
        MS + "QAttention",
        octets(2, 5, 8),
        octets(8, 24),
        normal(24),
        F(0.01),
        F(0.01),
        MASK,
        np.uint8(9),
        np.uint8(130),
        **HEADS,
    ),
    case(
        MS + "DynamicQuantizeMatMul", X, octets(8, 3), F([1, 2, 3]), np.uint8([4, 5, 6]), normal(3)
    ),
    case(
        MS + "MatMulNBits",
        normal(3, 40),
        octets(5, 3, 8),
        normal(5, 3),
        octets(5, 2),
        K=40,
        N=5,
        block_size=16,
        bits=4,
    ),
    case(
        MS + "MatMulNBits",
        normal(3, 32),
        octets(5, 1, 32),
        normal(5),
        K=32,
        N=5,
        block_size=32,
        bits=8,
    ),
    case(MS + "GatherBlockQuantized", octets(6, 16), IDS, normal(6, 2), block_size=16),
    case(MS + "QLinearLeakyRelu", octets(4, 5), *BYTES, *BYTES, tolerance=0.005, alpha=0.3),
    case(
        MS + "QLinearSoftmax",
        octets(4, 5),
        *BYTES,
        F(1 / 256),
        np.uint8(0),
        tolerance=0.005,
        axis=-1,
    ),
    case(
        MS + "QLinearAveragePool",
        octets(1, 4, 4, 3),
        *BYTES,
        *BYTES,
        tolerance=0.007,
        kernel_shape=[3, 3],
        channels_last=1,
    ),
    case(
        "ai.onnx.ml.LinearClassifier",
        X[0],
        outputs=2,
        coefficients=normal(24).tolist(),
        intercepts=[0.0, 1.0, 2.0],
        classlabels_ints=[7, 8, 9],
        post_transform="SOFTMAX",
    ),
    case("ai.onnx.ml.Scaler", X[0], offset=[1.0] * 8, scale=[3.0] * 8),
    case("ai.onnx.ml.Normalizer", X[0], norm="L2"),
]


@pytest.mark.parametrize(("op", "operands", "opset", "outputs", "tolerance", "settings"), CASES)
def test_an_operator(new_net, op, operands, opset, outputs, tolerance, settings):
    (domain, _, name), net = op.rpartition("."), new_net(opset=opset)
    settings = settings | {"opset": 13} if name == "QLinearSoftmax" else settings
    x, others = net.input(operands[0]), [f"y{n}" for n in range(1, outputs)]
    y = getattr(net, name)(x, *operands[1:], domain=domain, also=others, **settings)
    model = net.model(y, *others, domains=[domain])
    agree(model, net, tolerance)


def test_nodes_may_come_in_any_order_but_no_circle(net):
    model = net.model(net.Sub(y := net.Relu(net.input(X)), net.Tanh(y)))
    model.graph.node.reverse()
    agree(model, net)
    model.graph.node[-1].input[0] = "tanh1"
    with pytest.raises(InputError, match="depends on itself"):
        MODEL.run(model, net.inputs)


def encoder(net, width=16, heads=2):
    """It classifies a sequence of eight tokens."""

    def dense(x, rows=width, columns=width):
        w = net.normal(rows, columns, scale=rows**-0.5)
        return net.Add(net.MatMul(x, w), net.normal(columns, scale=0.3))

    def norm(x):
        scale, shift = 1 + net.normal(width, scale=0.1), net.normal(width, scale=0.1)
        return net.LayerNormalization(x, scale, shift, epsilon=1e-12)

    ids = net.input(net.random.integers(0, 30, (3, 8)))
    x = norm(net.Add(net.Gather(net.normal(30, width), ids), net.normal(8, width)))
    q, k, v = (
        net.Transpose(net.Reshape(dense(x), [3, 8, heads, -1]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    y = net.MatMul(net.Softmax(net.Mul(net.MatMul(q, k), 0.35)), v)
    x = norm(net.Add(x, dense(net.Reshape(net.Transpose(y, perm=[0, 2, 1, 3]), [3, 8, width]))))
    x = norm(net.Add(x, dense(net.Gelu(dense(x, width, 2 * width)), 2 * width, width)))
    return net.model(net.Softmax(dense(net.Gather(x, np.int64(0), axis=1), width, 5)))


@pytest.mark.parametrize("quantised", [False, True])
def test_a_model_that_onnx_runtime_has_optimised(net, tmp_path, quantised):
    onnx.save(encoder(net), path := tmp_path / "net.onnx")
    if quantised:
        quantize_dynamic(path, path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    model = onnx.load(tmp_path / "fused.onnx")
    assert any(node.domain for node in model.graph.node)
    agree(model, net, 0.05 if quantised else 1e-4)


@pytest.mark.parametrize("config", ["v5e-4"])
def test_four_bit_weights_on_the_rtl(chip, net):
    operands = net.input(normal(3, 32)), octets(5, 2, 8), normal(5, 2)
    y = net.MatMulNBits(*operands, K=32, N=5, block_size=16, bits=4, domain="com.microsoft")
    got = Device(chip).run(model := net.model(y, domains=["com.microsoft"]), net.inputs)
    compare(got, Device(chip, backend="model").run(model, net.inputs))
    assert np.allclose(got[y], net.expected(model)[y], atol=0.3)


@pytest.mark.parametrize("config", ["v1-4", "lean"])
@pytest.mark.parametrize("style", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_a_quantised_transformer_runs_to_its_end_without_floats(chip, net, style, tmp_path):
    onnx.save(encoder(net), path := tmp_path / "net.onnx")
    samples = iter([net.inputs])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    kind = QuantType.QInt8 if style is QuantFormat.QDQ else QuantType.QUInt8
    quantize_static(path, path, reader, style, activation_type=kind, weight_type=kind)
    got = Device(chip).run(path, net.inputs)
    compare(got, Device(chip, backend="model").run(path, net.inputs))
    for name, want in net.expected(onnx.load(path)).items():
        assert np.abs(got[name] - want).max() < 0.02


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize(
    ("shape", "step"), [((6, 10), 0.1), ((2, 1000), 0.03), ((4, 3), 40.0), ((3, 7, 2), 1e-4)]
)
def test_integers_normalise_as_closely_as_floats(new_net, op, shape, step):
    net, x = new_net(opset=23), octets(*shape)
    x[0], x[1, 1:] = 77, 3  # a row with no spread, and one with a single peak
    x = net.DequantizeLinear(net.input(x), F(step), np.uint8(100))
    y = getattr(net, op)(x, axis=1) if "max" in op else getattr(net, op)(x, normal(shape[-1]))
    got, want = Device("v1", 4, "model").run(net.model(y), net.inputs), net.expected(net.model(y))
    assert np.abs(got[y] - want[y])[1:].max() < 1e-4 * np.abs(want[y]).max()
    assert np.abs(got[y] - want[y])[0].max() < 0.1 * np.abs(want[y]).max()


def test_sixteen_bit_activations_and_blocks_of_int4(new_net):
    net, int4 = new_net(opset=21), helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    steps = F(1e-3), np.uint16(30000)
    x = net.DequantizeLinear(net.QuantizeLinear(net.input(X * 20), *steps), *steps)
    w = net.DequantizeLinear(
        np.int8(octets(8, 3) % 16 - 8).astype(int4), normal(2, 3), axis=0, block_size=4
    )
    agree(net.model(net.MatMul(x, w)), net)
