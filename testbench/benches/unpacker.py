"""The unpacker against the model, for every code of every type."""

from typing import Any

import numpy as np

from tpugen.arch.packed import MXFP4, PACKED_TYPES, Packed, PackedType
from tpugen.models.unpacker import unpack
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import float_pairs
from tpugen.testbench.streams import StreamDriver, StreamMonitor, assert_back_to_back

# Times 3, the first lies just above a tie of bf16, and fp32 rounds it down to that tie. The
# second lies a little higher, and fp32 rounds it up and away.
_HARD_SCALES = [0x3EAB_5556, 0x3EAE_0001, 0x3F80_8000, 0x7F7F_FFFF, 0x0080_0000, 1, 0xFF80_0000]


def _headers(bench: Bench, kind: PackedType) -> tuple[np.ndarray, np.ndarray | None]:
    """Every scale of MXFP4. The zeros of the others reach both ends."""
    size, random = bench.chip.size, bench.numpy
    if kind is MXFP4:
        return np.arange(256, dtype=np.uint8).reshape(-1, size), None
    count = max(32 >> kind.bits // 4, size)
    scales = np.concatenate([_HARD_SCALES, float_pairs(random, 100)[0]]).astype(np.uint32)[:count]
    zeros = random.integers(0, 1 << kind.bits, count)
    zeros[:2] = 0, 255
    return scales.view(np.float32).reshape(-1, size), zeros.reshape(-1, size)


def _bits(rows: np.ndarray, length: int) -> int:
    return int.from_bytes(b"".join(x.tobytes().ljust(length, b"\0") for x in rows), "little")


@scenario
async def every_code_matches_the_model(bench: Bench) -> None:
    size, rows, items, expected = bench.chip.size, bench.chip.weight_rows, [], []

    def place() -> dict[str, Any]:
        fields = {"dtype": 8, "transposed": 2, "last": 2, "last_byte": size, "last_column": size}
        return {name: bench.random.randrange(limit) for name, limit in fields.items()}

    for kind in PACKED_TYPES.values():
        packed, (scales, zeros) = Packed(kind, 1 << kind.bits), _headers(bench, kind)
        k = len(scales) * packed.rows
        codes = (np.arange(k)[:, None] + 5 * np.arange(size)) % packed.rows
        lines = packed.pack(codes, scales, zeros)
        weights = unpack(lines, packed, k).reshape(len(scales), -1, rows, size)
        for group, results in zip(np.split(lines, len(scales)), weights, strict=True):
            for line in group[: kind.header]:
                header = {"vector": _bits(line, 1)}
                items.append({"weights": header, "packed": kind.code, "header": 1})
            for step, result in enumerate(results):
                own, first = place() | {"index": step * rows % size}, step * rows * kind.bits // 8
                vector = _bits(group[kind.header + first :][:rows], 2 * size)
                items.append({"weights": own | {"vector": vector}, "packed": kind.code})
                expected.append(own | {"vector": _bits(result, 2 * size)})
        expected.append(
            place() | {"index": 1, "vector": bench.random.getrandbits(16 * size * rows)}
        )
        items.append({"weights": expected[-1]})

    driver, monitor = StreamDriver(bench, "lines", items), StreamMonitor(bench, "weights")
    await bench.until(lambda: len(monitor.items) == len(expected))
    for number, (got, want) in enumerate(zip(monitor.items, expected, strict=True)):
        assert got == want, f"item {number} is {got['vector']:#x}, not {want['vector']:#x}"
    if not bench.stall:
        assert_back_to_back(driver.sent[: 256 // rows])
