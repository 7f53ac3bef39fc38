"""VMEM, with all its ports at work at once."""

import numpy as np

from tpugen.testbench.banks import share_the_banks
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.row_client import RowReader, RowWriter
from tpugen.testbench.streams import assert_back_to_back


@scenario
async def ports_share_the_banks(bench: Bench) -> None:
    await share_the_banks(bench, bench.chip.vmem, reads=6, writes=3)


@scenario
async def a_power_of_two_stride_leaves_room_for_others(bench: Bench) -> None:
    chip, row = bench.chip, bench.chip.port_bytes
    expected = np.zeros(chip.vmem, np.uint8)
    writer = RowWriter(bench, "writes_0", expected)
    first, second = (RowReader(bench, f"reads_{index}", expected) for index in range(2))
    writer.write(0, 64 * row)
    await bench.until(lambda: writer.idle)
    for index in range(128):
        first.read(index * 4 % 64 * row, row)
        second.read(index % 64 * row, row)
    await bench.until(lambda: first.idle and second.idle)
    if not bench.stall:
        assert_back_to_back(writer.requests.sent)
        if chip.vmem_banks >= 4:
            assert_back_to_back(second.answers.times, slack=64)
