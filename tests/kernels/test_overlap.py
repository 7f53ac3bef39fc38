"""Kernels that run beside each other, and commands that wait no longer than they must."""

import numpy as np
import pytest

from tpugen import Device, HazardError, load_chip, ops
from tpugen import lang as tl
from tpugen.kernels.passes.handover import Handover

X = np.arange(64 * 32, dtype=np.int32).reshape(64, 32) % 97
on_both = pytest.mark.parametrize("config", ["v5e-4", "two-ports"])


def cycles(chip, build):
    build(p := tl.ProgramBuilder(chip))
    program = p.build()
    inputs = {n: np.ones(x.shape, int) for n, x in program.buffers.items() if x.role == "input"}
    with Device(chip) as device:
        device.execute(program, inputs)
    return device.stats.cycles


def chain(p, x, y):
    """Each kind of dependence, on the kernel before and on the one before that."""
    t, u, v = (p.temporary("int32", x.shape) for _ in range(3))
    ops.elementwise(p, lambda x: x + 1, x, out=t)
    ops.elementwise(p, lambda x: x * 2, t[::-1], out=u)
    ops.elementwise(p, lambda x: x * 3, x, out=t)
    ops.elementwise(p, lambda x: x - 5, x, out=v)
    ops.elementwise(p, lambda t: t + 7, t[::-1], out=y)
    ops.elementwise(p, lambda t, u, v: t + u + v, t, u, v, out=y[::-1])


@on_both
def test_kernels_run_as_if_in_order(run):
    assert (run(chain, X, out=("int32", X.shape)) == 4 * X[::-1] + 2 * (X + 1) - 5).all()


@on_both
@pytest.mark.parametrize("part", ["_needs", "finish"])
def test_each_kind_of_wait_is_needed(chip, monkeypatch, part):
    monkeypatch.setattr(Handover, part, lambda *arguments: [])
    p = tl.ProgramBuilder(chip)
    chain(p, p.input("x", "int32", X.shape), p.output("y", "int32", X.shape))
    with pytest.raises(HazardError, match="in a race"):
        Device(chip, backend="model").execute(p.build(), {"x": X})


def slow(x, y):
    value = x[...]
    for _ in range(30):
        value = value * 3 + 1
    y[...] = value


def one_step(p, name):
    p.call(slow, inputs=[p.input(name, "int32", (8, 32))], outputs=[p.temporary("int32", (8, 32))])


@pytest.mark.parametrize("config", ["two-ports"])
def test_kernels_that_cannot_be_shared_run_on_different_cores(chip):
    alone = cycles(chip, lambda p: one_step(p, "a"))
    assert cycles(chip, lambda p: [one_step(p, name) for name in "ab"]) < 1.1 * alone


@pytest.mark.parametrize("config", ["v5e-8"])
def test_a_product_runs_beside_vector_work(chip):
    def product(p):
        ops.matmul(p, p.input("a", "bf16", (64, 96)), p.input("b", "bf16", (96, 32)))

    times = [cycles(chip, x) for x in (product, lambda p: one_step(p, "x"))]
    both = cycles(chip, lambda p: (one_step(p, "x"), product(p)))
    assert both < max(times) + 0.3 * min(times)


@pytest.mark.parametrize("config", ["v5e-8"])
def test_commands_inside_when_do_not_stall(chip):
    def build(p, conditional):
        def body(x, y):
            with tl.when(tl.program_id(0) >= 0 if conditional else True):
                y[...] = x[...] * 3 + 1

        x, y = p.input("x", "int32", (2048, 32)), p.output("y", "int32", (2048, 32))
        p.call(body, grid=(32, 1), inputs=[tl.Block(x, (64, 32))], outputs=[tl.Block(y, (64, 32))])

    plain, conditional = (cycles(chip, lambda p, x=x: build(p, x)) for x in (False, True))
    assert conditional < 1.02 * plain


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("rows", [16, 37, 64])
def test_two_streams_cover_any_rows(run, rows):
    def build(p, x, bias, y):
        def body(x, bias, y):
            y[...] = ((x[...] + bias[...]) * 3 - 7) * 5

        p.call(
            body,
            grid=(2, 1),
            inputs=[tl.Block(x, (rows, 32)), bias],
            outputs=[tl.Block(y, (rows, 32))],
        )

    x = np.resize(X, (2 * rows - 3, 32))
    assert (run(build, x, X[:1], out=("int32", x.shape)) == ((x + X[0]) * 3 - 7) * 5).all()


def test_routines_stay_single_if_rmem_is_short():
    chip = load_chip("v5e", 4, {"rmem": "4 KiB"})

    def body(x, y):
        slow(x, y)
        y[...] = (value := y[...]) * value
        slow(y, y)

    p = tl.ProgramBuilder(chip)
    p.call(
        body, inputs=[p.input("x", "int32", (19, 32))], outputs=[p.output("y", "int32", (19, 32))]
    )
    want = X[:19]
    for step in range(61):
        want = want * want if step == 30 else want * 3 + 1
    assert (Device(chip, backend="model").execute(p.build(), {"x": X[:19]})["y"] == want).all()


@pytest.mark.parametrize("config", ["v5e-4", "two-ports"])
@pytest.mark.parametrize("rows", [3, 4, 23])
def test_blocks_that_are_loaded_ahead(chip, rows, random):
    def body(x, bias, out):
        out[...] = x[...] + bias[...]

    p = tl.ProgramBuilder(chip)
    x, y = (
        tl.Block(f(n, "int32", (2, rows, 9)), (1, 3, 9), lambda i, j: (i, j, 0))
        for f, n in ((p.input, "x"), (p.output, "y"))
    )
    bias = tl.Block(p.input("bias", "int32", (2, 1, 9)), (1, 1, 9), lambda i, j: (i, 0, 0))
    p.call(body, grid=(2, -(-rows // 3)), inputs=[x, bias], outputs=[y], parallel=[1], ahead=True)
    inputs = {
        "x": random.integers(99, size=(2, rows, 9)),
        "bias": random.integers(99, size=(2, 1, 9)),
    }
    for backend in ("model", "fast"):
        got = Device(chip, backend=backend).execute(p.build(), inputs)["y"]
        assert (got == inputs["x"] + inputs["bias"]).all()


@pytest.mark.parametrize("name", ["v5e", "v4"])
@pytest.mark.parametrize("rows", [2, 14])
def test_a_tensor_that_is_updated_in_place_is_not_loaded_ahead(name, rows, random):
    def body(x, out):
        out[...] = x[...] + 1

    p = tl.ProgramBuilder(chip := load_chip(name, 4))
    block = tl.Block(p.state("x", "int32", (rows, 9)), (3, 9), lambda i: (i, 0))
    p.call(body, grid=[-(-rows // 3)], inputs=[block], outputs=[block], parallel=[0], ahead=True)
    x = random.integers(99, size=(rows, 9))
    assert (Device(chip, backend="model").execute(p.build(), {"x": x})["x"] == x + 1).all()
