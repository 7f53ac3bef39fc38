"""Types that the lanes lack, against NumPy's and ml_dtypes' own arithmetic."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tpugen import Device, InputError, onnx_backend
from tpugen.runtime.compare import compare

SMALL = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn"]


def run(op, *inputs, **attributes):
    node = helper.make_node(op, [f"x{n}" for n in range(len(inputs))], ["y"], **attributes)
    return onnx_backend.run_node(node, inputs)["y"]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize("name", ["float16", "bfloat16", *SMALL])
def test_floats_round_to_nearest_even(name, random):
    dtype = np.dtype(name)
    with np.errstate(all="ignore"):
        bits = random.integers(0, 256**dtype.itemsize, 600).astype(f"u{dtype.itemsize}")
        steps = np.unique(np.nan_to_num(bits.view(dtype).astype(np.float32), posinf=0, neginf=0))
        following = (bits + 1).view(dtype).astype(np.float32)
        ties = bits.view(dtype).astype(np.float32) / 2 + following / 2
        x = np.concatenate([steps, ties, ties * np.float32(1 + 2**-20), [np.inf, -1e30, -0.0]])
        x = np.float32(x[np.isfinite(x) & ((np.abs(x) > 1e-37) | (x == 0)) | np.isinf(x)])
        want = x.astype(dtype).astype(np.float32)
    got = run("Cast", x, to=code(dtype), saturate=0)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype(np.float32), want)
    assert (np.signbit(got.astype(np.float32)) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint32])
def test_integers_wrap_and_keep_their_order(dtype, random):
    info = np.iinfo(dtype)
    a, b = random.integers(info.min, info.max, (2, 300), dtype, endpoint=True)
    b = np.maximum(b >> random.integers(0, info.bits, 300).astype(dtype), 1).astype(dtype)
    functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}
    functions |= {"Less": np.less, "Mod": np.mod, "Div": lambda a, b: (a - np.fmod(a, b)) // b}
    for op, function in functions.items():
        compare({op: run(op, a, b)}, {op: function(a, b)})
    assert run("ReduceMax", a) == a.max()
    assert (run("Cast", a, to=code("f4")) == a.astype(np.float32)).all()
    assert (run("Cast", x := (a // 2 * 1.9).astype("f4"), to=code(dtype)) == x.astype(dtype)).all()
    if info.min == 0:
        assert (run("BitShift", a, b % 16, direction="RIGHT") == a >> b % 16).all()


def test_a_uint64_that_leaves_its_bits_is_an_error():
    with pytest.raises(InputError, match="32 bits"):
        run("Sub", np.uint64([3]), np.uint64([4]))
    with pytest.raises(InputError, match="32 bits"):
        run("Cast", np.uint32([1 << 31]), to=code("i8"))


def test_a_remainder_of_floats_is_exact(random):
    a, b = np.float32(random.standard_normal((2, 200)) * 10 ** random.uniform(-20, 20, (2, 200)))
    a[:4], b[:4] = [np.inf, 1, -6, 5], [2, 0, 3, np.inf]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(run("Mod", a, b, fmod=1), np.fmod(a, b))


def test_float64_runs_as_float32_with_a_warning():
    with pytest.warns(RuntimeWarning, match="float64 runs as float32"):
        y = run("Add", np.array([1 + 1e-12]), np.array([2.0]))
    assert (y.dtype, y[0]) == (np.float64, 3)


def test_a_bound_past_32_bits_is_no_bound(net):
    x = net.input(np.array([-7, 9]))
    outputs = net.Clip(x, np.int64(-(2**63)), np.int64(2**63 - 1)), net.Less(x, np.int64(2**40))
    model = net.model(*outputs, net.Less(np.int64(2**40), x), net.Equal(x, np.int64(-(2**40))))
    compare(Device("v5e", 4, "model").run(model, net.inputs), net.expected(model))


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_model_fuses_and_updates_its_cache_in_place(chip, new_net, dtype):
    def build(dtype):
        net = new_net(opset=24)

        def normal(*shape):
            return net.normal(*shape).astype(ml_dtypes.bfloat16).astype(dtype)

        x = net.Gather(normal(9, 8), net.input(np.array([[[1, 7, 3]]])))
        cache = net.TensorScatter(
            net.input(normal(1, 1, 6, 8)), net.Tanh(x), net.input(np.array([2]))
        )
        scores = net.Cast(net.MatMul(x, net.Transpose(cache, perm=[0, 1, 3, 2])), to=code("f4"))
        y = net.MatMul(net.Cast(net.Softmax(scores), to=code(dtype)), cache)
        return net.model(net.LayerNormalization(y, normal(8)), cache), net.inputs

    device, model = Device(chip), Device(chip, backend="model")
    executable = device.compile(*build(dtype))
    outputs, program = executable.run(build(dtype)[1]), executable._compiled.program
    compare(outputs, model.run(*build(dtype)))
    for got, want in zip(outputs.values(), model.run(*build(np.float32)).values(), strict=True):
        assert got.dtype == dtype and np.allclose(got.astype(np.float32), want, atol=0.06)
    assert program.buffers["x1"].role == "state"
    assert "attention" in {label.kernel for label in program.labels}


@pytest.mark.parametrize("dtype", [np.float16, np.int16, np.uint32, ml_dtypes.bfloat16])
def test_any_type_may_stay_in_hbm(net, dtype):
    x, device = net.input(np.arange(20).astype(dtype)), Device("v5e", 4, "model")
    model, array = net.model(y := net.Add(x, x)), device.put(net.inputs[x])
    for _ in range(2):
        array = device.run(model, {x: array}, keep=[y])[y]
    assert array.dtype == dtype and (np.asarray(array) == 4 * np.arange(20)).all()
