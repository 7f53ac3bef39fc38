"""VMEM, with all its ports at work at once."""

import numpy as np

from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.row_client import RowReader, RowWriter
from tpugen.testbench.streams import assert_back_to_back


@scenario
async def ports_share_the_banks(bench: Bench) -> None:
    chip, random, row = bench.chip, bench.random, bench.chip.row_bytes
    expected = np.zeros(chip.vmem, np.uint8)
    writers = [RowWriter(bench, f"writes_{index}", expected) for index in range(3)]
    readers = [RowReader(bench, f"reads_{index}", expected) for index in range(6)]
    # Each area is read while the next is written. They share a row, but no byte.
    size = min(48 * row, chip.vmem // 4) - 3
    areas = [0, size, chip.vmem // 2, chip.vmem - size]
    for reading, writing in zip([None, *areas], [*areas, None], strict=True):
        if writing is not None:
            cut = random.randint(1, size - 1)
            first, second = random.sample(writers, 2)
            first.write(writing, cut)
            second.write(writing + cut, size - cut)
        for reader in readers if reading is not None else []:
            reader.answers.times.clear()
            reader.read((reading or 0) + size - 1, 1)
            for _ in range(6):
                start = random.randrange(size)
                reader.read((reading or 0) + start, random.randint(1, size - start))
        await bench.until(lambda: all(port.idle for port in (*writers, *readers)))
        if reading is not None and not bench.stall:
            assert_back_to_back(readers[0].answers.times)


@scenario
async def a_power_of_two_stride_leaves_room_for_others(bench: Bench) -> None:
    chip, row = bench.chip, bench.chip.row_bytes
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
