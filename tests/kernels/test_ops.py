"""Each kernel on the RTL: bit for bit against the model, and close to a formula in float64.

The "narrow" chip has 4 KiB of VMEM, so the long rows here are several times its size.
"""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tpugen import Device, load_chip, ops
from tpugen import lang as tl

slow = partial(pytest.param, marks=pytest.mark.regress)
FLOAT_CHIPS = pytest.mark.parametrize("config", ["v5e-4", "narrow", slow("two-ports")])
ALL_CHIPS = pytest.mark.parametrize("config", ["v1-4", "narrow", "v5e-8"])
SHAPES = pytest.mark.parametrize("shape", [(1, 1), (2, 5, 13), (3, 2501)], ids=str)


def close(got, want, tolerance):
    """Within ``tolerance`` of the value, or of 1 if that is larger."""
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance, atol=tolerance)


def normal(random, *shape):
    return random.normal(size=shape).astype(np.float32).astype(np.float64)


def bf16(random, *shape):
    return random.normal(size=shape).astype(ml_dtypes.bfloat16)


def int8(random, *shape):
    return random.integers(-128, 128, shape).astype(np.int8)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


@FLOAT_CHIPS
@SHAPES
def test_activations(run, random, shape):
    x = 3 * normal(random, *shape)
    for kernel, want in (
        (ops.relu, np.maximum(x, 0)),
        (ops.gelu, gelu(x)),
        (ops.silu, x / (1 + np.exp(-x))),
    ):
        close(run(kernel, x, out=("float32", shape)), want, 2e-6)
    close(run(ops.softmax, x, out=("float32", shape)) * shape[-1], softmax(x) * shape[-1], 2e-5)


@FLOAT_CHIPS
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 1, 9), (7, 1), (9,)],
        [(1,), (300,), (1, 1)],
        [(2, 3, 2, 3, 5), (3, 1, 3, 1), (2, 1, 2, 1, 5)],
    ],
    ids=str,
)
def test_broadcasting(run, random, shapes):
    a, b, c = (normal(random, *shape) for shape in shapes)
    want = np.where(a > c, a * b, c - 1)

    def build(p, a, b, c, y):
        ops.elementwise(p, lambda a, b, c: tl.where(a > c, a * b, c - 1), a, b, c, out=y)

    close(run(build, a, b, c, out=("float32", want.shape)), want, 1e-6)


@FLOAT_CHIPS
@SHAPES
def test_norms(run, random, shape):
    x, (scale, bias, mean) = normal(random, *shape) + 2, normal(random, 3, shape[-1])
    out, centred = ("float32", shape), x - x.mean(-1, keepdims=True)
    want = centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias
    close(run(ops.layer_norm, x, scale, bias, out=out), want, 1e-5)
    want = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale
    close(run(ops.rms_norm, x, scale, out=out), want, 1e-5)

    def inference(p, x, scale, bias, mean, variance, y):
        ops.batch_norm(p, x, scale, bias, y, statistics=(mean, variance))

    want = (x - mean) / np.sqrt(mean**2 + 1 + 1e-5) * scale + bias
    close(run(inference, x, scale, bias, mean, mean**2 + 1, out=out), want, 1e-5)


@FLOAT_CHIPS
@pytest.mark.parametrize("shape", [(2, 5, 13), (1201, 3), (9, 70)], ids=str)
def test_batch_norm_with_the_batchs_statistics(run, random, shape):
    x, (scale, bias) = normal(random, *shape) + 2, normal(random, 2, shape[-1])
    axes = tuple(range(len(shape) - 1))
    want = (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-5) * scale + bias
    close(run(ops.batch_norm, x, scale, bias, out=("float32", shape)), want, 2e-5)


@ALL_CHIPS
@pytest.mark.parametrize("shape", [(1, 1), (2, 5, 13), (3, 5001), (5001, 2)], ids=str)
def test_reductions_and_argmax(run, chip, random, shape):
    cases = [(int8(random, *shape), "int32", ["sum", "max", "min"])]
    cases += [(normal(random, *shape), "float32", ["mean", "max"])] * chip.has_floats
    for x, dtype, kinds in cases:
        for how, axis in zip(kinds * 2, [0] * len(kinds) + [-1] * len(kinds), strict=True):
            want = getattr(x.astype(np.float64), how)(axis)
            got = run(
                lambda p, x, y, h=how, a=axis: ops.reduce(p, h, x, a, y), x, out=(dtype, want.shape)
            )
            close(got, want, 1e-6)
        if dtype == "float32":
            x.flat[-1] = np.nan
        assert (run(ops.argmax, x, out=("int32", shape[:-1])) == x.argmax(-1)).all()


@ALL_CHIPS
@pytest.mark.parametrize("shape", [(1, 1), (2, 9, 35), (3, 1300)], ids=str)
def test_transpose(run, random, shape):
    for x in (int8(random, *shape), random.integers(-(2**31), 2**31, shape).astype(np.int32)):
        want = x.swapaxes(-1, -2)
        assert (run(ops.transpose, x, out=(x.dtype.name, want.shape)) == want).all()


@ALL_CHIPS
def test_integer_epilogue_and_tables(run, random):
    a, b, bias = (
        int8(random, 11, 1300),
        int8(random, 1300, 7),
        random.integers(-9999, 9999, 7).astype(np.int32),
    )

    def epilogue(sums, bias):
        return tl.relu(tl.requantize(sums + bias, 12345, 25)).astype("int8", saturate=True)

    got = run(
        lambda p, a, b, c, y: ops.matmul(p, a, b, y, epilogue=epilogue, extras=[c]),
        a,
        b,
        bias,
        out=("int8", (11, 7)),
    )
    assert (got == np.rint((a.astype(int) @ b + bias) * 12345 / 2**25).clip(0, 127)).all()
    for function in (np.tanh, lambda x: 1 / (1 + np.exp(-x))):
        got = run(
            lambda p, x, y, f=function: ops.tabulated(
                p, f, x, scale=1 / 32, out_scale=1 / 127, out=y
            ),
            a,
            out=("int8", a.shape),
        )
        close(got / 127, function(a / 32), 0.5 / 127)


@FLOAT_CHIPS
def test_dropout(run, random):
    x = normal(random, 9, 1301)
    first, again, other = (
        run(lambda p, x, y, s=s: ops.dropout(p, x, 0.25, s, y), x, out=("float32", x.shape))
        for s in (1, 1, 2)
    )
    close(first, np.where(first == 0, 0, x / 0.75), 1e-6)
    assert (first == again).all()
    dropped = first == 0
    for together, share in (
        (dropped, 1 / 4),
        (dropped & (other == 0), 1 / 16),
        (dropped[:, 1:] & dropped[:, :-1], 1 / 16),
    ):
        assert together.mean() == pytest.approx(share, abs=0.015)


@FLOAT_CHIPS
def test_fused_batched_and_multi_pass_matmuls(run, random):
    a, b, bias = bf16(random, 2, 1, 9, 21), bf16(random, 3, 21, 14), normal(random, 14)
    want = a.astype(np.float64) @ b.astype(np.float64)

    def fused(p, a, b, bias, y):
        ops.matmul(p, a, b, y, epilogue=lambda x, bias: tl.gelu(x + bias), extras=[bias])

    close(run(fused, a, b, bias, out=("float32", want.shape)), gelu(want + bias), 1e-5)
    got = run(
        lambda p, a, b, y: ops.matmul(p, a, b, y, transpose_b=True),
        a,
        b.swapaxes(1, 2),
        out=("float32", want.shape),
    )
    close(got, want, 1e-5)

    a, b = normal(random, 5, 1100) / 33, normal(random, 1100, 7)
    for passes, tolerance in ((1, 1e-2), (3, 3e-5), (6, 3e-6)):
        close(
            run(
                lambda p, a, b, y, n=passes: ops.matmul(p, a, b, y, passes=n),
                a,
                b,
                out=("float32", (5, 7)),
            ),
            a @ b,
            tolerance,
        )


def windows(x, window, stride, padding, dilation=1, fill=0):
    """(batch, y, x, channel, tap y, tap x)."""
    x = np.pad(
        x.astype(np.float64), [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)], constant_values=fill
    )
    spans = [(taps - 1) * dilation + 1 for taps in window]
    return sliding_window_view(x, spans, (1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]


@ALL_CHIPS
@pytest.mark.parametrize(
    ("image", "filters", "stride", "padding", "dilation", "groups"),
    [
        ((2, 7, 9, 3), (3, 3, 3, 5), 1, 1, 1, 1),
        ((1, 11, 10, 6), (2, 3, 2, 9), 2, 2, 2, 3),
        ((1, 5, 5, 4), (3, 3, 1, 4), 1, 0, 1, 4),
        ((1, 3, 4, 601), (2, 2, 601, 3), 1, 0, 1, 1),
    ],
    ids=["few channels", "everything", "depthwise", "many channels"],
)
def test_convolution(run, chip, random, image, filters, stride, padding, dilation, groups):
    draw, dtype = (bf16, "float32") if chip.has_floats else (int8, "int32")
    x, w, bias = draw(random, *image), draw(random, *filters), draw(random, filters[3])
    patches = np.split(windows(x, filters[:2], stride, padding, dilation), groups, axis=3)
    pairs = zip(patches, np.split(w.astype(np.float64), groups, axis=3), strict=True)
    want = np.concatenate(
        [np.einsum("nyxcij,ijco->nyxo", *pair) for pair in pairs], -1
    ) + bias.astype(np.float64)

    def build(p, x, w, bias, y):
        shape = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        ops.conv2d(p, x, w, y, **shape, epilogue=lambda x, b: x + b, extras=[bias])

    close(run(build, x, w, bias, out=(dtype, want.shape)), want, 1e-4 * chip.has_floats)


@ALL_CHIPS
@pytest.mark.parametrize(
    ("image", "window", "stride", "padding"),
    [((2, 7, 9, 5), (3, 2), 2, 1), ((1, 2, 4, 1300), (2, 2), 2, 0)],
    ids=str,
)
def test_pooling(run, chip, random, image, window, stride, padding):
    for x in [int8(random, *image)] + [normal(random, *image)] * chip.has_floats:
        dtype = "int8" if x.dtype == np.int8 else "float32"
        for how, fill in (("max", -np.inf), ("mean", 0)):
            want = getattr(windows(x, window, stride, padding, fill=fill), how)((4, 5))
            got = run(
                lambda p, x, y, h=how: ops.pool2d(
                    p, h, x, window, y, stride=stride, padding=padding
                ),
                x,
                out=(dtype, want.shape),
            )
            close(got, np.rint(want) if dtype == "int8" else want, 1e-6)


@FLOAT_CHIPS
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "depth"),
    [((2,), 5, 7, 3), ((), 32, 32, 8), ((), 64, 75, 5), ((), 3, 1100, 6)],
    ids=str,
)
def test_attention(run, random, batch, queries, keys, depth, causal):
    arrays = (
        bf16(random, *batch, queries, depth),
        bf16(random, *batch, keys, depth),
        bf16(random, *batch, keys, 9),
    )
    q, k, v = (x.astype(np.float64) for x in arrays)
    seen = np.tri(queries, keys, keys - queries, dtype=bool) | (not causal)
    want = softmax(np.where(seen, q @ k.swapaxes(-1, -2) / np.sqrt(depth), -np.inf)) @ v
    got = run(
        lambda p, q, k, v, y: ops.attention(p, q, k, v, y, causal=causal),
        *arrays,
        out=("float32", want.shape),
    )
    close(got, want, 5e-3)  # the weights are rounded to bf16


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
def test_attention_needs_floats(dtype):
    p = tl.ProgramBuilder(load_chip("v1", 4))
    with pytest.raises(tl.KernelError, match="bf16, which chip v1 lacks"):
        ops.attention(p, *[p.input("x", dtype, (8, 4))] * 3)


@pytest.mark.parametrize(
    ("name", "heads", "queries", "keys"),
    [("v5e", 8, 2, 20), ("v5e", 32, 2, 20), ("v4", 6, 1, 9), ("v5e", 1, 9, 150)],
)
def test_attention_in_place(name, heads, queries, keys, random):
    chip = load_chip(name, 8)
    arrays = {x: bf16(random, heads, n, 8) for x, n in (("q", queries), ("k", keys), ("v", keys))}

    def result(target):
        p = tl.ProgramBuilder(chip)
        tensors = [p.state(x, "bf16", array.shape) for x, array in arrays.items()]
        out = tensors[0] if target == "q" else p.output(target, "bf16", tensors[0].shape)
        ops.attention(p, *tensors, out=out)
        return Device(chip, backend="model").execute(p.build(), arrays)[target]

    assert (result("q") == result("y")).all()


@pytest.mark.parametrize(
    ("length", "rows"),
    [(2050, 3), slow(4100, 2), slow(16384 + 1030, 5)],
)
def test_a_rows_norm_does_not_depend_on_the_number_of_rows(length, rows, random):
    """Several rows stream where one fits VMEM, and in shorter chunks where it does not."""
    chip, x = load_chip("v4", 4), normal(random, rows, length) + 2

    def normalised(x):
        p = tl.ProgramBuilder(chip)
        scale, out = p.constant(np.ones(length, np.float32)), p.output("y", "float32", x.shape)
        ops.layer_norm(p, p.input("x", "float32", x.shape), scale, scale, out)
        return Device(chip, backend="model").execute(p.build(), {"x": x})["y"]

    together, wide = normalised(x), x.astype(np.float64)
    assert (together == np.concatenate([normalised(row[None]) for row in x])).all()
    centred = wide - wide.mean(-1, keepdims=True)
    close(together, centred / np.sqrt(wide.var(-1, keepdims=True) + 1e-5) + 1, 2e-5)


@pytest.mark.regress
@FLOAT_CHIPS
def test_a_sum_that_is_longer_than_a_lanes_run(run, chip, random):
    x = normal(random, 2, 4096 * chip.size + 3) + 1
    got = run(lambda p, x, y: ops.reduce(p, "mean", x, -1, y), x, out=("float32", (2,)))
    close(got, x.mean(-1, np.float64), 1e-6)
