"""Embedding lookups and updates on the SparseCores of v4 at size 16."""

from collections.abc import Iterator

import numpy as np
from bench_kernels import SIZE, Build, matmul
from bench_result import Result
from gather_by_dma import sum_bags

import tpugen
from tpugen import lang as tl
from tpugen import ops
from tpugen.runtime.compare import compare


def lookups(
    device: tpugen.Device, row_bytes: int, *, sparse: bool, beside: Build | None = None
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
        yield Result("v4", f"bf16 {'x'.join(map(str, shape))}", alone)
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
