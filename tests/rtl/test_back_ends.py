"""`fast` and `verilator` are the same chip: the same bits, cycles, counters and faults."""

from dataclasses import replace

import numpy as np
import pytest

from tpugen import ChipFault, Device
from tpugen.arch.chip_file import PRESETS
from tpugen.testbench.programs.generator import random_program
from tpugen.testbench.stimulus import kinds, operands


def history(device, seed):
    """All that a user can see of matmuls and random programs, whole and cut short."""
    chip, random = device.chip, np.random.default_rng(seed)

    def figures():
        return replace(device.stats, build_seconds=0, sim_seconds=0, tools={})

    for dtype in chip.dtypes:
        for kind in kinds(dtype):
            shape = (4 * chip.cores + 1, 4 * chip.size + 1, chip.cores * chip.columns + 1)
            product = device.matmul(*operands(random, kind, shape, dtype, dtype))
            yield product.tobytes(), figures()
    for number in range(1000 * seed, 1000 * seed + 6):
        case = random_program(chip, number)
        yield device.execute(case.program, case.inputs)["memory"].tobytes(), figures()
        # The arrays then hold whatever was in flight, and the next program starts from that.
        with pytest.raises(ChipFault) as caught:
            device.execute(case.program, case.inputs, max_cycles=device.stats.cycles * 2 // 3)
        driver = device._open().session.driver
        yield str(caught.value), driver.read("cycles"), *map(driver.counters, range(chip.cores))


@pytest.mark.parametrize(
    "config",
    [pytest.param(f"{name}-4", marks=[pytest.mark.regress] * (name != "v1")) for name in PRESETS],
)
def test_nothing_tells_them_apart(chip, rough_hbm, seed):
    for hbm in (rough_hbm, None):
        fast, slow = (Device(chip, backend=name, hbm=hbm) for name in ("fast", "verilator"))
        with fast, slow:
            for ours, theirs in zip(history(fast, seed), history(slow, seed), strict=True):
                assert ours == theirs
            assert ["yosys" in x._open().session.driver.backend.tools for x in (fast, slow)] == [
                True,
                False,
            ]
