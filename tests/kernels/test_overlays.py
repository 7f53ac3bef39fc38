"""Programs that are longer than IMEM give what they give where they fit."""

import numpy as np
import pytest

from tpugen import Device, load_chip, ops
from tpugen import lang as tl
from tpugen.analysis.replay import replay
from tpugen.runtime.compare import compare

SHAPE = (2, 64, 8)


def nested_loops(p, x, y):
    def steps(count):
        for n in range(count):
            ops.elementwise(p, lambda y, x, n=n: y * 0.5 + x * n, y, x, out=y)

    ops.relu(p, x, y)
    with p.loop(2):
        steps(9)
        with p.loop(3):
            steps(2)
        with p.loop(0):
            steps(20)
        with p.loop(2):
            steps(16)
    steps(1)


def stages(p, x, y):
    def stage(n):
        ops.relu(p, x[n], y[n])
        for _ in range(16 + 9 * n):
            ops.elementwise(p, lambda y: y * 1.25 + n, y[n], out=y[n])

    with p.loop(2):
        p.side_by_side(lambda: stage(0), lambda: stage(1))


def one_long_kernel(p, x, y):
    ops.attention(p, x, x, x, y, causal=True)


def long_branches(p, x, y):
    def body(x, y):
        y[...] = x[...]
        for n in range(3):
            with tl.when(tl.program_id(1) > n), tl.loop(0, 2):
                for _ in range(60):
                    y[...] = y[...] * 1.03125 + x[...]

    blocks = [[tl.Block(z, (1, 8, 8))] for z in (x, y)]
    p.call(body, grid=(2, 8, 1), inputs=blocks[0], outputs=blocks[1], parallel=[0])


def built(chip, kernels):
    p = tl.ProgramBuilder(chip)
    kernels(p, p.input("x", "float32", SHAPE), p.output("y", "float32", SHAPE))
    assert p.build() == p.build()
    return p.build()


@pytest.mark.parametrize("kernels", [nested_loops, stages, one_long_kernel, long_branches])
def test_a_small_imem_changes_no_bit(kernels, random):
    inputs, results = {"x": random.normal(size=SHAPE)}, []
    for imem in ("4 KiB", "64 KiB"):
        program = built(chip := load_chip("v4", 4, {"imem": imem}), kernels)
        assert bool(program.entry) == (imem == "4 KiB")
        results.append(Device(chip, backend="model").execute(program, inputs))
    compare(*results)


@pytest.mark.parametrize("config", ["two-ports"])
def test_a_loop_of_overlays_on_the_rtl(chip):
    p, count = tl.ProgramBuilder(chip), chip.imem // 150
    y = p.state("y", "int32", (4, 4))
    with p.loop(3):
        for _ in range(count):
            ops.elementwise(p, lambda y: y + 1, y, out=y)
    program = p.build()
    assert program.entry
    with Device(chip) as device:
        assert (device.execute(program, {"y": np.zeros((4, 4), int)})["y"] == 3 * count).all()
    estimate = replay(chip, program, throttle=False, budget=1 << 20)
    assert estimate == pytest.approx(device.stats.cycles, rel=0.15)
