"""Measures kernels, collectives and the simulators against their targets."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from bench_bert import whole_bert
from bench_compiler import compiler
from bench_configs import agreement, large_pods
from bench_energy import idle_power, larger_chips, logic_energy
from bench_estimates import estimated_kernels, estimates
from bench_fpga import area, networks_on_fpgas, routing
from bench_frontends import front_ends
from bench_jax import data_parallel, inference, training
from bench_layers import generations, layers, true_size_layers, two_cores
from bench_limits import doublings
from bench_llm import answer, decode_layers, perplexities, stories
from bench_models import accuracy, models
from bench_pallas import kernels as pallas_kernels
from bench_pallas import tuner
from bench_pods import planner, pods
from bench_result import Result
from bench_speed import speed
from derive_area import quick_areas
from gather_by_dma import sum_bags
from scalesim_reference import VERSION, compute_cycles

import tpugen
from tpugen import lang as tl
from tpugen import ops
from tpugen.arch.chip_file import PRESETS
from tpugen.runtime.compare import checked, compare
from tpugen.testbench.exits import exit_on_error

SIZE = 16
_ROW = "{:<16} {:<32} {:>10}  {:<24} {}"
_Build = Callable[[tl.ProgramBuilder], object]


def run(name: str, mxus: int, build: _Build) -> tuple[str, int, float]:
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


def matmul(shape: int | tuple[int, int, int], dtype: str, *, fused: bool = False) -> _Build:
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


def busy(name: str, mxus: int, work: str, build: _Build, least: float) -> Result:
    chip, cycles, utilization = run(name, mxus, build)
    return Result(
        chip, work, cycles, f"{utilization:.2%} utilisation", f"{least:.0%}", utilization >= least
    )


def kernels() -> Iterator[Result]:
    chip, cycles, _ = run("v1", 1, matmul(64, "int8"))
    yield Result(chip, "int8 64x64x64", cycles, "", "1,500 cycles", cycles <= 1500)
    outside = compute_cycles(64)
    yield Result(f"SCALE-Sim {VERSION}", "the same, compute alone", outside, "", "", True)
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


def lookups(
    device: tpugen.Device, row_bytes: int, *, sparse: bool, beside: _Build | None = None
) -> int:
    """The cycles for 1,024 bags of 32 uniformly random rows of 2^17, checked against NumPy."""
    random, p = np.random.default_rng(0), tl.ProgramBuilder(device.chip)
    inputs = {
        "table": random.integers(-99, 100, (1 << 17, row_bytes // 4)),
        "ids": random.integers(0, 1 << 17, (1024, 32)),
        "offsets": np.arange(1024) * 32,
    }
    table, ids, offsets = (
        p.input(name, "float32" if name == "table" else "int32", x.shape)
        for name, x in inputs.items()
    )
    out = p.output("sums", "float32", (1024, row_bytes // 4))
    if sparse:
        ops.embedding_bag(p, table, ids.reshape(-1), offsets, out)
    else:
        sum_bags(p, table, ids, out)
    if beside:
        beside(p)
    program = p.build()
    shapes = {name: x.shape for name, x in program.buffers.items() if name in ("a", "b")}
    inputs |= {name: random.integers(-8, 9, shape) for name, shape in shapes.items()}
    expected = {"sums": inputs["table"][inputs["ids"]].sum(axis=1)}
    expected |= {"c": inputs["a"] @ inputs["b"]} if beside else {}
    compare(device.execute(program, inputs), {n: x.astype(np.float32) for n, x in expected.items()})
    return device.stats.cycles or 0


def sparsecores() -> Iterator[Result]:
    with tpugen.Device("v4", SIZE, "fast") as device:
        ports = device.chip.sparsecores * device.chip.row_bytes
        cycles = {}
        for row_bytes in (32, 64, 128, 256, 512):
            cycles[row_bytes] = ours = lookups(device, row_bytes, sparse=True)
            share, target = 32768 * row_bytes / ports / ours, 0.8 * (row_bytes == 128)
            figure, goal = f"{share:.1%} of the ports", f"{target:.0%}" * bool(target)
            yield Result("v4", f"lookups of {row_bytes} B", ours, figure, goal, share >= target)
            theirs, target = lookups(device, row_bytes, sparse=False), 5 * (row_bytes <= 128)
            figure, goal = f"{theirs / ours:.1f}x as many", f"{target}x" * bool(target)
            yield Result(
                "v4", "the same, on TensorCores", theirs, figure, goal, theirs >= target * ours
            )

        # Two rows of this matmul take 128 cycles, less its ends, so it is about as long.
        shape = (2 * round(cycles[128] * 0.96 / 128), 256, 512)
        a, b = np.zeros(shape[:2]), np.zeros(shape[1:])
        device.matmul(a, b)
        alone = device.stats.cycles or 0
        yield Result("v4", f"bf16 {'x'.join(map(str, shape))}", alone, "", "", True)
        both = lookups(device, 128, sparse=True, beside=matmul(shape, "bf16"))
        extra = both / min(alone, cycles[128]) - 1
        figure = f"{extra:.1%} over the shorter"
        yield Result("v4", "that, beside lookups of 128 B", both, figure, "10%", extra <= 0.1)


def updates() -> Iterator[Result]:
    """Distinct ids, drawn evenly from 2^21 rows of 8 columns, in bags of 4."""
    random, rows, before = np.random.default_rng(0), 1 << 21, 0
    with tpugen.Device("v4", SIZE, "fast") as device:
        for count in (20_000, 200_000):
            ids, table = random.choice(rows, count, replace=False), np.zeros((rows, 8), np.float32)
            gradients = np.float32(random.standard_normal((count // 4, 8)))
            got = device.embedding_update(
                table, ids, np.arange(0, count, 4), gradients, optimizer="add"
            )
            table[ids] = gradients.repeat(4, 0)
            compare({"table": got}, {"table": table})
            cycles = device.stats.cycles or 0
            figure, target = (f"{cycles / before:.1f}x as many", "12x") if before else ("", "")
            yield Result(
                "v4",
                f"an update of {count:,} ids",
                cycles,
                figure,
                target,
                not before or cycles <= 12 * before,
            )
            before = cycles


GROUPS = {"kernels": kernels, "sparse": sparsecores, "pods": pods, "planner": planner}
GROUPS |= {"speed": speed, "models": models, "accuracy": accuracy, "estimates": estimates}
GROUPS |= {"layers": layers, "true-size": true_size_layers, "compiler": compiler}
GROUPS |= {"generations": generations, "two-cores": two_cores, "bert": whole_bert}
GROUPS |= {"updates": updates, "front-ends": front_ends}
GROUPS |= {"jax": inference, "jax-training": training, "jax-pod": data_parallel}
GROUPS |= {
    "decode": decode_layers,
    "stories": stories,
    "perplexity": perplexities,
    "answer": answer,
}
GROUPS |= {"estimated-kernels": estimated_kernels, "configs": agreement, "large-pods": large_pods}
GROUPS |= {"limits": doublings, "sweep-area": quick_areas}
GROUPS |= {"pallas": pallas_kernels, "tuner": tuner}
GROUPS |= {"area": area, "lean": networks_on_fpgas, "routing": routing}
GROUPS |= {name: partial(whole_chip, name) for name in PRESETS}
# These come last, as they need `make cells`.
GROUPS |= {"energy": logic_energy, "energy-larger": larger_chips, "idle-power": idle_power}


@exit_on_error()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    chosen, met = parser.parse_args().groups or GROUPS, True
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    print(_ROW.format("chip", "work", "cycles", "figure", "target"))
    for r in (result for group in chosen for result in GROUPS[group]()):
        verdict = r.target and f"{r.target}: {'met' if r.met else 'MISSED'}"
        cycles = f"{r.cycles:,}" if r.cycles else ""
        print(_ROW.format(r.chip, r.work, cycles, r.figure, verdict), flush=True)
        met &= r.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
