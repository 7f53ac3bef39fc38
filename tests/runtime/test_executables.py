"""Programs and arrays that stay on a device."""

import gc
import json
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tpugen import Device, DeviceArray, InputError, assemble
from tpugen.cli import main
from tpugen.runtime import models

RELEASED = Path(__file__).parents[1] / "releases" / "0.1"
SMALL = {"hbm": "1 MiB"}


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<opset_import: ["" : 24]> net {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def whole(random, *shape):
    """Small whole numbers, whose products and sums are exact."""
    return random.integers(-3, 4, shape).astype(np.float32)


def layer(w):
    return parsed("(float[N, K] x) => (float[N, M] y) { y = MatMul(x, w) }", w=w)


STEP = parsed("""
    (float[1, H, L, D] past, float[1, H, N, D] new, int64[1] at)
    => (float[1, H, L, D] present, float[1, H, 1, D] total)
    <int64[1] axes = {2}>
    { present = TensorScatter(past, new, at)  total = ReduceSum(present, axes) }
""")


@pytest.fixture
def device():
    with Device("v5e", 4, "model", SMALL) as device:
        yield device


@pytest.fixture
def compilations(monkeypatch):
    seen, compile_model = [], models.compile_model

    def counted(*arguments, **options):
        seen.append(arguments)
        return compile_model(*arguments, **options)

    monkeypatch.setattr(models, "compile_model", counted)
    return seen


def test_a_second_run_sends_only_its_inputs(device, random, compilations):
    w, x, other = whole(random, 64, 32), whole(random, 3, 64), whole(random, 3, 64)
    exe = device.compile(layer(w), {"x": x})
    assert (exe.run({"x": x})["y"] == x @ w).all()
    assert device.stats.host_bytes > 2 * w.size
    device.matmul(x, w)
    assert ((y := exe.run({"x": other})["y"]) == other @ w).all()
    assert (device.stats.host_bytes, len(compilations)) == (x.nbytes + y.nbytes, 1)


def test_run_reuses_a_model_until_something_changes(device, random, compilations, tmp_path):
    w, x, path = whole(random, 8, 8), whole(random, 3, 8), tmp_path / "model.onnx"
    onnx.save(model := layer(w), path)
    for source in (model, path, layer(w)):
        assert (device.run(source, {"x": x})["y"] == x @ w).all()
    assert (device.stats.host_bytes, len(compilations)) == (2 * x.nbytes, 1)

    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(-w, "w"))
    onnx.save(model, path)
    for source in (model, path):
        assert (device.run(source, {"x": x})["y"] == x @ -w).all()
    assert (device.run(model, {"x": x[:2]})["y"] == x[:2] @ -w).all()
    fine = x + np.float32(2**-12)
    assert (device.run(model, {"x": fine}, precision="highest")["y"] == fine @ -w).all()
    device.run(layer(w), {"x": x})
    assert len(compilations) == 4


def test_an_input_that_decides_a_shape_is_part_of_the_program(device, compilations):
    model = parsed("(float[6] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }")
    x, shape = np.arange(6.0), np.array([2, 3])
    exe = device.compile(model, {"x": x, "shape": device.put(shape)})
    for wanted in ([2, 3], [3, 2], [2, 3]):
        shape[:] = wanted
        assert device.run(model, {"x": x, "shape": shape})["y"].shape == tuple(wanted)
    assert len(compilations) == 3 and exe.run({"x": x})["y"].shape == (2, 3)
    with pytest.raises(InputError, match=r"shape decides a shape.* \[2, 3\].* again for \[3, 2\]"):
        exe.run({"x": x, "shape": [3, 2]})


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "uint16", "bool", ">i4"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_an_array_comes_back(device, random, dtype, shape):
    array = abs(whole(random, *shape)).astype(dtype).T
    held = device.put(array)
    assert np.array_equal(held, array) and held.shape == array.shape
    assert held.dtype == {"float64": "float32", ">i4": "int32"}.get(dtype, dtype)


@pytest.mark.parametrize("config", ["v5e-4", "two-ports"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_cache_is_updated_in_place(chip, backend, rough_hbm, random):
    device, shadow = Device(chip, backend=backend, hbm=rough_hbm), whole(random, 1, 3, 40, 20)
    first = cache = device.put(shadow)
    initial, inputs = shadow.copy(), {"new": whole(random, 1, 3, 2, 20), "at": [0]}
    exe = device.compile(STEP, inputs | {"past": cache})
    for step, at in enumerate((7, 0, 38, 8)):
        shadow[:, :, at : at + 2] = new = whole(random, 1, 3, 2, 20)
        inputs = {"past": cache, "new": new, "at": [at]}
        out = exe.run(inputs, keep=["present"], donate=["past"] * (step > 0))
        cache, stats = out["present"], device.stats
        assert (out["total"] == shadow.sum(2, keepdims=True)).all()
        if step:
            assert stats.host_bytes == new.nbytes + 4 + out["total"].nbytes
            assert stats.counters["hbm_write_bytes"] < shadow.nbytes / 4
        assert backend == "model" or (stats.copy_cycles > 0) == (step == 0)
    assert np.array_equal(cache, shadow) and np.array_equal(first, initial)
    with pytest.raises(InputError, match="past was donated"):
        exe.run(inputs)


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
@pytest.mark.parametrize("distance", [4096, (4 << 30) + 4923])
def test_a_copy_crosses_4_gib_and_slides_over_itself(chip, backend, rough_hbm, random, distance):
    session = Device(chip, backend=backend, hbm=rough_hbm)._open().session
    data, source = random.bytes(150_001), (2 << 30) - 140_000
    target = source + distance
    session.driver.write_hbm(source, data)
    session.copy(source, target, len(data))
    assert session.driver.read_hbm(target, len(data)) == data


def test_arrays_keep_their_values_whatever_happens_in_a_small_hbm(device, random):
    """Windows are evicted, tenants move out, and arrays close up."""
    shape, held, refused = (1, 2, 64, 128), [], 0
    weights = [whole(random, 128, 128) * (random.random((128, 128)) < 0.02) for _ in range(3)]
    text = "(float[1, 2, 64, 128] x) => (float[1, 2, 64, 128] y) { z = MatMul(x, w) y = Sign(z) }"
    layers = [device.compile(parsed(text, w=w), {"x": np.zeros(shape)}) for w in weights]
    new = whole(random, 1, 2, 1, 128)
    step = device.compile(STEP, {"past": np.zeros(shape), "new": new, "at": [0]})

    def act(choice, array, value, donate):
        if choice < len(layers):
            out = layers[choice].run({"x": array}, keep=["y"], donate=["x"] * donate)
            return out["y"], np.sign(value @ weights[choice])
        at, value = random.integers(64), value.copy()
        value[:, :, at : at + 1] = new
        inputs = {"past": array, "new": new, "at": [at]}
        return step.run(inputs, keep=["present"], donate=["past"] * donate)["present"], value

    for _ in range(60):
        index, donate = -int(random.integers(1, 3)), random.random() < 0.3
        try:
            if len(held) < 2 or random.random() < 0.2:
                held.append((device.put(value := whole(random, *shape)), value))
            else:
                result = act(random.integers(5), *held[index], donate)
                if donate:
                    del held[index]
                held.append(result)
        except InputError as error:
            assert "HBM is full" in str(error)
            refused += 1
            held = [x for x in held if random.random() < 0.5]
        assert all(np.array_equal(array, value) for array, value in held)
    assert 0 < refused < 12


def test_arrays_close_up_for_a_program_that_needs_the_room(device, random):
    values = [whole(random, 15_000) for _ in range(16)]
    arrays = [device.put(x) for x in values][1::2]
    a = whole(random, 400, 400)
    assert (device.matmul(a, a[:, :8]) == a @ a[:, :8]).all()
    assert all(np.array_equal(*pair) for pair in zip(arrays, values[1::2], strict=True))


def test_a_program_has_all_of_hbm_after_a_model(device, random):
    device.run(layer(whole(random, 8, 8)), {"x": whole(random, 3, 8)})
    last = 0x8000_0000 + (1 << 20) - 4
    device._open().session.driver.write_hbm((1 << 20) - 4, bytes(4))
    code = f"li t0, {last}\nset src, t0\nli t0, 0x40000000\nset dst, t0\nli t0, 4\nset length, t0"
    device.execute(assemble(f"{code}\nload t0\necall"))
    assert device.stats.counters["hbm_read_bytes"] >= 4


def closed(device):
    with Device(device.chip, backend="model") as other:
        return other.put(np.zeros((1, 2, 9, 4)))


def foreign(device):
    return Device(device.chip, backend="model").put(np.zeros((1, 2, 9, 4)))


MISTAKES = {
    "past was in the HBM of a device that has since been closed": lambda d: (
        {"past": closed(d)},
        {},
    ),
    "past is on another device": lambda d: ({"past": foreign(d)}, {}),
    r"past has the shape \[9\]; the program takes \[1, 2, 9, 4\]": lambda d: (
        {"past": d.put(np.zeros(9))},
        {},
    ),
    r"new has the shape \[4\]": lambda d: ({"new": np.zeros(4)}, {}),
    "at holds float32 in HBM; the program takes int64": lambda d: ({"at": d.put([0.0])}, {}),
    "at holds float64": lambda d: ({"at": [0.5]}, {}),
    "its position, is out of range": lambda d: ({"at": [9]}, {}),
    "is out of range": lambda d: ({"at": [-1]}, {}),
    "unknown input 'pass'": lambda d: ({"pass": 1}, {}),
    "unknown output to keep 'past'": lambda d: ({}, {"keep": ["past"]}),
    "unknown DeviceArray to donate 'new'": lambda d: ({}, {"donate": "new"}),
    "the name of each output to keep, not True": lambda d: ({}, {"keep": True}),
    "HBM is full: the array takes 2 MiB": lambda d: d.put(np.zeros(2 << 20, np.uint8)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_leaves_the_device_and_its_arrays_usable(device, message):
    inputs = {"past": np.zeros((1, 2, 9, 4)), "new": np.ones((1, 2, 1, 4)), "at": [8]}
    exe = device.compile(STEP, inputs)
    inputs |= {"past": exe.run(inputs, keep=["present"])["present"], "at": [3]}
    with pytest.raises(InputError, match=message):
        wrong, options = MISTAKES[message](device)
        exe.run(inputs | wrong, **options)
    assert (exe.run(inputs)["total"] == 2).all()


def test_an_executable_outlives_a_close_and_holds_no_memory_meanwhile(device, random):
    w, x = whole(random, 8, 8), whole(random, 3, 8)
    exe = device.compile(layer(w), {"x": x})
    y = exe.run({"x": x}, keep="y")["y"]
    memory = weakref.ref(device._session.driver.backend.hbm)
    device.close()
    assert isinstance(y, DeviceArray) and memory() is None
    assert (exe.run({"x": x})["y"] == x @ w).all()
    with pytest.raises(InputError, match="since been closed"):
        np.asarray(y)


@pytest.mark.parametrize("config", ["v5e-4"])
def test_an_array_outlives_the_name_of_its_device(chip):
    array = Device(chip).put([1, 2, 3])
    gc.collect()
    assert np.asarray(array).tolist() == [1, 2, 3]


def test_a_saved_executable_is_a_bundle(device, random, tmp_path, capsys):
    model = parsed("""
        (int64[N] x, int64[2] shape) => (int64[A, B] y, bool[N] x_positive) <int64 zero = {0}>
        { z = Mul(x, x)  y = Reshape(z, shape)  x_positive = Greater(x, zero) }
    """)
    x = np.arange(-3, 3)
    device.compile(model, {"x": x, "shape": [3, 2]}).save(tmp_path / "job")
    for _ in range(2):
        exe = Device(device.chip, backend="model").load(tmp_path / "job")
        exe.save(tmp_path / "job")
    y, positive = exe.run({"x": x + 1}).values()
    assert (y.dtype, y.tolist()) == (np.int64, [[4, 1], [0, 1], [4, 9]])
    assert (positive.dtype, positive.sum()) == (bool, 3)
    with pytest.raises(InputError, match="too few for"):
        exe.run({"x": x << 20})
    command = ["exec", str(tmp_path / "job" / "tpu.yaml"), str(tmp_path / "job")]
    assert main([*command, "--backend", "model", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["check"] == "bit-exact"
    with pytest.raises(InputError, match="built for"):
        Device("v5e", 8, "model").load(tmp_path / "job")


def test_a_released_bundle_loads():
    folder = RELEASED / "bundles" / "matmul"
    device = Device(folder / "tpu.yaml", backend="model")
    exe = device.load(folder)
    ports = exe._compiled.interface.inputs
    a, b = (np.ones(ports[name].shape, np.int8) for name in "ab")
    assert (exe.run({"a": a, "b": b})["c"] == len(b)).all()


def test_an_array_in_a_dead_cycle_gives_up_its_room(device):
    """Or else the moment at which Python collects garbage would decide whether HBM is full."""
    most_of_hbm = np.zeros(700 << 10, np.uint8)
    gc.disable()
    try:
        cycle = [device.put(most_of_hbm)]
        cycle.append(cycle)
        del cycle
        assert device.put(most_of_hbm).shape == most_of_hbm.shape
    finally:
        gc.enable()
