"""Whole chips against the model, with garbage in unused memory and a rough HBM."""

from dataclasses import replace
from itertools import cycle, product

import numpy as np
import pytest

from tpugen import Device
from tpugen.runtime.compare import compare
from tpugen.testbench.stimulus import kinds, operands

SWEPT = ["v1-4", "v1-8", "v1-16", "v5e-4", "v5e-16", "narrow"]


def slow(config):
    return pytest.param(config, marks=pytest.mark.regress)


def edge_shapes(size):
    return list(product([1, size - 1, size, size + 1, 2 * size + 1], repeat=3))


def check(device, random, shapes):
    """Each shape with every kind of operand, and the signednesses in turn."""
    chip, model = device.chip, Device(device.chip, backend="model")
    for format in chip.rates:
        dtypes = [dtype for dtype in chip.dtypes if dtype.format is format]
        pairs = cycle(product(dtypes, repeat=2))
        for shape, kind in product(shapes, kinds(dtypes[0])):
            a, b = operands(random, kind, shape, *next(pairs))
            name = f"{kind} {shape}"
            compare({name: device.matmul(a, b)}, {name: model.matmul(a, b)})
            assert (device.stats.macs, device.stats.hbm_bytes) == (
                np.prod(shape),
                model.stats.hbm_bytes,
            )


@pytest.mark.parametrize("config", [*SWEPT, slow("v5e-8"), slow("two-ports")])
def test_every_edge_shape(chip, random, rough_hbm):
    wide = [(3, 4 * chip.size + 1, chip.columns + extra) for extra in (-1, 0, 1)]
    with Device(chip, backend="fast", hbm=rough_hbm) as device:
        check(device, random, edge_shapes(chip.size) + wide)


@pytest.mark.parametrize("config", ["v1-4", "v5e-4"])
def test_a_sample_on_icarus(chip, random, rough_hbm):
    shapes = [(9, 5, 3), *random.permutation(edge_shapes(4))[: 1 if chip.mxus > 1 else 6].tolist()]
    with Device(chip, backend="icarus", hbm=rough_hbm) as device:
        check(device, random, shapes)


@pytest.mark.parametrize("config", ["narrow", slow("two-ports"), "v1-4"])
def test_operands_ten_times_the_size_of_vmem(chip, random, rough_hbm):
    k = 10 * chip.vmem // 19 + 1
    with Device(chip, backend="fast", hbm=rough_hbm) as device:
        check(device, random, [(21, k, 19)])


@pytest.mark.parametrize("config", ["v1-4"])
def test_sums_wrap_at_32_bits(chip):
    a = np.full((1, 40_000), 255, np.uint8)
    assert Device(chip).matmul(a, a.T)[0, 0] == 255 * 255 * 40_000 - 2**32


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        ("v1-4", {"stall": 0, "jitter": 0}),
        ("v1-4", {}),
        pytest.param("v1-4", {"stall": 0}, marks=pytest.mark.regress),
        pytest.param("two-ports", {"throttle": True}, marks=pytest.mark.regress),
    ],
    ids=["smooth", "stalls", "jitter", "several masters"],
)
def test_both_simulators_count_the_same_cycles(chip, changes, rough_hbm, random):
    """The second run starts wherever the first left the memory's random numbers."""

    def history(backend):
        with Device(chip, backend=backend, hbm=replace(rough_hbm, **changes)) as device:
            for x, y in ((a, b), (a[:2, :3], b[:3, :5])):
                assert (device.matmul(x, y) == x @ y).all()
                yield device.stats.cycles, device.stats.counters
            yield device._open().session.driver.backend.read_hbm(chip.hbm - 5000, 5000)

    a, b = random.integers(-128, 128, (2, 11, 11))
    assert list(history("fast")) == list(history("icarus"))


@pytest.mark.parametrize(
    ("config", "side", "dtype", "most"),
    [
        ("v1-8", 64, "int8", 4600),
        ("v1-16", 64, "int8", 1500),
        ("v1-16", 512, "int8", 524_288 / 0.99),
        ("v5e-8", 256, "int8", 32_768 / 0.97),
        ("v5e-8", 128, "bf16", 9600),
    ],
)
def test_cycle_counts_do_not_creep(chip, random, side, dtype, most):
    device, (a, b) = Device(chip), random.integers(-128, 128, (2, side, side))
    assert (device.matmul(a, b, dtype) == a @ b).all()
    assert device.stats.cycles <= most
    ideal = side**3 / chip.peak_macs(chip.dtype(dtype).format)
    assert device.stats.mxu_utilization == pytest.approx(ideal / device.stats.cycles)
