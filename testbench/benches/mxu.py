"""One MXU against the model."""

from itertools import product
from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.formats import Dtype
from tpugen.arch.units import ceil_div
from tpugen.models import mxu
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import kinds, operands
from tpugen.testbench.streams import StreamDriver, StreamMonitor, assert_back_to_back

_Operand = tuple[np.ndarray, Dtype]


class _Mxu:
    """Feeds whole matmuls to the block, and knows what its accumulators should hold."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.weights, self.activations, self._drains = (
            StreamDriver(bench, name) for name in ("weights", "activations", "drains")
        )
        self.rows, self._done = StreamMonitor(bench, "rows"), bench.pulses("done")
        self._expected: dict[int, np.ndarray] = {}
        self._matmuls, self._parts = 0, bench.chip.row_bytes // bench.chip.port_bytes

    def multiply(
        self, dtype: Dtype, shape: tuple[int, int, int], first: int, *, transposed: bool
    ) -> None:
        bench = self._bench
        other = bench.random.choice([t for t in bench.chip.dtypes if t.format is dtype.format])
        a, w = operands(bench.numpy, bench.random.choice(kinds(dtype)), shape, dtype, other)
        self.feed((a, dtype), (w, other), first, transposed=transposed)

    def feed(self, left: _Operand, right: _Operand, first: int, *, transposed: bool) -> None:
        (a, dtype), (w, other), chip = left, right, self._bench.chip
        format, shape = dtype.format, (len(a), *w.shape)
        depth = chip.tile_depth(format)
        for k in range(0, shape[1], depth):
            tile = w[k : k + depth]
            last_byte = len(tile) * format.element_bytes - 1
            lines = tile.T if transposed else tile
            shared = {"transposed": transposed, "last_byte": last_byte, "last_column": shape[2] - 1}
            for index in range(0, len(lines), ways := chip.weight_rows):
                item = {"dtype": other.code, "index": index, "last": index + ways >= len(lines)}
                self.weights.queue.append(
                    self._vector(*lines[index : index + ways]) | shared | item
                )
            for row, line in enumerate(a[:, k : k + depth]):
                item = {"dtype": dtype.code, "last_byte": last_byte, "next_tile": row == 0}
                item |= {"accumulator": first + row, "accumulate": k > 0}
                item["notify"] = row == len(a) - 1 and k + depth >= shape[1]
                self.activations.queue.append(self._vector(line) | item)
        sums = mxu.matmul(a, w, format, size=chip.size, rate=chip.rates[format])
        self._expected |= enumerate(sums.view(np.uint32), first)
        self._matmuls += 1

    async def start_drain(self) -> dict[int, np.ndarray]:
        """Waits for every matmul, then asks for all their rows."""
        await self._bench.until(lambda: len(self._done) == self._matmuls)
        expected, self._expected = self._expected, {}
        self.rows.items.clear()
        self.rows.times.clear()
        self._drains.queue += (
            row * self._parts + n for row in expected for n in range(self._parts)
        )
        return expected

    async def check(self, expected: dict[int, np.ndarray]) -> None:
        chip, drained = self._bench.chip, self.rows.items
        await self._bench.until(lambda: len(drained) == len(expected) * self._parts)
        raw = b"".join(bits.to_bytes(chip.port_bytes, "little") for bits in drained)
        rows = np.frombuffer(raw, np.uint32).reshape(-1, chip.size)
        for (row, want), got in zip(expected.items(), rows, strict=True):
            assert (got[: len(want)] == want).all(), f"accumulator {row} is {got}, not {want}"

    def _vector(self, *lines: np.ndarray) -> dict[str, Any]:
        """Garbage follows the elements of each."""
        length = Geometry.of(self._bench.chip).vector_bits // 8
        garbage = self._bench.random.randbytes
        padded = (line.tobytes() + garbage(length - line.nbytes) for line in lines)
        return {"vector": b"".join(padded) + garbage(length)}


@scenario
async def ragged_tiles_match_the_model(bench: Bench) -> None:
    """One bank is computed while the other drains."""
    block, chip, random = _Mxu(bench), bench.chip, bench.random
    draining: dict[int, np.ndarray] = {}
    for round in range(6):
        first = round % 2 * chip.bank_rows
        for _ in range(4):
            dtype = random.choice(chip.dtypes)
            m = min(random.choice([1, 1, 2, chip.size, chip.size + 1]), chip.bank_rows // 4)
            k = random.randint(1, 3 * chip.tile_depth(dtype.format))
            n = random.randint(1, chip.size)
            block.multiply(dtype, (m, k, n), first, transposed=random.random() < 0.5)
            first += m
        await block.check(draining)
        draining = await block.start_drain()
    await block.check(draining)


@scenario
async def the_largest_integer_sums_come_out_whole(bench: Bench) -> None:
    """Whole columns of extremes, with each beside each, for all four pairs of signs."""
    block, chip = _Mxu(bench), bench.chip
    integers = [dtype for dtype in chip.dtypes if not dtype.format.is_float]
    for left, right in product(integers, repeat=2):
        rows, weights = (
            np.array([x.min, x.max, x.min + 1, 1], x.dtype)
            for x in (np.iinfo(t.numpy) for t in (left, right))
        )
        depth, columns = chip.tile_depth(left.format), np.ravel(list(product(weights, repeat=2)))
        a = np.repeat(rows[:, None], depth, axis=1)
        for tile in np.resize(columns, (ceil_div(len(columns), chip.size), chip.size)):
            block.feed((a, left), (np.tile(tile, (depth, 1)), right), 0, transposed=False)
            await block.check(await block.start_drain())


@scenario
async def every_fp8_code_is_read_on_either_side(bench: Bench) -> None:
    block, chip = _Mxu(bench), bench.chip
    for dtype in (x for x in chip.dtypes if x.format.is_float and x.format.element_bytes == 1):
        one, width = (np.ones((1, 1), dtype.numpy), dtype), min(chip.size, chip.bank_rows - 1)
        for start in range(0, count := 1 << ml_dtypes.finfo(dtype.numpy).bits, width):
            codes = (np.arange(start, start + width) % count).astype(np.uint8).view(dtype.numpy)
            block.feed(one, (codes[None], dtype), 0, transposed=False)
            block.feed((codes[:, None], dtype), one, 1, transposed=False)
            await block.check(await block.start_drain())


@scenario
async def tiles_run_without_a_gap(bench: Bench) -> None:
    chip = bench.chip
    block = _Mxu(bench)
    for dtype in chip.dtypes:
        for transposed in (False, True):
            depth = chip.tile_depth(dtype.format)
            # Enough rows to cover the tile's own load, and the way round the accumulator's adder.
            m = max((chip.size if transposed else depth) // chip.weight_rows, chip.adder_depth + 3)
            block.activations.sent.clear()
            block.multiply(dtype, (m, 8 * depth, chip.size), 0, transposed=transposed)
            await block.check(await block.start_drain())
            if not bench.stall:
                # The first two vectors wait in the input's buffer for the first tile.
                assert_back_to_back(block.activations.sent[2:])
                assert_back_to_back(block.rows.times)
