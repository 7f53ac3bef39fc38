"""One lane against the model, with new operations in every cycle."""

import numpy as np

from tpugen.arch.vector import ALUS, Op, legal_ops
from tpugen.arch.widths import vector_ops
from tpugen.models.lane import compute
from tpugen.rtl.vpu.lane import LATENCIES
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import float_pairs


@scenario
async def every_operation_matches_the_model(bench: Bench) -> None:
    random = bench.numpy
    a, b = float_pairs(random, 2000)
    b = np.where(random.random(len(b)) < 0.1, random.choice([a, 0 * a]), b).astype(np.uint32)
    c = (random.integers(0, 64, len(a)) * (random.random(len(a)) < 0.8)).astype(np.uint32)
    ops = [random.choice(legal_ops(alu, vector_ops(bench.chip)), len(a)) for alu in range(ALUS)]
    table = {op: compute(Op(op), a, b, c) for op in np.unique(ops)}
    for now in range(len(a)):
        while bench.holds_back():
            bench.drive(enable=0)
            bench.scramble("operands")
            await bench.cycles()
        operands = {"a0": a[now - 1], "b0": b[now - 1], "a1": a[now], "b1": b[now], "c": c[now]}
        bench.drive(enable=1, ops=[ops[0][now], ops[1][now]], operands=operands)
        await bench.cycles()
        if (due := now - max(LATENCIES)) >= 0:
            for alu, got in enumerate(bench.read("results")):
                op = Op(ops[alu][due])
                want = table[op][due]
                assert got == want, (
                    f"{op.name}({a[due]:#x}, {b[due]:#x}, {c[due]}) is {want:#x}, not {got:#x}"
                )
