"""The fp32 adder against NumPy."""

import numpy as np

from tpugen.models.numbers import add
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import float_pairs


@scenario
async def sums_match_numpy(bench: Bench) -> None:
    a, b = float_pairs(bench.numpy, 5600)
    expected = add(a.view(np.float32), b.view(np.float32)).view(np.uint32)
    # Every fourth pair is of integers, with carries across the bit at which they are split.
    integers = np.arange(len(a)) % 4 == 3
    b[3::8] = -a[3::8] + bench.numpy.integers(-2, 3, len(b[3::8])).astype(np.uint32)
    expected[integers] = (a + b)[integers]
    depth = bench.chip.adder_depth
    for index in range(len(a) + depth):
        if index < len(a):
            bench.drive(a=a[index], b=b[index], is_integer=integers[index])
        await bench.cycles()
        if (due := index - depth) >= 0:
            total = bench.get("total")
            assert total == expected[due], (
                f"{a[due]:#010x} + {b[due]:#010x} is {expected[due]:#010x}, not {total:#010x}"
            )
