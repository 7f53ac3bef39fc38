"""Traffic for a banked memory, on all its ports at once."""

import numpy as np

from tpugen.testbench.bench import Bench
from tpugen.testbench.row_client import RowReader, RowWriter
from tpugen.testbench.streams import assert_back_to_back


async def share_the_banks(bench: Bench, capacity: int, *, reads: int, writes: int) -> None:
    random, row = bench.random, bench.chip.port_bytes
    expected = np.zeros(capacity, np.uint8)
    writers = [RowWriter(bench, f"writes_{index}", expected) for index in range(writes)]
    readers = [RowReader(bench, f"reads_{index}", expected) for index in range(reads)]
    # Each area is read while the next is written. They share a row, but no byte.
    size = min(48 * row, capacity // 4) - 3
    areas = [0, size, capacity // 2, capacity - size]
    for reading, writing in zip([None, *areas], [*areas, None], strict=True):
        if writing is not None:
            cut = random.randint(1, size - 1)
            first, second = random.sample(writers, 2) if writes > 1 else writers * 2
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
