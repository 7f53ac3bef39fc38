import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

from tpugen import (
    Device,
    InputError,
    KernelBuilder,
    MismatchError,
    Queue,
    SimulatedHbm,
    assemble,
    load_chip,
)
from tpugen.arch.address_map import Space
from tpugen.kernels.ops.products import matmul_program
from tpugen.runtime.compare import compare

ONE, HALF = np.ones((1, 1), int), np.full((1, 1), 0.5)


@pytest.mark.parametrize(
    ("a", "b", "dtype", "result"),
    [
        ([[200]], [[-3]], None, np.int32(-600)),
        (np.uint8([[255]]), np.uint8([[255]]), None, np.int32(65025)),
        ([[True]], np.array([[7]], ">i4"), None, np.int32(7)),
        ([[257]], HALF, "BF16", np.float32(128)),
        (HALF.astype(ml_dtypes.bfloat16), np.float16([[3]]), None, np.float32(1.5)),
        (np.ones((1, 0)), np.ones((0, 1)), None, np.float32(0)),
    ],
)
def test_operand_types(a, b, dtype, result):
    product = Device("v5e", 4, "model").matmul(a, b, dtype)
    assert (product.dtype, product.tolist()) == (result.dtype, [[result]])


def test_views_are_multiplied_by_value():
    a = np.arange(60, dtype=np.int8).reshape(6, 10)
    product = Device("v1", 4, "model").matmul(a[::-1, ::2], a.T[:5])
    assert (product == a[::-1, ::2].astype(int) @ a.T[:5]).all()


@pytest.mark.parametrize(
    ("chip", "a", "b", "dtype", "message"),
    [
        ("v1", HALF, HALF, None, "cannot multiply bf16; it has int8, uint8"),
        ("v3", ONE, ONE, None, "cannot multiply int8"),
        ("v5e", HALF, HALF, "fp8_e4m3", "cannot multiply fp8_e4m3"),
        ("v5e", HALF, HALF, "int8", "never become int8 silently"),
        ("v5e", ONE, HALF, None, "give dtype bf16"),
        ("v5e", ONE, ONE, "int8,bf16", "cannot multiply int8 by bf16"),
        ("v5e", ONE, ONE, "int4", "unknown dtype"),
        ("v5e", ONE * 300, ONE, None, "from 300 to 300"),
        ("v5e", -ONE, ONE, "uint8", "holds 0 to 255"),
        ("v5e", np.ones((2, 3)), np.ones((2, 3)), None, r"shapes \(2, 3\) and \(2, 3\)"),
        ("v5e", [1], [1], None, "must be"),
        ("v5e", [[1], [1, 2]], ONE, None, "not a rectangular"),
        ("v5e", ONE * 1j, ONE, None, "complex"),
        (
            "v5e",
            np.broadcast_to(1, (10**6, 10**6)),
            np.broadcast_to(1, (10**6, 1)),
            None,
            "too large",
        ),
    ],
)
def test_bad_operands_are_refused_before_anything_is_built(chip, a, b, dtype, message):
    with pytest.raises(InputError, match=message):
        Device(chip).matmul(a, b, dtype)


def test_bad_programs_and_settings_are_refused():
    device, other = Device("v1", 4), load_chip("v1", 8)
    takes_x = assemble(".input x, int8, 2\necall")
    for mistake, message in [
        (
            lambda: device.execute(matmul_program(other, 1, 1, 1, *other.dtypes)),
            "built for size = 8",
        ),
        (lambda: device.execute(assemble("ecall\n.space 40000")), "of IMEM"),
        (lambda: device.execute(assemble(".output y, int32, 0x80000000\necall")), "do not fit"),
        (lambda: device.execute(takes_x), "x is missing"),
        (lambda: device.execute(takes_x, {"y": 1}), "unknown input 'y'"),
        (lambda: device.execute(takes_x, {"x": [1]}), "has shape"),
        (lambda: Device("v1", 4, "vcs"), "unknown backend"),
        (lambda: Device("v1", 4, "model", waves="x.fst"), "no signals"),
        (lambda: SimulatedHbm(stall=1), "below 1"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


def test_the_check_compares_bits():
    nan, zero = np.float32([np.nan]), np.float32([0.0])
    compare({"c": nan}, {"c": nan})
    with pytest.raises(MismatchError, match=r"c\[0\] is -0.0 \(0x80000000\)"):
        compare({"c": -zero}, {"c": zero})


@pytest.mark.parametrize("config", ["v1-4"])
def test_devices_are_independent_and_reopen(chip):
    first, second = Device(chip), Device(chip)
    assert (first.matmul([[2]], [[3]]), second.matmul([[4]], [[5]])) == (6, 20)
    assert second.stats.build_seconds == 0
    first.close()
    assert (second.matmul([[1]], [[7]]), first.matmul([[3]], [[3]])) == (7, 9)
    assert first.stats.cycles == second.stats.cycles


@pytest.mark.parametrize(
    "backend",
    ["icarus", *(pytest.param(x, marks=pytest.mark.regress) for x in ("fast", "verilator"))],
)
def test_waves(backend, tmp_path):
    with Device("v1", 4, backend, waves=tmp_path / "my waves.fst") as device:
        assert device.matmul([[2]], [[3]]) == 6
    assert (tmp_path / "my waves.fst").stat().st_size > 10_000


def test_a_bad_number_of_threads_is_refused(monkeypatch):
    monkeypatch.setenv("TPUGEN_THREADS", "many")
    with pytest.raises(InputError, match="TPUGEN_THREADS must be from 1 to 64, not 'many'"):
        Device("v1", 4).matmul([[2]], [[3]])


@pytest.mark.parametrize("config", ["v1-4"])
def test_a_throttled_hbm_keeps_to_its_bandwidth_on_both_simulators(chip):
    slow = load_chip(chip, overrides={"hbm_gbps": chip.clock_ghz / 2})  # half a byte per cycle
    a, cycles = np.arange(-64, 64).reshape(8, 16), set()
    for backend in ("fast", "icarus"):
        with Device(slow, backend=backend, hbm=SimulatedHbm(throttle=True)) as device:
            assert (device.matmul(a, a.T) == a @ a.T).all()
        assert 2 * device.stats.hbm_bytes <= device.stats.cycles < 4 * device.stats.hbm_bytes
        cycles.add(device.stats.cycles)
    assert len(cycles) == 1


@pytest.mark.parametrize("config", ["v7-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_hbm_has_its_full_capacity(chip, backend):
    kernel, end = KernelBuilder(chip), Space.HBM.base + (192 << 30)
    x, y, ticket = (
        kernel.input("x", "int8", [9]),
        kernel.output("y", "int8", [9]),
        kernel.variable(),
    )
    with kernel.when(kernel.core_id() == 1):
        for source, destination in ((x, end - 9), (end - 9, y)):
            kernel.issue(
                "load", ticket=ticket, src=source, dst=(staging := kernel.vmem(9)), length=9
            )
            kernel.wait(Queue.STORE, Queue.LOAD, ticket)
            kernel.issue("store", ticket=ticket, src=staging, dst=destination, length=9)
            kernel.wait(Queue.LOAD, Queue.STORE, ticket)
    outputs = Device(chip, backend=backend).execute(kernel.build(), {"x": np.arange(9)})
    assert (outputs["y"] == np.arange(9)).all()


def test_fp8_overflow_warns():
    with pytest.warns(RuntimeWarning, match="1 of the values in a overflow fp8_e4m3"):
        assert np.isnan(Device("v7", 4, "model").matmul([[1.0, 500]], [[1.0], [1]], "fp8_e4m3"))


def test_a_closed_device_gives_its_memories_back_at_once():
    gc.disable()
    try:
        with Device("v4", 4, "model") as device:
            memories = []
            for _ in range(2):
                device.matmul(np.ones((9, 9)), np.ones((9, 9)))
                cores = device._session.driver.backend.cores
                memories += [weakref.ref(x) for core in cores for x in core.memories.values()]
            del cores
        assert memories and not any(memory() for memory in memories)
    finally:
        gc.enable()


def test_a_tensor_that_takes_gradients_gives_its_values():
    class Parameter:
        """As PyTorch's behaves."""

        dtype = "torch.float32"

        def __array__(self, *arguments, **options):
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")

        def detach(self):
            return self

        def numpy(self, *, force=False):
            return np.ones((3, 4), np.float32) if force else self.__array__()

    device = Device("v5e", 4, "model")
    assert (device.matmul(np.ones((2, 3)), Parameter()) == 3).all()
    with pytest.raises(InputError, match=r"b is not .* requires grad"):
        device.matmul(np.ones((2, 1)), [Parameter()])
