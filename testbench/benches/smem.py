"""SMEM: the word port beside the row ports."""

import numpy as np

from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.row_client import RowReader, RowWriter
from tpugen.testbench.streams import assert_back_to_back


async def _use_words(bench: Bench, expected: np.ndarray, area: range) -> None:
    """Random byte writes and word reads. They never stall, whatever the row ports do."""
    for _ in range(60):
        address = bench.random.randrange(area.start, area.stop, 4)
        lanes = bench.random.randrange(16)
        data = bench.random.randbytes(4)
        bench.drive(word_address=address, word_write=lanes, word_write_data=data)
        for lane in range(4):
            if lanes >> lane & 1:
                expected[address + lane] = data[lane]
        await bench.cycles(bench.random.choice([1, 1, 4]))  # which backs the row writes up
        bench.drive(word_write=0, word_read=1)
        await bench.cycles()
        bench.drive(word_read=0)
        await bench.cycles()
        assert bench.get("word_read_data") == expected[address : address + 4].view(np.uint32)[0]


@scenario
async def words_and_rows_see_each_other(bench: Bench) -> None:
    capacity = bench.chip.smem
    size = min(capacity // 4, 40 * bench.chip.port_bytes)
    expected = np.zeros(capacity, np.uint8)
    writer, reader = RowWriter(bench, "write", expected), RowReader(bench, "read", expected)
    words = range(capacity - size, capacity)
    writer.write(0, 2 * size)
    writer.write(words.start, size)
    await bench.until(lambda: writer.idle)
    writer.write(size + 1, size - 2)
    reader.read(3, size - 3)
    await _use_words(bench, expected, words)
    await bench.until(lambda: writer.idle and reader.idle)
    reader.answers.times.clear()
    reader.read(words.start, size)
    reader.read(size, size)
    await bench.until(lambda: reader.idle)
    if not bench.stall:
        assert_back_to_back(reader.answers.times)
