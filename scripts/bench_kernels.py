"""Single kernels at size 16: matmuls in every type on every preset, a ReLU and attention."""

from collections.abc import Callable, Iterator

import numpy as np
from bench_result import Result
from scalesim_reference import VERSION, compute_cycles

import tpugen
from tpugen import lang as tl
from tpugen import ops
from tpugen.runtime.compare import checked, compare

SIZE = 16
Build = Callable[[tl.ProgramBuilder], object]


def run(name: str, mxus: int, build: Build) -> tuple[str, int, float]:
    """A label, the cycles and the utilisation, on random inputs. The result must be bit-exact."""
    chip, random = tpugen.load_chip(name, SIZE, {"mxus": mxus}), np.random.default_rng(0)
    build(p := tl.ProgramBuilder(chip))
    program = p.build()
    inputs = {
        key: random.integers(-128, 128, x.shape)
        if x.dtype == "int8"
        else random.normal(size=x.shape)
        for key, x in program.buffers.items()
        if x.role == "input"
    }
    with tpugen.Device(chip, backend="fast") as device:
        checked(device, tpugen.Device.execute, program, inputs)
    return f"{name}, {mxus} MXU", device.stats.cycles or 0, device.stats.mxu_utilization or 0.0


def matmul(shape: int | tuple[int, int, int], dtype: str, *, fused: bool = False) -> Build:
    m, k, n = (shape,) * 3 if isinstance(shape, int) else shape

    def build(p: tl.ProgramBuilder) -> None:
        a, b = p.input("a", dtype, (m, k)), p.input("b", dtype, (k, n))
        c = p.output("c", "int32" if dtype == "int8" else "float32", (m, n))
        if fused:
            bias = p.input("bias", "float32", (n,))
            ops.matmul(p, a, b, c, epilogue=lambda x, bias: tl.gelu(x + bias), extras=[bias])
        else:
            ops.matmul(p, a, b, c)

    return build


def relu(p: tl.ProgramBuilder) -> None:
    ops.relu(p, p.input("x", "float32", (512, 512)), p.output("y", "float32", (512, 512)))


def attention(p: tl.ProgramBuilder) -> None:
    q, k, v = (p.input(name, "bf16", (256, 64)) for name in "qkv")
    ops.attention(p, q, k, v, p.output("y", "float32", (256, 64)))


def busy(name: str, mxus: int, work: str, build: Build, least: float) -> Result:
    chip, cycles, utilization = run(name, mxus, build)
    return Result(
        chip, work, cycles, f"{utilization:.2%} utilisation", f"{least:.0%}", utilization >= least
    )


def kernels() -> Iterator[Result]:
    chip, cycles, _ = run("v1", 1, matmul(64, "int8"))
    yield Result(chip, "int8 64x64x64", cycles, "", "1,500 cycles", cycles <= 1500)
    outside = compute_cycles(64)
    yield Result(f"SCALE-Sim {VERSION}", "the same, compute alone", outside)
    yield busy("v1", 1, "int8 512x512x512", matmul(512, "int8"), 0.99)
    for dtype in ("int8", "bf16"):
        yield busy("v5e", 4, f"{dtype} 512x512x512", matmul(512, dtype), 0.96)
    yield (plain := busy("v5e", 1, "bf16 512x512x512", matmul(512, "bf16"), 0.99))

    chip, cycles, _ = run("v5e", 1, matmul(512, "bf16", fused=True))
    extra = cycles / (plain.cycles or 1) - 1
    yield Result(
        chip, "the same, + bias and GELU", cycles, f"{extra:.2%} more", "2%", extra <= 0.02
    )
    chip, cycles, _ = run("v5e", 1, relu)
    rate = (1 << 20) / (4 * SIZE) / cycles
    yield Result(chip, "ReLU of 1 MiB", cycles, f"{rate:.3f} rows/cycle", "0.85", rate >= 0.85)
    yield busy("v5e", 1, "attention, 256 by 64", attention, 0.85)


def whole_chip(name: str) -> Iterator[Result]:
    """Small integers are exact in every type, so NumPy checks the result. Cycles ignore values."""
    a, b = np.random.default_rng(0).integers(-8, 9, (2, 1024, 1024))
    with tpugen.Device(name, SIZE, "fast") as device:
        for format in device.chip.rates:
            types = ",".join(t.name for t in device.chip.dtypes if t.format is format)
            right = b if format.is_float else abs(b)  # the second integer type is unsigned
            got = device.matmul(a, right, types)
            compare({types: got}, {types: (a.astype(float) @ right).astype(got.dtype)})
            cycles, share = device.stats.cycles or 0, device.stats.mxu_utilization or 0.0
            work, figure = f"{format.name} 1024x1024x1024", f"{share:.2%} utilisation"
            yield Result(name, work, cycles, figure, "97%", share >= 0.97)
