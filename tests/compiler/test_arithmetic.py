"""Numbers at the edges: whole results, the ends of float32, and integers that leave 32 bits."""

import math
import tracemalloc
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper

from tpugen import Device, InputError, onnx_backend

DEVICE = Device("v5e", 64, "model")
TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max
EDGES = np.float32([0, 2 * TINY, 1e-30, 1e-8, 0.5, 1, 2, 88, 89, 1e19, 1e38, HUGE, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])


def run(body, device=DEVICE, **inputs):
    model = onnx.parser.parse_model(f'<opset_import: ["" : 20]> g () => () {{ {body} }}')
    for name, x in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, x.shape))
    model.graph.output.append(helper.make_empty_tensor_value_info("y"))
    return device.run(model, inputs)["y"]


def wide(random, low, high, count=2000):
    return (random.choice([-1, 1], count) * 10 ** random.uniform(low, high, count)).astype(
        np.float32
    )


def in_float32(function, *arguments):
    """As the chip has it, with no subnormals."""
    with np.errstate(all="ignore"):
        y = function(*(x.astype(np.float64) for x in arguments)).astype(np.float32)
    return np.where(np.abs(y) < TINY, 0, y)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        *((op, getattr(np, op.lower())) for op in ("Exp", "Log", "Sqrt", "Reciprocal", "Floor")),
        *((op, getattr(np, op.lower())) for op in ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh")),
        *((op, getattr(np, op.lower())) for op in ("Atanh", "Asin", "Acos", "Atan", "Ceil")),
        *((op, getattr(np, op.lower())) for op in ("Sin", "Cos", "Tan")),
        ("Round", np.rint),
        ("Erf", np.vectorize(math.erf)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Softsign", lambda x: x / (1 + abs(x))),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
    ],
)
def test_a_function_over_all_of_float32(op, function, random):
    x = np.concatenate([EDGES, wide(random, -37, 38), wide(random, -2, 2)])
    got, want = run(f"y = {op}(x)", x=x), in_float32(function, x)
    # A large angle is known to 2^-32 of a turn.
    slack = (
        3e-9 * (abs(x) > 1) * (1 + np.nan_to_num(want) ** 2) if op in ("Sin", "Cos", "Tan") else 0
    )
    assert not x[~np.isclose(got, want, 1e-5, TINY + slack, equal_nan=True)].tolist()


@pytest.mark.parametrize(("op", "function"), [("Div", np.divide), ("Pow", np.power)])
def test_a_function_of_two_at_the_edges(op, function):
    a, b = (x.ravel() for x in np.meshgrid(EDGES, np.append(EDGES, np.float32([3, -3]))))
    highest = onnx_backend.run_node(helper.make_node(op, ["a", "b"], ["y"]), [a, b])["y"]
    for got in (run(f"y = {op}(a, b)", a=a, b=b), highest):
        wrong = ~np.isclose(got, in_float32(function, a, b), 2e-5, TINY, equal_nan=True)
        assert not list(zip(a[wrong], b[wrong], got[wrong], strict=True))


@pytest.mark.parametrize(
    ("body", "function", "share"),
    [
        ("z = Div(a, b)", np.divide, 0),
        ("z = Sqrt(a)", lambda a, b: np.sqrt(a), 0),
        ("z = Log(a)", lambda a, b: np.log(a), 1e-3),
        ("z = Exp(b)", lambda a, b: np.exp(b), 1e-3),
        ("z = Pow(a, b)", np.power, 2e-3),
    ],
)
def test_what_a_comparison_reads_is_rounded_as_ieee_754_would(body, function, share, random):
    """All but a ``share``, which are nearly ties."""
    a, b = (wide(random, *span, 20_000) for span in [(-3, 3), (-2, 1.5)])
    if not share:
        a, b = a * wide(random, -33, 33, a.size), b * wide(random, -33, 33, b.size)
    want = in_float32(function, abs(a), b)
    same = run(f"{body} n = Neg(z) y = Equal(n, w)", a=abs(a), b=b, w=-want)
    assert (~same).mean() <= share


WHOLE = np.arange(1, 300, dtype=np.float32)


@pytest.mark.parametrize(
    ("body", "a", "b", "expected"),
    [
        ("q = Div(a, b) z = Add(q, b) y = Floor(z)", 7 * WHOLE, 7, WHOLE + 7),
        ("q = Div(a, b) t = Transpose(q) z = Abs(t) y = Cast<to = 7>(z)", 49 * WHOLE, 49, WHOLE),
        ("q = Sqrt(a) z = Sub(b, q) y = Ceil(z)", WHOLE**2, 0, -WHOLE),
        ("p = Pow(b, a) y = Cast<to = 6>(p)", WHOLE[:9], 10, 10 ** np.arange(1, 10)),
        ("p = Pow(a, b) y = Floor(p)", WHOLE[:40] ** 4, 0.75, WHOLE[:40] ** 3),
        ("l = Log(a) t = Log(b) q = Div(l, t) y = Floor(q)", 2 ** WHOLE[:12], 2, WHOLE[:12]),
    ],
)
def test_a_whole_result_does_not_fall_short(body, a, b, expected):
    assert run(body, a=a, b=np.float32([b])).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("count", [1, 2, 7, 70_000])
def test_a_mean_of_integers_never_overflows(dtype, count, random):
    x = random.integers(-(2**31), 2**31, (6, count))
    x[0], x[1], x[2], x[3, 0] = 2**31 - 1, -(2**31), abs(x[2] // 2), 0
    totals = x.sum(1)
    got = run("k = Constant<value_ints = [1]>() y = ReduceMean(x, k)", x=x.astype(dtype))
    assert got.ravel().tolist() == (np.sign(totals) * (abs(totals) // count)).tolist()


@pytest.mark.parametrize(
    ("body", "fits", "overflows"),
    [
        ("y = Add(a, b)", [2**31 - 2, 1], [2**31 - 1, 1]),
        ("y = Sub(a, b)", [-(2**31) + 1, 1], [0, -(2**31)]),
        ("y = Mul(a, b)", [-65536, 32768], [65536, 32768]),
        ("y = Mul(a, b)", [2**31 - 1, 1], [-65536, 3 * 32768]),
        ("y = Div(a, b)", [-(2**31), 1], [-(2**31), -1]),
        ("y = Pow(a, b)", [3, 19], [3, 20]),
        ("y = Pow(a, b)", [-1, 1001], [2, 1000]),
        ("n = Neg(a) y = Max(n, b)", [-(2**31) + 1, 0], [-(2**31), 0]),
        ("c = Concat<axis = 0>(a, a, b) y = ReduceSum(c)", [2**30, -1], [2**30, 0]),
        ("c = Concat<axis = 0>(a, a, b) y = ReduceProd(c)", [1000, -2000], [1000, 3000]),
        ("f = Cast<to = 1>(a) g = Add(f, f) y = Cast<to = 7>(g)", [-(2**30), 0], [2**30, 0]),
    ],
)
def test_an_int64_is_right_or_says_that_it_is_not(body, fits, overflows, new_net):
    a, b = np.int64(fits)[:, None]
    head = '<ir_version: 9, opset_import: ["" : 20]> g (int64[1] a, int64[1] b) => (int64[1] y)'
    model = onnx.parser.parse_model(f"{head} {{ {body} }}")
    (net := new_net()).inputs = {"a": a, "b": b}
    with warnings.catch_warnings(action="error"):
        assert DEVICE.run(model, net.inputs) == net.expected(model)
    a, b = np.int64(overflows)[:, None]
    with pytest.warns(
        RuntimeWarning, match="may be wrong: .* int64 in 32 bits, too few for '[nz]'"
    ):
        run(f"{body.replace('y =', 'z =')} y = Sign(z)", a=a, b=b)
    if not any(op in body for op in ("Neg", "Div", "Pow")):  # whose overflows are on the way
        with pytest.raises(InputError, match="too few for 'y'"):
            run(body, a=a, b=b)


@pytest.mark.parametrize(
    "body",
    [
        "u = Cast<to = 12>(a) y = Cast<to = 7>(u)",
        "u = Cast<to = 4>(a) w = Cast<to = 7>(u) y = Mul(w, w)",
    ],
)
def test_a_small_negative_integer_is_a_large_unsigned_one(body):
    with pytest.raises(InputError, match="too few for 'y'"):
        run(body, a=np.int8([-1]))


def test_a_gemm_of_integers_refuses_a_fraction():
    assert run("y = Gemm<alpha = 2.0>(a, a)", a=np.int32([[4]])) == 32
    with pytest.raises(InputError, match="not whole"):
        run("y = Gemm<alpha = 0.5>(a, a)", a=np.int32([[4]]))


@pytest.mark.parametrize("scale", [0.1, 0.3, 1 / 3, 0.6, 0.7, 0.8, 0.9, 1.1, 1.3, 1.7, 2.3])
@pytest.mark.parametrize("places", ["half_pixel", "asymmetric", "pytorch_half_pixel"])
def test_resize_has_onnx_runtimes_lengths_and_pixels(scale, places, net):
    outputs = []
    for length in (10, 15, 30, 90):
        x, scales = net.input(net.normal(1, 1, 2, length)), np.float32([1, 1, 1, scale])
        for mode in ({"mode": "linear"}, {"nearest_mode": "floor"}, {}):
            outputs.append(net.Resize(x, "", scales, coordinate_transformation_mode=places, **mode))
    (model := net.model(*outputs)).graph.ClearField("value_info")
    for output in model.graph.output:  # whose shapes ONNX has inferred in its own way
        output.type.tensor_type.ClearField("shape")
    got = DEVICE.run(model, net.inputs)
    for name, want in net.expected(model).items():
        np.testing.assert_allclose(got[name], want, atol=1e-5, strict=True)


def test_a_shape_that_contradicts_the_model_draws_a_warning():
    text = '<opset_import: ["" : 20]> g (float[N] x) => (float[3] y) { y = Relu(x) }'
    with pytest.warns(UserWarning, match=r"declares the shape \[3\] for y, and gives \[4\]"):
        DEVICE.run(onnx.parser.parse_model(text), {"x": np.ones(4)})


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


SQUARE = f"{ints('s', 30_000, 30_000)} e = Expand(x, s)"
LONG = f"{ints('s', 1, 2_000_000_000)} e = Expand(x, s)"


@pytest.mark.parametrize(
    "body",
    [
        f'{ints("p", 0, 0, 0, 3 * 10**9)} y = Pad<mode = "reflect">(x, p)',
        f"{ints('s', 1, 10**9)} y = Resize(x, , , s)",
        f"{SQUARE} y = EyeLike(e)",
        f"{SQUARE} y = Trilu(e)",
        f"{LONG} y = ArgMax<axis = 1>(e)",
        f"{LONG} y = Hardmax(e)",
        f"{LONG} i = Cast<to = 7>(x) j = Expand(i, s) y = GatherElements(x, j)",
        f"{ints('s', 30_000, 30_000)} c = ConstantOfShape(s) y = Concat<axis = 0>(c, c)",
        f"{ints('s', 30_000, 30_000)} c = ConstantOfShape(s) y = ReduceSum(c)",
        f"{ints('s', 10**9)} c = ConstantOfShape<value = int64[1] {{0}}>(s) y = Gather(x, c)",
        f"{ints('s', 10**9)} c = ConstantOfShape<value = int64[1] {{1}}>(s) y = Reshape(x, c)",
        f"{ints('n', 10**9)} {ints('v', 0, 1)} y = OneHot(x, n, v)",
        f"{ints('n', 10**9)} {ints('v', 1)} y = Range(v, n, v)",
        f"{ints('s', 1, 1, 1)} r = Reshape(x, s) "
        "y = AveragePool<kernel_shape = [40000], pads = [39999, 39999]>(r)",
    ],
)
def test_an_oversize_operator_is_refused_before_anything_is_allocated(body):
    small = Device("v5e", 8, "model", {"hbm": "256 MiB"})
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"too (big|long)"):
            run(body, small, x=np.ones((1, 1), np.float32))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
